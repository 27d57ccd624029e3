//! A descriptor registered with a worker.

use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::io::readiness::{Direction, Hangup, IRREGULAR, READABLE, Readiness, Stamp};
use super::scheduler::worker::Worker;
use super::{Handle, scheduler::budget};
use crate::sys;
use crate::wait::WaitGuard;

/// Linux cuts a transfer off near 2 GiB, so a short one of that size proves nothing.
const LONGEST_TRUSTED: usize = 1 << 30;

pub(crate) struct Source<T> {
    // First, so that it ends while the descriptor is still open.
    entry: Entry,
    io: T,
}

/// A descriptor's place in a worker's poller and table.
struct Entry {
    fd: RawFd,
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
        Ok(Self { entry: Entry::new(io.as_fd().as_raw_fd(), runtime, interest)?, io })
    }
}

impl Source<()> {
    /// For a descriptor whose owner keeps it open. Unlike a socket it is not ready until an event says
    /// so, which comes at once if it is.
    pub(crate) fn for_raw(fd: RawFd, runtime: &Handle, interest: Interest) -> io::Result<Self> {
        let source = Self { entry: Entry::new(fd, runtime, interest)?, io: () };
        for direction in [Direction::Read, Direction::Write] {
            source.clear(direction, source.entry.readiness.current(direction));
        }
        Ok(source)
    }

    /// Waits until a call is worth trying. Any number of these may wait at once.
    pub(crate) async fn ready(&self, direction: Direction) -> io::Result<Stamp> {
        let mut place = self.place(direction);
        let called = poll_fn(|cx| self.poll_call(cx, direction, Some(&mut place.key), |()| Ok(())));
        Ok(called.await?.1)
    }

    /// Likewise, as the direction's only waiter.
    pub(crate) fn poll_ready(
        &self,
        cx: &mut Context<'_>,
        direction: Direction,
    ) -> Poll<io::Result<Stamp>> {
        self.poll_call(cx, direction, None, |()| Ok(())).map_ok(|((), stamp)| stamp)
    }

    /// After `WouldBlock`.
    pub(crate) fn clear(&self, direction: Direction, seen: Stamp) {
        self.entry.readiness.clear(direction, seen);
    }

    /// For an owner that may only have seen a short read, which can leave a hang-up unread.
    pub(crate) fn clear_unless_closed(
        &self,
        direction: Direction,
        seen: Stamp,
        interest: Interest,
    ) {
        self.clear(direction, seen);
        if seen.is_irregular() {
            // Registering again repeats the event, if it still holds.
            let _ = self.entry.reregister(interest);
        }
    }
}

impl<T> Source<T> {
    /// Prepares it for another task. The last one's wakers would keep that task's memory alive.
    #[cfg(feature = "tls")]
    pub(crate) fn forget_wakers(&self) {
        self.entry.worker.sockets.forget_wakers(&self.entry.readiness);
    }

    /// Changes its interest to that of [`for_writing`](Self::for_writing).
    #[cfg(feature = "tls")]
    pub(crate) fn ignore_input(&self) -> io::Result<()> {
        self.entry.reregister(Interest::WRITABLE)
    }

    /// For a Unix stream, on which a read stops short after a message that carries a descriptor.
    pub(crate) fn distrust_short_reads(&self) {
        let sockets = &self.entry.worker.sockets;
        let event = (sockets.token(&self.entry.readiness), READABLE | IRREGULAR);
        sockets.dispatch([event].into_iter(), &mut Vec::new());
    }

    /// From now on, all input wakes `task`, which must be the running task's own waker.
    pub(crate) fn follow_input(&self, task: &Waker) {
        self.entry.worker.sockets.follow_input(&self.entry.readiness, task);
    }

    /// Whether the next read would have to ask the worker for news.
    #[inline]
    pub(crate) fn is_drained(&self) -> bool {
        !self.entry.readiness.is_ready(Direction::Read)
    }

    #[inline]
    pub(crate) fn get(&self) -> &T {
        &self.io
    }

    pub(crate) fn into_inner(self) -> T {
        self.io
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
        if moved < len && (1..LONGEST_TRUSTED).contains(&moved) {
            self.entry.readiness.clear_after_short(direction, stamp);
        }
        Poll::Ready(Ok(moved))
    }

