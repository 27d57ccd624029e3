use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::clock;
use crate::runtime::{Timer, budget};

/// Waits for `duration`.
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    Sleep::new(clock::deadline_in(duration), duration.is_zero())
}

/// Waits until `deadline`.
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(deadline, deadline <= clock::now())
}

/// The future of [`sleep`] and [`sleep_until`]. It is `Unpin`, so a handler can keep one in a field.
///
/// ```
/// # use std::time::{Duration, Instant};
/// # overspill::block_on(async {
/// let mut alarm = overspill::time::sleep(Duration::from_secs(3600));
/// alarm.reset(Instant::now() + Duration::from_millis(1));
/// alarm.await;
/// # });
/// ```
///
/// It can be awaited on any thread and any executor.
///
/// # Panics
/// If no runtime is running where it is polled, and the OS refuses a thread to time it.
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep {
    deadline: Instant,
    state: State,
}

enum State {
    Unset,
    Set(Timer),
    Due,
}

impl Sleep {
    #[inline]
    fn new(deadline: Instant, due: bool) -> Self {
        Self { deadline, state: if due { State::Due } else { State::Unset } }
    }

    /// When the sleep ends.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the deadline has come.
    pub fn is_elapsed(&self) -> bool {
        self.deadline <= clock::now()
    }

    /// Moves the deadline, whether or not it has passed. A task that is waiting wakes at the new one.
    pub fn reset(&mut self, deadline: Instant) {
        let State::Set(timer) = &mut self.state else {
            *self = sleep_until(deadline);
            return;
        };
        if deadline > clock::now() && timer.postpone(deadline) {
            self.deadline = deadline;
            return;
        }
        let waiter = timer.waker();
        *self = sleep_until(deadline);
        if let Some(waiter) = waiter
            && self.poll_due(&mut Context::from_waker(&waiter)).is_ready()
        {
            waiter.wake();
        }
    }

    /// Polls whatever the budget.
    pub(super) fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let State::Set(timer) = &mut self.state
            && timer.update(cx.waker())
        {
            return Poll::Pending;
        }
        let timer = match &self.state {
            State::Due => None,
            State::Set(timer) if !timer.is_orphaned() || self.deadline <= clock::now() => None,
            // An orphan moves to the runtime that polls it.
            State::Set(_) | State::Unset => Timer::set(self.deadline, Duration::ZERO, cx.waker()),
        };
        let poll = if timer.is_some() { Poll::Pending } else { Poll::Ready(()) };
        // The old state is dropped last, so that the new one is written straight to its place.
        drop(std::mem::replace(&mut self.state, timer.map_or(State::Due, State::Set)));
        poll
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // A loop of sleeps that never wait must still yield.
        if matches!(self.state, State::Due) { budget::spend(cx) } else { self.poll_due(cx) }
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
