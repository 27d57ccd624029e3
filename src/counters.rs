//! Counters that busy threads can share: each thread adds on a cache line of its own.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::sync::Padded;

/// Threads that share a stripe are slower, and still correct.
const STRIPES: usize = 64;

/// Threads are numbered as they first ask, so consecutive ones fall on different shards.
#[inline]
pub(crate) fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed));
    }
    NUMBER.get()
}

/// `N` counters, each the sum of its stripes.
pub(crate) struct Counters<const N: usize>(Box<[Padded<[AtomicU64; N]>; STRIPES]>);

impl<const N: usize> Counters<N> {
    pub(crate) fn new() -> Self {
        let stripe = |_| Padded(std::array::from_fn(|_| AtomicU64::new(0)));
        Self(Box::new(std::array::from_fn(stripe)))
    }

    #[inline]
    pub(crate) fn add(&self, counter: usize, amount: u64) {
        self.0[thread_number() % STRIPES][counter].fetch_add(amount, Relaxed);
    }

    pub(crate) fn sums(&self) -> [u64; N] {
        std::array::from_fn(|counter| {
            self.0.iter().map(|stripe| stripe[counter].load(Relaxed)).sum()
        })
    }
}

impl<const N: usize> std::fmt::Debug for Counters<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.sums().fmt(f)
    }
}
