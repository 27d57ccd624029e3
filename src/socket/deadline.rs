//! A connection's one timer, which serves whichever wait it is in.
//!
//! Moving bytes only sets a flag. The timer looks at it a few times per timeout, so a request costs
//! no clock read and no timer operation.

use std::os::fd::AsFd;
use std::task::Waker;
use std::time::Duration;

use crate::runtime::Timer;
use crate::{sys, wait};

/// Looks per timeout. A wait ends after this many quiet looks, and so up to one look late.
const CHECKS: u16 = 4;
/// While closing, the pause between looks doubles from the first of these to the second.
const CLOSING_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wait {
    #[default]
    Nothing,
    /// For anything to move.
    Idle,
    /// For the peer to take some output.
    Write,
    /// For the peer to take all output. Progress buys no time.
    Close,
    /// For the rest of a request's head. Progress buys no time.
    #[cfg(feature = "http")]
    Head,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Check {
    Busy,
    /// Nothing has moved since the last look.
    Quiet,
    Expired,
}

#[derive(Default)]
pub(crate) struct Deadline {
    timer: Option<Timer>,
    wait: Wait,
    moved: bool,
    /// Quiet looks in a row; while closing, all looks.
    checks: u16,
    /// The socket's unacknowledged bytes at the last look.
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

    /// Whether the peer had taken all output at the last look. The end of output counts as one byte.
    pub(crate) fn is_delivered(&self) -> bool {
        self.unacknowledged <= 1
    }

    /// Makes sure that the timer runs for `wait`, and takes a look if one is due.
    #[inline]
    pub(crate) fn poll_check(
        &mut self,
        socket: impl AsFd,
        wait: Wait,
        limit: Duration,
        waker: &Waker,
    ) -> Check {
        if self.is_waiting(wait) {
            return Check::Busy;
        }
        // A slow reader may drain the socket's buffer for minutes before it becomes writable.
        if self.is_in(wait) {
            let now = sys::unacknowledged(socket.as_fd()).unwrap_or(0);
            self.moved |=
                std::mem::replace(&mut self.unacknowledged, now) > now && wait != Wait::Close;
        }
        self.check(wait, limit, waker)
    }

    /// Begins `wait`, or takes the look that is due in it. `waker` must be the same every time.
    pub(crate) fn check(&mut self, wait: Wait, limit: Duration, waker: &Waker) -> Check {
        let (check, pause) = self.advance(wait, limit);
        // Long waits are rounded, so that many connections share one bucket of timers.
        let set = |pause| Timer::set(wait::deadline_in(pause), pause / 16, waker);
        self.timer = pause.and_then(set);
        if pause.is_some() && self.timer.is_none() {
            return self.check(wait, limit, waker);
        }
        check
    }

    /// What this look finds, and the pause before the next.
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

/// The time from the start of a close to this look.
fn closing_time(checks: u32) -> Duration {
    let (first, longest) = CLOSING_PAUSES;
    let doublings = checks.min(5);
    first * ((1 << doublings) - 1) + longest * (checks - doublings)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time until `wait` expires, if something moves before each of the first `busy` looks.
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
