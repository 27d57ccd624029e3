//! Spill-over for an unmodified tokio runtime, on its stable API.
//!
//! tokio is given spare workers, and each is held in a task that blocks on purpose. Its park hooks say
//! which threads are awake, and the watchdog [looks](watch) at those. When one stalls, a spare is
//! released or a parked worker woken, which steals the stalled one's queue and takes over the IO driver.
//!
//! A released spare stays an ordinary worker, and sleeps when there is no work. Holding it again would
//! strand the tasks that had yielded on its thread, since no other worker can reach those.

mod watch;

use std::cell::RefCell;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io};

use self::watch::Watched;
use super::Handle;
use super::bulkhead::table::Table;
use super::bulkhead::{Bulkhead, Kind};
use super::context::{self, Entered};
use super::report::TaskInfo;
use super::rescue::policy::Alert;
use super::rescue::probes::Holder;
use super::scheduler::awake::Awake;
use super::scheduler::registry::NO_TASK;
use super::shared::Shared;
use crate::pool::{EXIT_GRACE, ThreadOptions};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// What reports and metrics call the work on tokio's threads that is no HTTP request.
const NAME: &str = "tokio task";
/// Stands for any of tokio's tasks, where the key of one of ours is wanted.
pub(super) const TOKIO_TASK: u32 = NO_TASK - 1;
/// Each costs a sleeping thread, and a look at its queue whenever a worker runs out of tasks.
pub(crate) const DEFAULT_SPARES: usize = 32;

pub(crate) type Hook = Arc<dyn Fn() + Send + Sync>;

thread_local! {
    static ENTERED: RefCell<Option<Entered>> = const { RefCell::new(None) };
    /// Set while this thread is known to run a worker.
    static TURNS: RefCell<Option<Arc<Turns>>> = const { RefCell::new(None) };
}

pub(crate) struct Options {
    pub(crate) tokio: tokio::runtime::Builder,
    /// `None` for a current-thread runtime.
    pub(crate) workers: Option<usize>,
    pub(crate) spares: usize,
    pub(crate) hooks: Hooks,
    pub(crate) location: &'static Location<'static>,
}

/// The user's own, since tokio keeps only one of each.
#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) start: Option<Hook>,
    pub(crate) stop: Option<Hook>,
    pub(crate) park: Option<Hook>,
    pub(crate) unpark: Option<Hook>,
}

pub(crate) struct Guard {
    /// Shared with the hook that enters it on the runtime's own threads.
    tokio: Arc<OnceLock<tokio::runtime::Handle>>,
    /// The number of tokio's workers, spares included.
    workers: usize,
    spares: usize,
    /// Dropping one releases a spare.
    held: Mutex<Vec<mpsc::Sender<()>>>,
    /// It counts workers and not threads, so `block_in_place`, which moves one, does not upset it.
    pub(super) awake: Awake,
    pub(super) bulkhead: Arc<Bulkhead>,
    /// By worker, the thread that runs it. A held spare has none.
    watched: Mutex<Vec<Option<Watched>>>,
    alert: Mutex<Alert>,
    /// It is shutting down. Its workers wait for each other then, which is no stall.
    retired: AtomicBool,
}

/// Counts a thread's parks and wakings, and is odd while it is awake. Only the thread writes it.
/// Relaxed: the watchdog acts only on what it sees at two looks.
#[repr(align(128))]
struct Turns {
    count: AtomicU32,
    worker: usize,
}

/// The tokio runtime itself, which only its owner may stop.
pub(crate) struct Guarded {
    runtime: tokio::runtime::Runtime,
    /// Stopping waits for `spawn_blocking` closures however long they take, as dropping tokio does.
    pub(crate) is_patient: bool,
}

impl Options {
    /// Its workers and its spares, unless it is a current-thread runtime.
    pub(super) fn size(&self) -> Option<(usize, usize)> {
        self.workers.map(|workers| (workers, self.spares))
    }

    /// For a tokio that only stands beside an overspill runtime.
    pub(super) fn beside(workers: usize, location: &'static Location<'static>) -> Self {
        let mut tokio = tokio::runtime::Builder::new_multi_thread();
        tokio.enable_all();
        Self {
            tokio,
            workers: Some(workers),
            spares: DEFAULT_SPARES,
            hooks: Hooks::default(),
            location,
        }
    }
}

