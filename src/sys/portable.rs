use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use mio::Interest;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, openat, statat};
use rustix::io::Errno;
use rustix::net::SendFlags;
use socket2::{SockAddr, Socket};

use super::ThreadState;

pub(crate) const READ_INTEREST: Interest = Interest::READABLE;

/// macOS ignores `MSG_DONTWAIT` in a `send` on a blocking socket, so no socket is left blocking.
pub(crate) const HONOURS_DONTWAIT: bool = false;

/// SIGPIPE is left to the program: a Rust `main` ignores it.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::empty();

pub(crate) const MORE_FOLLOWS: SendFlags = SendFlags::empty();

/// There is none, so the watchdog goes by time.
pub(crate) enum ThreadProbe {}

impl ThreadProbe {
    pub(crate) fn state(&self) -> Option<ThreadState> {
        match *self {}
    }
}

pub(crate) fn open_probes() -> usize {
    0
}

/// POSIX gives a thread's CPU time only to the thread itself.
#[derive(Clone, Copy)]
pub(crate) struct ThreadId(std::thread::ThreadId);

impl ThreadId {
    pub(crate) fn current() -> Self {
        Self(std::thread::current().id())
    }

    pub(crate) fn probe(self) -> Option<ThreadProbe> {
        None
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        let own =
            || rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().ok();
        (self.0 == std::thread::current().id()).then(own)?
    }
}

/// What is in use is unknown, so half is taken to be.
pub(crate) fn room_for_stacks(limit: usize) -> usize {
    limit / 2
}

pub(crate) fn cgroup_limit(_controller: &str, _files: &[&str]) -> usize {
    usize::MAX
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

/// POSIX has no CPU masks.
pub(crate) struct Cpus;

impl Cpus {
    pub(crate) fn of_process() -> Self {
        Self
    }

    pub(crate) fn apply(&self) {}
}

pub(crate) const OPEN_TO_INSPECT: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK);

/// Opens a path that has no `..` a step at a time. `XDEV` means that a step was a symbolic link.
pub(crate) fn open_beneath(
    root: BorrowedFd<'_>,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    let (mut steps, mut opened) = (path.iter().peekable(), None::<OwnedFd>);
    while let Some(step) = steps.next() {
        let parent = opened.as_ref().map_or(root, OwnedFd::as_fd);
        let flags =
            if steps.peek().is_some() { OFlags::DIRECTORY | OFlags::CLOEXEC } else { flags };
        // Systems disagree on the error for a link, so look.
        let explain = |error| match statat(parent, step, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) if FileType::from_raw_mode(stat.st_mode) == FileType::Symlink => Errno::XDEV,
            _ => error,
        };
        opened = Some(openat(parent, step, flags | OFlags::NOFOLLOW, mode).map_err(explain)?);
    }
    opened.ok_or(Errno::NOENT)
}

/// POSIX cannot ask the cache alone, so every read goes to the pool.
pub(crate) fn open_cached(_: Option<BorrowedFd<'_>>, _: &Path, _: OFlags) -> Option<File> {
    None
}

/// POSIX cannot do that in one call, so every name is resolved a step at a time.
#[cfg(feature = "files")]
pub(crate) fn open_without_links(
    _: BorrowedFd<'_>,
    _: &Path,
    _: OFlags,
    _: bool,
) -> Option<OwnedFd> {
    None
}

/// Unknown, so only the process's own limits count.
#[cfg(feature = "files")]
pub(crate) fn physical_memory() -> usize {
    usize::MAX
}

/// POSIX cannot say whose a TCP socket is.
#[cfg(feature = "files")]
pub(crate) fn peer_user(
    _: std::net::SocketAddr,
    _: std::net::SocketAddr,
) -> io::Result<Option<u32>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn read_cached(_: &File, _: &mut [u8], _: u64) -> Option<usize> {
    None
}

#[cfg(feature = "files")]
pub(crate) fn is_cached(_: &File, _: u64, _: usize) -> bool {
    false
}

/// POSIX has no `sendfile`, so ranges are copied.
pub(crate) const SENDS_FILES: bool = false;

pub(crate) fn send_file(_: &Socket, _: BorrowedFd<'_>, _: u64, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(feature = "io")]
pub(crate) fn pipe_for_splicing(_: usize) -> Option<(io::PipeReader, io::PipeWriter)> {
    None
}

#[cfg(feature = "io")]
pub(crate) fn splice(
    _: impl std::os::fd::AsFd,
    _: impl std::os::fd::AsFd,
    _: usize,
) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) use super::relink as rename_between_unless_taken;

pub(crate) fn sharpen_sleeps() {}

pub(crate) fn shorten_time_slice() {}

pub(crate) fn set_timer_slack(_: Option<Duration>) {}

/// Unknown, so one may be.
pub(crate) fn is_any_thread_busy(_: &str) -> bool {
    true
}
