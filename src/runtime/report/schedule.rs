//! When the watchdog next looks at each followed run.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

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
}

impl Schedule {
    pub(super) fn set_clock(&self, clock: Thread) {
        self.clock.get_or_init(|| clock);
    }

    /// For a run that has been looked at `now`. The older it is, the longer until the next look.
    pub(super) fn add(&self, run: Arc<Incident>, now: Instant) {
        let age = now.saturating_duration_since(run.since);
        let gap = (age / SAMPLING_PARTS).clamp(SAMPLING_GAP, LONGEST_SAMPLING_GAP);
        let at = now + if run.has_been_looked_at() { gap } else { SAMPLING_GAP };
        self.change(|state| _ = state.runs.insert((at, run.id()), run));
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
