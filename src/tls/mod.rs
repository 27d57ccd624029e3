//! TLS, through rustls and ring. Needs the feature `tls`.
//!
//! An [`Acceptor`] is the server's side: give it to [`server::Builder::tls`](crate::server::Builder::tls),
//! or call it on a stream. A [`Connector`] is the client's, for a stream or for
//! [`client::Tls`](crate::client::Tls).
//!
//! ```no_run
//! use futures_lite::{AsyncReadExt, AsyncWriteExt};
//! use overspill::{net::TcpStream, tls::Connector};
//!
//! let connector = Connector::from_pem_file("ca.pem")?.alpn(["chat/1"]);
//! overspill::block_on(async {
//!     let stream = TcpStream::connect("localhost:9999").await?;
//!     let mut stream = connector.connect("localhost", stream).await?;
//!     stream.write_all(b"hello\n").await?;
//!     stream.close().await?;
//!     stream.read_to_end(&mut Vec::new()).await
//! })?;
//! # std::io::Result::Ok(())
//! ```

mod acceptor;
mod connector;
mod pem;
mod stream;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use acceptor::Acceptor;
pub use connector::Connector;
/// For a `ServerConfig` or a `ClientConfig` of your own.
pub use rustls;
pub use stream::{Info, TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Named, since rustls will not choose if another crate has enabled a second provider.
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
        .map_err(|error| crate::error::context("the TLS handshake failed", error))
}

fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
