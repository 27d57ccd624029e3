//! Habitual blockers: tasks that block so often that they run off the workers from the start.
//!
//! Each stall holds a worker up until the watchdog notices, and those delays add up. So every task
//! and every spawn site keeps a score, and while either is high the task's runs go to spare threads.

use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sync::atomic::{AtomicU8, Ordering};
use crate::sys;

/// A blocked run adds this and any other takes 1 off, so a score rises past one run in eight.
const BLOCKED_RUN: u8 = 7;
/// Three blocked runs close together. One or two mark nothing.
const MARKED: u8 = 2 * BLOCKED_RUN + 1;
/// Bounds how many clean runs it takes to be rid of a mark.
const HIGHEST: u8 = 64;
/// A shorter sleep, on a contended lock say, costs less than the trip to another thread.
const SHORTEST_BLOCK: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Default)]
pub(crate) struct Habit(u8);

impl Habit {
    #[inline]
    pub(crate) fn after(self, blocked: bool) -> Self {
        Self(if blocked { (self.0 + BLOCKED_RUN).min(HIGHEST) } else { self.0.saturating_sub(1) })
    }

    #[inline]
    pub(crate) fn is_clean(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub(crate) fn is_marked(self) -> bool {
        self.0 >= MARKED
    }
}

/// A place that spawns tasks: a line of code, or a server.
// Aligned so that spawns, which count references, do not write the line that every run reads.
#[repr(align(128))]
pub(crate) struct Site {
    pub(crate) location: &'static Location<'static>,
    pub(crate) handler: Option<&'static str>,
    /// Only read while it is zero, so healthy sites share no written cache line. A lost update
    /// only blurs an estimate.
    habit: AtomicU8,
}

impl Site {
    pub(crate) fn new(
        location: &'static Location<'static>,
        handler: Option<&'static str>,
    ) -> Arc<Self> {
        Arc::new(Self { location, handler, habit: AtomicU8::new(0) })
    }

    #[inline]
    pub(crate) fn note(&self, blocked: bool) {
        let before = self.habit();
        let after = before.after(blocked);
        if after.0 != before.0 {
            self.habit.store(after.0, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn habit(&self) -> Habit {
        Habit(self.habit.load(Ordering::Relaxed))
    }
}

/// Runs a task off the workers, where no watchdog looks, and says how long, if it blocked.
#[inline(never)]
pub(crate) fn measured<R>(site: &Site, code: impl FnOnce() -> R) -> (R, Option<Duration>) {
    let (sleeps, start) = (sys::sleep_count(), Instant::now());
    let result = code();
    let slept = || sleeps.is_none() || sys::sleep_count() != sleeps;
    let blocked = Some(start.elapsed()).filter(|&time| time >= SHORTEST_BLOCK && slept());
    if blocked.is_some() {
        site.note(true);
    }
    (result, blocked)
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    fn ever_marked(blocked: impl Fn(usize) -> bool) -> bool {
        let mut habit = Habit::default();
        (0..1000).any(|run| {
            habit = habit.after(blocked(run));
            habit.is_marked()
        })
    }

    #[test]
    fn only_more_than_one_run_in_eight_marks() {
        assert!(!ever_marked(|run| run < 2));
        assert!(!ever_marked(|run| run % 8 == 0));
        assert!(ever_marked(|run| run % 7 == 0));
    }

    #[test]
    fn fifty_clean_runs_clear_any_mark() {
        let worst = (0..100).fold(Habit::default(), |habit, _| habit.after(true));
        assert!(worst.is_marked());
        assert!(!(0..50).fold(worst, |habit, _| habit.after(false)).is_marked());
    }
}
