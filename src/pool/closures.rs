use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use super::bounded::Pair;
use super::func::enqueue;
use super::thread_pool::Job;
use super::{Builder, FuncPool};
use crate::clock;
use crate::error::Refused;
use crate::join::{self, JoinHandle};

/// Runs closures on a limited number of threads, behind a limited queue.
///
/// Refused work comes back in the error. Clones share the pool. When the last is dropped, accepted
/// work is finished in the background; [`shutdown`](Self::shutdown) waits for it.
///
/// If the OS refuses the pool even one thread, a submitter runs the accepted tasks itself.
///
/// ```
/// let pool = overspill::pool::Pool::builder().capacity(4).build()?;
/// let squares = Vec::from_iter((1..=3).map(|n| pool.spawn(move || n * n)));
/// for (square, expected) in squares.into_iter().zip([1, 4, 9]) {
///     assert_eq!(square?.join()?, expected);
/// }
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Pool(pub(super) FuncPool<Job>);

fn boxed(task: impl FnOnce() + Send + 'static) -> (Job, ()) {
    (Box::new(task), ())
}

pub(super) fn joinable<T: Send + 'static>(
    task: impl FnOnce() -> T + Send + 'static,
) -> (Job, JoinHandle<T>) {
    let (promise, handle) = join::promise();
    let hold = clock::hold();
    let job = move || {
        promise.run(task);
        drop(hold);
    };
    (Box::new(job), handle)
}

impl Pool {
    /// Options for a pool.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Blocks until there is room, and queues `task`.
    ///
    /// # Errors
    /// Closed after a shutdown. Full if [too many](Builder::max_waiting) already wait, or if the
    /// caller is one of this pool's own tasks: those never wait, as they could wait for each other.
    #[inline]
    pub fn submit<F: FnOnce() + Send + 'static>(&self, task: F) -> Result<(), Refused<F>> {
        enqueue(self.pair().main.reserve_blocking(|| None), task, boxed)
    }

    /// Queues `task` if there is room now.
    pub fn try_submit<F: FnOnce() + Send + 'static>(&self, task: F) -> Result<(), Refused<F>> {
        enqueue(self.pair().main.try_reserve(), task, boxed)
    }

    /// Like [`submit`](Self::submit), but refuses as full after `timeout`.
    pub fn submit_timeout<F: FnOnce() + Send + 'static>(
        &self,
        task: F,
        timeout: Duration,
    ) -> Result<(), Refused<F>> {
        enqueue(self.0.reserve_within(timeout), task, boxed)
    }

    /// Like [`submit`](Self::submit), but awaits room, on any executor. Cancelling queues nothing.
    pub async fn submit_async<F: FnOnce() + Send + 'static>(
        &self,
        task: F,
    ) -> Result<(), Refused<F>> {
        enqueue(self.pair().main.reserve().await, task, boxed)
    }

    /// Starts `task` now: on one of the pool's threads or, if all are busy, on a temporary one.
    ///
    /// At the [cap](Builder::max_temporary_threads) on those, it acts as [`try_submit`](Self::try_submit).
    pub fn submit_or_spill<F: FnOnce() + Send + 'static>(&self, task: F) -> Result<(), Refused<F>> {
        enqueue(self.0.reserve_or_spill(), task, boxed)
    }

    /// Like [`submit`](Self::submit), with a handle for the result or the panic.
    ///
    /// One of this pool's own tasks gets a handle only if a thread is free, and is refused as full
    /// otherwise: it could wait for ever for a task that is queued behind it.
    pub fn spawn<F, T>(&self, task: F) -> Result<JoinHandle<T>, Refused<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let main = &self.pair().main;
        enqueue(
            main.reserve_for_insider().unwrap_or_else(|| main.reserve_blocking(|| None)),
            task,
            joinable,
        )
    }

    /// Like [`try_submit`](Self::try_submit), with a handle.
    pub fn try_spawn<F, T>(&self, task: F) -> Result<JoinHandle<T>, Refused<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let main = &self.pair().main;
        enqueue(main.reserve_for_insider().unwrap_or_else(|| main.try_reserve()), task, joinable)
    }

    /// Like [`submit_async`](Self::submit_async), with a handle.
    pub async fn spawn_async<F, T>(&self, task: F) -> Result<JoinHandle<T>, Refused<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let main = &self.pair().main;
        match main.reserve_for_insider() {
            Some(permit) => enqueue(permit, task, joinable),
            None => enqueue(main.reserve().await, task, joinable),
        }
    }

    /// Changes the capacity. Growing starts queued and waiting work at once; shrinking lets running
    /// tasks finish, and starts no other until fewer than `capacity` run.
    ///
    /// # Errors
    /// If `capacity` is 0.
    pub fn resize(&self, capacity: usize) -> io::Result<()> {
        self.0.resize(capacity)
    }

    controls!(pair());

    #[inline]
    fn pair(&self) -> &Pair<Job> {
        &self.0.0.pair
    }
}

/// The process-wide pool behind [`submit`]. It has up to 512 threads, and none while it is unused.
pub fn default_pool() -> &'static Pool {
    static POOL: LazyLock<Pool> =
        LazyLock::new(|| Pool::builder().capacity(512).build().expect("the options are valid"));
    &POOL
}

/// [Submits](Pool::submit) to the [default pool](default_pool).
pub fn submit<F: FnOnce() + Send + 'static>(task: F) -> Result<(), Refused<F>> {
    default_pool().submit(task)
}
