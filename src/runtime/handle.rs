//! The cloneable way into a runtime.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::{fmt, io};

use super::rescue::habit::Site;
use super::scheduler::registry::{Label, Origin};
use super::shared::Shared;
use super::{Culprit, NO_RUNTIME, Stats, WorkerStats, context, scheduler::budget, scheduler::task};
use crate::join::{self, JoinHandle, Promise};
use crate::pool::IoPool;
use crate::wait;

/// A reference to a [`Runtime`](super::Runtime) that any thread can use. It does not keep the
/// runtime running.
///
/// ```
/// let runtime = overspill::Runtime::new()?;
/// let handle = runtime.handle().clone();
/// let elsewhere = std::thread::spawn(move || handle.spawn(async { 7 }).join());
/// assert_eq!(elsewhere.join().unwrap()?, 7);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
}

impl Handle {
    /// The runtime whose task, closure, handler or `block_on` this thread is running.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn current() -> Self {
        context::with_runtime(Self::clone).expect(NO_RUNTIME)
    }

    /// Like [`current`](Self::current), with an error in place of the panic.
    pub fn try_current() -> io::Result<Self> {
        context::with_runtime(Self::clone).ok_or_else(|| io::Error::other(NO_RUNTIME))
    }

    /// Starts a task. If the runtime has shut down, the handle reports it as cancelled.
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.spawn_from(Location::caller(), future)
    }

    pub(crate) fn spawn_from<F>(
        &self,
        location: &'static Location<'static>,
        future: F,
    ) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let (promise, handle) = join::promise();
        match task::spawn(&self.shared, Origin::Code(location), future, promise) {
            Some(task) => handle.of_task(task),
            None => handle,
        }
    }

    /// Runs a closure on the pool for blocking work, apart from the workers.
    pub fn spawn_blocking<F, T>(&self, work: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (promise, handle) = join::promise();
        if !self.shared.tasks.is_closed() {
            let runtime = self.clone();
            let job = move || runtime.within(|| promise.run(work));
            // If the OS refuses a thread, the runtime asks again.
            let _ = self.shared.blocking.submit(Box::new(job));
        }
        handle
    }

    /// Runs a future on the calling thread, with this runtime as the current one.
    ///
    /// It may be called inside a task, which first gives its worker to another thread.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        context::give_worker_away();
        self.within(|| {
            let mut future = pin!(future);
            wait::block(poll_fn(|cx| {
                budget::renew();
                future.as_mut().poll(cx)
            }))
        })
    }

    /// The pool that [`fs`](crate::fs) runs on.
    ///
    /// # Errors
    /// If this call has to start it, and the OS refuses a thread.
    pub fn io_pool(&self) -> io::Result<IoPool> {
        self.shared.io_pool()
    }

    /// The runtime's counters.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.shared)
    }

    /// Each worker's counters.
    pub fn worker_stats(&self) -> Vec<WorkerStats> {
        self.shared.workers.iter().map(|worker| WorkerStats::of(worker)).collect()
    }

    /// What has blocked so far, by its place in the code and its label. Up to 256 labels are kept apart.
    pub fn culprits(&self) -> Vec<Culprit> {
        self.shared.counters.culprits.list()
    }

    fn within<R>(&self, code: impl FnOnce() -> R) -> R {
        let _runtime = context::enter(self.clone());
        code()
    }

    pub(crate) fn with_current<R>(f: impl FnOnce(&Self) -> R) -> Option<R> {
        context::with_runtime(f)
    }

    pub(crate) fn set_label(&self, label: &Label) {
        if let Some(task) = context::current_task(&self.shared) {
            self.shared.tasks.set_label(task, label);
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.shared.tasks.is_closed()
    }

    /// Logs a warning without waiting for the log.
    pub(crate) fn warn(&self, message: String) {
        self.shared.reporter.warn(message);
    }

    /// Starts the task of one of a server's connections.
    pub(crate) fn spawn_connection<F>(
        &self,
        server: &Arc<Site>,
        peer: Option<SocketAddr>,
        future: F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        task::spawn(&self.shared, Origin::Connection(server, peer), future, Promise::detached());
    }

    pub(crate) fn wake_connections(&self, server: &Arc<Site>) {
        self.shared.tasks.wake(|site| Arc::ptr_eq(site, server));
    }

    /// Gives `body` a thread of its own now, or fails.
    pub(crate) fn start_thread(&self, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let runtime = self.clone();
        self.shared.dedicated.start(usize::MAX, || Box::new(move || runtime.within(body)))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("workers", &self.shared.workers.len())
            .finish_non_exhaustive()
    }
}
