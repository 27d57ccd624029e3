use std::io;
use std::os::fd::BorrowedFd;

use mio::Interest;
use rustix::net::SendFlags;
use socket2::{SockAddr, Socket};

use super::ThreadState;

pub(crate) const READ_INTEREST: Interest = Interest::READABLE;

/// Never waits. SIGPIPE is left to the program: a Rust `main` ignores it.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT;

/// Knows nothing, so the watchdog goes by time.
pub(crate) struct ThreadProbe;

impl ThreadProbe {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn state(&self) -> Option<ThreadState> {
        None
    }
}

/// Unknown, so a long run counts as one that slept.
pub(crate) fn sleep_count() -> Option<std::ffi::c_long> {
    None
}

/// Unknown, so only a successful write shows that a peer is reading.
pub(crate) fn unacknowledged(_: BorrowedFd<'_>) -> Option<u32> {
    None
}

pub(crate) fn accept(listener: &Socket, nonblocking: bool) -> io::Result<(Socket, SockAddr)> {
    let (socket, peer) = listener.accept()?;
    socket.set_nonblocking(nonblocking)?;
    Ok((socket, peer))
}
