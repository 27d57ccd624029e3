//! The cloneable way into a runtime.

use std::borrow::Cow;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Context;
use std::{fmt, io};

use super::bulkhead::table::{LABELS, NameSource};
use super::bulkhead::{Bulkhead, BulkheadId, Kind};
use super::rescue::thread::ThreadRecord;
use super::scheduler::registry::Origin;
use super::scheduler::task::{self, Standing};
use super::shared::Shared;
use super::{
    BulkheadStats, Culprit, NO_RUNTIME, Stats, WorkerStats, budget, closures, context, stats,
    strict,
};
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

    /// Starts a task in the [bulkhead](super#bulkheads) of this name, which its labels do not change.
    ///
    /// ```
    /// let runtime = overspill::Runtime::new()?;
    /// let export = runtime.spawn_in("exports", async { std::fs::exists("Cargo.toml") });
    /// assert!(export.join()??);
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// A name has 1 to 256 bytes, and 4,096 can be in use. Otherwise this is [`spawn`](Self::spawn).
    #[track_caller]
    pub fn spawn_in<F>(&self, bulkhead: &str, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let location = Location::caller();
        match self.named(bulkhead, location) {
            Some(named) => self.start(Origin::Pinned(&named, location), future),
            None => self.start(Origin::Code(location), future),
        }
    }

    /// The bulkhead with a name that the program spells out, if there is room for it.
    pub(crate) fn named(
        &self,
        name: &str,
        location: &'static Location<'static>,
    ) -> Option<Arc<Bulkhead>> {
        if name.is_empty() {
            return None;
        }
        self.shared.bulkheads.named((LABELS, name), Kind::Named, NameSource::Fixed, location)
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
        self.start(Origin::Code(location), future)
    }

    #[inline]
    fn start<F>(&self, origin: Origin<'_>, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let (promise, handle) = join::promise();
        match task::spawn(&self.shared, origin, future, promise, |_, _| Standing::Unknown) {
            Some(task) => handle.of_task(task),
            None => handle,
        }
    }

    /// Runs a closure on the pool for blocking work, apart from the workers.
    ///
    /// Each call in the source has a share of the pool, so closures that hang hold up no other call's.
    #[track_caller]
    pub fn spawn_blocking<F, T>(&self, work: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (promise, handle) = join::promise();
        if !self.shared.tasks.is_closed() {
            closures::spawn(self, Location::caller(), move || promise.run(work));
        }
        handle
    }

    /// Runs a future on the calling thread, with this runtime as the current one.
    ///
    /// It may be called inside a task, which first gives its worker to another thread.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        super::give_worker_away();
        #[cfg(feature = "tokio")]
        let _tokio = self.shared.guard.as_ref().map(|guard| guard.tokio().enter());
        self.within(|| {
            let mut future = pin!(future);
            // A task that blocks here says so, and a panic inside it would not reach the test.
            let is_in_task = context::current_task(&self.shared).is_some();
            let _paused = is_in_task.then(strict::pause);
            let strict = self.shared.strict.as_ref().filter(|_| !is_in_task);
            let mut supervision = strict.map(|strict| strict.supervise());
            let future = poll_fn(|cx| {
                budget::renew();
                match &mut supervision {
                    Some(supervision) => supervision.poll(cx, |cx| future.as_mut().poll(cx)),
                    None => future.as_mut().poll(cx),
                }
            });
            budget::apart(|| match &self.shared.clock {
                None => wait::block(future),
                Some(clock) => clock.block_on(future),
            })
        })
    }

    /// The pool that [`fs`](crate::fs) runs on.
    ///
    /// # Errors
    /// If this call has to start it, and the OS refuses a thread.
    pub fn io_pool(&self) -> io::Result<IoPool> {
        self.shared.threads.io_pool(|| !self.shared.is_stopped())
    }

    /// The runtime's counters.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.shared)
    }

    /// Each worker's counters.
    pub fn worker_stats(&self) -> Vec<WorkerStats> {
        self.shared.workers.iter().map(|worker| WorkerStats::of(worker)).collect()
    }

    /// The threads and waiting work of each [bulkhead](super#bulkheads) that has ever needed a thread.
    pub fn bulkheads(&self) -> Vec<BulkheadStats> {
        stats::bulkheads(&self.shared)
    }

    /// What has blocked so far, by its place in the code and its label. Up to 256 labels are kept apart.
    pub fn culprits(&self) -> Vec<Culprit> {
        self.shared.rescue.reporter.culprits()
    }

    /// Every thread that is blocked or computing in a task or in `spawn_blocking` right now, grouped by
    /// stack, as text.
    ///
    /// It blocks while it loads symbols, and for up to 250 ms while it waits for samples. The threads
    /// of connections that have their own are not listed.
    pub fn blocked_threads(&self) -> String {
        let rescue = &self.shared.rescue;
        crate::block_in_place(|| rescue.reporter.describe_blocked(rescue.incidents()))
    }

    /// Where stalled time has gone, to be written as a page, as pprof or as folded stacks. It blocks as
    /// [`blocked_threads`](Self::blocked_threads) does.
    #[cfg(feature = "profile")]
    pub fn profile(&self) -> super::Profile {
        self.shared.rescue.reporter.profile(self.blocked_threads(), self.bulkheads())
    }

    /// The same, for the formats that do not show what is blocked now. It samples no thread.
    #[cfg(all(feature = "profile", feature = "axum"))]
    pub(crate) fn profile_of_time(&self) -> super::Profile {
        self.shared.rescue.reporter.profile(String::new(), Vec::new())
    }

    pub(crate) fn within<R>(&self, code: impl FnOnce() -> R) -> R {
        let _runtime = self.enter();
        code()
    }

    /// Makes this the current runtime, until the result is dropped.
    pub(crate) fn enter(&self) -> context::Entered {
        context::enter(self.clone())
    }

    /// Whether this thread has a current runtime, which has not shut down.
    #[inline]
    pub(crate) fn is_running_here() -> bool {
        context::with_runtime(|runtime| !runtime.is_closed()) == Some(true)
    }

    /// The runtime for a value that was made on this one: the current one, if one is running here.
    pub(crate) fn or_current(&self) -> Self {
        let current = context::with_runtime(|it| (!it.is_closed()).then(|| it.clone()));
        current.flatten().unwrap_or_else(|| self.clone())
    }

    /// Awaits `future`, with this runtime as the current one wherever none is running.
    pub(crate) async fn scope<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let _runtime = (!Self::is_running_here()).then(|| context::enter(self.clone()));
            future.as_mut().poll(cx)
        })
        .await
    }

    /// Whether the caller is in a forked child, which has none of the runtime's threads.
    pub(crate) fn is_inherited(&self) -> bool {
        self.shared.workers[0].process.is_inherited()
    }

    pub(crate) fn with_current<R>(f: impl FnOnce(&Self) -> R) -> Option<R> {
        context::with_runtime(f)
    }

    pub(crate) fn set_label(&self, label: Cow<'static, str>) {
        let Shared { tasks, bulkheads, .. } = &*self.shared;
        let Some(task) = context::current_task(&self.shared) else { return };
        let label = Some(label).filter(|label| !label.is_empty());
        let changed = tasks.set_label(task, label.clone());
        let thread = ThreadRecord::current();
        if thread.is_away() {
            self.shared.rescue.rename(&thread, self.shared.describe(task, &thread).task);
        }
        if thread.scope() != BulkheadId::NONE {
            // A request stays in its route's bulkhead, and its connection in its server's.
            return context::note_scoped_label();
        }
        if changed && let Some(home) = tasks.home(task) {
            let named = label.and_then(|label| {
                bulkheads.named((LABELS, &label), Kind::Named, NameSource::Label, home.location)
            });
            if tasks.begin_move(task, named) {
                context::move_after_run();
            }
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.shared.tasks.is_closed()
    }

    /// Logs a warning without waiting for the log.
    pub(crate) fn warn(&self, message: String) {
        self.shared.rescue.reporter.warn(message);
    }

    /// Makes the bulkhead of a server's connections.
    pub(crate) fn new_server(
        &self,
        handler: &'static str,
        location: &'static Location<'static>,
    ) -> Arc<Bulkhead> {
        self.shared.bulkheads.server(Kind::Server(handler), handler, location)
    }

    /// Starts the task of one of a server's connections.
    pub(crate) fn spawn_connection<F>(
        &self,
        server: &Arc<Bulkhead>,
        peer: Option<SocketAddr>,
        future: F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        self.spawn_connection_with(server, peer, future, |_, _| Standing::Unknown);
    }

    /// Starts the task of an HTTP/2 stream.
    #[cfg(feature = "http")]
    pub(crate) fn spawn_stream<F>(
        &self,
        server: &Arc<Bulkhead>,
        peer: Option<SocketAddr>,
        future: F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let origin = Origin::Stream(server, peer);
        task::spawn(&self.shared, origin, future, Promise::detached(), |_, _| Standing::Unknown);
    }

    /// As [`spawn_connection`](Self::spawn_connection), for a connection that can tell how it stands while it waits for a thread.
    pub(crate) fn spawn_connection_with<F>(
        &self,
        server: &Arc<Bulkhead>,
        peer: Option<SocketAddr>,
        future: F,
        standing: impl Fn(Pin<&mut F>, Option<&mut Context<'_>>) -> Standing + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let origin = Origin::Connection(server, peer);
        task::spawn(&self.shared, origin, future, Promise::detached(), standing);
    }

    pub(crate) fn wake_connections(&self, server: &Arc<Bulkhead>) {
        self.shared.tasks.wake(|home| Arc::ptr_eq(home, server));
    }

    /// Makes the bulkhead of those of a server's requests that have no route.
    #[cfg(feature = "http")]
    pub(crate) fn new_unrouted(
        &self,
        handler: &'static str,
        location: &'static Location<'static>,
    ) -> Arc<Bulkhead> {
        self.shared.bulkheads.server(Kind::Requests, handler, location)
    }

    /// Gives `body` a thread of its own now, or fails.
    pub(crate) fn start_thread(&self, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let runtime = self.clone();
        self.shared.threads.dedicated.start(|| Box::new(move || runtime.within(body)))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("workers", &self.shared.workers.len())
            .finish_non_exhaustive()
    }
}
