//! A guarded tokio runtime's options, in the style of this crate's other builders.

use std::io;

use super::{LocalRuntime, Runtime, TokioBuilder};

/// Options for a guarded tokio [`Runtime`]. All of tokio's drivers are enabled.
///
/// Each method calls [`TokioBuilder`]'s of that name.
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
#[derive(Debug)]
#[must_use]
pub struct Builder(TokioBuilder);

impl Builder {
    /// For a runtime with worker threads.
    pub fn new_multi_thread() -> Self {
        Self(TokioBuilder::new_multi_thread()).configure(|it| _ = it.enable_all())
    }

    /// For a runtime that runs its tasks inside `block_on`. Its stalls are only reported.
    pub fn new_current_thread() -> Self {
        Self(TokioBuilder::new_current_thread()).configure(|it| _ = it.enable_all())
    }

    /// Sets any of tokio's options.
    pub fn configure(mut self, set: impl FnOnce(&mut TokioBuilder)) -> Self {
        set(&mut self.0);
        self
    }

    /// The number of workers, apart from the spares. The default is `TOKIO_WORKER_THREADS`, or else
    /// one for each CPU.
    pub fn worker_threads(self, workers: usize) -> Self {
        self.configure(|it| it.options.workers = Some(workers))
    }

    /// How many workers can be stalled at once with no loss of capacity.
    pub fn spares(self, spares: usize) -> Self {
        self.configure(|it| _ = it.spares(spares))
    }

    /// Sets the options of the runtime behind tokio's: reports, bulkheads and temporary threads.
    pub fn overspill(
        self,
        set: impl FnOnce(crate::runtime::Builder) -> crate::runtime::Builder,
    ) -> Self {
        self.configure(|it| _ = it.overspill(set))
    }

    /// Calls `hook` as each of tokio's threads starts.
    pub fn on_thread_start(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.configure(|it| _ = it.on_thread_start(hook))
    }

    /// Calls `hook` before each of tokio's threads stops.
    pub fn on_thread_stop(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.configure(|it| _ = it.on_thread_stop(hook))
    }

    /// Calls `hook` before a worker parks.
    pub fn on_thread_park(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.configure(|it| _ = it.on_thread_park(hook))
    }

    /// Calls `hook` after a worker unparks.
    pub fn on_thread_unpark(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.configure(|it| _ = it.on_thread_unpark(hook))
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// If an option, `OVERSPILL` or `TOKIO_WORKER_THREADS` is out of range, or the OS refuses a descriptor.
    #[track_caller]
    pub fn build(mut self) -> io::Result<Runtime> {
        self.0.build()
    }

    /// Starts a current-thread runtime for tasks that are not `Send`, with the errors of [`build`](Self::build).
    #[track_caller]
    pub fn build_local(mut self) -> io::Result<LocalRuntime> {
        self.0.build_local(Default::default())
    }
}
