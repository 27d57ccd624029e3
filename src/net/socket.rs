//! The calls that the async types and the server both make on a socket.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer};
use socket2::{Domain, SockAddr, Socket, Type};

use super::addr::first_that_works;
use crate::runtime::{Direction, Handle, Source};
use crate::{sys, time};

/// As long as the kernel allows (`net.core.somaxconn`), so that a burst of clients is not dropped.
pub(super) const BACKLOG: i32 = 65_535;
/// No event says that descriptors are free again, so `accept` is retried on a timer.
const SHORTAGE_RETRY: Duration = Duration::from_millis(25);
/// POSIX refuses a longer vector.
const MOST_SLICES: usize = 1024;
/// Up to this, joining the slices is cheaper than the kernel's handling of a vector.
const LONGEST_JOINED: usize = 256;

/// Listens on the first of `addrs` that can be bound.
pub(crate) fn listen(
    addrs: impl Iterator<Item = SocketAddr>,
    reuse_port: bool,
) -> io::Result<Socket> {
    first_that_works("listen on", addrs, |addr| {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(reuse_port)?;
        socket.bind(&addr.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket)
    })
}

/// Accepts a connection, passing over those that died in the queue and waiting out a shortage.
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

/// Replaces the contents of `buf`, up to its capacity, without touching the memory first.
#[inline]
pub(crate) fn recv_into(socket: &Socket, buf: &mut Vec<u8>, flags: RecvFlags) -> io::Result<usize> {
    buf.clear();
    Ok(rustix::net::recv(socket, rustix::buffer::spare_capacity(buf), flags)?.0)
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

/// Implements `AsyncRead` for types whose `source` field leads to a stream.
macro_rules! impl_async_read {
    ($($type:ty),+) => {$(
        impl futures_io::AsyncRead for $type {
            #[inline]
            fn poll_read(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                buf: &mut [u8],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::net::socket::poll_read(&self.source, cx, buf)
            }
        }
    )+};
}

/// Implements `AsyncWrite` likewise. Nothing is buffered, and closing shuts the write side down.
macro_rules! impl_async_write {
    ($($type:ty),+) => {$(
        impl futures_io::AsyncWrite for $type {
            #[inline]
            fn poll_write(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                buf: &[u8],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::net::socket::poll_write(&self.source, cx, buf)
            }

            fn poll_write_vectored(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                bufs: &[std::io::IoSlice<'_>],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::net::socket::poll_write_vectored(&self.source, cx, bufs, false)
            }

            fn poll_flush(
                self: std::pin::Pin<&mut Self>,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                std::task::Poll::Ready(Ok(()))
            }

            fn poll_close(
                self: std::pin::Pin<&mut Self>,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                std::task::Poll::Ready($crate::net::socket::shut_write(self.source.get()))
            }
        }
    )+};
}

/// Sends the end of output. It is no error if the connection has already ended both ways.
pub(crate) fn shut_write(socket: &Socket) -> io::Result<()> {
    match socket.shutdown(std::net::Shutdown::Write) {
        Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
        result => result,
    }
}

/// Registers a connection that does not block. `addr` is either end's: a Unix stream has none.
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
pub(super) fn adopt(socket: Socket) -> io::Result<Source<Socket>> {
    socket.set_nonblocking(true)?;
    let addr = socket.local_addr()?.as_socket();
    register(socket, addr, &Handle::try_current()?)
}

/// Takes a socket out of its runtime, and makes it blocking, as std's are.
pub(super) fn release(source: Source<Socket>) -> io::Result<Socket> {
    let socket = source.into_inner();
    socket.set_nonblocking(false)?;
    Ok(socket)
}

/// Implements `AsFd` and `AsRawFd`, through which socket2 reaches every other option.
macro_rules! impl_as_fd {
    ($type:ty) => {
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.source.get().as_fd()
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.source.get().as_raw_fd()
            }
        }
    };
}

pub(crate) use {impl_as_fd, impl_async_read, impl_async_write};
