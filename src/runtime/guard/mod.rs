//! Spill-over for an unmodified tokio runtime, on its stable API.
//!
//! tokio is given spare workers, which are [held](spares) until they are needed. Its park hooks say
//! which threads are awake, and the watchdog [looks](watch) at those. When one stalls, a spare is
//! released or a parked worker woken, which steals the stalled one's queue and takes over the IO driver.
//!
//! A released spare stays an ordinary worker, and sleeps when there is no work. Holding it again would
//! strand the tasks that had yielded on its thread, since no other worker can reach those.
//!
//! A future that has a bulkhead needs no spare once that is marked: see [`scope`]. A task gets one by
//! being [`spawned`] through us, and so does a [`closure`].

mod caller;
pub(crate) mod closure;
mod hooks;
mod lifecycle;
mod options;
mod pool;
mod relay;
mod scope;
mod shortage;
mod spares;
mod spawned;
mod watch;

use std::cell::RefCell;
use std::panic::Location;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use slab::Slab;

pub(crate) use self::caller::Body;
pub(crate) use self::lifecycle::{Build, Guarded, build, leave_to_task, retire};
pub(super) use self::lifecycle::{enter_on, start};
pub(crate) use self::options::Options;
use self::options::Size;
pub(super) use self::relay::Relay;
pub(crate) use self::scope::prepare_to_block;
pub(super) use self::scope::{leave_scope, run};
use self::spawned::Sites;
pub(crate) use self::spawned::Spawned;
pub(super) use self::watch::Workers;
use super::bulkhead::{Bulkhead, Kind};
use super::report::TaskInfo;
use super::rescue::awake::Awake;
use super::rescue::away::Work;
use super::rescue::thread::ThreadRecord;
use super::shared::Shared;
use super::{Handle, Mode, Stats, TokioStats, strict};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// What reports and metrics call the work on tokio's threads that has no bulkhead of its own.
const NAME: &str = "tokio task";

thread_local! {
    static LOCAL: RefCell<Option<Rc<Local>>> = const { RefCell::new(None) };
}

pub(crate) struct Guard {
    /// Shared with the hook that enters it on the runtime's own threads.
    tokio: Arc<OnceLock<tokio::runtime::Handle>>,
    metrics: OnceLock<tokio::runtime::RuntimeMetrics>,
    pub(super) size: Size,
    pub(super) bulkhead: Arc<Bulkhead>,
    /// Dropping one releases a spare.
    held: Mutex<Vec<mpsc::Sender<()>>>,
    /// The worker that is released last, plus one. With none, it is no worker's.
    last_spare: AtomicUsize,
    /// It counts workers and not threads, so `block_in_place`, which moves one, does not upset it.
    awake: Awake,
    /// By worker, spares included.
    holders: Box<[Mutex<Holder>]>,
    /// Every thread that tokio has started, for workers or for closures.
    threads: Mutex<Slab<Arc<ThreadRecord>>>,
    /// Held by a new thread while it waits to be one of those.
    turnstile: Mutex<()>,
    /// The threads that are in a diverted poll.
    diverted: AtomicUsize,
    /// The workers that are stalled. Only the watchdog writes it.
    stalled: AtomicUsize,
    /// Half of the spares stand in for those.
    is_short: AtomicBool,
    /// See [`relay::next`].
    relay: usize,
    sites: Sites,
    startup: hooks::Startup,
    /// When to say what the thread that drops tokio is waiting for.
    next_notice: Mutex<Option<Instant>>,
    /// It is shutting down. Its workers wait for each other then, which is no stall.
    is_retired: AtomicBool,
}

/// The thread that runs one of tokio's workers.
#[derive(Clone)]
enum Holder {
    /// It is a held spare, or has not started.
    Nobody,
    /// Its last thread gave it up at this time, and the next has not shown itself.
    Unknown(Instant),
    Thread(Arc<ThreadRecord>),
}

