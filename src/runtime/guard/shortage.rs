//! When to say that the spares are running out. No clock and no IO: the time is passed in.

use std::time::{Duration, Instant};

use crate::runtime::tuning::HANG;

/// How often the same thing is said.
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Enough,
    /// A quarter of the spares or fewer are left. Work that has bulkheads takes only about half.
    Few,
    /// Every worker is stalled.
    Outage,
}

#[derive(Default)]
pub(super) struct Shortage {
    /// The present level, and since when. One that passes at once is not worth an error.
    present: Option<(Level, Instant)>,
    told: Option<(Level, Instant)>,
}

impl Shortage {
    /// What to log now, if anything.
    pub(super) fn check(
        &mut self,
        stalled: usize,
        workers: usize,
        spares: usize,
        now: Instant,
    ) -> Option<String> {
        let level = if stalled >= workers + spares {
            Level::Outage
        } else if stalled > 0 && 4 * stalled >= 3 * spares {
            Level::Few
        } else {
            Level::Enough
        };
        self.present.take_if(|(present, _)| *present != level);
        let (_, since) = *self.present.get_or_insert((level, now));
        let is_news = self.told.is_none_or(|(told, at)| level > told || now - at >= PERIOD);
        if level == Level::Enough || now - since < HANG || !is_news {
            return None;
        }
        self.told = Some((level, now));
        let left = spares.saturating_sub(stalled);
        Some(match level {
            Level::Outage => format!(
                "tokio runs no tasks: its {workers} worker(s) and {spares} spares are all stalled"
            ),
            _ => format!("tokio is short of spares: {left} of {spares} are left"),
        })
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_that_lasts_is_told_once_a_minute_and_again_when_it_becomes_an_outage() {
        let (mut shortage, start) = (Shortage::default(), Instant::now());
        let mut is_told = |stalled, ms| {
            shortage.check(stalled, 2, 32, start + Duration::from_millis(ms)).is_some()
        };
        assert!(!is_told(23, 0) && !is_told(23, 1000));
        assert!(!is_told(24, 1000) && !is_told(0, 1100) && !is_told(24, 1300));
        assert!(is_told(30, 1600) && !is_told(30, 2000));
        assert!(!is_told(34, 2000) && is_told(34, 2300));
        assert!(!is_told(34, 60_000) && is_told(34, 63_000));
    }
}