/// Makes every thread that `threads` starts enter a tokio runtime, once that has been set.
pub(super) fn enter_on(threads: &mut ThreadOptions) -> Arc<OnceLock<tokio::runtime::Handle>> {
    let (tokio, users) = (Arc::new(OnceLock::new()), threads.hook.take());
    let entered = tokio.clone();
    threads.hook = Some(Arc::new(move |body| {
        let _tokio = entered.get().map(tokio::runtime::Handle::enter);
        match &users {
            Some(hook) => hook(body),
            None => body(),
        }
    }));
    tokio
}

impl Guard {
    pub(super) fn new(
        size: Option<(usize, usize)>,
        location: &'static Location<'static>,
        tokio: Arc<OnceLock<tokio::runtime::Handle>>,
        bulkheads: &Table,
    ) -> Self {
        let (workers, spares) = size.unwrap_or_default();
        // A current-thread runtime's worker is awake only inside `block_on`.
        let awake = workers + spares;
        Self {
            tokio,
            workers: awake.max(1),
            spares,
            held: Mutex::default(),
            awake: Awake::new(awake),
            bulkhead: bulkheads.server(Kind::Server(NAME), NAME, location),
            watched: Mutex::new(Vec::from_iter((0..awake.max(1)).map(|_| None))),
            alert: Mutex::default(),
            retired: AtomicBool::new(false),
        }
    }

    pub(crate) fn tokio(&self) -> &tokio::runtime::Handle {
        self.tokio.get().expect("it is set before any task can run")
    }

    /// Names what one of tokio's threads is running, and gives the bulkhead to charge it to.
    pub(super) fn describe(&self, route: Option<Arc<Bulkhead>>) -> (TaskInfo, Arc<Bulkhead>) {
        let (location, label) = (self.bulkhead.location, route.as_ref().map(|it| it.name.clone()));
        let task = TaskInfo { location, label, handler: Some(NAME), peer: None };
        (task, route.unwrap_or_else(|| self.bulkhead.clone()))
    }

    /// Says that this thread's worker goes to sleep, or wakes.
    fn set_awake(&self, shared: &Shared, awake: bool) {
        self.advance(shared, awake);
        if !awake {
            self.awake.worker_sleeps();
        } else if self.awake.worker_wakes() {
            shared.unpark_watchdog();
        }
    }

    /// Shows the watchdog that this thread has moved on.
    fn advance(&self, shared: &Shared, awake: bool) {
        let worker = tokio::runtime::worker_index().unwrap_or(0);
        TURNS.with_borrow_mut(|turns| {
            // `block_in_place` hands a worker to another thread, which then takes the last one's place.
            turns.take_if(|it| it.worker != worker || Arc::strong_count(it) == 1);
            let count = &turns.get_or_insert_with(|| self.register(shared, worker)).count;
            count.store((count.load(Relaxed) | 1).wrapping_add(1) | u32::from(awake), Relaxed);
        });
    }

    #[cold]
    fn register(&self, shared: &Shared, worker: usize) -> Arc<Turns> {
        let turns = Arc::new(Turns { count: AtomicU32::new(0), worker });
        let watched = Watched::new(Holder::current(shared), turns.clone());
        let replaced = self.watched.lock()[worker].replace(watched);
        replaced.into_iter().for_each(|it| it.end(shared));
        turns
    }

    /// Stops watching this thread, and closes its descriptors.
    fn unregister(&self, shared: &Shared) {
        let Some(turns) = TURNS.take() else { return };
        let own = self.watched.lock()[turns.worker].take_if(|it| it.is(&turns));
        own.into_iter().for_each(|it| it.end(shared));
    }

    /// Keeps this thread's worker from doing anything until `released` is closed.
    fn hold(&self, shared: &Shared, arrived: mpsc::Sender<()>, released: mpsc::Receiver<()>) {
        self.unregister(shared);
        self.awake.worker_sleeps();
        drop(arrived);
        let _ = released.recv();
        self.set_awake(shared, true);
    }

    /// Finds a worker to stand in, now that `stalled` are stalled. False if there is none.
    fn stand_in(&self, stalled: usize) -> bool {
        let mut held = self.held.lock();
        if self.spares - held.len() < stalled && held.pop().is_some() {
            return true;
        }
        drop(held);
        let has_others = stalled < self.workers;
        if has_others {
            // Wakes one, if they are all parked.
            self.tokio().spawn(async {});
        }
        has_others
    }
}