/// What one of tokio's threads knows.
pub(super) struct Local {
    shared: Arc<Shared>,
    guard: Arc<Guard>,
    thread: Arc<ThreadRecord>,
}

#[inline]
fn with_local<R>(f: impl FnOnce(&Local) -> R) -> Option<R> {
    local().as_deref().map(f)
}

#[inline(always)]
pub(super) fn local() -> Option<Rc<Local>> {
    LOCAL.try_with(|local| local.borrow().clone()).ok()?
}

/// The guard of a runtime that has one.
fn of(ours: &Handle) -> &Arc<Guard> {
    ours.shared.guard.as_ref().expect("it was built to guard tokio")
}

/// If the runtime is strict, this thread must not block in a task until the result is dropped.
fn watch_strictly(ours: &Handle, role: strict::Role) -> Option<strict::Watched> {
    let strict = ours.shared.strict.as_ref()?;
    let (ours, thread) = (ours.clone(), ThreadRecord::current());
    strict::Watched::start(strict, role, move || of(&ours).describe(&ours.shared, &thread).task)
}

impl Guard {
    pub(super) fn new(
        size: Size,
        location: &'static Location<'static>,
        tokio: Arc<OnceLock<tokio::runtime::Handle>>,
        shared: &Shared,
    ) -> Arc<Self> {
        // The result of a closure that has waited comes through a task, which a current-thread runtime may never run.
        if !size.is_pool_ours || !size.is_multi_thread {
            shared.threads.shares_blocking.store(false, Relaxed);
        }
        let all = size.workers + size.spares;
        Arc::new(Self {
            tokio,
            metrics: OnceLock::new(),
            size,
            bulkhead: shared.bulkheads.server(Kind::Named, NAME, location),
            held: Mutex::default(),
            last_spare: AtomicUsize::new(usize::MAX),
            // A current-thread runtime's worker is awake only inside `block_on`.
            awake: Awake::new(if size.is_multi_thread { all } else { 0 }),
            holders: (0..all).map(|_| Mutex::new(Holder::Nobody)).collect(),
            threads: Mutex::default(),
            turnstile: Mutex::default(),
            diverted: AtomicUsize::new(0),
            stalled: AtomicUsize::new(0),
            is_short: AtomicBool::new(false),
            relay: relay::next(),
            sites: Sites::new(),
            startup: hooks::Startup::default(),
            next_notice: Mutex::new(None),
            is_retired: AtomicBool::new(false),
        })
    }

    pub(crate) fn tokio(&self) -> &tokio::runtime::Handle {
        self.tokio.get().expect("it is set before any task can run")
    }

    /// Whether another thread can take a stalled one's work.
    fn can_rescue(&self) -> bool {
        self.size.is_multi_thread && self.size.mode == Mode::On
    }

    /// Adds tokio's figures. If our own workers only stand behind it, its figures are the runtime's.
    pub(super) fn add_stats(&self, mut stats: Stats) -> Stats {
        let Some(metrics) = self.metrics.get() else {
            return stats;
        };
        let (stalled, diverted) = (self.stalled.load(Relaxed), self.diverted.load(Relaxed));
        let Size { workers, spares, is_multi_thread, .. } = self.size;
        let others = diverted + if is_multi_thread { self.holders.len() } else { 0 };
        let tokio = TokioStats {
            workers,
            tasks: metrics.num_alive_tasks(),
            busy: (0..self.holders.len()).map(|it| metrics.worker_total_busy_duration(it)).sum(),
            spares,
            spares_available: spares.saturating_sub(stalled),
            temporary_threads: stalled.min(spares) + diverted,
            blocking_threads: self.threads.lock().len().saturating_sub(others),
        };
        if self.size.is_alone {
            stats.workers = tokio.workers;
            stats.tasks += tokio.tasks;
            stats.temporary_threads += tokio.temporary_threads;
            stats.blocking_threads += tokio.blocking_threads;
        }
        Stats { tokio: Some(tokio), ..stats }
    }

