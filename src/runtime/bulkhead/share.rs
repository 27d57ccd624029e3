//! How many threads and sockets one bulkhead may hold, given how many are still free.
//!
//! The upper half of the cap goes to whoever needs it: a bulkhead may hold twice what is left of that
//! half, so the first to die takes a third of the cap, the second a ninth, and so on. The lower half
//! goes out a few threads at a time, and then singly, so that it lasts for hundreds of bulkheads.

/// What a runtime's bulkheads have between them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    /// The cap on temporary threads.
    pub(crate) threads: usize,
    /// The threads with which a bulkhead that computes keeps every CPU busy.
    pub(crate) cores: usize,
}

impl Capacity {
    /// The threads that a bulkhead may hold while `free` are left. `limit` is the user's own.
    pub(super) fn share(self, free: usize, limit: Option<usize>) -> usize {
        let floor = free.div_ceil(256);
        match limit {
            None => free.saturating_sub(self.threads.div_ceil(2)).saturating_mul(2).max(floor),
            Some(limit) if self.is_short(free) => limit.min(floor),
            Some(limit) => limit,
        }
    }

    /// Whether the last eighth is reached, which is kept for bulkheads that have next to nothing.
    pub(super) fn is_short(self, free: usize) -> bool {
        free <= (self.threads / 8).max(usize::from(self.threads > 2))
    }

    /// How many runs that have got equally far may exceed a bulkhead's share together.
    pub(super) fn overdraft(self, limit: Option<usize>) -> usize {
        limit.map_or(self.threads.div_ceil(1024).min(8), |_| 1)
    }

    /// How many labels may have bulkheads at once. Labels can come from clients, so it is few enough
    /// that all of them could die without using up the cap.
    pub(super) fn labels(self) -> usize {
        (self.threads / 8).clamp(8, 64)
    }
}

/// The sockets that a bulkhead's running and waiting work may keep open, if all such work keeps
/// `taken` and the process may have `descriptors`. A quarter of those is left to the rest of the program.
pub(super) fn socket_share(descriptors: usize, taken: usize) -> usize {
    (descriptors / 4 * 3).saturating_sub(taken).max(descriptors.div_ceil(256))
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    /// What each of a series of bulkheads takes, when they die one after another with `extra` threads
    /// beyond their shares, until none is left.
    fn deaths(cap: usize, extra: usize) -> Vec<usize> {
        let (capacity, mut free) = (Capacity { threads: cap, cores: 1 }, cap);
        let mut die = || {
            let mut held = 0;
            while held < capacity.share(free, None) {
                (held, free) = (held + 1, free - 1);
            }
            for _ in 0..extra {
                if !capacity.is_short(free) {
                    (held, free) = (held + 1, free - 1);
                }
            }
            Some(held).filter(|&held| held > 0)
        };
        std::iter::from_fn(&mut die).collect()
    }

    #[test]
    fn the_first_to_die_takes_a_third_and_the_second_a_ninth() {
        assert_eq!(deaths(2048, 0)[..2], [683, 228]);
    }

    #[test]
    fn the_default_cap_outlasts_hundreds_of_dead_bulkheads() {
        assert!(deaths(2048, 0).len() >= 500);
        assert!(deaths(2048, 10).len() >= 300);
    }

    #[test]
    fn one_bulkhead_never_takes_the_last_thread() {
        for cap in 3..300 {
            assert!(deaths(cap, 4)[0] < cap, "with a cap of {cap}");
        }
    }
}
