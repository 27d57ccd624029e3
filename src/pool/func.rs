use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::Refusal;
use super::bounded::{Pair, Permit};
use crate::error::{Refused, require};
use crate::sync::Mutex;
use crate::wait;

/// A [`Pool`](super::Pool) for one function. Only the argument is queued, so a call allocates nothing.
///
/// ```
/// let pool = overspill::pool::Pool::builder().build_func(|n: u32| println!("{}", n * n))?;
/// pool.invoke(7)?;
/// pool.shutdown(None)?;
/// # std::io::Result::Ok(())
/// ```
pub struct FuncPool<T: Send + 'static>(pub(super) Arc<Inner<T>>);

pub(super) struct Inner<T: Send + 'static> {
    pub(super) pair: Pair<T>,
    /// Locked during a resize, so that the gate and the pool end up with the same capacity.
    queue_len: Mutex<usize>,
}

/// Queues the work if there is a permit, or gives it back.
#[inline]
pub(super) fn enqueue<W, J: Send + 'static, R>(
    permit: Result<Permit<'_, J>, Refusal>,
    work: W,
    into_job: impl FnOnce(W) -> (J, R),
) -> Result<R, Refused<W>> {
    let permit = match permit {
        Ok(permit) => permit,
        Err(refusal) => return Err(refusal.of(work)),
    };
    let (job, receipt) = into_job(work);
    permit.fill(job);
    Ok(receipt)
}

fn as_it_is<T>(argument: T) -> (T, ()) {
    (argument, ())
}

impl<T: Send + 'static> FuncPool<T> {
    pub(super) fn new(pair: Pair<T>, queue_len: usize) -> Self {
        Self(Arc::new(Inner { pair, queue_len: Mutex::new(queue_len) }))
    }

    /// Waits for room. See [`Pool::submit`](super::Pool::submit).
    #[inline]
    pub fn invoke(&self, argument: T) -> Result<(), Refused<T>> {
        enqueue(self.0.pair.main.reserve_blocking(|| None), argument, as_it_is)
    }

    /// Never waits.
    pub fn try_invoke(&self, argument: T) -> Result<(), Refused<T>> {
        enqueue(self.0.pair.main.try_reserve(), argument, as_it_is)
    }

    /// Waits for room, no longer than `timeout`.
    pub fn invoke_timeout(&self, argument: T, timeout: Duration) -> Result<(), Refused<T>> {
        enqueue(self.reserve_within(timeout), argument, as_it_is)
    }

    /// Awaits room, on any executor.
    pub async fn invoke_async(&self, argument: T) -> Result<(), Refused<T>> {
        enqueue(self.0.pair.main.reserve().await, argument, as_it_is)
    }

    /// Never waits. See [`Pool::submit_or_spill`](super::Pool::submit_or_spill).
    pub fn invoke_or_spill(&self, argument: T) -> Result<(), Refused<T>> {
        enqueue(self.reserve_or_spill(), argument, as_it_is)
    }

    /// Changes the capacity. See [`Pool::resize`](super::Pool::resize).
    pub fn resize(&self, capacity: usize) -> io::Result<()> {
        require(capacity > 0, "capacity", "at least 1")?;
        let (main, queue_len) = (&self.0.pair.main, self.0.queue_len.lock());
        main.threads.resize(capacity);
        main.gate.set_limit(capacity.saturating_add(*queue_len));
        drop(queue_len);
        main.gate.wake_waiters();
        Ok(())
    }

    controls!(0.pair);

    pub(super) fn reserve_within(&self, timeout: Duration) -> Result<Permit<'_, T>, Refusal> {
        self.0.pair.main.reserve_blocking(|| Some(wait::deadline_in(timeout)))
    }

    pub(super) fn reserve_or_spill(&self) -> Result<Permit<'_, T>, Refusal> {
        let Pair { main, extra, .. } = &self.0.pair;
        main.reserve_thread().or_else(|_| extra.try_reserve()).or_else(|_| main.try_reserve())
    }
}

impl<T: Send + 'static> Clone for FuncPool<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> fmt::Debug for FuncPool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
