//! The runtime: workers that poll and run tasks, and move to another thread when one blocks.
//!
//! `docs/architecture.md` in the repository explains how.
//!
//! ```
//! let runtime = overspill::Runtime::builder()
//!     .workers(1)
//!     .on_stall(|stall| eprintln!("{stall:#}"))
//!     .build()?;
//! let (sender, receiver) = std::sync::mpsc::channel();
//! let blocked = runtime.spawn(async move { receiver.recv() });
//! runtime.spawn(async move { sender.send(()) });
//! assert!(blocked.join()?.is_ok());
//! println!("{} rescue(s)", runtime.stats().rescues);
//! # std::io::Result::Ok(())
//! ```
//!
//! # Bulkheads
//!
//! All work belongs to a *bulkhead*: its HTTP route, else its task's [label](crate::task::set_label),
//! else its server or the line that spawned it. Each may hold only a share of the temporary threads,
//! and past that its new work waits to begin. So whatever one bulkhead does, the others keep answering.
//!
//! That needs no option. [`Builder::bulkhead`] changes one's limits, [`bulkhead`](crate::bulkhead) puts
//! any future in a named one, and [`Handle::bulkheads`] shows them.

mod activity;
mod builder;
mod bulkhead;
pub(crate) mod closures;
mod context;
mod event_loop;
#[cfg(feature = "tokio")]
pub(crate) mod guard;
mod handle;
mod io;
pub(crate) mod isolation;
mod mode;
#[cfg(all(test, overspill_loom))]
mod models;
mod paused;
mod report;
mod rescue;
mod running;
mod scheduler;
mod shared;
mod shutdown;
mod source;
mod stats;
mod threads;
mod time;
mod timer;
pub(crate) mod tuning;

use std::ops::Deref;
use std::time::Duration;

pub use crate::stacks::Frame;
pub use builder::Builder;
pub use bulkhead::limits::{BulkheadLimits, BulkheadStats};
pub use event_loop::watch_thread;
pub use handle::Handle;
#[cfg(feature = "profile")]
pub use report::Profile;
pub use report::{Culprit, CulpritLine, Stall, StallCause, TaskInfo};
pub use shutdown::ShutdownError;
pub use stats::{Stats, TokioStats, WorkerStats};

pub(crate) use bulkhead::Bulkhead;
pub(crate) use bulkhead::admission::Applicant;
#[cfg(feature = "axum")]
pub(crate) use bulkhead::table::NameSource;
pub(crate) use io::readiness::{Direction, Hangup, Stamp};
use mode::Mode;
pub(crate) use report::strict;
pub(crate) use rescue::thread::ThreadRecord;
pub(crate) use scheduler::spill::give_worker_away;
pub(crate) use scheduler::{budget, task::Standing};
pub(crate) use source::Source;
pub(crate) use timer::Timer;

pub(crate) const NO_RUNTIME: &str =
    "no overspill runtime is running on this thread: call this inside `block_on` or a task";

/// A set of workers, and the threads that they spill over to.
///
/// It derefs to a [`Handle`], which has `spawn`, `block_on` and `stats`. Dropping it is a
/// [`shutdown`](Self::shutdown) with no timeout, as with tokio; a long wait says on standard error
/// what it is for. In a forked child, which has none of its threads, both do nothing.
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
    watchdog: Option<crate::pool::OsThread>,
    #[cfg(feature = "tokio")]
    tokio: Option<guard::Guarded>,
}

impl Runtime {
    /// Starts a runtime with the default options.
    pub fn new() -> std::io::Result<Self> {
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
        if self.is_inherited() { Ok(()) } else { shutdown::run(&mut self, Some(timeout)) }
    }
}

#[cfg(feature = "tokio")]
impl Runtime {
    pub(crate) fn guarded(&self) -> &tokio::runtime::Runtime {
        &self.tokio.as_ref().expect("it was built to guard one").0
    }

    /// For a caller that will stop tokio itself, after it has [retired](guard::retire) the guard.
    pub(crate) fn take_guarded(&mut self) -> tokio::runtime::Runtime {
        self.tokio.take().expect("it was built to guard one").0
    }

    pub(crate) fn own_guarded(mut self, tokio: tokio::runtime::Runtime) -> Self {
        self.tokio = Some(guard::Guarded(tokio));
        self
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
        if self.is_inherited() {
            // Their destructors would look for threads that are not here.
            std::mem::forget((self.handle.clone(), self.watchdog.take()));
            #[cfg(feature = "tokio")]
            std::mem::forget(self.tokio.take());
            return;
        }
        let strict = self.handle.shared.strict.clone();
        let _supervision = strict.as_ref().map(|strict| strict.supervise());
        if !self.handle.shared.is_stopped() {
            // A strict test that has failed may have a run that hangs for good.
            let has_failed = strict.as_ref().is_some_and(|strict| strict.has_failed());
            let _ = shutdown::run(self, has_failed.then_some(tuning::STANDSTILL));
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
