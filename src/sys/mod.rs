//! Platform calls. Linux is the tuned platform; `portable` does the same jobs with POSIX alone.
//!
//! `--cfg overspill_portable` selects the portable way on Linux, so that it can be tested there.

#[cfg(all(
    feature = "stacks",
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(any(overspill_portable, overspill_loom))
))]
pub(crate) mod inspect;
#[cfg_attr(all(target_os = "linux", not(overspill_portable)), path = "linux/mod.rs")]
#[cfg_attr(not(all(target_os = "linux", not(overspill_portable))), path = "portable.rs")]
mod platform;

pub(crate) mod affinity;
mod limits;
mod signals;

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;

#[cfg(feature = "files")]
pub(crate) use limits::memory_limit;
pub(crate) use limits::{descriptor_limit, startable_threads, thread_allowance};
pub(crate) use platform::*;
use rustix::fs::{self as at, AtFlags};
use rustix::io::Errno;
pub(crate) use signals::{SignalMask, without_signals};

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

/// A rename that fails if the new name is taken, made of calls that every system has.
pub(crate) fn relink(
    from_directory: BorrowedFd<'_>,
    from: &OsStr,
    to_directory: BorrowedFd<'_>,
    to: &OsStr,
) -> Result<(), Errno> {
    match at::linkat(from_directory, from, to_directory, to, AtFlags::empty()) {
        Ok(()) => at::unlinkat(from_directory, from, AtFlags::empty()),
        // A directory, or a file system without links. Only another program, or another request for
        // the same name at the same moment, can slip in between these two calls.
        Err(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS) => {
            match at::statat(to_directory, to, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => at::renameat(from_directory, from, to_directory, to),
                found => found.and(Err(Errno::EXIST)),
            }
        }
        Err(error) => Err(error),
    }
}
