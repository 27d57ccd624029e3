//! A timer set on a worker.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::timers::{Inserted, Key};
use crate::runtime::context;
use crate::runtime::scheduler::worker::Worker;

/// Wakes a task at a deadline, or when its runtime shuts down. Dropping it cancels.
pub(crate) struct Timer {
    worker: Arc<Worker>,
    key: Key,
}

impl Timer {
    /// Sets a timer that fires up to `slack` after `deadline`. `None` if that time has passed.
    ///
    /// # Panics
    /// Outside a runtime.
    pub(crate) fn set(deadline: Instant, slack: Duration, waker: &Waker) -> Option<Self> {
        let worker = context::nearest_worker().expect(crate::runtime::NO_RUNTIME);
        let key = match worker.timers.insert(deadline, slack, waker) {
            Inserted::TooLate => {
                assert!(!worker.is_closed(), "a timer was set on a runtime that has shut down");
                return None;
            }
            Inserted::Earliest(key) => {
                worker.unpark();
                key
            }
            Inserted::Behind(key) => key,
        };
        Some(Self { worker, key })
    }

    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.worker.timers.has_fired(self.key)
    }

    /// Changes whom to wake. False if the timer has fired.
    pub(crate) fn update(&mut self, waker: &Waker) -> bool {
        !self.has_fired() && self.worker.timers.update(&mut self.key, waker)
    }

    /// Whether the timer may have fired early, because its runtime shut down.
    pub(crate) fn is_orphaned(&self) -> bool {
        self.worker.is_closed()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.worker.timers.remove(self.key);
    }
}

/// A sleep for the runtime's own tasks, whose wakers never change.
pub(crate) async fn pause(duration: Duration) {
    let waker = std::future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    if let Some(timer) = Timer::set(crate::clock::deadline_in(duration), Duration::ZERO, &waker) {
        std::future::poll_fn(|_| if timer.has_fired() { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }
}
