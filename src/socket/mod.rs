//! What [`net`](crate::net) and the servers are both built from: the system calls on a registered
//! socket, the thread's read buffer, a connection's timeouts, and the lingering close.

pub(crate) mod buffer;
pub(crate) mod deadline;
pub(crate) mod linger;

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer};
use socket2::{SockAddr, Socket};

use crate::runtime::{Direction, Handle, Source};
use crate::{sys, time};

/// As long as the kernel allows (`net.core.somaxconn`), so that a burst of clients is not dropped.
pub(crate) const BACKLOG: i32 = 65_535;
/// No event says that descriptors are free again, so `accept` is retried on a timer.
const SHORTAGE_RETRY: Duration = Duration::from_millis(25);
/// A vectored write with more slices than this fails (`IOV_MAX`).
const MOST_SLICES: usize = 1024;
/// Up to this, joining the slices is cheaper than the kernel's handling of a vector.
const LONGEST_JOINED: usize = 256;

/// Accepts a connection, skipping those that died in the backlog. While descriptors or memory
/// are short, it calls `on_shortage` and tries again.
pub(crate) async fn accept(
    listener: &Source<Socket>,
    nonblocking: bool,
    mut on_shortage: impl FnMut(&io::Error),
) -> io::Result<(Socket, SockAddr)> {
    loop {
        let accepted = listener.call(Direction::Read, |socket| sys::accept(socket, nonblocking));
        let error = match accepted.await {
            Ok(accepted) => return Ok(accepted),
            Err(error) => error,
        };
        match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                on_shortage(&error);
                time::sleep(SHORTAGE_RETRY).await;
            }
            Some(
                Errno::CONNABORTED
                | Errno::CONNRESET
                | Errno::PROTO
                | Errno::NETDOWN
                | Errno::NETUNREACH
                | Errno::HOSTDOWN
                | Errno::HOSTUNREACH,
            ) => {}
            _ => return Err(error),
        }
    }
}

pub(crate) fn inet(addr: SockAddr) -> io::Result<SocketAddr> {
    addr.as_socket().ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "not an IP socket"))
}

#[inline]
pub(crate) fn recv(socket: &Socket, buf: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, buf, flags)?.0)
}

#[inline]
pub(crate) fn send(socket: &Socket, buf: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, buf, sys::SEND_FLAGS)?)
}

#[inline]
pub(crate) fn poll_read(
    source: &Source<Socket>,
    cx: &mut Context<'_>,
    buf: &mut [u8],
) -> Poll<io::Result<usize>> {
    if buf.is_empty() {
        return Poll::Ready(Ok(0));
    }
    source.poll_transfer(cx, Direction::Read, buf.len(), |socket| {
        recv(socket, buf, RecvFlags::empty())
    })
}

#[inline(always)]
pub(crate) fn poll_write(
    source: &Source<Socket>,
    cx: &mut Context<'_>,
    buf: &[u8],
) -> Poll<io::Result<usize>> {
    source.poll_transfer(cx, Direction::Write, buf.len(), |socket| send(socket, buf))
}

/// With `more`, the kernel may hold a small write back, to send it with the next.
pub(crate) fn poll_write_vectored(
    source: &Source<Socket>,
    cx: &mut Context<'_>,
    bufs: &[IoSlice<'_>],
    more: bool,
) -> Poll<io::Result<usize>> {
    let bufs = &bufs[..bufs.len().min(MOST_SLICES)];
    let len = bufs.iter().map(|buf| buf.len()).sum();
    source.poll_transfer(cx, Direction::Write, len, |socket| {
        let flags = if more { sys::SEND_FLAGS | sys::MORE_FOLLOWS } else { sys::SEND_FLAGS };
        if len > LONGEST_JOINED {
            return Ok(rustix::net::sendmsg(
                socket,
                bufs,
                &mut SendAncillaryBuffer::default(),
                flags,
            )?);
        }
        let mut joined = [0; LONGEST_JOINED];
        let len = io::Write::write_vectored(&mut &mut joined[..], bufs)?;
        Ok(rustix::net::send(socket, &joined[..len], flags)?)
    })
}

/// Sends the end of output. It is no error if the connection has already ended both ways.
pub(crate) fn shut_write(socket: &Socket) -> io::Result<()> {
    match socket.shutdown(std::net::Shutdown::Write) {
        Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
        result => result,
    }
}

/// Registers a non-blocking stream. `addr` is the IP address of either end, and `None` marks a Unix
/// stream.
pub(crate) fn register(
    stream: Socket,
    addr: Option<SocketAddr>,
    runtime: &Handle,
) -> io::Result<Source<Socket>> {
    let source = Source::new(stream, runtime)?;
    if addr.is_none() {
        source.distrust_short_reads();
    }
    Ok(source)
}

/// Registers a socket with the current runtime.
pub(crate) fn adopt(socket: Socket) -> io::Result<Source<Socket>> {
    socket.set_nonblocking(true)?;
    let addr = socket.local_addr()?.as_socket();
    register(socket, addr, &Handle::try_current()?)
}

/// Takes a socket out of its runtime, and makes it blocking, as std's are.
pub(crate) fn release(source: Source<Socket>) -> io::Result<Socket> {
    let socket = source.into_inner();
    socket.set_nonblocking(false)?;
    Ok(socket)
}
