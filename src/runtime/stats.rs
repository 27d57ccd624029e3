//! A runtime's counters. No shared one is written on the path of a task that does not block.

use std::collections::BTreeMap;
use std::time::Duration;

use super::BulkheadStats;
use super::bulkhead::Counts;
use super::scheduler::worker::Worker;
use super::shared::Shared;
use crate::sync::atomic::Ordering::Relaxed;

/// A snapshot of a runtime, from [`Handle::stats`](super::Handle::stats).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The number of workers, which never changes. On guarded tokio, this and the counts of tasks and
    /// threads are tokio's.
    pub workers: usize,
    /// Live tasks, connections included.
    pub tasks: usize,
    /// Spill-over threads beyond the workers' own, busy or idle.
    pub temporary_threads: usize,
    /// The cap on those, after it was fitted to the process's limits.
    pub max_temporary_threads: usize,
    /// `spawn_blocking` threads, busy or idle.
    pub blocking_threads: usize,
    /// Times that a run was found holding up a worker. Blocking that a task announced is no stall.
    pub stalls: u64,
    /// Times that a worker moved to another thread.
    pub rescues: u64,
    /// Runs that could not be given a temporary thread at the first try: their bulkhead held its
    /// share, or there was none to be had.
    pub rescues_refused: u64,
    /// Runs that were parted from their worker before they began, as their bulkhead blocks or computes by habit.
    pub diverted_runs: u64,
    /// Stall reports that were dropped because the hook, the log or standard error could not keep up.
    pub reports_dropped: u64,
    /// Panics in the runtime's own code, from which a worker recovered. Each is a bug in this crate.
    pub worker_panics: u64,
    /// Set if the runtime guards a tokio.
    pub tokio: Option<TokioStats>,
}

/// A snapshot of a guarded tokio. tokio's own metrics count the spares as workers; these do not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokioStats {
    /// The number of workers that the program asked for.
    pub workers: usize,
    /// Live tasks.
    pub tasks: usize,
    /// The time that all workers have spent on tasks. Divide its growth by `workers` for their utilisation.
    pub busy: Duration,
    /// How many workers can be stalled at once with no loss of capacity.
    pub spares: usize,
    /// How many more can be. Near zero, the next stalls are an outage.
    pub spares_available: usize,
    /// The threads that are stalled, or in a poll that was diverted.
    pub temporary_threads: usize,
    /// The other threads of tokio's blocking pool, busy or idle.
    pub blocking_threads: usize,
}

impl Stats {
    pub(super) fn of(shared: &Shared) -> Self {
        let (counters, workers) = (&shared.rescue.counters, shared.workers.len());
        let stats = Self {
            workers,
            tasks: shared.tasks.len(),
            temporary_threads: (shared.threads.spares.threads())
                .saturating_sub(workers * (1 + usize::from(shared.has_standbys))),
            max_temporary_threads: shared.rescue.cap(),
            blocking_threads: shared.threads.blocking.threads(),
            stalls: shared.rescue.reporter.stalls.load(Relaxed),
            rescues: counters.rescues.load(Relaxed),
            rescues_refused: counters.rescues_refused.load(Relaxed)
                + shared.bulkheads.temporary.delayed.load(Relaxed),
            diverted_runs: counters.diverted_runs.load(Relaxed),
            reports_dropped: shared.rescue.reporter.dropped(),
            worker_panics: shared.worker_panics.load(Relaxed),
            tokio: None,
        };
        #[cfg(feature = "tokio")]
        if let Some(guard) = &shared.guard {
            return guard.add_stats(stats);
        }
        stats
    }
}

/// The bulkheads that have ever needed a thread. Those with one name and location count as one.
pub(super) fn bulkheads(shared: &Shared) -> Vec<BulkheadStats> {
    let mut all = BTreeMap::new();
    for bulkhead in shared.bulkheads.list() {
        let Counts { charged, waited, refused } = &bulkhead.counts;
        let [charged, waited, refused] = [charged, waited, refused].map(|it| it.load(Relaxed));
        if charged + waited + refused == 0 {
            continue;
        }
        let (name, location) = (bulkhead.name.to_string(), bulkhead.location);
        let (threads, waiting) = bulkhead.load();
        let empty = BulkheadStats { name, location, threads: 0, waiting: 0, waited: 0, refused: 0 };
        let sum = all.entry((bulkhead.name.clone(), location)).or_insert(empty);
        sum.threads += threads;
        sum.waiting += waiting;
        sum.waited += waited;
        sum.refused += refused;
    }
    all.into_values().collect()
}

/// A snapshot of one worker, from [`Handle::worker_stats`](super::Handle::worker_stats).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Runs of tasks, as of its last poll.
    pub runs: u64,
    /// Tasks that wait for their turn.
    pub queued: usize,
}

impl WorkerStats {
    pub(super) fn of(worker: &Worker) -> Self {
        Self { runs: worker.runs.load(Relaxed), queued: worker.queue.len() }
    }
}
