//! tokio's builder, method for method.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::runtime::LocalOptions;

use super::{LocalRuntime, Runtime};
use crate::runtime::guard::{self, Options};

/// Stands in for [`tokio::runtime::Builder`], and builds a guarded [`Runtime`].
///
/// ```
/// use overspill::tokio::TokioBuilder as Builder;
///
/// let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
/// # std::io::Result::Ok(())
/// ```
pub struct TokioBuilder {
    pub(super) options: Options,
    ours: crate::runtime::Builder,
}

/// Methods that only pass their arguments on.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {$(
        #[doc = concat!("As tokio's `", stringify!($name), "`.")]
        #[track_caller]
        pub fn $name(&mut self, $($argument: $type),*) -> &mut Self {
            self.options.tokio.$name($($argument),*);
            self
        }
    )+};
}

/// Methods that tokio has only with some feature, or from some version on. Any crate may turn a feature
/// on, so no `cfg` can tell. Where tokio has the method, that takes precedence over this trait's.
macro_rules! absent {
    ($($name:ident($($type:ty)?) needs $what:literal;)+) => {
        #[allow(dead_code, reason = "tokio may have them all")]
        trait Absent {$(
            #[track_caller]
            fn $name(&mut self $(, _: $type)?) {
                panic!(concat!("`", stringify!($name), "` needs tokio ", $what));
            }
        )+}
    };
}

absent! {
    enable_io() needs "with the feature `net`";
    enable_time() needs "with the feature `time`";
    max_io_events_per_tick(usize) needs "with the feature `net`";
    max_io_events_per_busy_tick(usize) needs "1.55, with the feature `net`";
    start_paused(bool) needs "with the feature `test-util`";
}

impl Absent for tokio::runtime::Builder {}

impl TokioBuilder {
    /// For a runtime with worker threads.
    pub fn new_multi_thread() -> Self {
        Self::new(Options::new(tokio::runtime::Builder::new_multi_thread(), true))
    }

    /// For a runtime that runs its tasks inside `block_on`.
    ///
    /// Nothing can stand in for that thread, so its stalls are only reported.
    pub fn new_current_thread() -> Self {
        Self::new(Options::new(tokio::runtime::Builder::new_current_thread(), false))
    }

    fn new(options: Options) -> Self {
        Self { options, ours: crate::Runtime::builder().workers(1).dormant() }
    }

    /// How many workers can be stalled at once with no loss of capacity. The default is 32.
    ///
    /// Each is a thread that sleeps until it is first needed. Work that has bulkheads takes only a few.
    /// There are fewer if the system allows few threads.
    pub fn spares(&mut self, spares: usize) -> &mut Self {
        self.options.spares = spares;
        self
    }

    /// Sets the options of the runtime behind tokio's: reports, bulkheads and temporary threads.
    pub fn overspill(
        &mut self,
        set: impl FnOnce(crate::runtime::Builder) -> crate::runtime::Builder,
    ) -> &mut Self {
        self.ours = set(self.ours.clone());
        self
    }

    /// The number of workers, apart from the spares.
    #[track_caller]
    pub fn worker_threads(&mut self, workers: usize) -> &mut Self {
        self.options.tokio.worker_threads(workers);
        self.options.workers = Some(workers);
        self
    }

    /// A limit on tokio's blocking pool. Any one call of `spawn_blocking` may use it up, and diverted
    /// polls nearly half of it. By default the pool has room for those beside the closures.
    #[track_caller]
    pub fn max_blocking_threads(&mut self, limit: usize) -> &mut Self {
        self.options.tokio.max_blocking_threads(limit);
        self.options.max_blocking_threads = Some(limit);
        self
    }

    /// As tokio's `thread_stack_size`.
    pub fn thread_stack_size(&mut self, bytes: usize) -> &mut Self {
        self.options.tokio.thread_stack_size(bytes);
        self.options.stack_size = Some(bytes);
        self
    }

