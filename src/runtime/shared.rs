//! What all of a runtime's threads share.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Handle;
use super::report::Reporter;
use super::rescue::lanes::Lanes;
use super::scheduler::awake::Awake;
use super::scheduler::registry::Registry;
use super::scheduler::worker::Worker;
use super::stats::Counters;
use crate::pool::{IoPool, ThreadOptions, ThreadPool};
use crate::sync::Mutex;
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
    pub(super) workers: Box<[Arc<Worker>]>,
    pub(super) tasks: Registry,
    pub(super) awake: Awake,
    /// Unset with spill-over off.
    pub(super) watchdog: OnceLock<Thread>,
    pub(super) lanes: Lanes,
    pub(super) reporter: Reporter,
    pub(super) counters: Counters,
    /// The threads that hold workers, have lost them, or run habitual blockers.
    pub(super) spares: Arc<ThreadPool>,
    /// For `spawn_blocking`.
    pub(super) blocking: Arc<ThreadPool>,
    /// For connections that have a thread each; their servers limit them.
    pub(super) dedicated: Arc<ThreadPool>,
    pub(super) io: Mutex<Io>,
    pub(super) next_socket: AtomicUsize,
    /// Workers exit when their queues are empty. Published by interrupting their polls.
    pub(super) stopped: AtomicBool,
    /// A task is asking the OS again for a thread.
    pub(super) retrying: AtomicBool,
}

/// The pool for files.
pub(crate) enum Io {
    Unstarted(ThreadOptions),
    Own(IoPool),
    Lent(IoPool),
}

impl Shared {
    pub(super) fn io_pool(&self) -> io::Result<IoPool> {
        let mut io = self.io.lock();
        match &*io {
            Io::Own(pool) | Io::Lent(pool) => Ok(pool.clone()),
            Io::Unstarted(_) if self.is_stopped() => {
                Err(io::Error::other("the runtime has shut down"))
            }
            Io::Unstarted(options) => {
                let mut builder = IoPool::builder();
                builder.options = options.clone();
                let pool = builder.build()?;
                *io = Io::Own(pool.clone());
                Ok(pool)
            }
        }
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

    /// Has a task ask again for a thread that the OS refused. Another refusal comes back here.
    pub(super) fn retry_threads(self: Arc<Self>) {
        if self.retrying.swap(true, Ordering::AcqRel) {
            return;
        }
        Handle { shared: self.clone() }.spawn(async move {
            super::time::timer::pause(THREAD_RETRY).await;
            self.retrying.swap(false, Ordering::AcqRel);
            let _ = (self.spares.notify(), self.blocking.notify());
        });
    }
}
