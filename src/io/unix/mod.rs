//! Any descriptor that can be polled: a pipe, a terminal, an eventfd, a TUN device, a library's socket.

mod guard;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use rustix::io::Errno;

pub use self::guard::{AsyncFdReadyGuard, AsyncFdReadyMutGuard, TryIoError};
use super::Interest;
use crate::error::context;
use crate::runtime::Direction::{self, Read, Write};
use crate::runtime::{Handle, Source};

/// A descriptor that tasks can wait for. Make it non-blocking first.
///
/// ```
/// use std::io::{Read, Write};
/// use overspill::io::{Interest, unix::AsyncFd};
///
/// # overspill::block_on(async {
/// let (reader, mut writer) = std::io::pipe()?;
/// rustix::io::ioctl_fionbio(&reader, true)?;
/// let reader = AsyncFd::new(reader)?;
///
/// writer.write_all(b"hello")?;
/// let mut buffer = [0; 16];
/// let len = reader.async_io(Interest::READABLE, |mut pipe| pipe.read(&mut buffer)).await?;
/// assert_eq!(&buffer[..len], b"hello");
/// # std::io::Result::Ok(()) }).unwrap();
/// ```
///
/// It stays ready until a call says `WouldBlock` or a guard is
/// [cleared](AsyncFdReadyGuard::clear_ready), and may now and then seem ready when it is not. Any
/// number of tasks can wait in the `async` methods. The `poll_` methods wake only their latest caller in
/// each direction.
///
/// Waiting fails once the runtime has shut down, and for a direction that was not
/// [asked for](Self::with_interest).
pub struct AsyncFd<T: AsRawFd> {
    // First, so that it ends while the descriptor is still open.
    source: Source<()>,
    interest: Interest,
    inner: T,
}

impl<T: AsRawFd> AsyncFd<T> {
    /// Registers `inner` with the current runtime. It must keep the same descriptor open for as long
    /// as it is in here.
    ///
    /// # Errors
    /// Outside a runtime; or if the descriptor cannot be polled, as a regular file cannot.
    pub fn new(inner: T) -> io::Result<Self> {
        Self::with_interest(inner, Interest::READABLE | Interest::WRITABLE)
    }

    /// Like [`new`](Self::new), for a descriptor that is used in one direction only.
    pub fn with_interest(inner: T, interest: Interest) -> io::Result<Self> {
        let fd = inner.as_raw_fd();
        let source = Source::for_raw(fd, &Handle::try_current()?, interest.0).map_err(|error| {
            let error = if Errno::from_io_error(&error) == Some(Errno::PERM) {
                let why =
                    "it cannot be polled; for a regular file or a folder, use `overspill::fs`";
                io::Error::new(io::ErrorKind::InvalidInput, why)
            } else {
                error
            };
            context(format_args!("cannot wait for descriptor {fd}"), error)
        })?;
        Ok(Self { source, interest, inner })
    }

    /// The value inside.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The value inside, which must keep its descriptor.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// Takes the value out of the runtime. Its descriptor stays open.
    pub fn into_inner(self) -> T {
        self.inner
    }

