//! Linux's calls on sockets and files.

mod cgroup;
mod page_cache;
#[cfg(feature = "files")]
mod peer_user;
mod proc_file;
mod threads;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

#[cfg(feature = "io")]
use cap_primitives::fs::{OpenOptions, OpenOptionsExt};
use mio::Interest;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags, openat, openat2, renameat_with};
use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use socket2::{SockAddr, Socket};

pub(crate) use self::cgroup::cgroup_limit;
pub(crate) use self::page_cache::*;
#[cfg(feature = "files")]
pub(crate) use self::peer_user::peer_user;
pub(crate) use self::proc_file::{ProcFile, open_probes};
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
#[cfg(feature = "io")]
pub(crate) fn open_beneath(
    root: BorrowedFd<'_>,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    match openat2(root, path, flags, mode, ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS) {
        // An old kernel or a sandbox refuses the call, or a rename raced with a link's `..`. If it
        // is the file that gives one of these errors, it gives it again.
        Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => open_stepwise(root, path, flags, mode),
        opened => opened,
    }
}

/// [`open_beneath`] without `openat2`: cap-primitives follows the links, a step at a time.
#[cfg(feature = "io")]
fn open_stepwise(
    root: BorrowedFd<'_>,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    // It follows a last link whatever the flags say.
    if flags.contains(OFlags::NOFOLLOW)
        && let Some((parent, last)) = path.parent().zip(path.file_name())
    {
        let parent = open_stepwise(root, parent, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        return openat(parent, last, flags, mode);
    }
    // And it follows a link to a directory only if that is not the last step.
    let path = if flags.contains(OFlags::DIRECTORY) { &path.join(".") } else { path };
    let mut options = OpenOptions::new();
    options
        .read(!flags.contains(OFlags::WRONLY))
        .write(flags.intersects(OFlags::WRONLY | OFlags::RDWR))
        .custom_flags(flags.bits() as i32)
        .mode(mode.bits());
    let root = File::from(rustix::io::fcntl_dupfd_cloexec(root, 0)?);
    // The one error that it makes up itself is for a path that leads out.
    let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::XDEV);
    cap_primitives::fs::open(&root, path, &options).map(OwnedFd::from).map_err(errno)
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

/// Opens beneath `root` in one call, provided that no part is a link, and if `cached` that the whole path is cached.
#[cfg(feature = "files")]
pub(crate) fn open_without_links(
    root: BorrowedFd<'_>,
    path: &Path,
    flags: OFlags,
    cached: bool,
) -> Option<OwnedFd> {
    let mut resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    resolve.set(ResolveFlags::CACHED, cached);
    openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve).ok()
}

/// The machine's memory, in bytes.
#[cfg(feature = "files")]
pub(crate) fn physical_memory() -> usize {
    let info = rustix::system::sysinfo();
    (info.totalram as usize).saturating_mul(info.mem_unit as usize)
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

/// A pipe of `size` bytes, or a smaller one if the user's pipes have used up their allowance.
#[cfg(feature = "io")]
pub(crate) fn pipe_for_splicing(size: usize) -> Option<(io::PipeReader, io::PipeWriter)> {
    let (reader, writer) = io::pipe().ok()?;
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, size);
    Some((reader, writer))
}

/// Moves up to `len` bytes between a non-blocking socket and a pipe.
#[cfg(feature = "io")]
pub(crate) fn splice(
    from: impl std::os::fd::AsFd,
    to: impl std::os::fd::AsFd,
    len: usize,
) -> io::Result<usize> {
    Ok(rustix::pipe::splice(from, None, to, None, len, rustix::pipe::SpliceFlags::NONBLOCK)?)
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
