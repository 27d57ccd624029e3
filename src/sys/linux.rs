use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use mio::Interest;
use rustix::net::SendFlags;
use socket2::{SockAddr, Socket};

use super::ThreadState;

/// Includes urgent data, because a read stops short at an urgent byte with input still queued.
pub(crate) const READ_INTEREST: Interest = Interest::READABLE.add(Interest::PRIORITY);

/// Never waits, even on a blocking socket, and never raises SIGPIPE.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// Lets any thread read the state of the thread that made it.
pub(crate) struct ThreadProbe(Option<File>);

impl ThreadProbe {
    pub(crate) fn current() -> Self {
        Self(File::open("/proc/thread-self/stat").ok())
    }

    /// `None` without `/proc`, or if there was no descriptor to spare.
    pub(crate) fn state(&self) -> Option<ThreadState> {
        // "pid (name) S 1 2 ...": a name has at most 15 bytes, which may include ')'.
        let mut line = [0; 64];
        self.0.as_ref()?.read_at(&mut line, 0).ok()?;
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        Some(match line.get(name_end + 2)? {
            b'S' => ThreadState::Sleeping,
            b'D' => ThreadState::DiskWait,
            _ => ThreadState::Runnable,
        })
    }
}

/// How often this thread has gone to sleep. Unlike a clock, it is not fooled by preemption.
#[expect(unsafe_code, reason = "rustix has no getrusage")]
pub(crate) fn sleep_count() -> Option<libc::c_long> {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is valid for a write of `rusage`, whose integers may all be zero.
    unsafe {
        let status = libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        (status == 0).then(|| usage.assume_init().ru_nvcsw)
    }
}

/// The bytes written to a socket that the peer has not yet acknowledged.
#[expect(unsafe_code, reason = "rustix has no SIOCOUTQ")]
pub(crate) fn unacknowledged(socket: BorrowedFd<'_>) -> Option<u32> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int` through the pointer.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    (status == 0).then_some(bytes as u32)
}

/// Accepts a connection in the given mode, in one call.
pub(crate) fn accept(listener: &Socket, nonblocking: bool) -> io::Result<(Socket, SockAddr)> {
    listener.accept4(libc::SOCK_CLOEXEC | if nonblocking { libc::SOCK_NONBLOCK } else { 0 })
}
