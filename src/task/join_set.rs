//! A set of tasks whose results are taken as they come.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::{fmt, panic};

use slab::Slab;

use super::{AbortHandle, JoinError, JoinHandle};
use crate::runtime::{Handle, budget};
use crate::sync::{Mutex, Process};

/// Tasks whose results are taken in the order in which they finish. Dropping it aborts them all.
///
/// ```
/// # overspill::block_on(async {
/// let mut squares = overspill::task::JoinSet::new();
/// for n in 1..=3 {
///     squares.spawn(async move { n * n });
/// }
/// let mut sum = 0;
/// while let Some(square) = squares.join_next().await {
///     sum += square?;
/// }
/// assert_eq!(sum, 14);
/// # std::io::Result::Ok(()) }).unwrap();
/// ```
pub struct JoinSet<T> {
    tasks: Slab<JoinHandle<T>>,
    finished: Arc<Mutex<Finished>>,
    /// The runtime that it was made in.
    home: AssertUnwindSafe<Option<Handle>>,
    process: Process,
}

/// The keys of the tasks that have a result, so that a join need not look at the others.
#[derive(Default)]
struct Finished {
    keys: VecDeque<usize>,
    joiner: Option<Waker>,
}

/// The waker that one task's result wakes, once.
struct Notice {
    key: usize,
    finished: Arc<Mutex<Finished>>,
}

impl Wake for Notice {
    fn wake(self: Arc<Self>) {
        let mut finished = self.finished.lock();
        finished.keys.push_back(self.key);
        let joiner = finished.joiner.take();
        drop(finished);
        joiner.into_iter().for_each(Waker::wake);
    }
}

impl<T: Send + 'static> JoinSet<T> {
    /// Starts a task in this set: on the current runtime, or else on the one that the set was made in.
    ///
    /// # Panics
    /// If there is neither.
    #[track_caller]
    pub fn spawn<F>(&mut self, future: F) -> AbortHandle
    where
        F: Future<Output = T> + Send + 'static,
    {
        self.insert(self.runtime().spawn(future))
    }

    /// Starts a task on `runtime`, in this set.
    #[track_caller]
    pub fn spawn_on<F>(&mut self, future: F, runtime: &Handle) -> AbortHandle
    where
        F: Future<Output = T> + Send + 'static,
    {
        self.insert(runtime.spawn(future))
    }

    /// Runs a closure on the pool for blocking work, in this set.
    ///
    /// # Panics
    /// As for [`spawn`](Self::spawn).
    #[track_caller]
    pub fn spawn_blocking<F>(&mut self, work: F) -> AbortHandle
    where
        F: FnOnce() -> T + Send + 'static,
    {
        self.insert(self.runtime().spawn_blocking(work))
    }

    /// Runs a closure on `runtime`'s pool for blocking work, in this set.
    #[track_caller]
    pub fn spawn_blocking_on<F>(&mut self, work: F, runtime: &Handle) -> AbortHandle
    where
        F: FnOnce() -> T + Send + 'static,
    {
        self.insert(runtime.spawn_blocking(work))
    }

    #[track_caller]
    fn runtime(&self) -> Handle {
        match &*self.home {
            Some(home) => home.or_current(),
            None => Handle::current(),
        }
    }

    fn insert(&mut self, task: JoinHandle<T>) -> AbortHandle {
        let notice = Notice { key: self.tasks.vacant_key(), finished: self.finished.clone() };
        let task = self.tasks.vacant_entry().insert(task);
        task.wake_when_finished(Arc::new(notice).into());
        task.abort_handle()
    }
}

impl<T> JoinSet<T> {
    /// An empty set.
    pub fn new() -> Self {
        let home = AssertUnwindSafe(Handle::with_current(Handle::clone));
        Self { tasks: Slab::new(), finished: Arc::default(), home, process: Process::current() }
    }

    /// The number of tasks whose results have not been taken.
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Whether every result has been taken.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Waits for the next result. `None` if the set is empty. Cancelling loses no result.
    pub async fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        poll_fn(|cx| self.poll_join_next(cx)).await
    }

    /// Takes a result, if there is one already.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        let key = self.finished.lock().keys.pop_front()?;
        Some(self.tasks.remove(key).into_result())
    }

    /// Polls for the next result. `None` if the set is empty.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        if self.is_empty() {
            return Poll::Ready(None);
        }
        let mut finished = self.finished.lock();
        if finished.keys.is_empty() {
            let replaced = finished.joiner.replace(cx.waker().clone());
            drop((finished, replaced));
            return Poll::Pending;
        }
        drop(finished);
        ready!(budget::spend(cx));
        Poll::Ready(self.try_join_next())
    }

    /// Waits for every task, and gives the outputs in the order in which they came.
    ///
    /// # Panics
    /// If a task panics or is cancelled. The others are then aborted.
    pub async fn join_all(mut self) -> Vec<T> {
        let mut outputs = Vec::with_capacity(self.len());
        while let Some(result) = self.join_next().await {
            match result.map_err(JoinError::try_into_panic) {
                Ok(output) => outputs.push(output),
                Err(Ok(payload)) => panic::resume_unwind(payload),
                Err(Err(cancelled)) => panic!("{cancelled}"),
            }
        }
        outputs
    }

    /// [Aborts](JoinHandle::abort) every task. Each stays in the set until its result is taken.
    pub fn abort_all(&mut self) {
        self.tasks.iter().for_each(|(_, task)| task.abort());
    }

    /// Empties the set, and lets its tasks carry on.
    pub fn detach_all(&mut self) {
        // Their notices go to the old list, where no new task with the same key is taken for them.
        self.finished = Arc::default();
        self.tasks.clear();
    }

    /// Aborts every task, and waits until all have been dropped. Their panics are ignored.
    pub async fn shutdown(&mut self) {
        self.abort_all();
        while self.join_next().await.is_some() {}
    }
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        if !self.process.is_inherited() {
            self.abort_all();
        }
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Spawns each future on the current runtime.
///
/// `collect` hides its caller, so tasks that are spawned through it have its line for their
/// [bulkhead](crate::runtime#bulkheads) and in reports. `JoinSet::from_iter` keeps yours.
impl<F: Future<Output: Send + 'static> + Send + 'static> FromIterator<F> for JoinSet<F::Output> {
    #[track_caller]
    fn from_iter<I: IntoIterator<Item = F>>(futures: I) -> Self {
        let mut set = Self::new();
        set.extend(futures);
        set
    }
}

/// Spawns each future on the current runtime.
impl<F: Future<Output: Send + 'static> + Send + 'static> Extend<F> for JoinSet<F::Output> {
    #[track_caller]
    fn extend<I: IntoIterator<Item = F>>(&mut self, futures: I) {
        for future in futures {
            self.spawn(future);
        }
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinSet").field("len", &self.len()).finish()
    }
}
