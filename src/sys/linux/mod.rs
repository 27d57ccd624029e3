//! Linux's calls on sockets and files.

mod threads;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use mio::Interest;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags, openat2, renameat_with};
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use rustix::net::SendFlags;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use socket2::{SockAddr, Socket};

pub(crate) use self::threads::*;

/// Includes urgent data, because a read stops short at an urgent byte with input still queued.
pub(crate) const READ_INTEREST: Interest = Interest::READABLE.add(Interest::PRIORITY);

/// One `send` on a blocking socket can decline to wait.
pub(crate) const HONOURS_DONTWAIT: bool = true;

/// Never waits, even on a blocking socket, and never raises SIGPIPE.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub(crate) const MORE_FOLLOWS: SendFlags = SendFlags::MORE;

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

/// The CPUs that the process may use, even if one of its threads is pinned.
pub(crate) struct Cpus(Option<CpuSet>);

impl Cpus {
    /// Those of this thread and of the main one. Linux keeps no mask for a process as a whole.
    pub(crate) fn of_process() -> Self {
        let masks = sched_getaffinity(None)
            .ok()
            .zip(sched_getaffinity(Some(rustix::process::getpid())).ok());
        Self(masks.map(|(mut all, main)| {
            (0..CpuSet::MAX_CPU).filter(|&cpu| main.is_set(cpu)).for_each(|cpu| all.set(cpu));
            all
        }))
    }

    /// Lets this thread run on them.
    pub(crate) fn apply(&self) {
        let _ = self.0.as_ref().map(|cpus| sched_setaffinity(None, cpus));
    }
}

/// Enough for `fstat`, and needs no permission to read.
pub(crate) const OPEN_TO_INSPECT: OFlags = OFlags::PATH;

/// Opens a relative path without leaving `root`. `XDEV` means that a link would have.
pub(crate) fn open_beneath(
    root: BorrowedFd<'_>,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    let open =
        || openat2(root, path, flags, mode, ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS);
    // `AGAIN` means that a rename raced with a link's `..`.
    (0..16).map(|_| open()).find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or_else(open)
}

/// Opens beneath `root` if there is one, provided that the whole path is cached.
pub(crate) fn open_cached(
    root: Option<BorrowedFd<'_>>,
    path: &Path,
    access: OFlags,
) -> Option<File> {
    let flags =
        if access == OFlags::PATH { access } else { access | OFlags::NONBLOCK | OFlags::NOCTTY };
    let confined =
        root.map_or(ResolveFlags::empty(), |_| ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS);
    openat2(
        root.unwrap_or(CWD),
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::CACHED | confined,
    )
    .ok()
    .map(File::from)
}

/// Reads what the page cache holds at `offset`. `None` if it has nothing, or cannot say.
pub(crate) fn read_cached(file: &File, buf: &mut [u8], offset: u64) -> Option<usize> {
    // An offset of -1 would mean the file's cursor. And some kernels say 0 when they mean `AGAIN`.
    let offset = i64::try_from(offset).ok()? as u64;
    let read = preadv2(file, &mut [IoSliceMut::new(buf)], offset, ReadWriteFlags::NOWAIT).ok()?;
    (read > 0 || file.metadata().is_ok_and(|file| file.len() > 0 && file.len() <= offset))
        .then_some(read)
}

/// Whether the page cache has all of a range, which must not be empty.
#[cfg(feature = "files")]
#[expect(unsafe_code, reason = "rustix has no cachestat")]
pub(crate) fn is_cached(file: &File, offset: u64, len: usize) -> bool {
    /// Its number on every architecture but MIPS, where this one is refused.
    const CACHESTAT: libc::c_long = 451;
    let (range, mut counts, last) = ([offset, len as u64], [0u64; 5], offset + len as u64 - 1);
    // SAFETY: the call reads two `u64`s through the first pointer, and writes five through the second.
    let status =
        unsafe { libc::syscall(CACHESTAT, file.as_raw_fd(), &raw const range, &raw mut counts, 0) };
    let page = rustix::param::page_size() as u64;
    // It counts pages that are still being read, too, as those ahead of an earlier read may be.
    status == 0
        && counts[0] > last / page - offset / page
        && (offset == 0 || read_cached(file, &mut [0], last) == Some(1))
}

pub(crate) const SENDS_FILES: bool = true;

pub(crate) fn send_file(
    socket: &Socket,
    file: BorrowedFd<'_>,
    mut offset: u64,
    len: usize,
) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(socket, file, Some(&mut offset), len)?)
}

pub(crate) fn rename_between_unless_taken(
    from_directory: BorrowedFd<'_>,
    from: &OsStr,
    to_directory: BorrowedFd<'_>,
    to: &OsStr,
) -> Result<(), Errno> {
    match renameat_with(from_directory, from, to_directory, to, RenameFlags::NOREPLACE) {
        // NFS refuses the flag, and a sandbox may refuse the call.
        Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => {
            super::relink(from_directory, from, to_directory, to)
        }
        renamed => renamed,
    }
}
