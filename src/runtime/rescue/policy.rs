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
/// The tick while nobody waits. It bounds only how short a stall may go unreported.
pub(crate) const DOZE: Duration = Duration::from_millis(50);
/// After a stall, the tick grows by a millisecond each second.
const CALMING: u32 = 1000;
/// The wait before a second look at a sleeping thread, which may only be queueing for a lock.
pub(crate) const CONFIRMATION: Duration = Duration::from_micros(20);
/// A standby may have one false alarm for each tick that it saves, and this many in a burst.
const FALSE_ALARMS: u32 = 32;
/// The most stalls that get quick ticks before the standby is trusted with one again.
const MOST_COVERED: u8 = 128;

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

/// What has been seen of one worker's run.
pub(crate) struct Observation {
    run: Run,
    since: Instant,
    looks: u32,
    /// The first of the looks in a row that have found it asleep.
    asleep_since: Option<Instant>,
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
            asleep_since: None,
            cpu: None,
            sparse: false,
            heavy: false,
            last_look: now,
        }
    }

    pub(crate) fn observe(&mut self, run: Run, now: Instant) {
        let runs = run.runs_since(self.run);
        if run != self.run {
            *self = Self { run, sparse: now - self.last_look >= HEAVY * runs, ..Self::new(now) };
        }
        self.last_look = now;
        self.looks = self.looks.saturating_add(1);
    }

    pub(crate) fn since(&self) -> Instant {
        self.since
    }

    pub(crate) fn is_long(&self) -> bool {
        self.last_look - self.since >= CONFIRMATION
    }

    /// `cpu` is the thread's CPU time, which tells computing from waiting for a CPU. Another thread
    /// would be no cure for that. `waits_outside` says that a sleep is for a socket, a timer or the
    /// like. The second look is for locks, most of which are free again before a spare could come.
    pub(crate) fn judge(
        &mut self,
        state: Option<ThreadState>,
        cpu: Option<Duration>,
        waits_outside: impl Fn() -> bool,
        now: Instant,
    ) -> Verdict {
        let age = now - self.since;
        let used = cpu.map_or(age, |cpu| cpu.saturating_sub(*self.cpu.get_or_insert(cpu)));
        let lasted = |patience| age >= patience && self.looks >= FEWEST_LOOKS;
        let is_asleep = state == Some(ThreadState::Sleeping);
        self.asleep_since = is_asleep.then(|| self.asleep_since.unwrap_or(now));
        let has_slept = self.asleep_since.is_some_and(|since| now - since >= CONFIRMATION);
        match state {
            _ if EAGER => Verdict::Stalled(StallCause::Unknown),
            _ if has_slept || is_asleep && waits_outside() => {
                Verdict::Stalled(StallCause::Sleeping)
            }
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

/// A worker's recent stalls, which decide how many looks it is worth.
#[derive(Default)]
pub(crate) struct Alert {
    last_stall: Option<Instant>,
    /// The stalls to come that get quick ticks, and how many the last miss earned.
    covered: u8,
    backoff: u8,
    /// The standby's false alarms, as the ticks that they have used up.
    debt: f32,
    last_alarm: Option<Instant>,
}

impl Alert {
    /// Quicker looks find the next blocked run sooner. They would not help with computing.
    pub(crate) fn note_stall(&mut self, cause: StallCause, now: Instant) {
        if cause != StallCause::Running {
            self.last_stall = Some(now);
        }
    }

    /// `alert_tick` just after a stall, and longer as that recedes. `MAX` once it is forgotten.
    pub(crate) fn tick(&self, alert_tick: Duration, now: Instant) -> Duration {
        let tick = self.last_stall.map(|stall| alert_tick + (now - stall) / CALMING);
        tick.filter(|&tick| tick < LONGEST_TICK).unwrap_or(Duration::MAX)
    }

    /// The watchdog found a stall. Under quick ticks that says nothing of the standby, which might
    /// have been woken a moment later. So they last for a number of stalls, which doubles with each miss.
    pub(crate) fn note_found_by_clock(&mut self, held_up_work: bool) {
        if self.covered > 0 {
            self.covered -= 1;
        } else if held_up_work {
            self.backoff = self.backoff.clamp(1, MOST_COVERED / 2) * 2;
            self.covered = self.backoff;
        }
    }

    pub(crate) fn note_found_by_standby(&mut self) {
        (self.covered, self.backoff) = (self.covered / 2, self.backoff / 2);
    }

    /// Whether the worker needs quick ticks even with its standby on guard. That is so when its
    /// clients all wait for an answer, and so send nothing.
    pub(crate) fn misses_stalls(&self) -> bool {
        self.covered > 0
    }

    /// Counts one. False if ticks would be cheaper than the standby has lately been.
    pub(crate) fn allows_false_alarm(&mut self, alert_tick: Duration, now: Instant) -> bool {
        let lull = now - self.last_alarm.replace(now).unwrap_or(now);
        let saved = lull.div_duration_f32(self.tick(alert_tick, now).min(LONGEST_TICK));
        self.debt = (self.debt - saved).clamp(0.0, FALSE_ALARMS as f32) + 1.0;
        self.debt <= FALSE_ALARMS as f32
    }
}

/// When the watchdog looks next.
pub(crate) struct Pace {
    last_look: Instant,
    last_run: Instant,
    runs: u32,
    /// Grows towards [`DOZE`] for as long as nothing needs attention.
    longest: Duration,
    /// The longest that the next look may be put off.
    soon: Duration,
}

impl Pace {
    pub(crate) fn new(now: Instant) -> Self {
        Self { last_look: now, last_run: now, longest: LONGEST_TICK, runs: 0, soon: Duration::MAX }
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

    /// Something may be held up that only a timed look would find.
    pub(crate) fn pay_attention(&mut self) {
        self.longest = LONGEST_TICK;
    }

    /// Parking costs the next request a wake-up, so it is not worth it for a short lull.
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        now - self.last_run >= LONGEST_TICK
    }

    pub(crate) fn resume(&mut self, now: Instant) {
        self.last_run = now;
        self.pay_attention();
    }

    pub(crate) fn next_look(&mut self, now: Instant) -> Duration {
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.last_look, now));
        let runs = std::mem::take(&mut self.runs);
        let soon = std::mem::replace(&mut self.soon, Duration::MAX);
        if EAGER {
            return CONFIRMATION;
        }
        let longest = self.longest;
        self.longest = (longest + longest / 2).min(DOZE);
        let calm = (elapsed * RUNS_PER_LOOK).checked_div(runs).unwrap_or(LONGEST_TICK);
        calm.clamp(SHORTEST_CALM_TICK, longest).min(soon)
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
            observation.judge(state, Some(time), || false, start + time)
        };
        times.iter().map(look).collect()
    }

    #[test]
    fn a_sleeping_thread_is_stalled_at_the_second_look() {
        let seen = verdicts(Some(ThreadState::Sleeping), &[Duration::ZERO, CONFIRMATION]);
        assert_eq!(seen, [Verdict::Suspect, Verdict::Stalled(StallCause::Sleeping)]);
    }

    #[test]
    fn a_run_that_is_caught_in_brief_waits_is_no_stall() {
        let (start, run) = (Instant::now(), Seat::default().enter(0));
        let mut observation = Observation::new(start);
        let states = [ThreadState::Runnable, ThreadState::Sleeping].repeat(3);
        for (look, state) in (0..).zip(states) {
            let now = start + look * 3 * CONFIRMATION;
            observation.observe(run, now);
            assert!(!matches!(
                observation.judge(Some(state), None, || false, now),
                Verdict::Stalled(_)
            ));
        }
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
                observation.judge(Some(ThreadState::Runnable), Some(MS), || false, now),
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
    fn the_tick_follows_the_load_and_lengthens_while_nobody_waits() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        let mut after = |runs, is_waited_for| {
            now += 10 * MS;
            pace.count_runs(runs, now);
            if is_waited_for {
                pace.pay_attention();
            }
            pace.next_look(now)
        };
        assert_eq!(after(10_000, true), SHORTEST_CALM_TICK);
        assert_eq!(after(3, true), LONGEST_TICK);
        assert_eq!([(); 5].map(|()| after(3, false))[4], DOZE);
        assert_eq!(after(3, true), LONGEST_TICK);
    }

    #[test]
    fn the_tick_calms_down_after_a_stall() {
        let (stall, mut alert) = (Instant::now(), Alert::default());
        alert.note_stall(StallCause::Sleeping, stall);
        assert_eq!(alert.tick(ALERT_TICK, stall), ALERT_TICK);
        assert_eq!(alert.tick(ALERT_TICK, stall + 1000 * MS), ALERT_TICK + MS);
        assert_eq!(alert.tick(ALERT_TICK, stall + 60_000 * MS), Duration::MAX);
    }

    #[test]
    fn quick_ticks_cover_nearly_all_stalls_that_wake_no_standby_and_few_others() {
        let mut alert = Alert::default();
        let mut covered = |wakes_standby: bool| {
            let stall = |_: &u32| {
                let is_covered = alert.misses_stalls();
                if is_covered || !wakes_standby {
                    alert.note_found_by_clock(true);
                } else {
                    alert.note_found_by_standby();
                }
                is_covered
            };
            (0..1000).filter(stall).count()
        };
        assert!(covered(false) > 980);
        assert!(covered(true) <= MOST_COVERED.into());
    }

    #[test]
    fn a_standby_may_have_as_many_false_alarms_as_there_would_be_ticks() {
        let allowed = |apart: Duration, is_stalling: bool| {
            let (start, mut alert) = (Instant::now(), Alert::default());
            (0..1000).map(|alarm| start + apart * alarm).all(|now| {
                if is_stalling {
                    alert.note_stall(StallCause::Sleeping, now);
                }
                alert.allows_false_alarm(ALERT_TICK, now)
            })
        };
        assert!(allowed(LONGEST_TICK, false) && !allowed(LONGEST_TICK / 2, false));
        assert!(allowed(ALERT_TICK, true) && !allowed(ALERT_TICK / 2, true));
    }
}
