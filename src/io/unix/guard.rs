//! What a wait for a descriptor gives: the means to say that it is no longer ready.

use std::os::fd::AsRawFd;
use std::{error, fmt, io};

use super::AsyncFd;
use crate::runtime::{Direction, Stamp};

/// An [`AsyncFd`] that was ready. Dropping this leaves it so.
///
/// ```
/// use std::io::{self, PipeReader, Read};
/// use overspill::io::unix::AsyncFd;
///
/// async fn read(pipe: &AsyncFd<PipeReader>, buffer: &mut [u8]) -> io::Result<usize> {
///     loop {
///         let mut guard = pipe.readable().await?;
///         if let Ok(result) = guard.try_io(|pipe| pipe.get_ref().read(buffer)) {
///             return result;
///         }
///     }
/// }
/// ```
#[derive(Debug)]
#[must_use = "it stays ready unless `try_io` or `clear_ready` says otherwise"]
pub struct AsyncFdReadyGuard<'a, T: AsRawFd> {
    fd: &'a AsyncFd<T>,
    event: Event,
}

/// Like [`AsyncFdReadyGuard`], and lends the value mutably.
#[derive(Debug)]
#[must_use = "it stays ready unless `try_io` or `clear_ready` says otherwise"]
pub struct AsyncFdReadyMutGuard<'a, T: AsRawFd> {
    fd: &'a mut AsyncFd<T>,
    event: Event,
}

/// The readiness that a guard has seen. Clearing it cannot lose a later event.
#[derive(Clone, Copy, Debug)]
struct Event {
    direction: Direction,
    seen: Stamp,
}

impl Event {
    fn clear(self, fd: &AsyncFd<impl AsRawFd>) {
        fd.source.clear_unless_closed(self.direction, self.seen, fd.interest.0);
    }

    fn after_call<R>(
        self,
        fd: &AsyncFd<impl AsRawFd>,
        result: io::Result<R>,
    ) -> Result<io::Result<R>, TryIoError> {
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            fd.source.clear(self.direction, self.seen);
            return Err(TryIoError(()));
        }
        Ok(result)
    }
}

impl<'a, T: AsRawFd> AsyncFdReadyGuard<'a, T> {
    pub(super) fn new(fd: &'a AsyncFd<T>, direction: Direction, seen: Stamp) -> Self {
        Self { fd, event: Event { direction, seen } }
    }

    /// Makes `call`. If it says `WouldBlock`, this clears the readiness and fails: wait again.
    pub fn try_io<R>(
        &mut self,
        call: impl FnOnce(&'a AsyncFd<T>) -> io::Result<R>,
    ) -> Result<io::Result<R>, TryIoError> {
        self.event.after_call(self.fd, call(self.fd))
    }

    /// Makes the next wait last until something new happens. Call it only once a call would block:
    /// input that is left unread is not announced again. A hang-up is.
    pub fn clear_ready(&mut self) {
        self.event.clear(self.fd);
    }

    /// Does nothing. It shows a reader that the readiness is kept on purpose.
    pub fn retain_ready(&mut self) {}

    /// The descriptor that was ready.
    pub fn get_ref(&self) -> &'a AsyncFd<T> {
        self.fd
    }

    /// The value inside it.
    pub fn get_inner(&self) -> &'a T {
        self.fd.get_ref()
    }
}

impl<'a, T: AsRawFd> AsyncFdReadyMutGuard<'a, T> {
    pub(super) fn new(fd: &'a mut AsyncFd<T>, direction: Direction, seen: Stamp) -> Self {
        Self { fd, event: Event { direction, seen } }
    }

    /// As [`AsyncFdReadyGuard::try_io`].
    pub fn try_io<R>(
        &mut self,
        call: impl FnOnce(&mut AsyncFd<T>) -> io::Result<R>,
    ) -> Result<io::Result<R>, TryIoError> {
        let result = call(self.fd);
        self.event.after_call(self.fd, result)
    }

    /// As [`AsyncFdReadyGuard::clear_ready`].
    pub fn clear_ready(&mut self) {
        self.event.clear(self.fd);
    }

    /// As [`AsyncFdReadyGuard::retain_ready`].
    pub fn retain_ready(&mut self) {}

    /// The descriptor that was ready.
    pub fn get_ref(&self) -> &AsyncFd<T> {
        self.fd
    }

    /// The descriptor that was ready, mutably.
    pub fn get_mut(&mut self) -> &mut AsyncFd<T> {
        self.fd
    }

    /// The value inside it.
    pub fn get_inner(&self) -> &T {
        self.fd.get_ref()
    }

    /// The value inside it, mutably.
    pub fn get_inner_mut(&mut self) -> &mut T {
        self.fd.get_mut()
    }
}

/// A guard's `try_io` met `WouldBlock`: wait again.
#[derive(Debug)]
pub struct TryIoError(());

impl fmt::Display for TryIoError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the descriptor was not ready after all")
    }
}

impl error::Error for TryIoError {}
