//! How many workers are awake, and whether the watchdog is parked because none is.
//!
//! Both are in one word, so the watchdog cannot park between a worker's waking and its check.

use crate::sync::atomic::{AtomicUsize, Ordering};

const WATCHDOG_PARKED: usize = 1 << (usize::BITS - 1);

// Relaxed throughout: the word publishes nothing but itself.
#[repr(align(128))]
pub(crate) struct Awake(AtomicUsize);

impl Awake {
    pub(crate) fn new(workers: usize) -> Self {
        Self(AtomicUsize::new(workers))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed) & !WATCHDOG_PARKED
    }

    pub(crate) fn worker_sleeps(&self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }

    /// True if the caller must unpark the watchdog.
    #[must_use]
    pub(crate) fn worker_wakes(&self) -> bool {
        self.0.fetch_add(1, Ordering::Relaxed) == WATCHDOG_PARKED
    }

    /// True if every worker sleeps; the first to wake will then unpark the watchdog.
    pub(crate) fn watchdog_parks(&self) -> bool {
        self.0.compare_exchange(0, WATCHDOG_PARKED, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    pub(crate) fn watchdog_wakes(&self) {
        self.0.fetch_and(!WATCHDOG_PARKED, Ordering::Relaxed);
    }
}
