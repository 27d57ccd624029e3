//! A watched runtime for tasks that are not `Send`.

use std::io;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use tokio::task::JoinHandle;

use super::TokioBuilder;
use super::task::spawn_blocking_on;
use crate::runtime::guard::{self, Body};

/// Stands in for [`tokio::runtime::LocalRuntime`], to which it derefs. Its stalls are only reported.
///
/// ```
/// let runtime = overspill::tokio::LocalRuntime::new()?;
/// let shared = std::rc::Rc::new(7);
/// assert_eq!(runtime.block_on(runtime.spawn_local(async move { *shared }))?, 7);
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct LocalRuntime {
    // They are dropped in this order.
    retirement: Retirement,
    tokio: tokio::runtime::LocalRuntime,
    ours: crate::Runtime,
}

/// Dropping this retires the guard.
#[derive(Debug)]
struct Retirement(crate::Handle);

impl LocalRuntime {
    /// Starts one with the default options, and all of tokio's drivers.
    #[track_caller]
    pub fn new() -> io::Result<Self> {
        TokioBuilder::new_current_thread().enable_all().build_local(Default::default())
    }

    pub(super) fn guarded(ours: crate::Runtime, tokio: tokio::runtime::LocalRuntime) -> Self {
        Self { retirement: Retirement(ours.handle().clone()), tokio, ours }
    }

    /// Runs a future, and the runtime's tasks, on this thread.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let _current = self.ours.enter();
        self.tokio.block_on(Body::new(&self.ours, Box::pin(future)))
    }

    /// As [`spawn_blocking`](super::spawn_blocking), on this runtime.
    #[track_caller]
    pub fn spawn_blocking<F, R>(&self, closure: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        spawn_blocking_on(self.tokio.handle(), Some(&self.ours), closure)
    }

    /// The runtime behind tokio's, which has the counters and the culprits.
    pub fn overspill(&self) -> &crate::Handle {
        &self.ours
    }

    /// As tokio's: it cancels every task, and waits for closures until `timeout`.
    pub fn shutdown_timeout(self, timeout: Duration) {
        drop(self.retirement);
        self.tokio.shutdown_timeout(timeout);
        let _ = self.ours.shutdown(Duration::ZERO);
    }

    /// As tokio's: it waits for no closure.
    pub fn shutdown_background(self) {
        self.shutdown_timeout(Duration::ZERO);
    }
}

impl Deref for LocalRuntime {
    type Target = tokio::runtime::LocalRuntime;

    fn deref(&self) -> &Self::Target {
        &self.tokio
    }
}

impl UnwindSafe for LocalRuntime {}
impl RefUnwindSafe for LocalRuntime {}

impl Drop for Retirement {
    fn drop(&mut self) {
        guard::retire(&self.0);
    }
}
