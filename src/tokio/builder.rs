//! A guarded tokio runtime's options.

use std::panic::Location;
use std::sync::Arc;
use std::{env, fmt, io};

use super::Runtime;
use crate::error::require;
use crate::runtime::guard::{DEFAULT_SPARES, Hooks, Options};
use crate::sys;

/// Options for a guarded tokio [`Runtime`]. All of tokio's drivers are enabled.
///
/// ```
/// let runtime = overspill::tokio::Builder::new_multi_thread()
///     .worker_threads(2)
///     .spares(8)
///     .configure(|tokio| _ = tokio.thread_name("shop"))
///     .overspill(|ours| ours.on_stall(|stall| eprintln!("{stall}")))
///     .build()?;
/// # std::io::Result::Ok(())
/// ```
#[must_use]
pub struct Builder {
    tokio: tokio::runtime::Builder,
    is_multi_thread: bool,
    workers: Option<usize>,
    spares: usize,
    hooks: Hooks,
    ours: crate::runtime::Builder,
}

impl Builder {
    /// For a runtime with worker threads.
    pub fn new_multi_thread() -> Self {
        Self::new(tokio::runtime::Builder::new_multi_thread(), true)
    }

    /// For a runtime that runs its tasks inside `block_on`.
    ///
    /// Nothing can stand in for that thread, so its stalls are only reported.
    pub fn new_current_thread() -> Self {
        Self::new(tokio::runtime::Builder::new_current_thread(), false)
    }

    fn new(tokio: tokio::runtime::Builder, is_multi_thread: bool) -> Self {
        let tokio = Options::with_defaults(tokio);
        let (hooks, ours) = (Hooks::default(), crate::Runtime::builder().workers(1));
        Self { tokio, is_multi_thread, workers: None, spares: DEFAULT_SPARES, hooks, ours }
    }

    /// The number of workers, apart from the spares. The default is `TOKIO_WORKER_THREADS`, or else
    /// one for each CPU.
    pub fn worker_threads(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// How many workers can be stalled at once with no loss of capacity. The default is 32.
    ///
    /// Each is a thread that sleeps until it is first needed. Routes that have bulkheads take only a few.
    pub fn spares(mut self, spares: usize) -> Self {
        self.spares = spares;
        self
    }

    /// Sets tokio's other options. The number of workers and the four thread hooks are overwritten:
    /// set those with this builder's own methods.
    ///
    /// Two defaults differ from tokio's. `max_blocking_threads` has room for the temporary threads
    /// beside tokio's 512, and `thread_keep_alive` is 1.5 s. If you set the first, it is kept, and
    /// bulkheads may use half of it.
    pub fn configure(mut self, set: impl FnOnce(&mut tokio::runtime::Builder)) -> Self {
        set(&mut self.tokio);
        self
    }

    /// Sets the options of the runtime behind tokio's: reports, bulkheads and temporary threads.
    pub fn overspill(
        mut self,
        set: impl FnOnce(crate::runtime::Builder) -> crate::runtime::Builder,
    ) -> Self {
        self.ours = set(self.ours);
        self
    }

    /// Calls `hook` as each of tokio's threads starts.
    pub fn on_thread_start(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.start = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` before each of tokio's threads stops.
    pub fn on_thread_stop(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.stop = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` before a worker parks.
    pub fn on_thread_park(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.park = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` after a worker unparks.
    pub fn on_thread_unpark(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.hooks.unpark = Some(Arc::new(hook));
        self
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// If an option or `TOKIO_WORKER_THREADS` is out of range, or the OS refuses a descriptor.
    #[track_caller]
    pub fn build(self) -> io::Result<Runtime> {
        let Self { tokio, is_multi_thread, workers, spares, hooks, ours } = self;
        let workers =
            is_multi_thread.then(|| workers.map_or_else(default_workers, Ok)).transpose()?;
        require(workers != Some(0), "worker_threads", "at least 1")?;
        require(spares <= 4096, "spares", "at most 4096")?;
        let options = Options { tokio, workers, spares, hooks, location: Location::caller() };
        ours.build_guarding(options).map(Runtime)
    }
}

fn default_workers() -> io::Result<usize> {
    let Some(text) = env::var_os("TOKIO_WORKER_THREADS") else { return Ok(sys::cpu_count()) };
    let workers = text.to_str().and_then(|text| text.parse().ok()).unwrap_or(0);
    require(workers > 0, "TOKIO_WORKER_THREADS", &format!("a number above 0, and not {text:?}"))?;
    Ok(workers)
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Builder");
        f.field("worker_threads", &self.workers)
            .field("spares", &self.spares)
            .finish_non_exhaustive()
    }
}
