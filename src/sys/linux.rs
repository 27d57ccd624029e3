use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use mio::Interest;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags, openat2, renameat_with};
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use rustix::net::SendFlags;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use socket2::{SockAddr, Socket};

use super::ThreadState;

/// Includes urgent data, because a read stops short at an urgent byte with input still queued.
pub(crate) const READ_INTEREST: Interest = Interest::READABLE.add(Interest::PRIORITY);

/// Never waits, even on a blocking socket, and never raises SIGPIPE.
pub(crate) const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub(crate) const MORE_FOLLOWS: SendFlags = SendFlags::MORE;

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

/// Names a thread to the kernel. It holds no descriptor, and is harmless once the thread has exited.
#[derive(Clone, Copy)]
pub(crate) struct ThreadId(rustix::thread::Pid);

impl ThreadId {
    pub(crate) fn current() -> Self {
        Self(rustix::thread::gettid())
    }

    pub(super) fn raw(self) -> libc::pid_t {
        self.0.as_raw_nonzero().get()
    }

    /// The kernel's encoding of a thread's scheduler clock, which `pthread_getcpuclockid` also gives.
    pub(super) fn cpu_clock(self) -> libc::clockid_t {
        !self.raw() << 3 | 6
    }

    /// A probe for one look or a few.
    pub(crate) fn probe(self) -> ThreadProbe {
        ThreadProbe(File::open(format!("/proc/self/task/{}/stat", self.raw())).ok())
    }

    /// The CPU time that the thread has used.
    #[expect(unsafe_code, reason = "rustix cannot name another thread's clock")]
    pub(crate) fn cpu_time(self) -> Option<Duration> {
        let clock = self.cpu_clock();
        let mut time = MaybeUninit::<libc::timespec>::zeroed();
        // SAFETY: the pointer is valid for a write of `timespec`, whose integers may all be zero.
        let (status, time) =
            unsafe { (libc::clock_gettime(clock, time.as_mut_ptr()), time.assume_init()) };
        (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// The bytes that are left for thread stacks under a limit on the process's address space.
///
/// glibc reserves 64 MiB for each of up to eight heaps per core, as new threads first allocate. That
/// alone can use up such a limit, so this also keeps the heaps to a quarter of it.
pub(super) fn room_for_stacks(limit: usize) -> usize {
    #[cfg(target_env = "gnu")]
    if let heaps = (limit / 4 / (64 << 20)).max(1)
        && heaps < 8 * super::cpu_count()
    {
        #[expect(unsafe_code, reason = "rustix has no mallopt")]
        // SAFETY: the call takes two integers, and locks what it changes.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int)
        };
    }
    let pages = read_number("/proc/self/statm").unwrap_or(0);
    (limit - limit / 4).saturating_sub(pages * rustix::param::page_size())
}

/// The lowest `pids.max` of the process's cgroup and those above it: systemd's `TasksMax=`, or a pod's.
pub(super) fn cgroup_thread_limit() -> usize {
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group| read_number(Path::new("/sys/fs/cgroup").join(group).join("pids.max"));
    Path::new(own).ancestors().filter_map(limit).min().unwrap_or(usize::MAX)
}

fn read_number(path: impl AsRef<Path>) -> Option<usize> {
    std::fs::read_to_string(path).ok()?.split_whitespace().next()?.parse().ok()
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

pub(crate) fn rename_unless_taken(
    directory: BorrowedFd<'_>,
    from: &OsStr,
    to: &OsStr,
) -> Result<(), Errno> {
    match renameat_with(directory, from, directory, to, RenameFlags::NOREPLACE) {
        // NFS, for one.
        Err(Errno::INVAL) => super::relink(directory, from, to),
        renamed => renamed,
    }
}

/// How long this thread's sleeps may run over; `None` for as at its start. Threads that it starts
/// inherit that.
pub(crate) fn set_timer_slack(slack: Option<Duration>) {
    let nanoseconds = slack.and_then(|slack| std::num::NonZero::new(slack.as_nanos() as u64));
    let _ = rustix::thread::set_current_timer_slack(nanoseconds);
}

/// Whether a thread of this process, other than those of one name, is runnable or waits for a disk.
pub(crate) fn is_any_thread_busy(except: &str) -> bool {
    let Ok(threads) = std::fs::read_dir("/proc/self/task") else { return true };
    let is_busy = |stat: String| {
        let (name, rest) = stat.rsplit_once(") ").unwrap_or_default();
        !name.ends_with(except) && rest.starts_with(['R', 'D'])
    };
    threads.flatten().any(|it| std::fs::read_to_string(it.path().join("stat")).is_ok_and(is_busy))
}

/// Stops this thread's sleeps from running 50 µs long.
pub(crate) fn sharpen_sleeps() {
    set_timer_slack(Some(Duration::from_micros(1)));
}
