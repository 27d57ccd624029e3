//! How many threads one bulkhead may hold, given how many are still free.
//!
//! Each bulkhead that dies gets fewer threads than the last: 750 of 10,000, then 675, and so on. The
//! last quarter of the cap is a *reserve*. It goes out a few threads at a time, and then singly, so it
//! lasts for hundreds of bulkheads.

use crate::runtime::tuning::{FULL_SHARE, RESERVE_PARTS};

/// What a runtime's bulkheads have between them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    /// The cap on threads.
    pub(crate) threads: usize,
    /// The threads with which a bulkhead that computes keeps every CPU busy.
    pub(crate) cores: usize,
}

impl Capacity {
    /// The threads at which a bulkhead's entrance closes, while all bulkheads together hold `used`.
    pub(super) fn share(self, used: usize) -> usize {
        let parts = (self.threads / FULL_SHARE).max(2);
        (self.above_reserve(used) / parts).max(self.within_reserve(used))
    }

    /// The threads at which even the work that it has begun must wait.
    pub(super) fn ceiling(self, used: usize) -> usize {
        if self.above_reserve(used) > 0 { usize::MAX } else { self.within_reserve(used) }
    }

    fn above_reserve(self, used: usize) -> usize {
        self.threads.saturating_sub(self.threads.div_ceil(4)).saturating_sub(used)
    }

    fn within_reserve(self, used: usize) -> usize {
        self.threads.saturating_sub(used).div_ceil(RESERVE_PARTS)
    }
}
