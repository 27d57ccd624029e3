use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

use super::addr::first_that_works;
use super::macros::impl_as_fd;
use super::{TcpStream, ToSocketAddrs, lookup_host};
use crate::runtime::Source;
use crate::socket;

/// A TCP socket that accepts connections.
///
/// ```
/// use overspill::net::{TcpListener, TcpStream};
///
/// # overspill::block_on(async {
/// let listener = TcpListener::bind("127.0.0.1:0").await?;
/// let client = TcpStream::connect(listener.local_addr()?).await?;
/// let (_stream, peer) = listener.accept().await?;
/// assert_eq!(peer, client.local_addr()?);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct TcpListener {
    pub(crate) source: Source<Socket>,
}

impl TcpListener {
    /// Listens on the first of the addresses that can be bound, with `SO_REUSEADDR` and the
    /// longest backlog that the system allows. Port 0 picks a free one.
    pub async fn bind(addr: impl ToSocketAddrs) -> io::Result<Self> {
        Ok(Self { source: socket::adopt(listen_tcp(lookup_host(addr).await?, false)?)? })
    }

    /// Like [`bind`](Self::bind), with `SO_REUSEPORT`: listeners that all set it share the port, and
    /// Linux spreads clients over them.
    pub async fn bind_reuse_port(addr: impl ToSocketAddrs) -> io::Result<Self> {
        Ok(Self { source: socket::adopt(listen_tcp(lookup_host(addr).await?, true)?)? })
    }

    /// Registers a listener with the current runtime, and makes it non-blocking.
    pub fn from_std(listener: std::net::TcpListener) -> io::Result<Self> {
        Ok(Self { source: socket::adopt(listener.into())? })
    }

    /// Takes the listener out of its runtime, and makes it blocking.
    pub fn into_std(self) -> io::Result<std::net::TcpListener> {
        Ok(socket::release(self.source)?.into())
    }

    /// Waits for a connection. Several tasks may wait at once, and cancelling loses nothing.
    ///
    /// While the process is out of descriptors it waits, and clients stay in the backlog. The stream
    /// belongs to the current runtime, or to the listener's if there is none.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = socket::accept(&self.source, true, |_| ()).await?;
        let source = Source::new(stream, &self.source.runtime()?)?;
        Ok((TcpStream { source }, socket::inet(peer)?))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::inet(self.source.get().local_addr()?)
    }
}

/// It stays non-blocking.
impl From<TcpListener> for std::os::fd::OwnedFd {
    fn from(listener: TcpListener) -> Self {
        listener.source.into_inner().into()
    }
}

impl_as_fd!(TcpListener);

/// Listens on the first of `addrs` that can be bound.
pub(crate) fn listen_tcp(
    addrs: impl Iterator<Item = SocketAddr>,
    reuse_port: bool,
) -> io::Result<Socket> {
    first_that_works("listen on", addrs, |addr| {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(reuse_port)?;
        socket.bind(&addr.into())?;
        socket.listen(socket::BACKLOG)?;
        Ok(socket)
    })
}
