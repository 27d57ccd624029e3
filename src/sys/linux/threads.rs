//! What Linux tells of a thread, and how many it has room for.

use std::mem::MaybeUninit;
use std::path::Path;
use std::time::Duration;

use super::ProcFile;
use crate::sys::ThreadState;

/// Lets any thread read one thread's state.
pub(crate) struct ThreadProbe(ProcFile);

impl ThreadProbe {
    /// `None` once the thread has exited.
    pub(crate) fn state(&self) -> Option<ThreadState> {
        // "pid (name) S 1 2 ...": a name has at most 15 bytes, which may include ')'.
        let mut line = [0; 64];
        self.0.read_at(&mut line, 0).ok()?;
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

    pub(crate) fn raw(self) -> libc::pid_t {
        self.0.as_raw_nonzero().get()
    }

    /// The kernel's encoding of a thread's scheduler clock, which `pthread_getcpuclockid` also gives.
    pub(crate) fn cpu_clock(self) -> libc::clockid_t {
        !self.raw() << 3 | 6
    }

    /// `None` without `/proc`, or if there is no descriptor to spare.
    pub(crate) fn probe(self) -> Option<ThreadProbe> {
        ProcFile::open(format!("/proc/self/task/{}/stat", self.raw())).ok().map(ThreadProbe)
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

/// Joins a thread if it has exited, or else gives it back.
#[cfg(not(overspill_loom))]
#[expect(unsafe_code, reason = "std has no join that does not wait")]
pub(crate) fn try_join(thread: std::thread::JoinHandle<()>) -> Option<std::thread::JoinHandle<()>> {
    use std::os::unix::thread::JoinHandleExt;
    // SAFETY: the handle owns a thread that has not been joined, and is given up once it has.
    if unsafe { libc::pthread_tryjoin_np(thread.as_pthread_t() as _, std::ptr::null_mut()) } != 0 {
        return Some(thread);
    }
    let _joined = thread.into_pthread_t();
    None
}

/// The bytes that are left for thread stacks under a limit on the process's address space.
///
/// glibc reserves 64 MiB for each of up to eight heaps per core, as new threads first allocate. That
/// alone can use up such a limit, so this also keeps the heaps to a quarter of it.
pub(crate) fn room_for_stacks(limit: usize) -> usize {
    #[cfg(target_env = "gnu")]
    let heaps = (limit / 4 / (64 << 20)).max(1);
    #[cfg(target_env = "gnu")]
    if heaps < 8 * crate::sys::cpu_count() {
        #[expect(unsafe_code, reason = "rustix has no mallopt")]
        // SAFETY: the call takes two integers, and locks what it changes.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int)
        };
    }
    let pages = read_number("/proc/self/statm").unwrap_or(0);
    (limit - limit / 4).saturating_sub(pages * rustix::param::page_size())
}

pub(super) fn read_number(path: impl AsRef<Path>) -> Option<usize> {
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

/// Lets this thread have a CPU as soon as it wakes, in return for shorter turns. Linux heeds it from 6.12 on.
#[expect(unsafe_code, reason = "neither rustix nor glibc wraps these calls")]
pub(crate) fn shorten_time_slice() {
    const SHORTEST_NANOS: u64 = 100_000;
    // SAFETY: the structure is integers, and each call is given its address and its size.
    unsafe {
        let mut policy = std::mem::zeroed::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut policy, size_of_val(&policy), 0) == 0
            && policy.sched_policy == libc::SCHED_OTHER as u32
        {
            policy.sched_runtime = SHORTEST_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const policy, 0);
        }
    }
}
