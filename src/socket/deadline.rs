//! Idle timeouts. A connection has one timer, which times whatever it is waiting for.
//!
//! Moving bytes only sets a flag. The timer checks it a few times per timeout, so a request costs
//! no clock read and no timer operation.

use std::os::fd::AsFd;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::runtime::Timer;
use crate::{clock, sys};

/// Checks per timeout. A wait expires after this many in a row find no progress, and so up to one
/// pause late.
const CHECKS: u16 = 4;
/// While closing, the pause between checks doubles from the first of these to the second.
const CLOSING_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// What a connection is waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wait {
    #[default]
    Nothing,
    /// For anything to move.
    Idle,
    /// For the peer to take some output.
    Write,
    /// For the peer to take all output. Progress does not extend it.
    Close,
    /// For the rest of a request's head. Progress does not extend it.
    #[cfg(feature = "http")]
    Head,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Check {
    /// Something has moved, or no check was due.
    Busy,
    /// Nothing has moved since the last check.
    Quiet,
    Expired,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Precision {
    Exact,
    /// Up to a sixteenth late, so that many connections share one bucket of timers.
    Rounded,
}

#[derive(Default)]
pub(crate) struct Deadline {
    timer: Option<Timer>,
    wait: Wait,
    moved: bool,
    /// Checks in a row that found no progress; while closing, all checks.
    checks: u16,
    /// The socket's unacknowledged bytes at the last check.
    unacknowledged: u32,
}

impl Deadline {
    #[inline]
    pub(crate) fn note_progress(&mut self) {
        self.moved = true;
    }

    #[inline]
    pub(crate) fn is_in(&self, wait: Wait) -> bool {
        self.wait == wait
    }

    /// Whether the timer is running for `wait`, and has not fired.
    #[inline]
    pub(crate) fn is_waiting(&self, wait: Wait) -> bool {
        self.is_in(wait) && self.timer.as_ref().is_none_or(|timer| !timer.has_fired())
    }

    /// Whether the peer had taken all output at the last check. TCP counts its FIN as one byte.
    pub(crate) fn is_delivered(&self) -> bool {
        self.unacknowledged <= 1
    }

    /// Makes sure that the timer runs for `wait`, and checks for progress if it has fired. `waker` must
    /// wake the same task every time.
    #[inline]
    pub(crate) fn check(
        &mut self,
        socket: impl AsFd,
        wait: Wait,
        limit: Duration,
        waker: &Waker,
    ) -> Check {
        if self.is_waiting(wait) {
            return Check::Busy;
        }
        // A slow reader may drain the socket's buffer for minutes before it becomes writable, so
        // bytes that it acknowledges count as progress.
        if self.is_in(wait) {
            let now = sys::unacknowledged(socket.as_fd()).unwrap_or(0);
            self.moved |=
                std::mem::replace(&mut self.unacknowledged, now) > now && wait != Wait::Close;
        }
        self.set_timer(wait, limit, Precision::Rounded, waker)
    }

    /// Ready once there has been no progress for `limit`. For a future that has no socket to ask, and
    /// that may move between tasks.
    pub(crate) fn poll_idle(&mut self, cx: &mut Context<'_>, limit: Duration) -> Poll<()> {
        if let Some(timer) = &mut self.timer {
            if timer.update(cx.waker()) {
                return Poll::Pending;
            }
            // It fired early if its runtime shut down, which says nothing about idleness.
            self.moved |= timer.is_orphaned();
        }
        match self.set_timer(Wait::Idle, limit, Precision::Exact, cx.waker()) {
            Check::Expired => Poll::Ready(()),
            Check::Busy | Check::Quiet => Poll::Pending,
        }
    }

    /// Cancels the timer, so that the next wait begins afresh even if it is of the same kind.
    pub(crate) fn reset(&mut self) {
        (self.timer, self.wait) = (None, Wait::Nothing);
    }

    /// Begins `wait` or makes its next check, and sets the timer for the one after.
    fn set_timer(
        &mut self,
        wait: Wait,
        limit: Duration,
        precision: Precision,
        waker: &Waker,
    ) -> Check {
        let (check, pause) = self.advance(wait, limit);
        self.timer = pause.and_then(|pause| {
            let slack = if precision == Precision::Rounded { pause / 16 } else { Duration::ZERO };
            Timer::set(clock::deadline_in(pause), slack, waker)
        });
        // The pause was so short that it has already passed.
        if pause.is_some() && self.timer.is_none() {
            return self.set_timer(wait, limit, precision, waker);
        }
        check
    }

    /// What this check finds, and the pause before the next.
    fn advance(&mut self, wait: Wait, limit: Duration) -> (Check, Option<Duration>) {
        let begins = std::mem::replace(&mut self.wait, wait) != wait;
        let moved = std::mem::take(&mut self.moved) || begins;
        self.checks =
            if begins || moved && wait != Wait::Close { 0 } else { self.checks.saturating_add(1) };
        let pause = match wait {
            Wait::Nothing => return (Check::Busy, None),
            Wait::Idle | Wait::Write => (self.checks < CHECKS).then(|| limit / u32::from(CHECKS)),
            #[cfg(feature = "http")]
            Wait::Head => begins.then_some(limit),
            Wait::Close => {
                let checks = u32::from(self.checks);
                let left = limit.saturating_sub(closing_time(checks));
                let pause = closing_time(checks + 1) - closing_time(checks);
                (!left.is_zero()).then(|| pause.min(left))
            }
        };
        match pause {
            None => (Check::Expired, None),
            Some(_) => (if moved { Check::Busy } else { Check::Quiet }, pause),
        }
    }
}

/// The time from the start of a close to this check.
fn closing_time(checks: u32) -> Duration {
    let (first, longest) = CLOSING_PAUSES;
    let doublings = checks.min(5);
    first * ((1 << doublings) - 1) + longest * (checks - doublings)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time until `wait` expires, if something moves before each of the first `busy` checks.
    fn time_to_expiry(wait: Wait, limit: Duration, busy: usize) -> Duration {
        let mut deadline = Deadline::default();
        let pauses = (0..).map_while(|check| {
            deadline.moved = check <= busy;
            deadline.advance(wait, limit).1
        });
        pauses.sum()
    }

    #[test]
    fn progress_extends_a_write_but_not_a_close() {
        let limit = Duration::from_secs(60);
        assert_eq!(time_to_expiry(Wait::Write, limit, 0), limit);
        assert_eq!(time_to_expiry(Wait::Write, limit, 8), 3 * limit);
        assert_eq!(time_to_expiry(Wait::Close, limit, 1000), limit);
        assert_eq!(time_to_expiry(Wait::Close, limit / 1000, 0), limit / 1000);
    }
}
