//! A limit on how many futures run at once.

use std::borrow::Cow;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use super::JoinHandle;
use crate::error::{Refused, require};
use crate::pool::{Gate, Refusal, Stats};
use crate::runtime::{Handle, budget};
use crate::time;

/// Runs futures as tasks, no more than `capacity` at a time. Clones share the pool.
///
/// ```
/// # overspill::block_on(async {
/// let tasks = overspill::task::TaskPool::builder().capacity(50_000).build()?;
/// let answer = tasks.submit(async { 42 }).await?; // waits for room
/// assert_eq!(answer.await?, 42);
/// tasks.wait_idle().await;
/// # std::io::Result::Ok(())
/// # }).unwrap();
/// ```
#[derive(Clone)]
pub struct TaskPool {
    gate: Arc<Gate>,
    runtime: Handle,
    /// The user has chosen that runtime. Otherwise the pool outlives it, on its submitters' runtimes.
    is_bound: bool,
}

/// Options for a [`TaskPool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TaskPoolBuilder {
    capacity: usize,
    max_waiting: usize,
    runtime: Option<Handle>,
}

impl TaskPoolBuilder {
    /// The most tasks that are alive at once. The default is 1,024.
    pub fn capacity(mut self, tasks: usize) -> Self {
        self.capacity = tasks;
        self
    }

    /// The most submitters that may wait for room; others are refused. By default there is no limit.
    pub fn max_waiting(mut self, submitters: usize) -> Self {
        self.max_waiting = submitters;
        self
    }

    /// Where the tasks run. The default is the current runtime, and after its shutdown the submitter's.
    pub fn runtime(mut self, runtime: &Handle) -> Self {
        self.runtime = Some(runtime.clone());
        self
    }

    /// Makes the pool.
    ///
    /// # Errors
    /// If `capacity` is 0, or there is no runtime.
    pub fn build(self) -> io::Result<TaskPool> {
        require(self.capacity > 0, "capacity", "at least 1")?;
        let is_bound = self.runtime.is_some();
        let runtime = self.runtime.map_or_else(Handle::try_current, Ok)?;
        Ok(TaskPool {
            gate: Arc::new(Gate::new(self.capacity, self.max_waiting)),
            runtime,
            is_bound,
        })
    }
}

impl TaskPool {
    /// Options for a pool.
    pub fn builder() -> TaskPoolBuilder {
        TaskPoolBuilder { capacity: 1024, max_waiting: usize::MAX, runtime: None }
    }

    /// Awaits room, and starts `future`. Cancelling starts nothing.
    ///
    /// # Errors
    /// Closed after a shutdown. Full if [too many](TaskPoolBuilder::max_waiting) already wait, or
    /// if the caller is one of this pool's own tasks: those never wait, as they could wait for each
    /// other.
    #[track_caller]
    pub fn submit<F>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<JoinHandle<F::Output>, Refused<F>>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let location = Location::caller();
        async move { self.start(self.enter().await, location, future) }
    }

    /// Starts `future` if there is room now.
    #[track_caller]
    pub fn try_submit<F>(&self, future: F) -> Result<JoinHandle<F::Output>, Refused<F>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.start(self.gate.try_enter(), Location::caller(), future)
    }

    /// Like [`submit`](Self::submit), but refuses as full after `timeout`.
    #[track_caller]
    pub fn submit_timeout<F>(
        &self,
        future: F,
        timeout: Duration,
    ) -> impl Future<Output = Result<JoinHandle<F::Output>, Refused<F>>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let location = Location::caller();
        async move {
            let entered = time::timeout(timeout, self.enter()).await;
            self.start(entered.unwrap_or(Err(Refusal::Full)), location, future)
        }
    }

    /// Changes the capacity. Shrinking cancels nothing.
    ///
    /// # Errors
    /// If `capacity` is 0.
    pub fn resize(&self, capacity: usize) -> io::Result<()> {
        require(capacity > 0, "capacity", "at least 1")?;
        self.gate.set_limit(capacity);
        self.gate.wake_waiters();
        Ok(())
    }

    /// The pool's counts. It has no threads and no queue, and its panics go to their handles.
    pub fn stats(&self) -> Stats {
        Stats::of_gate(&self.gate)
    }

    /// Waits for a moment at which no task is alive.
    ///
    /// # Panics
    /// In one of the pool's own tasks, which would wait for itself.
    pub async fn wait_idle(&self) {
        self.gate.idle().await;
    }

    /// Refuses new futures, and waits for those that were accepted.
    ///
    /// # Errors
    /// `TimedOut` if tasks were unfinished: they carry on. `Deadlock` in one of the pool's own tasks:
    /// the pool closes all the same.
    pub async fn shutdown(&self, timeout: impl Into<Option<Duration>>) -> io::Result<()> {
        self.gate.close();
        self.gate.refuse_insider()?;
        let Some(timeout) = timeout.into() else {
            self.gate.idle().await;
            return Ok(());
        };
        let finished = time::timeout(timeout, self.gate.idle()).await;
        finished.map_err(|_| crate::pool::unfinished(self.gate.taken()))
    }

    /// Whether the pool, or its runtime, has been shut down.
    pub fn is_closed(&self) -> bool {
        self.gate.is_closed() || self.runtime().is_closed()
    }

    #[inline]
    fn runtime(&self) -> Cow<'_, Handle> {
        if self.is_bound || !self.runtime.is_closed() {
            return Cow::Borrowed(&self.runtime);
        }
        Cow::Owned(self.runtime.or_current())
    }

    /// A loop of submits yields, so that tasks start, and end, before the pool fills with new ones.
    async fn enter(&self) -> Result<(), Refusal> {
        budget::cooperate().await;
        self.gate.enter().await
    }

    fn start<F>(
        &self,
        entered: Result<(), Refusal>,
        location: &'static Location<'static>,
        future: F,
    ) -> Result<JoinHandle<F::Output>, Refused<F>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        match entered.map(|()| Permit(self.gate.clone())) {
            Ok(_) if self.runtime().is_closed() => Err(Refused::closed(future)),
            Ok(permit) => Ok(self.runtime().spawn_from(location, Pooled { future, permit })),
            Err(refusal) => Err(refusal.of(future)),
        }
    }
}

impl fmt::Debug for TaskPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}

pin_project_lite::pin_project! {
    struct Pooled<F> {
        #[pin]
        future: F,
        // Dropped after the future, however that ends.
        permit: Permit,
    }
}

struct Permit(Arc<Gate>);

impl<F: Future> Future for Pooled<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.permit.0.inside(|| this.future.poll(cx))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.leave();
    }
}
