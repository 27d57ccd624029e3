//! Echo under TLS, with the same rustls options on both runtimes.

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use overspill::server::Server;
use overspill::tls::Acceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::runtimes::{self, Running};
use super::service::{Echo, Work};

pub const TLS_HANDLER: &str = "overspill handler, TLS";
pub const TLS_ASYNC: &str = "overspill async, TLS";
pub const TOKIO_RUSTLS: &str = "tokio-rustls";

/// `authority` is the path of the file beside the certificate and the key.
#[allow(deprecated, reason = "ring is the only provider in this build")]
fn config(authority: &str) -> Arc<ServerConfig> {
    let beside = |name| Path::new(authority).with_file_name(name);
    let chain = vec![CertificateDer::from_pem_file(beside("cert.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(beside("key.pem")).unwrap();
    Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap())
}

pub fn handler(listener: TcpListener, authority: &str) -> io::Result<Running> {
    let options = Server::builder().tls(config(authority).into());
    runtimes::serve(options, listener, || Echo(Work { block_ms: 0 }))
}

pub fn futures(listener: TcpListener, authority: &str) -> io::Result<Running> {
    use futures_lite::{AsyncReadExt, AsyncWriteExt};
    let acceptor = Acceptor::from(config(authority));
    runtimes::each(listener, move |stream| {
        let acceptor = acceptor.clone();
        async move {
            let mut stream = acceptor.accept(stream).await?;
            let mut buf = [0; 2048];
            while let len @ 1.. = stream.read(&mut buf).await? {
                stream.write_all(&buf[..len]).await?;
                stream.flush().await?;
            }
            Ok(())
        }
    })
}

pub fn tokio(listener: TcpListener, authority: &str) -> io::Result<Running> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let acceptor = tokio_rustls::TlsAcceptor::from(config(authority));
    runtimes::tokio_each(listener, move |stream| {
        let acceptor = acceptor.clone();
        async move {
            let mut stream = acceptor.accept(stream).await?;
            let mut buf = [0; 2048];
            while let len @ 1.. = stream.read(&mut buf).await? {
                stream.write_all(&buf[..len]).await?;
                stream.flush().await?;
            }
            Ok(())
        }
    })
}
