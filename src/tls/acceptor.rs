use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use rustls::ServerConfig;

use super::{HANDSHAKE_TIMEOUT, TlsStream, invalid, pem, protocols, provider, shake_hands};

/// The server's side of TLS 1.2 and 1.3. Clones share a session cache.
///
/// For client certificates or several host names, convert a [`rustls::ServerConfig`].
///
/// ```
/// use overspill::{server::Server, tls::Acceptor};
///
/// # struct Echo;
/// # impl overspill::server::Handler for Echo {
/// #     fn on_data(&mut self, conn: &mut overspill::server::Conn, data: &[u8]) -> std::io::Result<usize> {
/// #         conn.send(data);
/// #         Ok(data.len())
/// #     }
/// # }
/// # let runtime = overspill::Runtime::new()?;
/// # let (cert_pem, key_pem) = ("tests/certs/localhost.pem", "tests/certs/localhost-key.pem");
/// let acceptor = Acceptor::from_pem_files(cert_pem, key_pem)?.alpn(["echo/1"]);
/// let server = Server::builder().tls(acceptor).bind("127.0.0.1:0")?.serve(&runtime, || Echo)?;
/// # runtime.block_on(async {
/// #     let stream = overspill::net::TcpStream::connect(server.local_addr()).await?;
/// #     overspill::tls::Connector::from_pem_file(cert_pem)?.connect("localhost", stream).await
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Acceptor {
    config: Arc<ServerConfig>,
    timeout: Duration,
}

impl Acceptor {
    /// Reads a certificate chain, the server's own first, and its key. They may be one file.
    ///
    /// # Errors
    /// If a file cannot be read, holds no such thing, or the two do not belong together.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Self> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .with_no_client_auth()
            .with_single_cert(pem::certificates(chain)?, pem::key(key)?);
        let unfit =
            |error| format!("cannot use {} with {}: {error}", key.display(), chain.display());
        config.map(Self::from).map_err(|error| invalid(unfit(error)))
    }

    /// The application protocols to offer, the preferred first. A client that asks only for others
    /// is refused.
    #[must_use]
    pub fn alpn(mut self, names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = protocols(names);
        self
    }

    /// How long a whole handshake may take. The default is 10 s.
    #[must_use]
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Does the handshake. Call it in the connection's own task, not in the loop that accepts.
    pub async fn accept<S>(&self, stream: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        Ok(TlsStream(Box::new(self.handshake(stream).await?.into())))
    }

    #[cfg(feature = "http")]
    pub(crate) fn has_alpn(&self) -> bool {
        !self.config.alpn_protocols.is_empty()
    }

    /// Boxed, so that the caller's task does not keep room for it.
    pub(crate) fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> impl Future<Output = io::Result<futures_rustls::server::TlsStream<S>>> + use<S> {
        let handshake = futures_rustls::TlsAcceptor::from(self.config.clone()).accept(stream);
        Box::pin(shake_hands(self.timeout, handshake))
    }
}

impl From<ServerConfig> for Acceptor {
    fn from(config: ServerConfig) -> Self {
        Arc::new(config).into()
    }
}

impl From<Arc<ServerConfig>> for Acceptor {
    fn from(config: Arc<ServerConfig>) -> Self {
        Self { config, timeout: HANDSHAKE_TIMEOUT }
    }
}
