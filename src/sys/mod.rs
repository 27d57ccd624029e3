//! Platform calls. Linux is the tuned platform; `portable` does the same jobs with POSIX alone.
//!
//! `--cfg overspill_portable` selects the portable way on Linux, so that it can be tested there.

#[cfg_attr(all(target_os = "linux", not(overspill_portable)), path = "linux.rs")]
#[cfg_attr(not(all(target_os = "linux", not(overspill_portable))), path = "portable.rs")]
mod platform;

pub(crate) use platform::*;

/// What the kernel's scheduler is doing with a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "the portable probe reports none")]
pub(crate) enum ThreadState {
    /// On a CPU, or waiting for one.
    Runnable,
    Sleeping,
    DiskWait,
}

/// The CPUs that this thread may use, from which default sizes are taken.
pub(crate) fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}
