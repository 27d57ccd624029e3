//! What counts as a stall, and when to look next. No clock and no IO: the time is passed in.

use std::time::{Duration, Instant};

use crate::runtime::bulkhead::score::{HEAVY, LONG};
use crate::runtime::report::StallCause;
use crate::runtime::rescue::seat::Run;
use crate::sys::ThreadState;

/// Page faults show as disk waits, and are mostly over sooner than a rescue would be.
const DISK_PATIENCE: Duration = Duration::from_millis(1);
/// Without a thread's state, a long run is taken for a blocked one.
const BLIND_PATIENCE: Duration = Duration::from_millis(5);
/// When the whole process was frozen, a run looks old at the second look. It is gone by the third.
const FEWEST_LOOKS: u32 = 3;

/// A look costs about as much as a request, so one look per this many runs is a small tax.
const RUNS_PER_LOOK: u32 = 100;
const SHORTEST_CALM_TICK: Duration = Duration::from_millis(2);
const LONGEST_TICK: Duration = Duration::from_millis(10);
/// After a stall, the tick grows by a millisecond each second.
const CALMING: u32 = 1000;
/// The wait before a second look at a sleeping thread, which may only be queueing for a lock.
const CONFIRMATION: Duration = Duration::from_micros(20);

/// For the soak test: every run that is seen counts as stalled, and the looks never slow down.
const EAGER: bool = cfg!(overspill_eager);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Healthy,
    /// Asleep, but perhaps only for a moment.
    Suspect,
    /// Computing, on a worker whose runs have been few enough to be heavy.
    MayBeHeavy,
    /// It has computed for [`HEAVY`]. Said once for each run.
    Heavy,
    Stalled(StallCause),
}

/// What the watchdog has seen of one worker.
pub(crate) struct Observation {
    run: Run,
    since: Instant,
    looks: u32,
    /// The thread's CPU time at the first look at this run.
    cpu: Option<Duration>,
    /// The runs before this one took [`HEAVY`] each, on average.
    sparse: bool,
    heavy: bool,
    last_look: Instant,
}

impl Observation {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            run: Run::default(),
            since: now,
            looks: 0,
            cpu: None,
            sparse: false,
            heavy: false,
            last_look: now,
        }
    }

    /// Returns how many runs have begun since the last look.
    pub(crate) fn observe(&mut self, run: Run, now: Instant) -> u32 {
        let runs = run.runs_since(self.run);
        if run != self.run {
            *self = Self { run, sparse: now - self.last_look >= HEAVY * runs, ..Self::new(now) };
        }
        self.last_look = now;
        self.looks = self.looks.saturating_add(1);
        runs
    }

    pub(crate) fn since(&self) -> Instant {
        self.since
    }

    pub(crate) fn is_long(&self) -> bool {
        self.looks > 1
    }

    /// `cpu` is the thread's CPU time, which tells computing from waiting for a CPU. Another thread
    /// would be no cure for that.
    pub(crate) fn judge(
        &mut self,
        state: Option<ThreadState>,
        cpu: Option<Duration>,
        now: Instant,
    ) -> Verdict {
        let age = now - self.since;
        let used = cpu.map_or(age, |cpu| cpu.saturating_sub(*self.cpu.get_or_insert(cpu)));
        let lasted = |patience| age >= patience && self.looks >= FEWEST_LOOKS;
        match state {
            _ if EAGER => Verdict::Stalled(StallCause::Unknown),
            Some(ThreadState::Sleeping) if self.is_long() => Verdict::Stalled(StallCause::Sleeping),
            Some(ThreadState::DiskWait) if age >= DISK_PATIENCE => {
                Verdict::Stalled(StallCause::Disk)
            }
            Some(ThreadState::Sleeping | ThreadState::DiskWait) => Verdict::Suspect,
            Some(ThreadState::Runnable) if lasted(LONG) && used >= LONG / 2 => {
                Verdict::Stalled(StallCause::Running)
            }
            Some(ThreadState::Runnable) if used >= HEAVY && !self.heavy => {
                self.heavy = true;
                Verdict::Heavy
            }
            Some(ThreadState::Runnable) if self.sparse && !self.is_long() => Verdict::MayBeHeavy,
            None if lasted(BLIND_PATIENCE) => Verdict::Stalled(StallCause::Unknown),
            _ => Verdict::Healthy,
        }
    }
}

/// When to look next.
pub(crate) struct Pace {
    /// The tick just after a stall.
    alert_tick: Duration,
    last_look: Instant,
    last_run: Instant,
    last_stall: Option<Instant>,
    runs: u32,
    /// The longest that the next look may be put off.
    soon: Duration,
}

impl Pace {
    pub(crate) fn new(alert_tick: Duration, now: Instant) -> Self {
        Self {
            alert_tick,
            last_look: now,
            last_run: now,
            last_stall: None,
            runs: 0,
            soon: Duration::MAX,
        }
    }

