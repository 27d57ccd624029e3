//! The thread that notices stalls.
//!
//! It never logs and runs no user code, because the culprit may hold the log's lock.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::policy::{Observation, Pace, Verdict};
use super::spill;
use crate::runtime::scheduler::worker::Worker;
use crate::runtime::shared::Shared;

pub(crate) fn run(shared: &Arc<Shared>, alert_tick: Duration) {
    crate::sys::sharpen_sleeps();
    let mut observations: Vec<Observation> =
        shared.workers.iter().map(|_| Observation::new(Instant::now())).collect();
    let mut pace = Pace::new(alert_tick, Instant::now());
    while !shared.is_stopped() {
        let now = Instant::now();
        for (worker, observation) in shared.workers.iter().zip(&mut observations) {
            look(shared, worker, observation, &mut pace, now);
        }
        if pace.is_idle(now) && shared.awake.watchdog_parks() {
            thread::park();
            shared.awake.watchdog_wakes();
            pace.resume(Instant::now());
        }
        thread::park_timeout(pace.next_look(now));
    }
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
    match observation.judge(holder.probe.state(), now) {
        Verdict::Healthy => {}
        Verdict::Suspect => pace.look_again_soon(),
        Verdict::Stalled(cause) => {
            if spill::rescue(shared, worker, &holder, run, (cause, observation.since())) {
                pace.note_stall(cause, now);
            }
        }
    }
    // A lone task is no backlog, unless the run ahead of it is long.
    if observation.is_long() && worker.queue.len() > 0 {
        shared.unpark_sibling();
    }
}
