//! Running part of a test in a forked child.
#![expect(unsafe_code, reason = "std cannot fork without running another program")]

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::common::PATIENCE;

/// Gives a copy of `value` to `child`, in a forked process, and then gives the parent's back.
pub fn fork_with<T>(value: T, child: impl FnOnce(T)) -> T {
    let mut status = 0;
    // SAFETY: glibc and musl let a child allocate and start threads, and this one never returns.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| child(value))).is_err().into());
        }
        assert_eq!(libc::waitpid(pid, &raw mut status, 0), pid);
    }
    assert_eq!(status, 0, "the child panicked or hung");
    value
}
