//! Tells a wait for one of the crate's own locks from a wait in the user's code.

use std::cell::{Cell, OnceCell};
use std::ffi::c_long;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sys::sleep_count;

thread_local! {
    static CURRENT: OnceCell<Contention> = const { OnceCell::new() };
    /// After [`start_noting_sleep`], the count that the thread's sleeps would have reached by our locks alone.
    static EXCUSED: Cell<Option<c_long>> = const { Cell::new(None) };
}

/// Whether one thread is waiting for a [`Mutex`](super::Mutex). Relaxed: it is only a hint.
#[derive(Clone, Default)]
pub(crate) struct Contention(Arc<AtomicBool>);

impl Contention {
    pub(crate) fn current() -> Self {
        CURRENT.with(|current| current.get_or_init(Self::default).clone())
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[cold]
    pub(super) fn during<R>(wait: impl FnOnce() -> R) -> R {
        let set = |on| CURRENT.try_with(|it| it.get().map(|flag| flag.0.store(on, Relaxed)));
        let _ = set(true);
        let result = excusing_sleep(wait);
        let _ = set(false);
        result
    }
}

pub(crate) fn start_noting_sleep() {
    EXCUSED.set(sleep_count());
}

pub(crate) fn stop_noting_sleep() {
    EXCUSED.set(None);
}

/// Whether this thread may have slept, other than with an excuse, since [`start_noting_sleep`] or the
/// last call of this.
pub(crate) fn has_slept() -> bool {
    let count = sleep_count();
    EXCUSED.replace(count).is_none_or(|excused| count != Some(excused))
}

/// Runs the runtime's own `code`, whose sleeps are not noted.
pub(crate) fn excusing_sleep<R>(code: impl FnOnce() -> R) -> R {
    let counts = EXCUSED.take().and_then(|excused| Some((excused, sleep_count()?)));
    let result = code();
    EXCUSED.set(counts.and_then(|(excused, before)| Some(excused + sleep_count()? - before)));
    result
}

#[cfg(all(test, target_os = "linux", not(any(overspill_portable, overspill_loom))))]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_sleep_outside_our_locks_is_noted() {
        let sleep = || thread::sleep(Duration::from_millis(1));
        let slept = |code: &dyn Fn()| {
            start_noting_sleep();
            code();
            has_slept()
        };
        // Once before, since a page fault in new code is a sleep too.
        slept(&|| Contention::during(sleep));
        assert!(!slept(&|| Contention::during(sleep)));
        assert!(slept(&|| {
            Contention::during(sleep);
            sleep();
            Contention::during(|| ());
        }));
    }
}