    /// How many threads tokio may have at work now.
    fn most_threads(&self) -> usize {
        self.holders.len() + self.size.pool_beside(self.diverted.load(Relaxed))
    }

    /// Says whose the run is that one of tokio's threads is in.
    fn describe(&self, shared: &Shared, thread: &ThreadRecord) -> Work {
        let scope = shared.bulkheads.get(thread.scope());
        let label = scope.as_ref().filter(|it| it.kind != Kind::Site).map(|it| it.name.clone());
        let bulkhead = scope.unwrap_or_else(|| self.bulkhead.clone());
        let task = TaskInfo { location: bulkhead.location, label, handler: Some(NAME), peer: None };
        let socket_of = thread.route();
        Work { task: Some(task), socket_of, bulkhead: Some(bulkhead), ..Work::default() }
    }

    fn set_stalled(&self, stalled: usize) {
        self.stalled.store(stalled, Relaxed);
        self.is_short.store(self.size.spares > 0 && 2 * stalled >= self.size.spares, Relaxed);
    }

    /// Finds a worker to stand in, now that `stalled` are stalled. False if there is none.
    fn stand_in(&self, stalled: usize) -> bool {
        let mut held = self.held.lock();
        if self.size.spares - held.len() < stalled && held.pop().is_some() {
            return true;
        }
        drop(held);
        let has_others = self.can_rescue() && stalled < self.holders.len();
        if has_others {
            self.send_scout();
        }
        has_others
    }

    /// Wakes a worker, if they are all parked. Whichever takes the task shows that it is moving.
    fn send_scout(&self) {
        self.tokio().spawn(async { with_local(|local| local.check_in(true)) });
    }
}

impl Local {
    #[inline(always)]
    pub(super) fn serves(&self, bulkhead: &Bulkhead) -> bool {
        self.thread.serves(bulkhead)
    }

    /// For a thread that runs a worker: shows the watchdog that it does, and that it has moved on.
    #[inline]
    fn check_in(&self, is_awake: bool) {
        // A current-thread runtime may be nested in a worker of another tokio.
        let worker = tokio::runtime::worker_index().filter(|_| self.guard.size.is_multi_thread);
        let (worker, own) = (worker.unwrap_or(0), &self.thread.tokio);
        let steps = (own.steps.load(Relaxed) | 1).wrapping_add(1);
        own.steps.store(steps | u32::from(is_awake), Relaxed);
        if own.worker.load(Relaxed) != worker + 1 {
            self.take_over(worker);
        }
    }

    /// `block_in_place` hands a worker to another thread, which then takes the last one's place.
    #[cold]
    fn take_over(&self, worker: usize) {
        self.check_out(Holder::Unknown(Instant::now()));
        let mut holder = self.guard.holders[worker].lock();
        if let Holder::Thread(last) = &*holder {
            last.tokio.worker.store(0, Relaxed);
        }
        self.thread.tokio.worker.store(worker + 1, Relaxed);
        *holder = Holder::Thread(self.thread.clone());
    }

    /// For a thread that no longer runs a worker, if it did.
    fn check_out(&self, next: Holder) {
        let Some(worker) = self.thread.tokio.worker.load(Relaxed).checked_sub(1) else { return };
        let mut holder = self.guard.holders[worker].lock();
        // Another thread may have taken over since.
        if self.thread.tokio.worker.swap(0, Relaxed) != 0 {
            *holder = next;
        }
    }

    /// Says that this thread's worker goes to sleep, or wakes.
    fn set_awake(&self, is_awake: bool) {
        self.check_in(is_awake);
        if !is_awake {
            // A stall that the watchdog has yet to find over must get no sample of the wait for events.
            if self.thread.is_away() {
                self.thread.subject.end_run();
            }
            return self.guard.awake.worker_sleeps();
        }
        self.note_driver_poll();
        if self.guard.awake.worker_wakes() {
            self.shared.rescue.unpark_watchdog();
        }
    }
}
