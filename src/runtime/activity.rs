//! The one rule for what a run is doing with its thread. Callers only gather a [`Sample`].

use std::time::Duration;

use super::report::StallCause;
use super::tuning::{BRIEF_WAIT, CONFIRMATION, HEAVY, LONG, SHORTEST_BLOCK, TICK};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// Nothing that another thread would help with. Waiting for a CPU is included.
    Clean,
    Blocked(StallCause),
    /// Too short to rescue, but a queue of such runs holds a worker up as one long one would.
    Heavy,
    /// It has computed for long enough to be a stall.
    Long,
}

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Nothing, or a CPU.
    Nothing,
    /// A socket, a timer, or something else that is not another thread.
    Outside,
    /// Perhaps a lock, whose holder may itself only be waiting for a CPU.
    Lock,
    /// A disk, or a page of memory.
    Disk,
    /// The run has ended, and slept at some time.
    Past,
    /// The system does not say.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) age: Duration,
    /// The CPU time that the run has used.
    pub(crate) computed: Duration,
    pub(crate) wait: Wait,
    /// How long it has been in that wait.
    pub(crate) waited: Duration,
    /// A shorter wait may only mean that the CPUs are busy, which more threads would make worse.
    pub(crate) patience: Duration,
}

impl Sample {
    pub(crate) fn classify(&self) -> Activity {
        let is_long = self.age >= LONG && self.computed >= LONG / 2;
        let cause = match self.wait {
            Wait::Outside | Wait::Lock => Some(StallCause::Sleeping),
            Wait::Disk => Some(StallCause::Disk),
            Wait::Unknown => Some(StallCause::Unknown),
            // Its time off the CPU includes preemption, so that must outweigh its computing.
            Wait::Past if !is_long && self.waited > self.computed => Some(StallCause::Sleeping),
            Wait::Past | Wait::Nothing => None,
        };
        match cause {
            Some(cause) if self.until_blocked().is_zero() => Activity::Blocked(cause),
            _ if is_long => Activity::Long,
            _ if self.computed >= HEAVY => Activity::Heavy,
            _ => Activity::Clean,
        }
    }

    /// How much longer its wait must last to count as blocking.
    pub(crate) fn until_blocked(&self) -> Duration {
        let needed = match self.wait {
            Wait::Nothing => Duration::MAX,
            Wait::Outside => Duration::ZERO,
            Wait::Lock => self.patience.max(CONFIRMATION),
            Wait::Disk => self.patience.max(BRIEF_WAIT),
            Wait::Past => self.patience.max(SHORTEST_BLOCK),
            Wait::Unknown => TICK,
        };
        needed.saturating_sub(self.waited)
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::Activity::*;
    use super::*;

    fn classify(wait: Wait, [waited, computed, patience]: [u64; 3]) -> Activity {
        let [waited, computed, patience] = [waited, computed, patience].map(Duration::from_micros);
        Sample { age: waited + computed, computed, wait, waited, patience }.classify()
    }

    #[test]
    fn a_wait_for_a_lock_or_a_page_is_given_longer_while_the_cpus_are_busy() {
        assert_eq!(classify(Wait::Lock, [10, 0, 0]), Clean);
        assert_eq!(classify(Wait::Lock, [20, 0, 0]), Blocked(StallCause::Sleeping));
        assert_eq!(classify(Wait::Disk, [900, 0, 0]), Clean);
        assert_eq!(classify(Wait::Disk, [1000, 0, 0]), Blocked(StallCause::Disk));
        for wait in [Wait::Lock, Wait::Disk, Wait::Past] {
            assert_eq!(classify(wait, [15_000, 0, 20_000]), Clean);
            assert!(matches!(classify(wait, [20_000, 0, 20_000]), Blocked(_)));
        }
        assert_eq!(classify(Wait::Outside, [0, 0, 20_000]), Blocked(StallCause::Sleeping));
    }

    #[test]
    fn waiting_for_a_cpu_is_no_stall_and_computing_is() {
        assert_eq!(classify(Wait::Nothing, [1_000_000, 1000, 0]), Clean);
        assert_eq!(classify(Wait::Nothing, [0, 19_000, 0]), Heavy);
        assert_eq!(classify(Wait::Nothing, [0, 20_000, 0]), Long);
    }

    #[test]
    fn a_computation_that_slept_for_a_moment_is_still_a_computation() {
        assert_eq!(classify(Wait::Past, [3_000_000, 100_000, 0]), Long);
        assert_eq!(classify(Wait::Past, [1000, 5000, 0]), Heavy);
        assert_eq!(classify(Wait::Past, [50_000, 5000, 0]), Blocked(StallCause::Sleeping));
    }

    #[test]
    fn without_a_state_time_decides() {
        assert_eq!(classify(Wait::Unknown, [4000, 0, 0]), Clean);
        assert_eq!(classify(Wait::Unknown, [5000, 0, 0]), Blocked(StallCause::Unknown));
    }
}
