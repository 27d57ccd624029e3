//! A runtime's options, and its start.

use std::borrow::Cow;
#[cfg(feature = "tokio")]
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::bulkhead::share::Capacity;
use super::bulkhead::table::{Settings, Table};
#[cfg(feature = "tokio")]
use super::guard::{self, Guard};
use super::io::poller;
use super::paused;
use super::report::strict::{self, Strict};
use super::report::{self, Reporter, Stall};
use super::rescue::Rescue;
use super::rescue::awake::Awake;
use super::rescue::lone;
use super::rescue::watchdog::{self, Watched};
use super::scheduler::holder;
use super::scheduler::pair::Role;
use super::scheduler::registry::Registry;
use super::scheduler::watch::Workers;
use super::scheduler::worker::Worker;
use super::shared::Shared;
use super::threads::{self, Threads};
use super::tuning::{FEWEST_CLOSURES, MOST_CLOSURES};
use super::{BulkheadLimits, Handle, Mode, Runtime};
use crate::error::{context, require};
use crate::pool::{IoPool, OsThread, ThreadOptions};
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys;

/// Leaves each worker's shard of the registry a million task keys.
const MOST_WORKERS: usize = 4096;
/// If the system allows fewer threads for each worker, rescues need them more than standbys do.
const AMPLE_THREADS: usize = 16;

