//! Counters that busy threads can share: each thread adds on a cache line of its own.
#![cfg_attr(not(any(feature = "files", feature = "metrics")), allow(dead_code))]

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::sync::Padded;
use crate::sys;

/// Threads are numbered as they first ask, so consecutive ones fall on different shards.
#[inline]
pub(crate) fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

/// `N` counters.
pub(crate) struct Tally<const N: usize>(Box<[Padded<[AtomicU64; N]>]>);

impl<const N: usize> Tally<N> {
    pub(crate) fn new() -> Self {
        let stripe = |_| Padded(std::array::from_fn(|_| AtomicU64::new(0)));
        Self((0..(4 * sys::cpu_count()).next_power_of_two()).map(stripe).collect())
    }

    #[inline]
    pub(crate) fn add(&self, counter: usize, amount: u64) {
        self.0[thread_number() & (self.0.len() - 1)][counter].fetch_add(amount, Relaxed);
    }

    pub(crate) fn sums(&self) -> [u64; N] {
        std::array::from_fn(|counter| {
            self.0.iter().map(|stripe| stripe[counter].load(Relaxed)).sum()
        })
    }
}

impl<const N: usize> std::fmt::Debug for Tally<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.sums().fmt(f)
    }
}