    /// Repeats `call` until it does not say `WouldBlock`. Any number of these may wait at once.
    pub(crate) async fn call<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut place = self.place(direction);
        let called = poll_fn(|cx| self.poll_call(cx, direction, Some(&mut place.key), &mut call));
        Ok(called.await?.0)
    }

    /// A place among a direction's many waiters.
    fn place(&self, direction: Direction) -> WaitGuard<usize, impl FnMut(usize) -> Option<Waker>> {
        let Entry { readiness, worker, .. } = &self.entry;
        WaitGuard::new(move |key| {
            // In a forked child, the table's lock may be held by a thread that is not there.
            (!worker.process.is_inherited())
                .then(|| worker.sockets.leave(readiness, direction, key))?
        })
    }

    /// Transfers without waiting, and remembers a `WouldBlock` so that the next wait is a real one.
    pub(crate) fn try_transfer<R>(
        &self,
        direction: Direction,
        transfer: impl FnOnce(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let stamp = self.entry.readiness.current(direction);
        let result = transfer(self.get());
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.entry.readiness.clear(direction, stamp);
        }
        result
    }

    /// Whether the runtime has shut down.
    #[inline]
    pub(crate) fn is_orphaned(&self) -> bool {
        self.entry.worker.is_closed()
    }

    /// Whether the caller is in a forked child, whose parent may still be using the descriptor.
    pub(crate) fn is_inherited(&self) -> bool {
        self.entry.worker.process.is_inherited()
    }

    /// The runtime that is running on this thread, or else the one that drives this descriptor.
    pub(crate) fn runtime(&self) -> io::Result<Handle> {
        if Handle::is_running_here() {
            return Handle::try_current();
        }
        let shared = self.entry.worker.runtime.lock().upgrade();
        shared.map(|shared| Handle { shared }).ok_or_else(shut_down)
    }

    /// Ready when the socket may have an error, for an owner that neither reads nor writes.
    pub(crate) fn poll_failed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.entry.worker.sockets.poll_failed(&self.entry.readiness, cx.waker())
    }

    /// Whether the peer has hung up, for an owner that is not reading. The next event wakes it.
    pub(crate) fn watch_hangup(&self, cx: &mut Context<'_>) -> Hangup {
        self.entry.worker.sockets.watch_hangup(&self.entry.readiness, cx.waker())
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
            let (sockets, place) = (&self.entry.worker.sockets, place.as_deref_mut());
            let stamp = sockets.poll_ready(&self.entry.readiness, direction, cx.waker(), place);
            // After the waker is stored: shutdown either finds that, or has already said so.
            if self.is_orphaned() {
                return Poll::Ready(Err(shut_down()));
            }
            let stamp = ready!(stamp);
            ready!(budget::spend(cx));
            match call(self.get()) {
                Ok(value) => return Poll::Ready(Ok((value, stamp))),
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => self.entry.readiness.clear(direction, stamp),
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

impl Entry {
    fn new(fd: RawFd, runtime: &Handle, interest: Interest) -> io::Result<Self> {
        let worker = runtime.shared.worker_for_socket().clone();
        let readiness = worker.sockets.insert();
        let token = Token(worker.sockets.token(&readiness));
        let registered = worker.poller.registry().register(&mut SourceFd(&fd), token, interest);
        // No entry is made to be dropped: if the descriptor was there already, it must stay.
        registered.inspect_err(|_| worker.sockets.remove(&readiness))?;
        Ok(Self { fd, readiness, worker })
    }

    fn reregister(&self, interest: Interest) -> io::Result<()> {
        let token = Token(self.worker.sockets.token(&self.readiness));
        self.worker.poller.registry().reregister(&mut SourceFd(&self.fd), token, interest)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // A forked child shares the poller, and would take the descriptor from its parent.
        if self.worker.process.is_inherited() {
            return;
        }
        // Closing is not enough: events keep coming while any duplicate of the descriptor lives.
        let _ = self.worker.poller.registry().deregister(&mut SourceFd(&self.fd));
        self.worker.sockets.remove(&self.readiness);
    }
}

impl<T: AsFd + fmt::Debug> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
