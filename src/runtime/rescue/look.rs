//! One look at a worker, by the watchdog or by its standby: judge its run, and spill it if it has stalled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::policy::{Alert, Observation, Verdict};
use super::spill::{self, Found};
use crate::runtime::bulkhead::score::{HEAVY, Outcome};
use crate::runtime::scheduler::worker::Worker;
use crate::runtime::shared::Shared;
use crate::stacks::Probe;

/// What the two have seen of a worker, between them.
pub(crate) struct Watch {
    observation: Observation,
    pub(super) alert: Alert,
    pub(super) is_standby_resting: bool,
}

pub(super) enum Seen {
    Nothing,
    /// A run that is asleep, but perhaps only for a moment.
    Suspect,
    /// A run that is worth another look after this long.
    Computing(Duration),
    /// A stall that had not been found before, and whether it held up a job or a timer.
    Stall {
        held_up_work: bool,
    },
}

impl Watch {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            observation: Observation::new(now),
            alert: Alert::default(),
            is_standby_resting: false,
        }
    }

    pub(super) fn look(&mut self, shared: &Arc<Shared>, worker: &Arc<Worker>) -> Seen {
        let (run, now, observation) = (worker.seat.look(), Instant::now(), &mut self.observation);
        observation.observe(run, now);
        // If the worker has changed hands since the look, the run is over and cannot be flagged.
        let Some(holder) = run.is_running().then(|| worker.pair.holder()).flatten() else {
            return Seen::Nothing;
        };
        let has_backlog = worker.queue.len() > 0;
        let (state, cpu) = (holder.state(), holder.thread.id.cpu_time());
        let waits_outside = || holder.stack_probe.as_ref().is_some_and(Probe::is_waiting_outside);
        let seen = match observation.judge(state, cpu, waits_outside, now) {
            Verdict::Suspect => Seen::Suspect,
            Verdict::MayBeHeavy if has_backlog => Seen::Computing(HEAVY + HEAVY / 8),
            // Too short to rescue, but a queue of such runs holds the worker up as one long one would.
            Verdict::Heavy if has_backlog => {
                let described = shared.describe(run.task(), &holder.thread);
                if let Some((_, bulkhead)) = described.filter(|_| worker.seat.look() == run) {
                    bulkhead.note(Outcome::Heavy);
                }
                Seen::Nothing
            }
            Verdict::Healthy | Verdict::MayBeHeavy | Verdict::Heavy => Seen::Nothing,
            Verdict::Stalled(cause) => {
                let (since, probe) = (observation.since(), holder.stack_probe.as_ref());
                let held_up_work = has_backlog || worker.timers.may_be_due(now);
                let found = Some(Found { cause, since, probe });
                if spill::spill(shared, worker, &holder.thread, run, found) {
                    self.alert.note_stall(cause, now);
                    Seen::Stall { held_up_work }
                } else {
                    Seen::Nothing
                }
            }
        };
        // A lone task is no backlog, unless the run ahead of it is long.
        if observation.is_long() && worker.queue.len() > 0 {
            shared.unpark_sibling();
        }
        // No spare may be had. The standby can still fire the timers, for a sibling to run their tasks.
        let is_stuck = matches!(seen, Seen::Nothing) && observation.is_long();
        if is_stuck && shared.has_standbys && worker.timers.may_be_due(now) {
            worker.interrupt();
        }
        seen
    }
}
