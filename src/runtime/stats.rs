//! A runtime's counters. No shared one is written on the path of a task that does not block.

use super::report::culprits::Culprits;
use super::scheduler::worker::Worker;
use super::shared::Shared;
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Counters {
    pub(super) stalls: AtomicU64,
    pub(super) rescues: AtomicU64,
    pub(super) rescues_refused: AtomicU64,
    pub(super) diverted_runs: AtomicU64,
    /// Threads that are blocked in a run which began on a worker.
    pub(super) blocked_threads: AtomicUsize,
    pub(super) culprits: Culprits,
}

/// A snapshot of a runtime, from [`Handle::stats`](super::Handle::stats).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The number of workers, which never changes.
    pub workers: usize,
    /// Live tasks, connections included.
    pub tasks: usize,
    /// Spill-over threads beyond one per worker, busy or idle.
    pub temporary_threads: usize,
    /// `spawn_blocking` threads, busy or idle.
    pub blocking_threads: usize,
    /// Stalls found so far. Blocking that a task announced is no stall.
    pub stalls: u64,
    /// Times that a worker moved to another thread.
    pub rescues: u64,
    /// Runs that could not be given a spare thread at the first try.
    pub rescues_refused: u64,
    /// Runs of habitual blockers, which went straight to a spare thread.
    pub diverted_runs: u64,
    /// Stall reports that were dropped because the hook or the log could not keep up.
    pub reports_dropped: u64,
}

impl Stats {
    pub(super) fn of(shared: &Shared) -> Self {
        let (counters, workers) = (&shared.counters, shared.workers.len());
        Self {
            workers,
            tasks: shared.tasks.len(),
            temporary_threads: shared.spares.threads().saturating_sub(workers),
            blocking_threads: shared.blocking.threads(),
            stalls: counters.stalls.load(Relaxed),
            rescues: counters.rescues.load(Relaxed),
            rescues_refused: counters.rescues_refused.load(Relaxed),
            diverted_runs: counters.diverted_runs.load(Relaxed),
            reports_dropped: shared.reporter.dropped(),
        }
    }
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
