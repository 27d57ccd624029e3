//! Clients that expect back what they send.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

use super::{Exchange, check, letters};

pub struct Echo<S> {
    reader: ReadHalf<S>,
    writer: WriteHalf<S>,
    message: Vec<u8>,
    answer: Vec<u8>,
}

pub fn plain<S: AsyncRead + AsyncWrite>(stream: S, len: usize) -> Echo<S> {
    let (reader, writer) = tokio::io::split(stream);
    Echo { reader, writer, message: letters(len), answer: vec![0; len] }
}

/// 32 frames of 64 bytes, each after a length of 4.
pub fn frames<S: AsyncRead + AsyncWrite>(stream: S) -> Echo<S> {
    let mut echo = plain(stream, 32 * 68);
    echo.message.chunks_mut(68).for_each(|frame| frame[..4].copy_from_slice(&[0, 0, 0, 64]));
    echo
}

impl<S: AsyncRead + AsyncWrite + 'static> Exchange for Echo<S> {
    async fn once(&mut self) -> io::Result<()> {
        let last = self.message.last_mut().unwrap();
        *last = last.wrapping_add(1);
        let send =
            async { self.writer.write_all(&self.message).await.and(self.writer.flush().await) };
        tokio::try_join!(send, self.reader.read_exact(&mut self.answer))?;
        check(self.answer == self.message)
    }
}

#[cfg(feature = "tls")]
pub use secure::{connector, tls};

#[cfg(feature = "tls")]
mod secure {
    use std::io;
    use std::sync::Arc;

    use tokio::net::TcpStream;
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;
    use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
    use tokio_rustls::rustls::{ClientConfig, RootCertStore};

    #[allow(deprecated, reason = "ring is the only provider in this build")]
    pub fn connector(authority: &str) -> io::Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates([
            CertificateDer::from_pem_file(authority).map_err(io::Error::other)?
        ]);
        let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        Ok(Arc::new(config).into())
    }

    pub async fn tls(
        connector: &TlsConnector,
        stream: TcpStream,
    ) -> io::Result<super::Echo<TlsStream<TcpStream>>> {
        Ok(super::plain(connector.connect("localhost".try_into().unwrap(), stream).await?, 1024))
    }
}
