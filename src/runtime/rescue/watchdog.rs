//! The thread that notices stalls.
//!
//! It never logs and runs no user code, because the culprit may hold the log's lock.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::away::{self, SWEEP};
use super::policy::{Observation, Pace, Verdict};
use super::spill::{self, Found};
use crate::runtime::bulkhead::score::{HEAVY, Outcome};
use crate::runtime::scheduler::awake::Awake;
use crate::runtime::scheduler::worker::Worker;
use crate::runtime::shared::Shared;

pub(crate) fn run(shared: &Arc<Shared>, alert_tick: Duration) {
    crate::sys::sharpen_sleeps();
    let start = Instant::now();
    let mut observations = Vec::from_iter(shared.workers.iter().map(|_| Observation::new(start)));
    let (mut pace, mut last_sweep) = (Pace::new(alert_tick, start), start);
    while !shared.is_stopped() {
        let now = Instant::now();
        for (worker, observation) in shared.workers.iter().zip(&mut observations) {
            look(shared, worker, observation, &mut pace, now);
        }
        #[cfg(feature = "tokio")]
        shared.guard.iter().for_each(|guard| guard.look(shared, &mut pace, now));
        if now - last_sweep >= SWEEP {
            last_sweep = now;
            away::sweep(shared, now);
        }
        let alarm = shared.reporter.ring(now);
        let is_idle = pace.is_idle(now) && !shared.away.needs_sweep();
        if is_idle && all_awake(shared).all(Awake::watchdog_parks) {
            match alarm {
                Some(at) => thread::park_timeout(at.saturating_duration_since(now)),
                None => thread::park(),
            }
            pace.resume(Instant::now());
        }
        if is_idle {
            all_awake(shared).for_each(Awake::watchdog_wakes);
        }
        thread::park_timeout(pace.next_look(now));
    }
}

/// The counts of the workers that are awake: ours, and those of a tokio that is guarded.
fn all_awake(shared: &Shared) -> impl Iterator<Item = &Awake> {
    let all = std::iter::once(&shared.awake);
    #[cfg(feature = "tokio")]
    let all = all.chain(shared.guard.as_ref().map(|guard| &guard.awake));
    all
}

fn look(
    shared: &Arc<Shared>,
    worker: &Arc<Worker>,
    observation: &mut Observation,
    pace: &mut Pace,
    now: Instant,
) {
    let run = worker.seat.look();
    pace.count_runs(observation.observe(run, now), now);
    if !run.is_running() {
        return;
    }
    // If the worker has changed hands since the look, the run is over and cannot be flagged.
    let Some(holder) = worker.holder.lock().clone() else { return };
    let has_backlog = worker.queue.len() > 0;
    match observation.judge(holder.probe.state(), holder.thread.id.cpu_time(), now) {
        Verdict::Healthy => {}
        Verdict::Suspect => pace.confirm(),
        Verdict::MayBeHeavy if has_backlog => pace.look_again_in(HEAVY + HEAVY / 8),
        // Too short to rescue, but a queue of such runs holds the worker up as one long one would.
        Verdict::Heavy if has_backlog => {
            let described = shared.describe(run.task(), &holder.thread);
            if let Some((_, bulkhead)) = described.filter(|_| worker.seat.look() == run) {
                bulkhead.note(Outcome::Heavy);
            }
        }
        Verdict::MayBeHeavy | Verdict::Heavy => {}
        Verdict::Stalled(cause) => {
            let found = Some(Found {
                cause,
                since: observation.since(),
                probe: holder.stack_probe.as_ref(),
            });
            if spill::spill(shared, worker, &holder.thread, run, found) {
                pace.note_stall(cause, now);
            }
        }
    }
    // A lone task is no backlog, unless the run ahead of it is long.
    if observation.is_long() && has_backlog {
        shared.unpark_sibling();
    }
}
