//! A guarded tokio runtime.

use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;
use std::{fmt, io};

use tokio::runtime::{EnterGuard, RuntimeMetrics};
use tokio::task::JoinHandle;

use super::TokioBuilder;
use super::task::{spawn_blocking_on, with_site};
use crate::runtime::ShutdownError;
use crate::runtime::guard::{self, Body};

/// A tokio runtime whose workers are watched, and replaced while they stall.
///
/// It derefs to tokio's own `Runtime`, and so `&runtime` can be given to a library that asks for one. For a
/// library that wants to own it, call `into`.
///
/// Dropping it waits for `spawn_blocking` closures and stalled workers, as dropping tokio's does. A long
/// wait says on standard error what it is for.
///
/// ```
/// let runtime = overspill::tokio::Runtime::new()?;
/// assert_eq!(runtime.block_on(runtime.spawn(async { 7 }))?, 7);
/// println!("{} stall(s)", runtime.overspill().stats().stalls);
/// # std::io::Result::Ok(())
/// ```
pub struct Runtime(pub(super) crate::Runtime);

impl Runtime {
    /// Starts a multi-threaded runtime with the default options, and all of tokio's drivers.
    #[track_caller]
    pub fn new() -> io::Result<Self> {
        TokioBuilder::new_multi_thread().enable_all().build()
    }

    /// Runs a future on the calling thread, as tokio's `block_on` does. Its stalls are reported.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let _current = self.0.enter();
        self.0.guarded().block_on(Body::new(&self.0, Box::pin(future)))
    }

    /// As [`spawn`](super::spawn), on this runtime.
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        with_site!(future, |task| self.0.guarded().spawn(task))
    }

    /// As [`spawn_blocking`](super::spawn_blocking), on this runtime.
    #[track_caller]
    pub fn spawn_blocking<F, R>(&self, closure: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        spawn_blocking_on(self.handle(), Some(&self.0), closure)
    }

    /// tokio's handle. What is spawned through it has no bulkhead.
    pub fn handle(&self) -> &tokio::runtime::Handle {
        self.0.guarded().handle()
    }

    /// As tokio's `enter`.
    pub fn enter(&self) -> EnterGuard<'_> {
        self.0.guarded().enter()
    }

    /// tokio's metrics, which count the spares as workers.
    pub fn metrics(&self) -> RuntimeMetrics {
        self.0.guarded().metrics()
    }

    /// The runtime behind tokio's, which has the counters, the culprits and the bulkheads.
    pub fn overspill(&self) -> &crate::Handle {
        &self.0
    }

    /// Cancels every task, and waits for closures and stalled workers until `timeout`.
    ///
    /// # Errors
    /// If a worker, a closure or a request is still blocked then.
    pub fn shutdown(self, timeout: Duration) -> Result<(), ShutdownError> {
        self.0.shutdown(timeout)
    }

    /// As tokio's: a [`shutdown`](Self::shutdown) that does not say whether it finished.
    pub fn shutdown_timeout(mut self, timeout: Duration) {
        guard::retire(&self.0);
        self.0.take_guarded().shutdown_timeout(timeout);
        let _ = self.0.shutdown(Duration::ZERO);
    }

    /// As tokio's: it waits for no task or closure.
    pub fn shutdown_background(self) {
        self.shutdown_timeout(Duration::ZERO);
    }
}

impl Deref for Runtime {
    type Target = tokio::runtime::Runtime;

    fn deref(&self) -> &Self::Target {
        self.0.guarded()
    }
}

impl AsRef<tokio::runtime::Runtime> for Runtime {
    fn as_ref(&self) -> &tokio::runtime::Runtime {
        self
    }
}

/// Its workers stay guarded until it is dropped, by way of one task that never ends. But its `block_on` is
/// not watched, and its closures are not shared out by call site.
impl From<Runtime> for tokio::runtime::Runtime {
    fn from(Runtime(mut ours): Runtime) -> Self {
        let tokio = ours.take_guarded();
        guard::leave_to_task(ours, &tokio);
        tokio
    }
}

impl UnwindSafe for Runtime {}
impl RefUnwindSafe for Runtime {}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.guarded().fmt(f)
    }
}