    pub(crate) fn count_runs(&mut self, runs: u32, now: Instant) {
        if runs > 0 {
            self.runs = self.runs.saturating_add(runs);
            self.last_run = now;
        }
    }

    pub(crate) fn confirm(&mut self) {
        self.look_again_in(CONFIRMATION);
    }

    pub(crate) fn look_again_in(&mut self, pause: Duration) {
        self.soon = self.soon.min(pause);
    }

    /// Quicker looks find the next blocked run sooner. They would not help with computing.
    pub(crate) fn note_stall(&mut self, cause: StallCause, now: Instant) {
        if cause != StallCause::Running {
            self.last_stall = Some(now);
        }
    }

    /// Parking costs the next request a wake-up, so it is not worth it for a short lull.
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        now - self.last_run >= LONGEST_TICK
    }

    pub(crate) fn resume(&mut self, now: Instant) {
        self.last_run = now;
    }

    pub(crate) fn next_look(&mut self, now: Instant) -> Duration {
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.last_look, now));
        let runs = std::mem::take(&mut self.runs);
        let soon = std::mem::replace(&mut self.soon, Duration::MAX);
        if EAGER {
            return CONFIRMATION;
        }
        let calm = (elapsed * RUNS_PER_LOOK).checked_div(runs).unwrap_or(LONGEST_TICK);
        let calm = calm.clamp(SHORTEST_CALM_TICK, LONGEST_TICK).min(soon);
        self.last_stall.map_or(calm, |stall| calm.min(self.alert_tick + (now - stall) / CALMING))
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;
    use crate::runtime::rescue::seat::Seat;

    const MS: Duration = Duration::from_millis(1);
    const ALERT_TICK: Duration = Duration::from_micros(100);

    /// The verdicts on one run that has a CPU all the time, looked at after each of these times.
    fn verdicts(state: Option<ThreadState>, times: &[Duration]) -> Vec<Verdict> {
        let (start, run) = (Instant::now(), Seat::default().enter(0));
        let mut observation = Observation::new(start);
        let look = |&time: &Duration| {
            observation.observe(run, start + time);
            observation.judge(state, Some(time), start + time)
        };
        times.iter().map(look).collect()
    }

    #[test]
    fn a_sleeping_thread_is_stalled_at_the_second_look() {
        let seen = verdicts(Some(ThreadState::Sleeping), &[Duration::ZERO, CONFIRMATION]);
        assert_eq!(seen, [Verdict::Suspect, Verdict::Stalled(StallCause::Sleeping)]);
    }

    #[test]
    fn a_disk_wait_gets_a_millisecond() {
        let seen = verdicts(Some(ThreadState::DiskWait), &[Duration::ZERO, MS / 2, MS]);
        assert_eq!(seen, [Verdict::Suspect, Verdict::Suspect, Verdict::Stalled(StallCause::Disk)]);
    }

    #[test]
    fn a_running_thread_needs_both_time_and_three_looks() {
        use Verdict::{Healthy, Heavy, Stalled};
        let running = Some(ThreadState::Runnable);
        let expected = [Healthy, Heavy, Stalled(StallCause::Running)];
        assert_eq!(verdicts(running, &[Duration::ZERO, 500 * MS, 502 * MS]), expected);
        assert_eq!(
            verdicts(running, &[Duration::ZERO, 4 * MS, 19 * MS]),
            [Healthy, Heavy, Healthy]
        );
    }

    #[test]
    fn waiting_for_a_cpu_is_no_stall() {
        let (start, run) = (Instant::now(), Seat::default().enter(0));
        let mut observation = Observation::new(start);
        for now in (0..100).map(|look| start + look * 10 * MS) {
            observation.observe(run, now);
            assert_eq!(
                observation.judge(Some(ThreadState::Runnable), Some(MS), now),
                Verdict::Healthy
            );
        }
    }

    #[test]
    fn without_a_state_time_decides() {
        let seen = verdicts(None, &[Duration::ZERO, 2 * MS, 4 * MS, 6 * MS]);
        assert_eq!(seen[2..], [Verdict::Healthy, Verdict::Stalled(StallCause::Unknown)]);
    }

    #[test]
    fn the_tick_follows_the_load_and_calms_down_after_a_stall() {
        let start = Instant::now();
        let mut pace = Pace::new(ALERT_TICK, start);
        assert_eq!(pace.next_look(start + 10 * MS), LONGEST_TICK);
        pace.count_runs(10_000, start + 20 * MS);
        assert_eq!(pace.next_look(start + 20 * MS), SHORTEST_CALM_TICK);

        let stall = start + 30 * MS;
        pace.note_stall(StallCause::Sleeping, stall);
        assert_eq!(pace.next_look(stall), ALERT_TICK);
        assert_eq!(pace.next_look(stall + 1000 * MS), ALERT_TICK + MS);
        assert_eq!(pace.next_look(stall + 60_000 * MS), LONGEST_TICK);
    }
}