/// Options for a [`Runtime`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    workers: usize,
    spill_over: bool,
    standby: bool,
    start_paused: bool,
    watchdog_tick: Duration,
    max_temporary_threads: usize,
    max_blocking_threads: Option<usize>,
    /// Set if the closures share tokio's pool.
    default_blocking_threads: Option<usize>,
    /// Those of a tokio that it guards.
    guarded_workers: usize,
    keep_alive: Duration,
    threads: ThreadOptions,
    io_pool: Option<IoPool>,
    reports: report::Options,
    /// `None` leaves it to `OVERSPILL_STRICT`.
    strict: Option<bool>,
    /// Its workers get their threads only when they are first given work.
    is_dormant: bool,
    /// Where `tokio(true)` was called.
    #[cfg(feature = "tokio")]
    tokio: Option<&'static Location<'static>>,
    bulkheads: Settings,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            workers: sys::cpu_count(),
            spill_over: true,
            standby: true,
            start_paused: false,
            watchdog_tick: Duration::from_micros(100),
            max_temporary_threads: 10_000,
            max_blocking_threads: None,
            default_blocking_threads: None,
            guarded_workers: 0,
            keep_alive: Duration::from_secs(2),
            threads: ThreadOptions::new(),
            io_pool: None,
            reports: report::Options { hook: None, to_stderr: true, stacks: true },
            strict: Some(false),
            is_dormant: false,
            #[cfg(feature = "tokio")]
            tokio: None,
            bulkheads: Settings::default(),
        }
    }

    /// The number of workers. The default is [`available_parallelism`](std::thread::available_parallelism).
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Whether to watch for stalls and move stalled workers to other threads. On by default.
    ///
    /// With it off there is no watchdog, no report and no bulkhead. `block_in_place` still works.
    /// `OVERSPILL=off` in the environment does the same, and `OVERSPILL=report` keeps only the reports.
    pub fn spill_over(mut self, on: bool) -> Self {
        self.spill_over = on;
        self
    }

    /// Whether each worker has a second thread, which notices a stall as soon as a socket is kept
    /// waiting. The two take turns, so tasks can change threads even with one worker.
    ///
    /// On by default. There is none off Linux, with a
    /// paused clock, or if the system allows few threads. A first stall then takes up to 10 ms to notice.
    pub fn standby(mut self, on: bool) -> Self {
        self.standby = on;
        self
    }

    /// How often a worker is looked at while stalls go on that its [standby](Self::standby) does not
    /// catch. A shorter tick lowers the latency beside those, and takes more CPU. The default is 100 µs.
    pub fn watchdog_tick(mut self, tick: Duration) -> Self {
        self.watchdog_tick = tick;
        self
    }

    /// The most threads that spill-over adds to the workers'. The default is 10,000.
    ///
    /// [Bulkheads](super#bulkheads) share them. The cap is lowered to fit the process's limits on
    /// memory, threads and descriptors: [`Stats`](super::Stats::max_temporary_threads) has the outcome.
    pub fn max_temporary_threads(mut self, cap: usize) -> Self {
        self.max_temporary_threads = cap;
        self
    }

    /// Sets the limits of each [bulkhead](super#bulkheads) that has this name: a route such as
    /// `GET /users/{id}`, a label, or the name of a server's handler.
    pub fn bulkhead(mut self, name: impl Into<Cow<'static, str>>, limits: BulkheadLimits) -> Self {
        self.bulkheads.by_name.insert(name.into(), limits);
        self
    }

    /// Sets the limits of every other bulkhead.
    pub fn default_bulkhead(mut self, limits: BulkheadLimits) -> Self {
        self.bulkheads.otherwise = limits;
        self
    }

    /// The most `spawn_blocking` closures that run at once; others queue.
    ///
    /// By default each call in the source may run 512, and all of them together 4,096. A limit that is
    /// set here is for all calls together, and any one of them may use it up.
    pub fn max_blocking_threads(mut self, cap: usize) -> Self {
        self.max_blocking_threads = Some(cap);
        self
    }

    /// How long a thread without work waits for some before it exits. The default is 2 s.
    pub fn keep_alive(mut self, idle: Duration) -> Self {
        self.keep_alive = idle;
        self
    }

    /// The stack size, in bytes, of every thread that runs user code. The default is std's.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.threads.stack_size = Some(bytes);
        self
    }

    /// Wraps the body of every thread that runs user code, to set up a thread-local context.
    ///
    /// ```
    /// let runtime = overspill::Runtime::builder()
    ///     .around_thread(|body| {
    ///         let _span = tracing::info_span!("server").entered();
    ///         body();
    ///     })
    ///     .build()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn around_thread(
        mut self,
        hook: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Self {
        self.threads.hook = Some(Arc::new(hook));
        self
    }

    /// The pool that [`fs`](crate::fs) runs on, which the runtime's shutdown leaves running. By
    /// default the runtime starts one of its own at the first use.
    pub fn io_pool(mut self, pool: IoPool) -> Self {
        self.io_pool = Some(pool);
        self
    }

    /// Calls `hook` with each stall report, on a thread of its own. A `tracing` subscriber still gets the log.
    ///
    /// That thread has all signals blocked, and so has a process that the hook starts. The hook may block.
    /// Up to 1,024 reports wait for it; later ones are dropped and counted.
    pub fn on_stall(mut self, hook: impl Fn(&Stall) + Send + Sync + 'static) -> Self {
        self.reports.hook = Some(Arc::new(hook));
        self
    }

    /// Whether stalls are reported on standard error when there is no hook, and no `tracing`
    /// subscriber takes the event. On by default.
    ///
    /// Each place gets its stack once, and then a count at most once a minute.
    pub fn report_to_stderr(mut self, on: bool) -> Self {
        self.reports.to_stderr = on;
        self
    }

    /// Whether reports have the stack of the call that blocked. On by default, given the feature `stacks`.
    ///
    /// With it off, the runtime loads no symbols and takes no signal.
    pub fn capture_stacks(mut self, on: bool) -> Self {
        self.reports.stacks = on;
        self
    }

    /// For tests: a run that blocks without [`block_in_place`](crate::block_in_place) is a failure.
    ///
    /// [`Handle::block_on`] then panics with the line that blocked, and if it has not, so does dropping
    /// the runtime. The future given to `block_on` is checked too, and so is a guarded tokio. It takes part
    /// of a CPU, and needs the feature `stacks` on Linux: elsewhere [`build`](Self::build) fails.
    /// `docs/strict.md` in the repository says what is seen, and how to [allow](crate::allow_blocking) it.
    ///
    /// ```
    /// # if let Ok(runtime) = overspill::Runtime::builder().strict(true).build() {
    /// let runtime = overspill::Runtime::builder().strict(true).build().unwrap();
    /// let pause = || std::thread::sleep(std::time::Duration::from_millis(1));
    /// // Calling `pause` directly would panic.
    /// runtime.block_on(async { overspill::block_in_place(pause) });
    /// # }
    /// ```
    pub fn strict(mut self, on: bool) -> Self {
        self.strict = Some(on);
        self
    }

    /// Makes it [strict](Self::strict) if `OVERSPILL_STRICT=1` is in the environment, as the attributes
    /// for tests do.
    pub fn strict_from_env(mut self) -> Self {
        self.strict = None;
        self
    }

    /// For tests: whether the runtime's clock is [paused](crate::time#a-paused-clock), and jumps to the
    /// next timer when nothing can run. Off by default.
    pub fn start_paused(mut self, paused: bool) -> Self {
        self.start_paused = paused;
        self
    }

    /// Whether a [guarded](crate::tokio) tokio runtime, with as many workers, is entered on every thread.
    /// Off by default.
    ///
    /// Tasks can then call `tokio::spawn`, and use crates that need tokio's timers and sockets.
    ///
    /// ```
    /// let runtime = overspill::Runtime::builder().tokio(true).build()?;
    /// let task = runtime.spawn(async { tokio::spawn(async { 7 }).await });
    /// assert_eq!(task.join()??, 7);
    /// # std::io::Result::Ok(())
    /// ```
    #[cfg(feature = "tokio")]
    #[track_caller]
    pub fn tokio(mut self, on: bool) -> Self {
        self.tokio = on.then_some(Location::caller());
        self
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// If an option or `OVERSPILL` is out of range, or the OS refuses a thread or a descriptor.
    pub fn build(self) -> io::Result<Runtime> {
        #[cfg(feature = "tokio")]
        if let Some(location) = self.tokio {
            let mut options =
                guard::Options::new(tokio::runtime::Builder::new_multi_thread(), true);
            options.tokio.enable_all();
            options.workers = Some(self.workers);
            let (ours, tokio) = self.build_guarding(&mut options, location, guard::build)?;
            return Ok(ours.own_guarded(tokio));
        }
        let mode = self.mode()?;
        self.build_with(mode, |_| (), |_| Ok(()))
    }

    /// For a runtime that is there to watch other threads, and may never run a task.
    pub(crate) fn dormant(mut self) -> Self {
        self.is_dormant = true;
        self
    }

    fn mode(&self) -> io::Result<Mode> {
        if self.spill_over { Mode::from_env() } else { Ok(Mode::Off) }
    }

    /// `build` starts tokio, which must be [retired](guard::retire) before it is dropped.
    #[cfg(feature = "tokio")]
    pub(crate) fn build_guarding<T>(
        mut self,
        options: &mut guard::Options,
        location: &'static Location<'static>,
        build: guard::Build<T>,
    ) -> io::Result<(Runtime, T)> {
        let entered = guard::enter_on(&mut self.threads);
        let size = options.fit(self.mode()?, self.max_temporary_threads, self.is_dormant)?;
        if size.mode == Mode::On {
            self.max_temporary_threads = size.most_away().max(1).min(self.max_temporary_threads);
        }
        // Nothing can stand in for a current-thread runtime's worker.
        self.bulkheads.is_frozen = !size.is_multi_thread;
        self.default_blocking_threads = Some(size.most_closures().min(MOST_CLOSURES));
        self.guarded_workers = size.workers;
        let mut tokio = None;
        let ours = self.build_with(
            size.mode,
            |shared| shared.guard = Some(Guard::new(size, location, entered, shared)),
            |runtime| {
                tokio = Some(guard::start(&runtime.handle, options, build)?);
                Ok(())
            },
        )?;
        Ok((ours, tokio.expect("it has started")))
    }

    /// `extend` and `begin` are called before any thread starts.
    fn build_with(
        mut self,
        mode: Mode,
        extend: impl FnOnce(&mut Shared),
        begin: impl FnOnce(&mut Runtime) -> io::Result<()>,
    ) -> io::Result<Runtime> {
        require((1..=MOST_WORKERS).contains(&self.workers), "workers", "from 1 to 4096")?;
        let ticks = Duration::from_micros(20)..=Duration::from_millis(10);
        require(ticks.contains(&self.watchdog_tick), "watchdog_tick", "from 20 µs to 10 ms")?;
        require(self.max_temporary_threads > 0, "max_temporary_threads", "at least 1")?;
        require(self.max_blocking_threads != Some(0), "max_blocking_threads", "at least 1")?;
        let is_valid = |limits: &BulkheadLimits| limits.max_threads != Some(0);
        let Settings { by_name, otherwise, .. } = &self.bulkheads;
        require(
            by_name.values().all(is_valid) && is_valid(otherwise),
            "max_threads",
            "at least 1",
        )?;
        self.bulkheads.is_frozen |= mode != Mode::On;
        self.start(mode, extend, begin).map_err(|error| context("cannot start the runtime", error))
    }

    /// A worker's threads, if the system allows the runtime `allowed` in all.
    fn roles(&self, mode: Mode, allowed: usize) -> &'static [Role] {
        // A paused clock counts the threads that sleep.
        let is_possible =
            poller::IS_SHARED && mode == Mode::On && !self.start_paused && !self.is_dormant;
        if is_possible && self.standby && allowed / self.workers >= AMPLE_THREADS {
            &[Role::Holder, Role::Standby]
        } else {
            &[Role::Holder]
        }
    }

    /// The caps on temporary and on blocking threads, scaled down so that they add up to `allowed`.
    fn thread_caps(&self, allowed: usize) -> [usize; 2] {
        let by_default = (allowed / 4).clamp(FEWEST_CLOSURES, MOST_CLOSURES);
        let by_default = self.default_blocking_threads.unwrap_or(by_default);
        let blocking = self.max_blocking_threads.unwrap_or(by_default).min(allowed / 5 * 3).max(1);
        [self.max_temporary_threads.min(allowed.saturating_sub(blocking)).max(1), blocking]
    }

    fn start(
        self,
        mode: Mode,
        extend: impl FnOnce(&mut Shared),
        begin: impl FnOnce(&mut Runtime) -> io::Result<()>,
    ) -> io::Result<Runtime> {
        let allowed = sys::thread_allowance(self.threads.stack_size());
        let roles = self.roles(mode, allowed);
        let fixed = self.workers * roles.len();
        let [temporary, blocking] = self.thread_caps(allowed.saturating_sub(fixed));
        let (cores, most_workers) = (sys::cpu_count(), self.workers.max(self.guarded_workers));
        let bulkheads = Table::new(
            self.bulkheads,
            Capacity { threads: temporary, cores: cores.max(most_workers) },
            Capacity { threads: blocking, cores: usize::MAX },
        );
        // The profiler runs none of the user's code.
        let reporting =
            [("overspill-prof", ThreadOptions::new()), ("overspill-stall", self.threads.clone())]
                .map(|(name, threads)| {
                    threads::pool(name, 1, &threads.without_signals(), self.keep_alive)
                });
        let is_strict = self.strict.map_or_else(strict::is_in_env, Ok)?;
        let start = Instant::now();
        let workers = (0..self.workers).map(|index| Worker::new(index, start).map(Arc::new));
        let workers = workers.collect::<io::Result<Box<_>>>()?;
        let mut shared = Shared {
            clock: self.start_paused.then(|| paused::clock(start, &workers)),
            workers,
            tasks: Registry::new(self.workers),
            awake: Awake::new(if self.is_dormant { 0 } else { self.workers }),
            has_standbys: roles.contains(&Role::Standby),
            rescue: Arc::new(Rescue::new(
                mode,
                Reporter::new(reporting, self.reports),
                bulkheads.temporary.clone(),
                temporary,
                self.watchdog_tick,
            )),
            bulkheads,
            threads: Threads::new(
                [fixed.saturating_add(temporary), blocking],
                &self.threads,
                self.keep_alive,
                self.io_pool,
                self.max_blocking_threads.is_none() && mode == Mode::On,
            ),
            strict: is_strict.then(Strict::start).transpose()?,
            worker_panics: Default::default(),
            next_socket: Default::default(),
            stopped: AtomicBool::new(false),
            retrying: AtomicBool::new(false),
            #[cfg(feature = "tokio")]
            guard: None,
        };
        extend(&mut shared);
        let shared = Arc::new(shared);
        for worker in &shared.workers {
            *worker.runtime.lock() = Arc::downgrade(&shared);
            worker.is_dormant.store(self.is_dormant, Relaxed);
        }
        for pool in [&shared.threads.spares, &shared.threads.blocking] {
            let runtime = Arc::downgrade(&shared);
            pool.on_refusal(move || runtime.upgrade().map_or((), Shared::retry_threads));
        }
        // From here on, dropping this stops whatever has started.
        let mut runtime = Runtime {
            handle: Handle { shared: shared.clone() },
            watchdog: None,
            #[cfg(feature = "tokio")]
            tokio: None,
        };
        begin(&mut runtime)?;

        if mode != Mode::Off {
            runtime.watchdog = Some(start_watchdog(&shared, cores.min(most_workers))?);
        }
        if self.is_dormant {
            return Ok(runtime);
        }
        for &role in roles {
            let (seated, all_seated) = std::sync::mpsc::channel::<()>();
            for worker in &shared.workers {
                let (runtime, worker, seated) = (shared.clone(), worker.clone(), seated.clone());
                let job = move || holder::serve(runtime, worker, role, || drop(seated));
                shared.threads.spares.start(|| Box::new(job))?;
            }
            drop(seated);
            let _ = all_seated.recv();
        }
        if mode != Mode::Off {
            // Now, since the program may drop root or use up its descriptors before the first look.
            for worker in &shared.workers {
                worker.watch.lock().follow_threads(worker);
            }
        }
        Ok(runtime)
    }
}

/// `cores` is the number of CPUs that the workers can use.
fn start_watchdog(shared: &Arc<Shared>, cores: usize) -> io::Result<OsThread> {
    let mut watched: Vec<Box<dyn Watched + Send>> = vec![Box::new(Workers::new(shared.clone()))];
    watched.push(Box::new(lone::Watches::new(shared.rescue.clone())));
    #[cfg(feature = "tokio")]
    if let Some(guard) = &shared.guard {
        watched.push(Box::new(guard::Workers::new(shared.clone(), guard.clone())));
    }
    let runtime = shared.clone();
    let thread = ThreadOptions::new().without_signals().spawn("overspill-watch", move || {
        let wake = |wakers| runtime.wake_on_workers(wakers);
        watchdog::run(&runtime.rescue, watched, cores, wake);
    })?;
    shared.bulkheads.temporary.watchdog.get_or_init(|| thread.thread().clone());
    shared.rescue.reporter.set_clock(thread.thread().clone());
    Ok(thread)
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Builder");
        f.field("workers", &self.workers)
            .field("spill_over", &self.spill_over)
            .finish_non_exhaustive()
    }
}
