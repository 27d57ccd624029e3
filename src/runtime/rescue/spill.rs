//! Spill-over: moving a worker from a stalled thread to a spare one.
//!
//! The watchdog, or the task itself, only *flags* the run and sends for a spare. The spare takes
//! the worker when it arrives. So a worker is never without a thread: if none can be had, or the
//! run ends first, it stays where it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::seat::Run;
use crate::runtime::context::{self, WorkerContext};
use crate::runtime::report::{Stall, StallCause};
use crate::runtime::scheduler::worker::Worker;
use crate::runtime::shared::Shared;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering;
use crate::sys::ThreadProbe;

/// What others may know of the thread that holds, or held, a worker.
pub(crate) struct Holder {
    pub(crate) probe: ThreadProbe,
    /// Locked across the flagging of a run, so a thread that finds its run flagged finds this too.
    flagged: Mutex<Option<Flagged>>,
}

struct Flagged {
    /// Asleep or about to be, as opposed to computing.
    blocked: bool,
    /// What was reported, and when the run was first seen. An announced block has no report.
    report: Option<(Stall, Instant)>,
    refused: bool,
}

impl Holder {
    pub(crate) fn current() -> Self {
        Self { probe: ThreadProbe::current(), flagged: Mutex::new(None) }
    }

    /// Called by the thread itself as its flagged run ends. Says whether the run blocked.
    pub(crate) fn end_stall(&self, shared: &Shared) -> bool {
        let flagged = self.flagged.lock().take().expect("written by whoever flagged the run");
        shared.counters.blocked_threads.fetch_sub(flagged.blocked.into(), Ordering::Relaxed);
        if let Some((stall, since)) = flagged.report {
            let duration = since.elapsed();
            shared.counters.culprits.add(stall.task(), 0, duration);
            shared.reporter.send(Stall { duration, over: true, ..stall });
        }
        flagged.blocked
    }
}

/// For a task that is about to block.
pub(crate) fn announce(local: &WorkerContext, run: Run) {
    spill(&local.shared, &local.worker, &local.holder, run, None);
}

/// For the watchdog, on every look at a stalled run. True the first time.
pub(crate) fn rescue(
    shared: &Arc<Shared>,
    worker: &Arc<Worker>,
    holder: &Holder,
    run: Run,
    found: (StallCause, Instant),
) -> bool {
    spill(shared, worker, holder, run, Some(found))
}

fn spill(
    shared: &Arc<Shared>,
    worker: &Arc<Worker>,
    holder: &Holder,
    run: Run,
    found: Option<(StallCause, Instant)>,
) -> bool {
    let counters = &shared.counters;
    let blocked = found.is_none_or(|(cause, _)| cause != StallCause::Running);
    // Looked up first: if the run is still there to flag, its key had not been reused.
    let (task, site) = shared.tasks.describe(run.task()).unzip();
    let mut flagged = holder.flagged.lock();
    if !worker.seat.flag(run) {
        return false;
    }
    let first = flagged.is_none();
    let flagged = flagged.get_or_insert_with(|| {
        counters.blocked_threads.fetch_add(blocked.into(), Ordering::Relaxed);
        if let Some(site) = site.filter(|_| blocked) {
            site.note(true);
        }
        let report = found.map(|(cause, since)| {
            // Before the spare is sent for, so that whoever sees the rescue sees the count.
            counters.stalls.fetch_add(1, Ordering::Relaxed);
            counters.culprits.add(task.as_ref(), 1, Duration::ZERO);
            (Stall { task, cause, duration: since.elapsed(), over: false }, since)
        });
        Flagged { blocked, report, refused: false }
    });

    // More threads do not help a busy machine: computing gets one extra thread per worker.
    let asleep = counters.blocked_threads.load(Ordering::Relaxed) + shared.lanes.threads();
    let most_threads = if blocked { usize::MAX } else { 2 * shared.workers.len() + asleep };
    if !send_spare(shared, worker, most_threads) && !std::mem::replace(&mut flagged.refused, true) {
        counters.rescues_refused.fetch_add(1, Ordering::Relaxed);
    }
    if let Some((stall, _)) = flagged.report.as_ref().filter(|_| first) {
        shared.reporter.send(stall.clone());
    }
    first
}

fn send_spare(shared: &Arc<Shared>, worker: &Arc<Worker>, most_threads: usize) -> bool {
    if !worker.seat.call_spare() {
        return true;
    }
    let (runtime, wanted) = (shared.clone(), worker.clone());
    let spare = move || {
        if wanted.seat.take() {
            runtime.counters.rescues.fetch_add(1, Ordering::Relaxed);
            context::hold(runtime, wanted, || ());
        }
    };
    if shared.watchdog.get().is_none() {
        // Nobody would ask again, so the request waits in the queue for a thread.
        return shared.spares.submit(Box::new(spare)).is_ok();
    }
    let sent = shared.spares.start(most_threads, || Box::new(spare)).is_ok();
    if !sent {
        worker.seat.recall();
    }
    sent
}
