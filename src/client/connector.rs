//! Ways to open a connection.

use std::hash::Hash;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::net::{TcpStream, UnixStream};

/// So that a peer which vanished without a word is found out.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Opens a [`Pool`](super::Pool)'s connections.
///
/// For a protocol's own connection, wrap [`Tcp`] and do the login in `connect`.
///
/// ```
/// use std::io;
///
/// use futures_lite::AsyncWriteExt;
/// use overspill::client::{Connector, Pool, Tcp};
/// use overspill::net::TcpStream;
///
/// struct LoggedIn;
///
/// impl Connector for LoggedIn {
///     type Key = String;
///     type Conn = TcpStream;
///
///     async fn connect(&self, addr: &String) -> io::Result<TcpStream> {
///         let mut stream = Tcp::new().connect(addr).await?;
///         stream.write_all(b"USER guest\n").await?;
///         Ok(stream)
///     }
///
///     fn is_alive(&self, stream: &mut TcpStream) -> bool {
///         Tcp::new().is_alive(stream)
///     }
/// }
///
/// # let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let addr = listener.local_addr()?.to_string();
/// # overspill::block_on(async {
/// let pool = Pool::builder().build(LoggedIn)?;
/// let conn = pool.get(&addr).await?;
/// # drop(conn);
/// # assert_eq!(io::read_to_string(listener.accept()?.0)?, "USER guest\n");
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
pub trait Connector: Send + Sync + 'static {
    /// Names a destination.
    type Key: Hash + Eq + Clone + Send + Sync + 'static;
    /// An open connection.
    type Conn: Send + 'static;

    /// Opens a connection. It runs in a task of its own, and may be an `async fn`.
    fn connect(&self, key: &Self::Key) -> impl Future<Output = io::Result<Self::Conn>> + Send;

    /// Asked before a used connection is lent again. It should not wait.
    fn is_alive(&self, conn: &mut Self::Conn) -> bool;

    /// Called when the pool is about to close an idle connection, for a protocol that can announce
    /// that. It should not wait. It is not called for a [`Lease`](super::Lease) that is dropped.
    fn before_close(&self, _conn: &mut Self::Conn) {}
}

/// TCP to `host:port`, with `TCP_NODELAY` and keep-alive probes after 30 s.
///
/// An idle connection is dead once the peer has closed it, or has sent what nobody asked for.
#[derive(Clone, Debug, Default)]
pub struct Tcp(());

/// A Unix socket, by its path.
#[derive(Clone, Debug, Default)]
pub struct Unix(());

/// TLS over [`Tcp`]. The server's certificate must be for the destination's host.
#[cfg(feature = "tls")]
#[derive(Clone, Debug)]
pub struct Tls(crate::tls::Connector);

impl Tcp {
    /// The connector.
    pub fn new() -> Self {
        Self(())
    }
}

impl Connector for Tcp {
    type Key = String;
    type Conn = TcpStream;

    async fn connect(&self, addr: &String) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(addr).await?;
        stream.set_nodelay(true).and(stream.set_keepalive(Some(KEEPALIVE)))?;
        Ok(stream)
    }

    fn is_alive(&self, stream: &mut TcpStream) -> bool {
        is_quiet(stream)
    }
}

impl Unix {
    /// The connector.
    pub fn new() -> Self {
        Self(())
    }
}

impl Connector for Unix {
    type Key = PathBuf;
    type Conn = UnixStream;

    async fn connect(&self, path: &PathBuf) -> io::Result<UnixStream> {
        UnixStream::connect(path).await
    }

    fn is_alive(&self, stream: &mut UnixStream) -> bool {
        is_quiet(stream)
    }
}

#[cfg(feature = "tls")]
impl Tls {
    /// Trusts what `connector` trusts.
    pub fn new(connector: crate::tls::Connector) -> Self {
        Self(connector)
    }
}

#[cfg(feature = "tls")]
impl Connector for Tls {
    type Key = String;
    type Conn = crate::tls::TlsStream<TcpStream>;

    async fn connect(&self, addr: &String) -> io::Result<Self::Conn> {
        let host = addr.rsplit_once(':').map_or(addr.as_str(), |(host, _)| host);
        self.0.connect(host, Tcp::new().connect(addr).await?).await
    }

    fn is_alive(&self, stream: &mut Self::Conn) -> bool {
        stream.is_quiet()
    }

    /// Sends `close_notify`.
    fn before_close(&self, stream: &mut Self::Conn) {
        let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
        let close = || futures_io::AsyncWrite::poll_close(std::pin::Pin::new(stream), cx);
        let _ = crate::runtime::budget::apart(close);
    }
}

/// Asks the kernel, since its event may not have reached a worker yet.
fn is_quiet(stream: impl AsFd) -> bool {
    rustix::net::recv(stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN)
}
