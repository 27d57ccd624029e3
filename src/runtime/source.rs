//! A descriptor registered with a worker.

use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::readiness::{Direction, Readiness, Stamp};
use super::worker::Worker;
use super::{Handle, budget};
use crate::sys;

/// Linux cuts a transfer off near 2 GiB, so a short one of that size proves nothing.
const LONGEST_TRUSTED: usize = 1 << 30;

pub(crate) struct Source<T: AsFd> {
    /// `None` only in `into_inner`.
    io: Option<T>,
    readiness: Readiness,
    worker: Arc<Worker>,
}

impl<T: AsFd> Source<T> {
    /// Registers a descriptor whose calls do not block.
    pub(crate) fn new(io: T, runtime: &Handle) -> io::Result<Self> {
        Self::with_interest(io, runtime, sys::READ_INTEREST | Interest::WRITABLE)
    }

    /// For a socket that a thread reads by itself, so that its input wakes no worker.
    pub(crate) fn for_writing(io: T, runtime: &Handle) -> io::Result<Self> {
        Self::with_interest(io, runtime, Interest::WRITABLE)
    }

    fn with_interest(io: T, runtime: &Handle, interest: Interest) -> io::Result<Self> {
        let worker = runtime.shared.worker_for_socket().clone();
        let fd = io.as_fd().as_raw_fd();
        let source = Self { io: Some(io), readiness: worker.sockets.insert(), worker };
        let token = Token(source.readiness.key());
        source.worker.registry.register(&mut SourceFd(&fd), token, interest)?;
        Ok(source)
    }

    #[inline]
    pub(crate) fn get(&self) -> &T {
        self.io.as_ref().expect("present until the source is consumed")
    }

    pub(crate) fn into_inner(mut self) -> T {
        self.deregister().expect("present until the source is consumed")
    }

    fn deregister(&mut self) -> Option<T> {
        let io = self.io.take()?;
        // Closing is not enough: events keep coming while any duplicate of the descriptor lives.
        let _ = self.worker.registry.deregister(&mut SourceFd(&io.as_fd().as_raw_fd()));
        self.worker.sockets.remove(&self.readiness);
        Some(io)
    }

    /// Reads or writes up to `len` bytes of a stream, as the direction's only waiter.
    #[inline(always)]
    pub(crate) fn poll_transfer(
        &self,
        cx: &mut Context<'_>,
        direction: Direction,
        len: usize,
        transfer: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let (moved, stamp) = ready!(self.poll_call(cx, direction, None, transfer))?;
        if moved > 0 && moved < len.min(LONGEST_TRUSTED) {
            self.readiness.clear_after_short(direction, stamp);
        }
        Poll::Ready(Ok(moved))
    }

    /// Repeats `call` until it does not say `WouldBlock`. Any number of these may wait at once.
    pub(crate) async fn call<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut waiter = Waiter { source: self, direction, place: None };
        let called =
            poll_fn(|cx| self.poll_call(cx, direction, Some(&mut waiter.place), &mut call));
        Ok(called.await?.0)
    }

    /// Transfers without waiting, and remembers a `WouldBlock` so that the next wait is a real one.
    pub(crate) fn try_transfer(
        &self,
        direction: Direction,
        transfer: impl FnOnce(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let stamp = self.readiness.current(direction);
        let result = transfer(self.get());
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.readiness.clear(direction, stamp);
        }
        result
    }

    /// Whether the runtime has shut down.
    #[inline]
    pub(crate) fn is_orphaned(&self) -> bool {
        self.worker.is_closed()
    }

    /// Ready when the socket may have an error, for an owner that neither reads nor writes.
    pub(crate) fn poll_failed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.worker.sockets.poll_failed(&self.readiness, cx.waker())
    }

    #[inline(always)]
    fn poll_call<R>(
        &self,
        cx: &mut Context<'_>,
        direction: Direction,
        mut place: Option<&mut Option<usize>>,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<(R, Stamp)>> {
        loop {
            let (sockets, place) = (&self.worker.sockets, place.as_deref_mut());
            let stamp = sockets.poll_ready(&self.readiness, direction, cx.waker(), place);
            // After the waker is stored: shutdown either finds that, or has already said so.
            if self.is_orphaned() {
                return Poll::Ready(Err(shut_down()));
            }
            let stamp = ready!(stamp);
            ready!(budget::spend(cx));
            match call(self.get()) {
                Ok(value) => return Poll::Ready(Ok((value, stamp))),
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => self.readiness.clear(direction, stamp),
                    io::ErrorKind::Interrupted => {}
                    _ => return Poll::Ready(Err(error)),
                },
            }
        }
    }
}

#[cold]
fn shut_down() -> io::Error {
    io::Error::other("the runtime that drives this socket has shut down")
}

impl<T: AsFd> Drop for Source<T> {
    fn drop(&mut self) {
        self.deregister();
    }
}

/// Gives a shared waiter's place back when its future ends or is cancelled.
struct Waiter<'a, T: AsFd> {
    source: &'a Source<T>,
    direction: Direction,
    place: Option<usize>,
}

impl<T: AsFd> Drop for Waiter<'_, T> {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.source.worker.sockets.leave(&self.source.readiness, self.direction, place);
        }
    }
}

impl<T: AsFd + fmt::Debug> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
