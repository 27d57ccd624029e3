//! A timer that has been set.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::context;
use super::time::standalone;
use super::time::timers::{Inserted, Key, Timers};

/// Wakes a task at a deadline, or when its runtime shuts down. Dropping it cancels.
pub(crate) struct Timer {
    timers: Arc<Timers>,
    key: Key,
}

impl Timer {
    /// Sets a timer that fires up to `slack` after `deadline`. `None` if that time has passed.
    ///
    /// It goes on the nearest worker, or is [`standalone`] if no runtime is running here.
    // Inlined, since copying the result through memory costs as much as setting the timer.
    #[inline(always)]
    pub(crate) fn set(deadline: Instant, slack: Duration, waker: &Waker) -> Option<Self> {
        if let Some(runtime) = context::runtime() {
            let worker = context::worker_in(&runtime.shared);
            match worker.timers.insert(deadline, slack, waker) {
                Inserted::TooLate if worker.timers.is_closed() => {}
                Inserted::TooLate => return None,
                ref inserted @ (Inserted::Earliest(key) | Inserted::Behind(key)) => {
                    if matches!(inserted, Inserted::Earliest(_)) {
                        worker.unpark();
                    }
                    return Some(Self { timers: worker.timers.clone(), key });
                }
            }
        }
        standalone::insert(deadline, slack, waker).map(|(timers, key)| Self { timers, key })
    }

    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.timers.has_fired(self.key)
    }

    /// Changes whom to wake. False if the timer has fired.
    pub(crate) fn update(&mut self, waker: &Waker) -> bool {
        !self.has_fired() && self.timers.update(&mut self.key, waker)
    }

    /// Moves the timer to a later deadline. False if it has fired, or the deadline is earlier.
    pub(crate) fn postpone(&mut self, deadline: Instant) -> bool {
        !self.has_fired() && self.timers.postpone(&mut self.key, deadline)
    }

    /// Whom it is to wake, unless it has fired.
    pub(crate) fn waker(&self) -> Option<Waker> {
        self.timers.waker(self.key)
    }

    /// Whether the timer may have fired early, because its runtime shut down.
    pub(crate) fn is_orphaned(&self) -> bool {
        self.timers.is_closed()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.timers.remove(self.key);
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