    /// Waits until there may be input.
    pub async fn readable(&self) -> io::Result<AsyncFdReadyGuard<'_, T>> {
        let seen = self.source_for(Read)?.ready(Read).await?;
        Ok(AsyncFdReadyGuard::new(self, Read, seen))
    }

    /// Waits until there may be room for output.
    pub async fn writable(&self) -> io::Result<AsyncFdReadyGuard<'_, T>> {
        let seen = self.source_for(Write)?.ready(Write).await?;
        Ok(AsyncFdReadyGuard::new(self, Write, seen))
    }

    /// Like [`readable`](Self::readable), with a guard that lends the value mutably.
    pub async fn readable_mut(&mut self) -> io::Result<AsyncFdReadyMutGuard<'_, T>> {
        let seen = self.source_for(Read)?.ready(Read).await?;
        Ok(AsyncFdReadyMutGuard::new(self, Read, seen))
    }

    /// Like [`writable`](Self::writable), with a guard that lends the value mutably.
    pub async fn writable_mut(&mut self) -> io::Result<AsyncFdReadyMutGuard<'_, T>> {
        let seen = self.source_for(Write)?.ready(Write).await?;
        Ok(AsyncFdReadyMutGuard::new(self, Write, seen))
    }

    /// Polls for what [`readable`](Self::readable) waits for.
    pub fn poll_read_ready(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<AsyncFdReadyGuard<'_, T>>> {
        let seen = ready!(self.source_for(Read)?.poll_ready(cx, Read))?;
        Poll::Ready(Ok(AsyncFdReadyGuard::new(self, Read, seen)))
    }

    /// Polls for what [`writable`](Self::writable) waits for.
    pub fn poll_write_ready(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<AsyncFdReadyGuard<'_, T>>> {
        let seen = ready!(self.source_for(Write)?.poll_ready(cx, Write))?;
        Poll::Ready(Ok(AsyncFdReadyGuard::new(self, Write, seen)))
    }

    /// Polls for what [`readable_mut`](Self::readable_mut) waits for.
    pub fn poll_read_ready_mut(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<AsyncFdReadyMutGuard<'_, T>>> {
        let seen = ready!(self.source_for(Read)?.poll_ready(cx, Read))?;
        Poll::Ready(Ok(AsyncFdReadyMutGuard::new(self, Read, seen)))
    }

    /// Polls for what [`writable_mut`](Self::writable_mut) waits for.
    pub fn poll_write_ready_mut(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<AsyncFdReadyMutGuard<'_, T>>> {
        let seen = ready!(self.source_for(Write)?.poll_ready(cx, Write))?;
        Poll::Ready(Ok(AsyncFdReadyMutGuard::new(self, Write, seen)))
    }

    /// Repeats `call`, waiting in between, until it says neither `WouldBlock` nor `Interrupted`.
    /// `interest` is the one direction in which it may have to wait.
    pub async fn async_io<R>(
        &self,
        interest: Interest,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let direction = self.direction(interest)?;
        self.source.call(direction, |()| call(&self.inner)).await
    }

    /// Like [`async_io`](Self::async_io), and lends the value mutably.
    pub async fn async_io_mut<R>(
        &mut self,
        interest: Interest,
        mut call: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        let direction = self.direction(interest)?;
        self.source.call(direction, |()| call(&mut self.inner)).await
    }

    /// Makes `call` once, without waiting. If it says `WouldBlock`, the next wait is a real one.
    pub fn try_io<R>(
        &self,
        interest: Interest,
        call: impl FnOnce(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.source.try_transfer(self.direction(interest)?, |()| call(&self.inner))
    }

    /// Like [`try_io`](Self::try_io), and lends the value mutably.
    pub fn try_io_mut<R>(
        &mut self,
        interest: Interest,
        call: impl FnOnce(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.source.try_transfer(self.direction(interest)?, |()| call(&mut self.inner))
    }

    fn direction(&self, interest: Interest) -> io::Result<Direction> {
        let direction = match interest {
            Interest::READABLE => Read,
            Interest::WRITABLE => Write,
            _ => return Err(invalid("a call waits in one direction: give READABLE or WRITABLE")),
        };
        self.source_for(direction).map(|_| direction)
    }

    /// Refuses a wait that no event would end.
    fn source_for(&self, direction: Direction) -> io::Result<&Source<()>> {
        match direction {
            Read if !self.interest.is_readable() => Err(invalid("its interest lacks READABLE")),
            Write if !self.interest.is_writable() => Err(invalid("its interest lacks WRITABLE")),
            _ => Ok(&self.source),
        }
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("cannot wait for an `AsyncFd`: {why}"))
}

impl<T: AsRawFd> AsRawFd for AsyncFd<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.inner.as_raw_fd()
    }
}

impl<T: AsRawFd + AsFd> AsFd for AsyncFd<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl<T: AsRawFd + fmt::Debug> fmt::Debug for AsyncFd<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncFd").field(&self.inner).finish()
    }
}
