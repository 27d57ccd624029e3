use std::net::{self, SocketAddr};
use std::{io, vec};

use super::addr::{first_that_works, no_addresses};
use super::macros::impl_as_fd;
use super::{ToSocketAddrs, lookup_host};
use crate::runtime::{Direction, Handle, Source};

/// A UDP socket. Any number of tasks may send and receive at once, and cancelling loses nothing.
///
/// A datagram that is longer than the buffer is cut short. Options that have no method here can be
/// set with `socket2::SockRef::from(&socket)`.
///
/// ```
/// use overspill::net::UdpSocket;
///
/// # overspill::block_on(async {
/// let server = UdpSocket::bind("127.0.0.1:0").await?;
/// let client = UdpSocket::bind("127.0.0.1:0").await?;
/// client.send_to(b"ping", server.local_addr()?).await?;
///
/// let mut datagram = [0; 1500];
/// let (len, sender) = server.recv_from(&mut datagram).await?;
/// assert_eq!((&datagram[..len], sender), (&b"ping"[..], client.local_addr()?));
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct UdpSocket {
    source: Source<net::UdpSocket>,
}

impl UdpSocket {
    /// Binds the first of the addresses that can be bound. Port 0 picks a free one.
    pub async fn bind(addr: impl ToSocketAddrs) -> io::Result<Self> {
        Self::from_std(first_that_works("bind", lookup_host(addr).await?, net::UdpSocket::bind)?)
    }

    /// Registers a socket with the current runtime, and makes it non-blocking.
    pub fn from_std(socket: net::UdpSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { source: Source::new(socket, &Handle::try_current()?)? })
    }

    /// Takes the socket out of its runtime, and makes it blocking.
    pub fn into_std(self) -> io::Result<net::UdpSocket> {
        let socket = self.source.into_inner();
        socket.set_nonblocking(false)?;
        Ok(socket)
    }

    /// Fixes the peer for [`send`](Self::send) and [`recv`](Self::recv), and shuts others out.
    pub async fn connect(&self, addr: impl ToSocketAddrs) -> io::Result<()> {
        let addrs = self.look_up(addr).await?;
        first_that_works("connect to", addrs, |addr| self.source.get().connect(addr))
    }

    /// Sends one datagram to the peer.
    pub async fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.source.call(Direction::Write, |socket| socket.send(buf)).await
    }

    /// Sends one datagram to `addr`. Of a name's addresses, it prefers one of this socket's family.
    pub async fn send_to(&self, buf: &[u8], addr: impl ToSocketAddrs) -> io::Result<usize> {
        let mut addrs = self.look_up(addr).await?;
        let ipv4 = addrs.len() > 1 && self.local_addr()?.is_ipv4();
        let addr = addrs.by_ref().min_by_key(|addr| addr.is_ipv4() != ipv4);
        let addr = addr.ok_or_else(no_addresses)?;
        self.source.call(Direction::Write, |socket| socket.send_to(buf, addr)).await
    }

    /// Waits for one datagram from the peer.
    pub async fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.source.call(Direction::Read, |socket| socket.recv(buf)).await
    }

    /// Waits for one datagram, and says who sent it.
    pub async fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.source.call(Direction::Read, |socket| socket.recv_from(buf)).await
    }

    /// Like [`recv_from`](Self::recv_from), but leaves the datagram in the queue.
    pub async fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.source.call(Direction::Read, |socket| socket.peek_from(buf)).await
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.source.get().local_addr()
    }

    /// The address that it is connected to.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.source.get().peer_addr()
    }

    /// Allows sending to a broadcast address.
    pub fn set_broadcast(&self, on: bool) -> io::Result<()> {
        self.source.get().set_broadcast(on)
    }

    /// A name needs a runtime to look it up, and the socket may have left its own.
    async fn look_up(&self, addr: impl ToSocketAddrs) -> io::Result<vec::IntoIter<SocketAddr>> {
        if Handle::is_running_here() {
            return lookup_host(addr).await;
        }
        self.source.runtime()?.scope(lookup_host(addr)).await
    }
}

impl_as_fd!(UdpSocket);
