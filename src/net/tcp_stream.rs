use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::macros::impl_stream;
use super::{ToSocketAddrs, eyeballs, lookup_host};
use crate::runtime::{Direction, Source};
use crate::socket;

/// A TCP connection.
///
/// Options that have no method here can be set with `socket2::SockRef::from(&stream)`.
///
/// ```
/// use futures_lite::{AsyncReadExt, AsyncWriteExt};
/// use overspill::net::TcpStream;
///
/// # overspill::block_on(async {
/// # let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let echo_server = listener.local_addr()?;
/// # overspill::spawn(async move {
/// #     let (reader, writer) = listener.accept().await?.0.into_split();
/// #     futures_lite::io::copy(reader, writer).await
/// # });
/// let mut stream = TcpStream::connect(echo_server).await?;
/// stream.write_all(b"hello").await?;
/// stream.close().await?; // ends the output; the input stays open
///
/// let mut reply = String::new();
/// stream.read_to_string(&mut reply).await?;
/// assert_eq!(reply, "hello");
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct TcpStream {
    pub(super) source: Source<Socket>,
}

impl TcpStream {
    /// Connects to whichever of the addresses answers first (RFC 8305). They are tried in order, with
    /// IPv6 and IPv4 taking turns. Each has 250 ms to itself, unless it fails sooner.
    ///
    /// The system gives up on a silent address after about two minutes; wrap the call in a
    /// [`timeout`](crate::time::timeout) to wait less.
    pub async fn connect(addr: impl ToSocketAddrs) -> io::Result<Self> {
        eyeballs::race(lookup_host(addr).await?, Self::dial).await
    }

    async fn dial(addr: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        match socket.connect(&addr.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => {
                return Err(error);
            }
            _ => {}
        }
        // Registered only now: a socket that has not begun to connect reports a hang-up.
        let source = Source::new(socket, &crate::Handle::try_current()?)?;
        let connected = |socket: &Socket| match (socket.take_error()?, socket.peer_addr()) {
            (Some(error), _) => Err(error),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotConnected => {
                Err(io::ErrorKind::WouldBlock.into())
            }
            (None, peer) => peer.map(drop),
        };
        source.call(Direction::Write, connected).await?;
        Ok(Self { source })
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        socket::inet(self.source.get().local_addr()?)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        socket::inet(self.source.get().peer_addr()?)
    }

    /// Whether `TCP_NODELAY` is set.
    pub fn nodelay(&self) -> io::Result<bool> {
        self.source.get().tcp_nodelay()
    }

    /// Sets `TCP_NODELAY`, which sends small writes at once. It is off by default, as in std.
    pub fn set_nodelay(&self, on: bool) -> io::Result<()> {
        self.source.get().set_tcp_nodelay(on)
    }

    /// Makes dropping the stream reset the connection, so that the peer gets an error and not an end of
    /// input. What has not been sent by then is lost.
    pub fn set_zero_linger(&self) -> io::Result<()> {
        self.source.get().set_linger(Some(Duration::ZERO))
    }

    /// Probes the peer after this much silence, in whole seconds; `None` turns that off.
    pub fn set_keepalive(&self, idle: Option<Duration>) -> io::Result<()> {
        match idle {
            Some(idle) => self.source.get().set_tcp_keepalive(&TcpKeepalive::new().with_time(idle)),
            None => self.source.get().set_keepalive(false),
        }
    }
}

impl_stream!(TcpStream, std::net::TcpStream);
