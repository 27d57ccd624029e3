//! The thread that looks at the workers by the clock, for the stalls that no standby is woken for.
//!
//! It never logs and runs no user code, because the culprit may hold the log's lock.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::away::{self, SWEEP};
use super::look::Seen;
use super::policy::{DOZE, Pace};
use super::seat::Run;
use crate::runtime::scheduler::awake::Awake;
use crate::runtime::scheduler::worker::Worker;
use crate::runtime::shared::Shared;

/// How long after the last stall the spares' descriptors are closed, if the runtime is never idle.
const PROBES_KEPT: Duration = Duration::from_secs(1);

pub(crate) fn run(shared: &Arc<Shared>) {
    crate::sys::sharpen_sleeps();
    let start = Instant::now();
    let mut last_runs = vec![Run::default(); shared.workers.len()];
    let (mut pace, mut last_sweep, mut last_away) = (Pace::new(start), start, start);
    while !shared.is_stopped() {
        let now = Instant::now();
        for (worker, last_run) in shared.workers.iter().zip(&mut last_runs) {
            let run = worker.seat.look();
            pace.count_runs(run.runs_since(std::mem::replace(last_run, run)), now);
            look(shared, worker, &mut pace, now);
        }
        #[cfg(feature = "tokio")]
        shared.guard.iter().for_each(|guard| guard.look(shared, &mut pace, now));
        if now - last_sweep >= SWEEP {
            last_sweep = now;
            away::sweep(shared, now, pace.is_idle(now));
        }
        let (alarm, needs_sweep) = (shared.reporter.ring(now), shared.away.needs_sweep());
        if needs_sweep || alarm.is_some_and(|at| at < now + DOZE) {
            pace.pay_attention();
        }
        let is_idle = pace.is_idle(now) && !needs_sweep;
        if needs_sweep {
            last_away = now;
        } else if is_idle || now - last_away >= PROBES_KEPT {
            shared.recent_holders.forget();
        }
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
    shared.recent_holders.forget();
}

/// The counts of the workers that are awake: ours, and those of a tokio that is guarded.
fn all_awake(shared: &Shared) -> impl Iterator<Item = &Awake> {
    let all = std::iter::once(&shared.awake);
    #[cfg(feature = "tokio")]
    let all = all.chain(shared.guard.as_ref().map(|guard| &guard.awake));
    all
}

fn look(shared: &Arc<Shared>, worker: &Arc<Worker>, pace: &mut Pace, now: Instant) {
    let mut watch = worker.watch.lock();
    match watch.look(shared, worker) {
        Seen::Suspect => pace.confirm(),
        Seen::Computing(pause) => pace.look_again_in(pause),
        Seen::Stall { held_up_work } => watch.alert.note_found_by_clock(held_up_work),
        Seen::Nothing => {}
    }
    let is_on_guard = shared.has_standbys && !watch.is_standby_resting;
    if !is_on_guard || watch.alert.misses_stalls() {
        pace.look_again_in(watch.alert.tick(shared.alert_tick, now));
    }
    drop(watch);
    let is_waited_for = !worker.attention.may_doze()
        || worker.queue.len() > 0
        || worker.timers.may_be_due(now + DOZE);
    if is_waited_for || !is_on_guard || worker.seat.look().is_running() {
        pace.pay_attention();
    }
}
