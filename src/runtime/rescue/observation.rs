//! What successive looks have seen of one run. No clock and no IO: the time is passed in.

use std::time::{Duration, Instant};

use crate::runtime::activity::{Sample, Wait};
use crate::runtime::tuning::{BRIEF_WAIT, LONG};

pub(crate) struct Observation {
    /// When the run was first seen.
    pub(crate) since: Instant,
    last_look: Instant,
    age: Duration,
    /// How long the looks in a row that found it waiting have spanned.
    waited: Option<Duration>,
    /// The thread's CPU time at the first look.
    first_cpu: Option<Duration>,
}

impl Observation {
    pub(crate) fn new(now: Instant) -> Self {
        Self { since: now, last_look: now, age: Duration::ZERO, waited: None, first_cpu: None }
    }

    /// Adds one look. `cpu` is the thread's CPU time, which tells computing from waiting for a CPU.
    pub(crate) fn add(
        &mut self,
        wait: Wait,
        cpu: Option<Duration>,
        patience: Duration,
        now: Instant,
    ) -> Sample {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_look, now));
        // A look that comes very late means that the process was frozen or throttled, and the run too.
        let gap = if gap > LONG { BRIEF_WAIT } else { gap };
        self.age += gap;
        self.waited = match wait {
            Wait::Nothing => None,
            _ => Some(self.waited.map_or(Duration::ZERO, |waited| waited + gap)),
        };
        let computed = match cpu {
            Some(cpu) => cpu.saturating_sub(*self.first_cpu.get_or_insert(cpu)),
            None => Duration::ZERO,
        };
        let (age, waited) = (self.age.max(computed), self.waited.unwrap_or_default());
        Sample { age, computed, wait, waited, patience }
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;
    use crate::runtime::activity::Activity;

    /// Whether any of these looks, each at its time in microseconds, finds the run blocked.
    fn finds_blocked(looks: &[(u64, Wait)]) -> bool {
        let start = Instant::now();
        let mut observation = Observation::new(start);
        looks.iter().any(|&(time, wait)| {
            let now = start + Duration::from_micros(time);
            observation.add(wait, None, Duration::ZERO, now).classify() != Activity::Clean
        })
    }

    #[test]
    fn a_wait_for_a_lock_takes_two_looks_in_a_row() {
        assert!(finds_blocked(&[(0, Wait::Lock), (20, Wait::Lock)]));
        assert!(!finds_blocked(&[(0, Wait::Lock), (60, Wait::Nothing), (120, Wait::Lock)]));
    }

    #[test]
    fn the_time_for_which_the_process_was_frozen_does_not_count() {
        assert!(finds_blocked(&[(0, Wait::Unknown), (6000, Wait::Unknown)]));
        assert!(!finds_blocked(&[(0, Wait::Unknown), (400_000, Wait::Unknown)]));
    }
}
