//! The runtime: workers that poll and run tasks, and move to another thread when one blocks.
//!
//! `docs/architecture.md` in the repository explains how.

mod awake;
pub(crate) mod budget;
mod builder;
mod context;
mod culprits;
mod habit;
mod handle;
mod lanes;
#[cfg(all(test, overspill_loom))]
mod models;
mod queue;
mod readiness;
mod registry;
mod report;
mod seat;
mod shared;
mod shutdown;
mod source;
mod spill;
mod stats;
mod task;
mod timer;
mod timers;
mod watchdog;
mod worker;

use std::io;
use std::ops::Deref;
use std::time::Duration;

pub use builder::Builder;
pub use culprits::Culprit;
pub use handle::Handle;
pub use report::{Stall, StallCause, TaskInfo};
pub use shutdown::ShutdownError;
pub use stats::{Stats, WorkerStats};

pub(crate) use context::give_worker_away;
pub(crate) use habit::Site;
pub(crate) use readiness::Direction;
pub(crate) use registry::Label;
pub(crate) use source::Source;
pub(crate) use timer::Timer;

pub(crate) const NO_RUNTIME: &str =
    "no overspill runtime is running on this thread: call this inside `block_on` or a task";

/// How long dropping a runtime waits for blocked tasks and closures.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

/// A set of workers, and the threads that they spill over to.
///
/// It derefs to a [`Handle`], which has `spawn`, `block_on` and `stats`. Dropping it is a
/// [`shutdown`](Self::shutdown) with a timeout of 5 s.
///
/// ```
/// let runtime = overspill::Runtime::builder().workers(2).build()?;
/// let task = runtime.spawn(async { 6 * 7 });
/// assert_eq!(runtime.block_on(task)?, 42);
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    watchdog: Option<crate::sync::thread::JoinHandle<()>>,
}

impl Runtime {
    /// Starts a runtime with the default options.
    pub fn new() -> io::Result<Self> {
        Self::builder().build()
    }

    /// Options for a runtime.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// A handle, to clone and pass around.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Cancels every task, lets `spawn_blocking` closures finish, and joins the runtime's threads.
    ///
    /// Connections are cut: shut their servers down first to let them finish. Sockets that outlive
    /// the runtime give errors. Closures for which the OS refuses any thread are cancelled.
    ///
    /// # Errors
    /// If something is still blocked after `timeout`; the error says what.
    pub fn shutdown(mut self, timeout: Duration) -> Result<(), ShutdownError> {
        shutdown::run(&self.handle.shared, self.watchdog.take(), timeout)
    }
}

impl Deref for Runtime {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if !self.handle.shared.is_stopped() {
            // Not logged: whatever is stuck may be holding the log.
            let _ = shutdown::run(&self.handle.shared, self.watchdog.take(), DROP_TIMEOUT);
        }
    }
}

/// Starts a runtime, runs `future` on the calling thread, and shuts the runtime down.
///
/// # Panics
/// If the OS refuses the runtime a thread or a descriptor. [`Runtime::new`] gives an error instead.
pub fn block_on<F: Future>(future: F) -> F::Output {
    Runtime::new().unwrap_or_else(|error| panic!("{error}")).block_on(future)
}