    /// How long an idle thread of the blocking pool stays. The default is 1.5 s.
    pub fn thread_keep_alive(&mut self, idle: Duration) -> &mut Self {
        self.options.tokio.thread_keep_alive(idle);
        self.options.has_keep_alive = true;
        self
    }

    /// As tokio's `thread_name_fn`.
    pub fn thread_name_fn<F: Fn() -> String + Send + Sync + 'static>(
        &mut self,
        name: F,
    ) -> &mut Self {
        self.options.tokio.thread_name_fn(name);
        self
    }

    /// Calls `hook` as each of tokio's threads starts. For a spare that is when it first stands in, and the
    /// thread is then inside the runtime, where `block_on` panics.
    pub fn on_thread_start<F: Fn() + Send + Sync + 'static>(&mut self, hook: F) -> &mut Self {
        self.options.hooks.start = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` before each of tokio's threads stops.
    pub fn on_thread_stop<F: Fn() + Send + Sync + 'static>(&mut self, hook: F) -> &mut Self {
        self.options.hooks.stop = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` before a worker parks.
    pub fn on_thread_park<F: Fn() + Send + Sync + 'static>(&mut self, hook: F) -> &mut Self {
        self.options.hooks.park = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` after a worker unparks.
    pub fn on_thread_unpark<F: Fn() + Send + Sync + 'static>(&mut self, hook: F) -> &mut Self {
        self.options.hooks.unpark = Some(Arc::new(hook));
        self
    }

    forward! {
        enable_all();
        enable_io();
        enable_time();
        event_interval(ticks: u32);
        global_queue_interval(ticks: u32);
        max_io_events_per_busy_tick(capacity: usize);
        max_io_events_per_tick(capacity: usize);
        name(name: impl Into<String>);
        start_paused(is_paused: bool);
        thread_name(name: impl Into<String>);
    }

    #[cfg(tokio_unstable)]
    forward! {
        disable_lifo_slot();
        enable_eager_driver_handoff();
        enable_metrics_poll_time_histogram();
        metrics_poll_time_histogram_configuration(configuration: tokio::runtime::HistogramConfiguration);
        on_after_task_poll(hook: impl Fn(&tokio::runtime::TaskMeta<'_>) + Send + Sync + 'static);
        on_before_task_poll(hook: impl Fn(&tokio::runtime::TaskMeta<'_>) + Send + Sync + 'static);
        on_task_spawn(hook: impl Fn(&tokio::runtime::TaskMeta<'_>) + Send + Sync + 'static);
        on_task_terminate(hook: impl Fn(&tokio::runtime::TaskMeta<'_>) + Send + Sync + 'static);
        rng_seed(seed: tokio::runtime::RngSeed);
        unhandled_panic(behavior: tokio::runtime::UnhandledPanic);
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// If an option, `OVERSPILL` or `TOKIO_WORKER_THREADS` is out of range, or the OS refuses a descriptor.
    #[track_caller]
    pub fn build(&mut self) -> io::Result<Runtime> {
        let ours = self.ours.clone();
        let (ours, tokio) =
            ours.build_guarding(&mut self.options, Location::caller(), guard::build)?;
        Ok(Runtime(ours.own_guarded(tokio)))
    }

    /// Starts a runtime for tasks that are not `Send`. Its errors are those of [`build`](Self::build).
    ///
    /// # Panics
    /// If the builder is for worker threads.
    #[track_caller]
    pub fn build_local(&mut self, _: LocalOptions) -> io::Result<LocalRuntime> {
        let build = |tokio: &mut tokio::runtime::Builder| {
            let runtime = tokio.build_local(LocalOptions::default())?;
            Ok((runtime.handle().clone(), runtime))
        };
        let ours = self.ours.clone();
        let (ours, tokio) = ours.build_guarding(&mut self.options, Location::caller(), build)?;
        Ok(LocalRuntime::guarded(ours, tokio))
    }
}

impl fmt::Debug for TokioBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.tokio.fmt(f)
    }
}
