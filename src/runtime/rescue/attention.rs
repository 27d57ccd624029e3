//! Whether a worker needs the watchdog's timed looks.
//!
//! An event that is held up wakes the standby. A job that is already queued, or a timer, wakes nobody.
//! While a worker has none of those the watchdog may *doze*, and look only now and then, for reports.

use crate::sync::atomic::{AtomicU8, Ordering::Relaxed};

const ASKED: u8 = 0;
const UNASKED: u8 = 1;
const DOZING: u8 = 2;

/// Relaxed: it publishes nothing, and a request that crosses a look is answered by the next.
#[derive(Default)]
pub(crate) struct Attention(AtomicU8);

impl Attention {
    /// True if the caller must unpark the watchdog. It writes at most once between two looks.
    #[inline]
    #[must_use]
    pub(crate) fn ask(&self) -> bool {
        self.0.load(Relaxed) != ASKED && self.0.swap(ASKED, Relaxed) == DOZING
    }

    /// For the watchdog, at a look. True if nobody has asked since the last; whoever does next unparks it.
    pub(crate) fn may_doze(&self) -> bool {
        let next = |state| Some(if state == ASKED { UNASKED } else { DOZING });
        self.0.fetch_update(Relaxed, Relaxed, next) != Ok(ASKED)
    }
}
