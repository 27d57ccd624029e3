//! Habitual blockers: tasks that block so often that they run off the workers from the start.
//!
//! Each stall holds a worker up until the watchdog notices, and those delays add up. So every task
//! and every spawn site keeps a score, and while either is high the task's runs go to spare threads.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shared::Shared;
use super::task::{self, Runnable};
use super::{Handle, context};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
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
pub(super) struct Habit(u8);

impl Habit {
    #[inline]
    pub(super) fn after(self, blocked: bool) -> Self {
        Self(if blocked { (self.0 + BLOCKED_RUN).min(HIGHEST) } else { self.0.saturating_sub(1) })
    }

    #[inline]
    pub(super) fn is_marked(self) -> bool {
        self.0 >= MARKED
    }
}

/// A place that spawns tasks: a line of code, or a server.
// Aligned so that spawns, which count references, do not write the line that every run reads.
#[repr(align(128))]
pub(crate) struct Site {
    pub(super) location: &'static Location<'static>,
    pub(super) handler: Option<&'static str>,
    /// Only read while it is zero, so healthy sites share no written cache line. A lost update
    /// only blurs an estimate.
    habit: AtomicU8,
    lane: Mutex<Lane>,
}

/// A site's runs that are off the workers. Nothing waits unless a thread is there to take it.
#[derive(Default)]
struct Lane {
    threads: usize,
    waiting: VecDeque<Runnable>,
}

/// The share of the temporary threads that all lanes may use.
pub(super) struct Lanes {
    threads: AtomicUsize,
    /// Three quarters of the cap: the rest stays free for rescues.
    most: usize,
    /// What each site may have regardless, so that one dead database does not stop another site.
    least_each: usize,
}

impl Site {
    pub(crate) fn new(
        location: &'static Location<'static>,
        handler: Option<&'static str>,
    ) -> Arc<Self> {
        Arc::new(Self { location, handler, habit: AtomicU8::new(0), lane: Mutex::default() })
    }

    #[inline]
    pub(super) fn note(&self, blocked: bool) {
        let before = Habit(self.habit.load(Ordering::Relaxed));
        let after = before.after(blocked);
        if after.0 != before.0 {
            self.habit.store(after.0, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_marked(&self) -> bool {
        Habit(self.habit.load(Ordering::Relaxed)).is_marked()
    }

    /// Sends the waiting runs back to the workers, where shutdown cancels them.
    pub(super) fn release_waiting(&self) {
        let waiting = std::mem::take(&mut self.lane.lock().waiting);
        waiting.into_iter().for_each(task::schedule_from_outside);
    }
}

impl Lanes {
    pub(super) fn new(cap: usize) -> Self {
        Self {
            threads: AtomicUsize::new(0),
            most: cap - cap.div_ceil(4),
            least_each: cap.div_ceil(64),
        }
    }

    pub(super) fn threads(&self) -> usize {
        self.threads.load(Ordering::Relaxed)
    }
}

pub(super) fn may_divert(shared: &Shared) -> bool {
    shared.watchdog.get().is_some() && !shared.tasks.is_closed()
}

/// Runs a task on a spare thread, now or when one of its site's threads is free.
pub(super) fn divert(site: Arc<Site>, runnable: Runnable) {
    let shared = runnable.metadata().clone();
    shared.counters.diverted_runs.fetch_add(1, Ordering::Relaxed);
    let mut lane = site.lane.lock();
    if shared.tasks.is_closed() {
        // Shutdown may already have emptied this lane.
        drop(lane);
        return task::schedule_from_outside(runnable);
    }
    lane.waiting.push_back(runnable);
    if lane.threads >= shared.lanes.least_each && shared.lanes.threads() >= shared.lanes.most {
        return;
    }
    lane.threads += 1;
    shared.lanes.threads.fetch_add(1, Ordering::Relaxed);
    let first = lane.waiting.pop_front();
    drop(lane);
    let runtime = Handle { shared: shared.clone() };
    shared.submit(&shared.spares, Box::new(move || drain(runtime, &site, first)));
}

fn drain(runtime: Handle, site: &Site, mut next: Option<Runnable>) {
    let _runtime = context::enter(runtime.clone());
    while let Some(runnable) = next {
        runnable.run();
        let mut lane = site.lane.lock();
        next = lane.waiting.pop_front();
        lane.threads -= usize::from(next.is_none());
    }
    runtime.shared.lanes.threads.fetch_sub(1, Ordering::Relaxed);
}

/// Runs a task off the workers, where no watchdog looks, and says whether it blocked.
#[inline(never)]
pub(super) fn measured<R>(site: &Site, code: impl FnOnce() -> R) -> (R, bool) {
    let (sleeps, start) = (sys::sleep_count(), Instant::now());
    let result = code();
    let slept = || sleeps.is_none() || sys::sleep_count() != sleeps;
    let blocked = start.elapsed() >= SHORTEST_BLOCK && slept();
    if blocked {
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
