//! `--smoke`: every load is cut to a size that only shows that its scenario still works.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static ON: AtomicBool = AtomicBool::new(false);

pub fn set(on: bool) {
    ON.store(on, Relaxed);
}

pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// `full`, or in a smoke run no more than `tiny`.
pub fn limit<T: PartialOrd>(full: T, tiny: T) -> T {
    if is_on() && tiny < full { tiny } else { full }
}

/// How many connections or tasks. The tiny number divides among the pools' eight submitters.
pub fn count(full: usize) -> usize {
    limit(full, 16)
}

/// How long a load lasts.
pub fn seconds(full: f64) -> f64 {
    limit(full, 0.02)
}
