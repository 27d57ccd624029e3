use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::{Sleep, sleep};
use crate::wait;

/// Ticks now, and then every `period`.
///
/// Ticks keep to their schedule, so delays do not add up. Missed ticks are skipped, not made up.
///
/// ```
/// # overspill::block_on(async {
/// let mut ticks = overspill::time::interval(std::time::Duration::from_millis(2));
/// let (first, second) = (ticks.tick().await, ticks.tick().await);
/// assert!(second > first);
/// # });
/// ```
pub fn interval(period: Duration) -> Interval {
    Interval { period, next: sleep(Duration::ZERO) }
}

/// The ticks of an [`interval`].
#[derive(Debug)]
pub struct Interval {
    period: Duration,
    next: Sleep,
}

impl Interval {
    /// Waits for the next tick, and returns when it was due. Cancelling loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick. Only a `Pending` result arranges a wake-up, so call it in a loop.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.next).poll(cx));
        let (due, now) = (self.next.deadline(), Instant::now());
        let into_period = (now - due).as_nanos().checked_rem(self.period.as_nanos()).unwrap_or(0);
        self.next.reset(wait::after(now, self.period - Duration::from_nanos(into_period as u64)));
        Poll::Ready(due)
    }

    /// Puts the next tick a whole period from now.
    pub fn reset(&mut self) {
        self.next = sleep(self.period);
    }
}