/// Starts tokio, and holds its spares.
pub(super) fn start(shared: &Arc<Shared>, options: Options) -> io::Result<Guarded> {
    let Options { mut tokio, workers, hooks, .. } = options;
    let guard = shared.guard.as_ref().expect("it was made from the same options");
    let call = |hook: &Option<Hook>| hook.iter().for_each(|hook| hook());
    // Weak, since the runtime holds tokio's handle, and that holds its hooks.
    let runtime = Arc::downgrade(shared);
    tokio.on_thread_start(move || {
        ENTERED.set(Weak::upgrade(&runtime).map(|shared| context::enter(Handle { shared })));
        call(&hooks.start);
    });
    tokio.on_thread_stop(move || {
        call(&hooks.stop);
        with_guard(Guard::unregister);
        ENTERED.take();
    });
    tokio.on_thread_park(move || {
        call(&hooks.park);
        with_guard(|guard, shared| guard.set_awake(shared, false));
    });
    tokio.on_thread_unpark(move || {
        with_guard(|guard, shared| guard.set_awake(shared, true));
        call(&hooks.unpark);
    });
    if workers.is_some() {
        tokio.worker_threads(guard.workers);
    }
    let runtime = tokio.build()?;
    guard.tokio.get_or_init(|| runtime.handle().clone());

    // A thread is watched from its first park. No task can have yielded yet, so holding strands none.
    while workers.is_some() && guard.awake.count() > 0 {
        std::thread::sleep(Duration::from_micros(50));
    }
    for _ in 0..guard.spares {
        let ((arrived, arrival), (release, released)) = (mpsc::channel(), mpsc::channel());
        runtime.spawn(async { with_guard(|guard, shared| guard.hold(shared, arrived, released)) });
        let _ = arrival.recv();
        guard.held.lock().push(release);
    }
    // The last to be held may have been the one that waited for IO.
    runtime.spawn(async {});
    Ok(Guarded { runtime, is_patient: false })
}

#[inline]
fn with_guard(f: impl FnOnce(&Guard, &Shared)) {
    context::with_runtime(|runtime| runtime.shared.guard.as_ref().map(|it| f(it, &runtime.shared)));
}

impl Guarded {
    pub(crate) fn handle(&self) -> &tokio::runtime::Handle {
        self.runtime.handle()
    }

    pub(crate) fn block_on<F: Future>(&self, runtime: &Handle, future: F) -> F::Output {
        struct Driving;
        impl Drop for Driving {
            fn drop(&mut self) {
                with_guard(|guard, shared| {
                    guard.set_awake(shared, false);
                    guard.unregister(shared);
                });
            }
        }
        runtime.within(|| {
            let flavor = self.runtime.handle().runtime_flavor();
            let _driving = (flavor == tokio::runtime::RuntimeFlavor::CurrentThread).then(|| {
                with_guard(|guard, shared| guard.set_awake(shared, true));
                Driving
            });
            self.runtime.block_on(future)
        })
    }

    /// Returns how many of tokio's threads are known to have missed the deadline.
    pub(super) fn stop(self, shared: &Shared, deadline: Instant) -> usize {
        let guard = shared.guard.as_ref().expect("it has one");
        let has_stalls = guard.watched.lock().iter().flatten().any(Watched::is_stalled);
        guard.retired.store(true, Relaxed);
        guard.held.lock().clear();
        if is_tokio_thread_of(shared) {
            // tokio ends only after its caller does.
            self.runtime.shutdown_background();
            return 0;
        }
        let is_patient = self.is_patient && !has_stalls;
        let deadline = (!is_patient).then(|| deadline.max(Instant::now() + EXIT_GRACE));
        let has_ended = drop_by(self.runtime, deadline);
        guard.watched.lock().iter().flatten().count().max(usize::from(!has_ended))
    }
}

fn is_tokio_thread_of(shared: &Shared) -> bool {
    ENTERED.try_with(|entered| entered.borrow().is_some()) == Ok(true)
        && context::with_runtime(|it| std::ptr::eq(&*it.shared, shared)) == Some(true)
}

/// Drops tokio on another thread, and says whether that was done by the deadline. tokio's own ways panic
/// inside any tokio task, and wait without a limit for the destructors of thread-locals.
fn drop_by(runtime: tokio::runtime::Runtime, deadline: Option<Instant>) -> bool {
    let ((give, given), (ending, ended)) = (mpsc::channel(), mpsc::channel::<()>());
    let stop = move || drop((given.recv(), ending));
    let Ok(thread) = ThreadOptions::new().spawn("overspill-stop", stop) else {
        runtime.shutdown_background();
        return false;
    };
    let _ = give.send(runtime);
    let left = deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
    let has_ended = ended.recv_timeout(left) == Err(mpsc::RecvTimeoutError::Disconnected);
    if has_ended {
        thread.join();
    }
    has_ended
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runtime.fmt(f)
    }
}
