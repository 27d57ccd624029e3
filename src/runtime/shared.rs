//! What all of a runtime's threads share.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::Handle;
use super::bulkhead::table::Table;
use super::report::strict::Strict;
use super::rescue::Rescue;
use super::rescue::awake::Awake;
use super::rescue::away::Work;
use super::rescue::thread::ThreadRecord;
use super::scheduler::holder;
use super::scheduler::pair::Role;
use super::scheduler::registry::Registry;
use super::scheduler::worker::{Job, Worker};
use super::threads::Threads;
use crate::clock::Clock;
use crate::sync::Padded;
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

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
    pub(super) has_standbys: bool,
    pub(super) threads: Threads,
    /// A task is asking the OS again for a thread.
    pub(super) retrying: AtomicBool,
    pub(super) worker_panics: AtomicU64,

    // The parts that know nothing of the scheduler.
    pub(super) bulkheads: Table,
    pub(super) rescue: Arc<Rescue>,
    pub(super) strict: Option<Arc<Strict>>,
    #[cfg(feature = "tokio")]
    pub(super) guard: Option<Arc<super::guard::Guard>>,
}

impl Shared {
    /// Says whose the run of `task` is that `thread` is in.
    pub(super) fn describe(&self, task: u32, thread: &ThreadRecord) -> Work {
        let work =
            self.tasks.describe(task, self.bulkheads.get(thread.scope())).unwrap_or_default();
        Work { socket_of: thread.route().or(work.socket_of), ..work }
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    pub(super) fn worker_for_socket(&self) -> &Arc<Worker> {
        self.worker(self.next_socket.fetch_add(1, Ordering::Relaxed) % self.workers.len())
    }

    /// A worker that is about to be given work.
    #[inline]
    pub(super) fn worker(&self, index: usize) -> &Arc<Worker> {
        let worker = &self.workers[index];
        if worker.is_dormant.load(Ordering::Relaxed) {
            self.start_dormant(worker);
        }
        worker
    }

    /// If the OS refuses the thread, the worker's next job asks again.
    #[cold]
    fn start_dormant(&self, worker: &Arc<Worker>) {
        let Some(shared) = worker.runtime.lock().upgrade() else { return };
        if worker.is_dormant.swap(false, Ordering::Relaxed) {
            let served = worker.clone();
            let serve = move || {
                shared.worker_wakes();
                holder::serve(shared, served, Role::Holder, || ());
            };
            if self.threads.spares.start(|| Box::new(serve)).is_err() {
                worker.is_dormant.store(true, Ordering::Relaxed);
            }
        }
    }

    #[inline]
    pub(super) fn worker_wakes(&self) {
        if self.awake.worker_wakes() {
            self.rescue.unpark_watchdog();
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

    /// Has the workers call wakers. Those may be anyone's code, which the watchdog must not run.
    pub(super) fn wake_on_workers(&self, wakers: Vec<Waker>) {
        for waker in wakers {
            super::context::worker_in(self).submit(Job::Wake(waker));
        }
    }

    /// Has a task ask again for a thread that the OS refused. Another refusal comes back here.
    pub(super) fn retry_threads(self: Arc<Self>) {
        if self.retrying.swap(true, Ordering::AcqRel) {
            return;
        }
        Handle { shared: self.clone() }.spawn(async move {
            super::timer::pause(THREAD_RETRY).await;
            self.retrying.swap(false, Ordering::AcqRel);
            let _ = self.threads.spares.notify();
            let _ = self.threads.blocking.notify();
        });
    }
}
