//! tokio's `JoinSet`, with a bulkhead for each call in the source.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::task::{Context, Poll};

use tokio::runtime::Handle;
use tokio::task::{AbortHandle, Id, JoinError, LocalSet};

use super::task::with_site;
use crate::runtime::guard::closure::{self, Entry};

/// Stands in for [`tokio::task::JoinSet`], and spawns as [`spawn`](super::spawn) and
/// [`spawn_blocking`](super::spawn_blocking) do.
///
/// It derefs to tokio's, and `into` converts either way.
///
/// ```
/// # overspill::tokio::Runtime::new().unwrap().block_on(async {
/// let mut set = overspill::tokio::JoinSet::new();
/// set.spawn(async { 7 });
/// assert_eq!(set.join_next().await.unwrap().unwrap(), 7);
/// # });
/// ```
pub struct JoinSet<T>(tokio::task::JoinSet<T>);

/// tokio's other methods. Deref would serve for a call, but not for a path such as `JoinSet::len`.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)+) => {$(
        #[doc = concat!("As tokio's `", stringify!($name), "`.")]
        pub fn $name(&mut self, $($argument: $type),*) -> $output {
            self.0.$name($($argument),*)
        }
    )+};
}

impl<T> JoinSet<T> {
    /// An empty set.
    pub fn new() -> Self {
        Self(tokio::task::JoinSet::new())
    }

    /// The number of tasks in the set.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: 'static> JoinSet<T> {
    /// Starts a task on the current runtime.
    #[track_caller]
    pub fn spawn<F>(&mut self, future: F) -> AbortHandle
    where
        F: Future<Output = T> + Send + 'static,
        T: Send,
    {
        with_site!(future, |task| self.0.spawn(task))
    }

    /// Starts a task on the runtime of `handle`.
    #[track_caller]
    pub fn spawn_on<F>(&mut self, future: F, handle: &Handle) -> AbortHandle
    where
        F: Future<Output = T> + Send + 'static,
        T: Send,
    {
        with_site!(future, |task| self.0.spawn_on(task, handle))
    }

    /// Runs a closure on the current runtime's blocking pool.
    #[track_caller]
    pub fn spawn_blocking<F>(&mut self, closure: F) -> AbortHandle
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send,
    {
        self.spawn_blocking_on(closure, &Handle::current())
    }

    /// Runs a closure on the blocking pool of `handle`'s runtime.
    #[track_caller]
    pub fn spawn_blocking_on<F>(&mut self, closure: F, handle: &Handle) -> AbortHandle
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send,
    {
        let ours = closure::guard_of(handle);
        match closure::enter(ours.as_ref(), Location::caller(), Box::new(closure)) {
            Entry::Now(closure) => self.0.spawn_blocking_on(closure, handle),
            Entry::Later(task) => self.0.spawn_on(task, handle),
        }
    }

    /// As tokio's `spawn_local`. Nothing can stand in for such a task's thread, so it has no bulkhead.
    #[track_caller]
    pub fn spawn_local<F: Future<Output = T> + 'static>(&mut self, future: F) -> AbortHandle {
        self.0.spawn_local(future)
    }

    /// As tokio's `spawn_local_on`.
    #[track_caller]
    pub fn spawn_local_on<F: Future<Output = T> + 'static>(
        &mut self,
        future: F,
        set: &LocalSet,
    ) -> AbortHandle {
        self.0.spawn_local_on(future, set)
    }

    forward! {
        abort_all() -> ();
        detach_all() -> ();
        join_next() -> impl Future<Output = Option<Result<T, JoinError>>>;
        join_next_with_id() -> impl Future<Output = Option<Result<(Id, T), JoinError>>>;
        poll_join_next(cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>>;
        poll_join_next_with_id(cx: &mut Context<'_>) -> Poll<Option<Result<(Id, T), JoinError>>>;
        shutdown() -> impl Future<Output = ()>;
        try_join_next() -> Option<Result<T, JoinError>>;
        try_join_next_with_id() -> Option<Result<(Id, T), JoinError>>;
    }

    /// Awaits every task, as tokio's `join_all` does.
    pub async fn join_all(self) -> Vec<T> {
        self.0.join_all().await
    }
}

impl<T> Deref for JoinSet<T> {
    type Target = tokio::task::JoinSet<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for JoinSet<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T> From<tokio::task::JoinSet<T>> for JoinSet<T> {
    fn from(set: tokio::task::JoinSet<T>) -> Self {
        Self(set)
    }
}

impl<T> From<JoinSet<T>> for tokio::task::JoinSet<T> {
    fn from(set: JoinSet<T>) -> Self {
        set.0
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// `collect` does not pass its caller's line on, so all tasks that are collected share one bulkhead.
impl<T: Send + 'static, F: Future<Output = T> + Send + 'static> FromIterator<F> for JoinSet<T> {
    fn from_iter<I: IntoIterator<Item = F>>(futures: I) -> Self {
        let mut set = Self::new();
        set.extend(futures);
        set
    }
}

impl<T: Send + 'static, F: Future<Output = T> + Send + 'static> Extend<F> for JoinSet<T> {
    #[track_caller]
    fn extend<I: IntoIterator<Item = F>>(&mut self, futures: I) {
        for future in futures {
            self.spawn(future);
        }
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
