//! TLS, through rustls and ring. Needs the feature `tls`.
//!
//! An [`Acceptor`] is the server's side: give it to [`server::Builder::tls`](crate::server::Builder::tls),
//! or call it on a stream. A [`Connector`] is the client's, for a stream or for
//! [`client::Tls`](crate::client::Tls).
//!
//! ```
//! use futures_lite::{AsyncReadExt, AsyncWriteExt};
//! use overspill::net::{TcpListener, TcpStream};
//! use overspill::tls::{Acceptor, Connector};
//!
//! # let (cert_pem, key_pem) = ("tests/certs/localhost.pem", "tests/certs/localhost-key.pem");
//! let acceptor = Acceptor::from_pem_files(cert_pem, key_pem)?;
//! let connector = Connector::from_pem_file(cert_pem)?; // it is self-signed
//! overspill::block_on(async {
//!     let listener = TcpListener::bind("127.0.0.1:0").await?;
//!     let addr = listener.local_addr()?;
//!     overspill::spawn(async move {
//!         let mut stream = acceptor.accept(listener.accept().await?.0).await?;
//!         stream.write_all(b"hello").await?;
//!         stream.close().await
//!     });
//!
//!     let mut stream = connector.connect("localhost", TcpStream::connect(addr).await?).await?;
//!     let mut greeting = String::new();
//!     stream.read_to_string(&mut greeting).await?;
//!     assert_eq!(greeting, "hello");
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```

mod acceptor;
mod advice;
mod certificates;
mod connector;
mod pem;
mod stream;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use acceptor::Acceptor;
pub use certificates::AcceptorBuilder;
pub use connector::Connector;
/// For a `ServerConfig` or a `ClientConfig` of your own.
pub use rustls;
pub use stream::{Info, TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Chosen explicitly, since rustls has no default if another crate has enabled a second provider.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no cmake")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn protocols(names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    names.into_iter().map(|name| name.as_ref().to_vec()).collect()
}

async fn shake_hands<S>(
    timeout: Duration,
    handshake: impl Future<Output = io::Result<S>>,
) -> io::Result<S> {
    let done = crate::time::timeout(timeout, handshake).await.map_err(io::Error::from);
    done.and_then(|done| done)
        .map_err(|error| crate::error::context("the TLS handshake failed", advice::advise(error)))
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
