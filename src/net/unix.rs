//! Unix stream sockets.

use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use socket2::{Domain, SockAddr, Socket, Type};

use super::macros::{impl_as_fd, impl_stream};
use crate::error::context;
use crate::runtime::Source;
use crate::{socket, time};

/// No event says that a full backlog has room again, so `connect` is retried on a timer, for about
/// as long as TCP would try.
const CONNECT_RETRY: Duration = Duration::from_millis(10);
const CONNECT_PATIENCE: Duration = Duration::from_secs(120);

/// A Unix socket that accepts connections.
///
/// ```
/// use overspill::net::{UnixListener, UnixStream};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("app.sock");
/// # overspill::block_on(async {
/// let listener = UnixListener::bind(&path)?;
/// let _client = UnixStream::connect(&path).await?;
/// let (_stream, peer) = listener.accept().await?;
/// assert!(peer.is_unnamed());
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct UnixListener {
    pub(crate) source: Source<Socket>,
}

/// A connection over a Unix socket.
///
/// ```
/// use futures_lite::{AsyncReadExt, AsyncWriteExt};
/// use overspill::net::UnixStream;
///
/// # overspill::block_on(async {
/// let (mut one, mut other) = UnixStream::pair()?;
/// one.write_all(b"ping").await?;
///
/// let mut ping = [0; 4];
/// other.read_exact(&mut ping).await?;
/// assert_eq!(&ping, b"ping");
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct UnixStream {
    source: Source<Socket>,
}

impl UnixListener {
    /// Listens at `path`. A socket that nobody listens on any more is replaced; any other file
    /// there is an error. The socket's file stays when the listener is dropped.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_std(listen_unix(path.as_ref())?)
    }

    /// Registers a listener with the current runtime, and makes it non-blocking.
    pub fn from_std(listener: net::UnixListener) -> io::Result<Self> {
        Ok(Self { source: socket::adopt(listener.into())? })
    }

    /// Takes the listener out of its runtime, and makes it blocking.
    pub fn into_std(self) -> io::Result<net::UnixListener> {
        Ok(socket::release(self.source)?.into())
    }

    /// Waits for a connection, as [`TcpListener::accept`](super::TcpListener::accept) does.
    pub async fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (stream, peer) = socket::accept(&self.source, true, |_| ()).await?;
        let source = socket::register(stream, None, &self.source.runtime()?)?;
        Ok((UnixStream { source }, named(peer)?))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        named(self.source.get().local_addr()?)
    }
}

impl UnixStream {
    /// Connects to the socket at `path`. While its backlog is full, this waits, for two minutes.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        let (path, start) = (path.as_ref(), time::now());
        loop {
            match try_connect(path) {
                Ok(stream) => return Self::from_std(stream.into()),
                Err(error) if is_full(&error) && time::now() - start < CONNECT_PATIENCE => {
                    time::sleep(CONNECT_RETRY).await;
                }
                Err(error) => {
                    return Err(context(format_args!("cannot connect to {path:?}"), error));
                }
            }
        }
    }

    /// Two streams that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::UnixStream::pair()?;
        Ok((Self::from_std(one)?, Self::from_std(other)?))
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        named(self.source.get().local_addr()?)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        named(self.source.get().peer_addr()?)
    }
}

/// It stays non-blocking.
impl From<UnixListener> for std::os::fd::OwnedFd {
    fn from(listener: UnixListener) -> Self {
        listener.source.into_inner().into()
    }
}

impl_as_fd!(UnixListener);
impl_stream!(UnixStream, std::os::unix::net::UnixStream);

pub(crate) fn listen_unix(path: &Path) -> io::Result<net::UnixListener> {
    let bind = || {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
        let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && try_connect(path).is_err_and(refused) {
            fs::remove_file(path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        socket.listen(socket::BACKLOG)?;
        Ok(socket.into())
    };
    bind().map_err(|error| context(format_args!("cannot listen on {path:?}"), error))
}

fn try_connect(path: &Path) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(socket)
}

fn is_full(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

/// A peer's path may be one byte longer than std allows. That counts as unnamed.
fn named(addr: SockAddr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = addr.as_abstract_namespace() {
        return <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name);
    }
    let path = addr.as_pathname().and_then(|path| SocketAddr::from_pathname(path).ok());
    path.map_or_else(|| SocketAddr::from_pathname(""), Ok)
}
