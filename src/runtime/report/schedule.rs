//! When the watchdog next looks at each followed run.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Incident;
use crate::runtime::tuning::{LONGEST_SAMPLING_GAP, SAMPLING_GAP, SAMPLING_PARTS};
use crate::sync::Mutex;
use crate::sync::thread::Thread;

#[derive(Default)]
pub(super) struct Schedule {
    state: Mutex<State>,
    /// The watchdog.
    clock: OnceLock<Thread>,
}

#[derive(Default)]
struct State {
    /// By the time of its next look, and its id.
    runs: BTreeMap<(Instant, usize), Arc<Incident>>,
    /// When the profiler has work, even with no run.
    alarm: Option<Instant>,
    /// A round that could not look at every run must leave the watchdog time for the workers.
    not_before: Option<Instant>,
    /// What [`until_next_look`] counts from.
    epoch: Option<Instant>,
}

impl Schedule {
    pub(super) fn set_clock(&self, clock: Thread) {
        self.clock.get_or_init(|| clock);
    }

    /// For a run that has been looked at `now`. The older it is, the longer until the next look.
    pub(super) fn add(&self, run: Arc<Incident>, now: Instant) {
        let age = now.saturating_duration_since(run.since);
        let age = if run.has_been_looked_at() { age } else { Duration::ZERO };
        self.change(|state| {
            let since_epoch = now.saturating_duration_since(*state.epoch.get_or_insert(now));
            state.runs.insert((now + until_next_look(age, since_epoch), run.id()), run);
        });
    }

    pub(super) fn set_alarm(&self, at: Instant) {
        self.change(|state| state.alarm = Some(at));
    }

    /// False if nothing is due.
    pub(super) fn begin_round(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        while let Some(ended) = state.runs.first_entry().filter(|it| it.get().is_over()) {
            ended.remove();
        }
        let is_due = state.next_round().is_some_and(|at| at <= now);
        if is_due {
            state.alarm.take_if(|at| *at <= now);
            state.not_before = Some(now + SAMPLING_GAP / 2);
        }
        is_due
    }

    pub(super) fn take_due(&self, now: Instant) -> Option<Arc<Incident>> {
        let mut state = self.state.lock();
        loop {
            let run = state.runs.first_entry().filter(|it| it.key().0 <= now)?.remove();
            if !run.is_over() {
                return Some(run);
            }
        }
    }

    pub(super) fn next_round(&self) -> Option<Instant> {
        self.state.lock().next_round()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let before = state.next_round();
        change(&mut state);
        let is_sooner = before.is_none() || state.next_round() < before;
        drop(state);
        let is_other = |clock: &&Thread| clock.id() != crate::sync::thread::current().id();
        if let Some(clock) = self.clock.get().filter(|_| is_sooner).filter(is_other) {
            clock.unpark();
        }
    }
}

impl State {
    fn next_round(&self) -> Option<Instant> {
        let look = self.runs.first_key_value().map(|(&(at, _), _)| at);
        look.into_iter()
            .chain(self.alarm)
            .min()
            .map(|at| self.not_before.map_or(at, |it| it.max(at)))
    }
}

/// Looks fall on the multiples of a power of two of milliseconds. So runs of any ages share them, and the
/// watchdog need not wake for each run that hangs.
fn until_next_look(age: Duration, since_epoch: Duration) -> Duration {
    let gap = (age / SAMPLING_PARTS).clamp(SAMPLING_GAP, LONGEST_SAMPLING_GAP);
    let period = Duration::from_millis(1 << gap.as_millis().ilog2());
    let past = Duration::from_nanos((since_epoch.as_nanos() % period.as_nanos()) as u64);
    (period - past).max(SAMPLING_GAP)
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// The times of the looks at a run that begins at `start`.
    fn looks(start: Duration) -> impl Iterator<Item = Duration> {
        std::iter::successors(Some(start), move |&at| Some(at + until_next_look(at - start, at)))
    }

    #[test]
    fn the_time_between_looks_follows_a_runs_age_within_its_bounds() {
        let start = Duration::from_micros(12_345);
        let gaps = looks(start).zip(looks(start).skip(1)).map(|(at, next)| (at - start, next - at));
        for (age, gap) in gaps.take(200) {
            assert!((SAMPLING_GAP..=SAMPLING_GAP.max(age / SAMPLING_PARTS)).contains(&gap));
            assert!(age < 2 * MINUTE || gap == LONGEST_SAMPLING_GAP, "{gap:?} at {age:?}");
        }
    }

    #[test]
    fn runs_that_began_at_different_times_share_their_looks() {
        let in_second_minute =
            |start| looks(start).skip_while(|at| *at < MINUTE).take_while(|at| *at < 2 * MINUTE);
        let starts = (0..1000).map(|run| Duration::from_micros(7_321) * run);
        let all = BTreeSet::from_iter(starts.clone().flat_map(in_second_minute));
        assert_eq!(all, in_second_minute(starts.max().unwrap()).collect());
    }
}
