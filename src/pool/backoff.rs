//! Yielding the CPU for a moment, in place of parking, for as long as that pays.
//!
//! When a pool's own threads share a CPU, a yield hands it over far more cheaply than parking does.
//! Beside an unrelated thread that computes, it gives a whole time slice away and the pool stands
//! still, where a parked thread would have been woken at once.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

/// A yield was wasted if it took this long, and the pool ran under one job per microsecond in it.
const SLOW_MICROS: u64 = 1_000;
/// Nobody then yields for this many times as long, so wasted yields take a small share of the time.
const ABSTAIN: u64 = 20;
const LONGEST_ABSTENTION_MICROS: u64 = 200_000;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static NOT_BEFORE: AtomicU64 = AtomicU64::new(0);

/// Yields once, or until `micros` have passed. False, at once, if it is better to park.
/// `jobs` counts the pool's jobs so far.
pub(super) fn yield_briefly(micros: u64, jobs: impl Fn() -> u64) -> bool {
    let now = || START.elapsed().as_micros() as u64;
    let start = now();
    if start < NOT_BEFORE.load(Ordering::Relaxed) {
        return false;
    }
    let jobs_before = jobs();
    loop {
        thread::yield_now();
        let took = now() - start;
        if took >= SLOW_MICROS && jobs() - jobs_before < took {
            let abstention = (took * ABSTAIN).min(LONGEST_ABSTENTION_MICROS);
            NOT_BEFORE.store(start + took + abstention, Ordering::Relaxed);
        }
        if took >= micros {
            return true;
        }
    }
}
