//! Spill-over: moving a worker from a stalled thread to a spare one.
//!
//! Whoever finds a stall, or the task itself, only *flags* the run and sends for a spare. The spare takes
//! the worker when it arrives. So a worker is never without a thread: if none can be had, or the
//! run ends first, it stays where it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::away::Away;
use super::seat::Run;
use super::thread::WatchedThread;
use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::bulkhead::score::Outcome;
use crate::runtime::context;
use crate::runtime::report::{self, Incident, StallCause};
use crate::runtime::scheduler::holder;
use crate::runtime::scheduler::pair::Role;
use crate::runtime::scheduler::worker::Worker;
use crate::runtime::shared::Shared;
use crate::stacks::Probe;
use crate::sync::atomic::Ordering;

/// About as long as a spare takes to wake and clear a short backlog.
const HEAD_START: Duration = Duration::from_micros(60);

/// A stall, as a look found it.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    pub(crate) cause: StallCause,
    /// When the run was first seen.
    pub(crate) since: Instant,
    pub(crate) probe: Option<&'a Probe>,
}

/// Lets a spare take this thread's worker, if it has one, because the thread is about to block.
pub(crate) fn give_worker_away() {
    report::announce();
    if let Some(local) = context::local() {
        // A child that was forked in a task must not poll its parent's sockets.
        if local.worker.process.is_inherited() {
            return;
        }
        spill(&local.shared, &local.worker, &local.thread, local.run(), None);
        return;
    }
    WatchedThread::with(|thread| {
        let key = thread.filter(|thread| thread.is_away())?.lock_away();
        context::with_task_runtime(|shared| shared.away.update(&key, |run| run.announced = true))
    });
}

/// Flags a run, and sends for a spare. A run that announces itself has no `found`. True the first
/// time for each run.
pub(crate) fn spill(
    shared: &Arc<Shared>,
    worker: &Arc<Worker>,
    thread: &Arc<WatchedThread>,
    run: Run,
    found: Option<Found<'_>>,
) -> bool {
    let (flag, rescue) = (|| worker.seat.flag(run), || send_spare(shared, worker));
    take_away(shared, thread, run.task(), found, flag, rescue)
}

/// Lists and reports the run that `thread` is in, unless `flag` finds it over.
/// `rescue` finds another thread for its worker, or says that there is none.
pub(crate) fn take_away(
    shared: &Shared,
    thread: &Arc<WatchedThread>,
    task_key: u32,
    found: Option<Found<'_>>,
    flag: impl FnOnce() -> bool,
    rescue: impl FnOnce() -> bool,
) -> bool {
    // Looked up first: if the run is still there to flag, its key had not been reused.
    let (task, bulkhead) = shared.describe(task_key, thread).unzip();
    let mut key = thread.lock_away();
    let sighting = thread.subject.sight();
    if !flag() {
        return false;
    }
    let first = key.get().is_none();
    if first {
        // Before the spare is sent for, so that its first run already finds the bulkhead charged.
        let asleep = found.is_none_or(|found| found.cause != StallCause::Running);
        let permit = bulkhead.map(|bulkhead| shared.admission.charge(&bulkhead, asleep));
        let since = found.map_or_else(Instant::now, |found| found.since);
        let mut away = Away::new(thread, sighting.clone(), task_key, permit, since);
        away.note(if asleep { Outcome::Blocked } else { Outcome::Long });
        away.announced = found.is_none();
        shared.counters.stalls.fetch_add(found.is_some().into(), Ordering::Relaxed);
        shared.away.insert(shared, &mut key, away);
    }
    let rescued = rescue();
    if found.is_some_and(|it| first && it.cause != StallCause::Running)
        && shared.reporter.takes_samples()
    {
        // The spare may be waiting for this very CPU, and the sample can wait for the rescue.
        std::thread::sleep(HEAD_START);
    }
    let incident = found.filter(|_| first).map(|Found { cause, since, probe }| {
        let incident = Incident::new(sighting, task, cause, since);
        shared.reporter.sample(&incident, probe);
        incident
    });
    shared.away.update(&key, |away| {
        if !rescued && !std::mem::replace(&mut away.unrescued, true) {
            shared.counters.rescues_refused.fetch_add(1, Ordering::Relaxed);
        }
        if let Some(incident) = incident {
            away.report(shared, incident);
        }
    });
    first
}

/// Called by a thread as its flagged run ends. Says what the run did, and whom that was charged to.
pub(crate) fn end_flagged(shared: &Shared, thread: &WatchedThread) -> (Outcome, BulkheadId) {
    shared.away.remove(thread).expect("listed by whoever flagged the run").end(shared)
}

fn send_spare(shared: &Arc<Shared>, worker: &Arc<Worker>) -> bool {
    if !worker.seat.call_spare() {
        return true;
    }
    let (runtime, wanted) = (shared.clone(), worker.clone());
    let spare = move || {
        if wanted.seat.take() {
            runtime.counters.rescues.fetch_add(1, Ordering::Relaxed);
            let describe = |shared: &Shared| shared.recent_holders.current(shared);
            holder::serve(runtime, wanted, Role::Holder, describe, || ());
        }
    };
    if !shared.spills_over() {
        // Nobody would ask again, so the request waits in the queue for a thread.
        return shared.threads.spares.submit(Box::new(spare)).is_ok();
    }
    let sent = shared.threads.spares.start(|| Box::new(spare)).is_ok();
    if !sent {
        worker.seat.recall();
    }
    sent
}
