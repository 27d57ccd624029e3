use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::{Sleep, now, sleep, sleep_until};
use crate::wait;

/// Every timer is a little late. [`MissedTickBehavior::Delay`] lets this much pass, as tokio does,
/// or each tick would push the next one back.
const ON_TIME: Duration = Duration::from_millis(5);

/// Ticks now, and then every `period`.
///
/// Ticks keep to their schedule, so delays do not add up. Missed ticks are skipped, not made up,
/// unless [another behaviour](Interval::set_missed_tick_behavior) is set.
///
/// ```
/// # overspill::block_on(async {
/// let mut ticks = overspill::time::interval(std::time::Duration::from_millis(2));
/// let (first, second) = (ticks.tick().await, ticks.tick().await);
/// assert!(second > first);
/// # });
/// ```
pub fn interval(period: Duration) -> Interval {
    Interval { period, next: sleep(Duration::ZERO), missed: MissedTickBehavior::default() }
}

/// Ticks at `start`, and then every `period`, as [`interval`] does.
///
/// ```
/// # use overspill::time::{self, Duration};
/// # overspill::block_on(async {
/// let period = Duration::from_millis(2);
/// let start = time::now() + period;
/// assert_eq!(time::interval_at(start, period).tick().await, start);
/// # });
/// ```
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Interval { period, next: sleep_until(start), missed: MissedTickBehavior::default() }
}

/// The ticks of an [`interval`].
#[derive(Debug)]
pub struct Interval {
    period: Duration,
    next: Sleep,
    missed: MissedTickBehavior,
}

/// What follows a tick that was taken late. The examples have a period of 10, and take at 35 the tick
/// that was due at 10.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MissedTickBehavior {
    /// The missed ticks come at once: 35, 35, 40, 50. This is tokio's default.
    Burst,
    /// The schedule starts again from the late tick: 45, 55. Up to 5 ms does not count as late.
    Delay,
    /// The missed ticks are left out: 40, 50. This is the default.
    #[default]
    Skip,
}

impl MissedTickBehavior {
    /// When the tick after the one that was `due` is.
    fn next(self, due: Instant, now: Instant, period: Duration) -> Instant {
        match self {
            Self::Delay if now - due > ON_TIME => wait::after(now, period),
            Self::Burst | Self::Delay => wait::after(due, period),
            Self::Skip => {
                let into_period = (now - due).as_nanos().checked_rem(period.as_nanos());
                wait::after(now, period - Duration::from_nanos(into_period.unwrap_or(0) as u64))
            }
        }
    }
}

impl Interval {
    /// Waits for the next tick, and returns when it was due. Cancelling loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick. Only a `Pending` result arranges a wake-up, so call it in a loop.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.next).poll(cx));
        let due = self.next.deadline();
        self.next.reset(self.missed.next(due, now(), self.period));
        Poll::Ready(due)
    }

    /// Puts the next tick a whole period from now.
    pub fn reset(&mut self) {
        self.reset_after(self.period);
    }

    /// Makes the next tick due now.
    pub fn reset_immediately(&mut self) {
        self.reset_after(Duration::ZERO);
    }

    /// Puts the next tick `duration` from now.
    pub fn reset_after(&mut self, duration: Duration) {
        self.reset_at(wait::after(now(), duration));
    }

    /// Puts the next tick at `deadline`.
    pub fn reset_at(&mut self, deadline: Instant) {
        self.next.reset(deadline);
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// What follows a tick that was taken late.
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.missed
    }

    /// Sets what follows a tick that was taken late.
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.missed = behavior;
    }
}
