//! Telling a forked child from its parent.
//!
//! A child has copies of its parent's values and none of its threads. A lock may be held there for
//! ever, and a socket or a poller is still the parent's too. So destructors leave such values alone.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The forks between the first process and this one. Unlike a process id, it takes no system call to
/// read. Relaxed: it changes only while its process has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that made a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        static COUNTING: Once = Once::new();
        COUNTING.call_once(count_forks);
        Self(FORKS.load(Relaxed))
    }

    /// Whether the caller is in a forked child of that process. It is async-signal-safe.
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

#[expect(unsafe_code, reason = "rustix has no pthread_atfork")]
fn count_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> c_int;
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is one atomic operation, which a new child may do.
    unsafe { pthread_atfork(None, None, Some(in_child)) };
}
