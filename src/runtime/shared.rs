//! What all of a runtime's threads share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Handle;
use super::bulkhead::Bulkhead;
use super::bulkhead::admission::Admission;
use super::bulkhead::table::Table;
use super::report::{Reporter, Strict, TaskInfo};
use super::rescue::away::AwayRuns;
use super::rescue::probes::RecentHolders;
use super::rescue::thread::WatchedThread;
use super::scheduler::awake::Awake;
use super::scheduler::registry::Registry;
use super::scheduler::worker::Worker;
use super::stats::Counters;
use super::threads::Threads;
use crate::clock::Clock;
use crate::sync::Padded;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::thread::Thread;

/// Queued tasks that are worth a sibling's waking up. A lone one is usually next in line: the task
/// that woke it is about to wait for it.
const TASK_BACKLOG: usize = 2;
/// How often to ask again for a thread that the OS refused.
const THREAD_RETRY: Duration = Duration::from_millis(10);

// Aligned so that spawns, which count references, do not write a line that every run reads.
#[repr(align(128))]
pub(crate) struct Shared {
    // Scheduling.
    pub(super) workers: Box<[Arc<Worker>]>,
    pub(super) tasks: Registry,
    pub(super) awake: Awake,
    pub(super) next_socket: Padded<AtomicUsize>,
    /// Workers exit when their queues are empty. Published by interrupting their polls.
    pub(super) stopped: AtomicBool,
    /// Set only if the clock is paused.
    pub(super) clock: Option<Arc<Clock>>,

    // Rescue.
    /// Unset with spill-over off.
    pub(super) watchdog: OnceLock<Thread>,
    /// The time between looks just after a stall.
    pub(super) alert_tick: Duration,
    pub(super) has_standbys: bool,
    pub(super) bulkheads: Table,
    pub(super) admission: Arc<Admission>,
    pub(super) away: AwayRuns,
    pub(super) recent_holders: RecentHolders,
    pub(super) threads: Threads,
    #[cfg(feature = "tokio")]
    pub(super) guard: Option<super::guard::Guard>,
    /// A task is asking the OS again for a thread.
    pub(super) retrying: AtomicBool,

    // Reports.
    pub(super) reporter: Arc<Reporter>,
    pub(super) strict: Option<Arc<Strict>>,
    pub(super) counters: Counters,
}

impl Shared {
    pub(super) fn spills_over(&self) -> bool {
        self.watchdog.get().is_some()
    }

    /// Names the run of `task` that `thread` is in, and gives the bulkhead to charge it to.
    pub(super) fn describe(
        &self,
        task: u32,
        thread: &WatchedThread,
    ) -> Option<(TaskInfo, Arc<Bulkhead>)> {
        let scope = self.bulkheads.get(thread.scope());
        #[cfg(feature = "tokio")]
        if let Some(guard) = self.guard.as_ref().filter(|_| task == super::guard::TOKIO_TASK) {
            return Some(guard.describe(scope));
        }
        self.tasks.describe(task, scope)
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    pub(super) fn worker_for_socket(&self) -> &Arc<Worker> {
        &self.workers[self.next_socket.fetch_add(1, Ordering::Relaxed) % self.workers.len()]
    }

    #[inline]
    pub(super) fn worker_wakes(&self) {
        if self.awake.worker_wakes() {
            self.unpark_watchdog();
        }
    }

    pub(super) fn unpark_watchdog(&self) {
        if let Some(watchdog) = self.watchdog.get() {
            watchdog.unpark();
        }
    }

    #[inline]
    pub(super) fn share_backlog(&self, worker: &Worker) {
        if worker.queue.len() >= TASK_BACKLOG {
            self.unpark_sibling();
        }
    }

    /// Asks a sleeping worker to come and steal. Missing one costs only parallelism.
    #[inline]
    pub(super) fn unpark_sibling(&self) {
        if self.awake.count() < self.workers.len() {
            self.workers.iter().any(|worker| worker.unpark());
        }
    }

    /// Has a task do what may call wakers. Those may be anyone's code, which the watchdog must not run.
    pub(super) fn defer(self: &Arc<Self>, job: impl FnOnce(&Self) + Send + 'static) {
        let shared = self.clone();
        Handle { shared: self.clone() }.spawn(async move { job(&shared) });
    }

    /// Has a task ask again for a thread that the OS refused. Another refusal comes back here.
    pub(super) fn retry_threads(self: Arc<Self>) {
        if self.retrying.swap(true, Ordering::AcqRel) {
            return;
        }
        Handle { shared: self.clone() }.spawn(async move {
            super::time::timer::pause(THREAD_RETRY).await;
            self.retrying.swap(false, Ordering::AcqRel);
            let _ = (self.threads.spares.notify(), self.threads.blocking.notify());
        });
    }
}
