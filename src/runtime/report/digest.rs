//! What the log is told: each place once if it matters, a hang while it hangs, and then sums.
//!
//! It does no IO, and is told the time.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use super::stall::rounded;
use super::totals::{Snapshot, Sum, Totals};
use super::{Stall, StallCause, TaskInfo};
use crate::stacks::{Stack, Wait};

/// A shorter stall is brief.
pub(super) const NOTEWORTHY: Duration = Duration::from_millis(5);
/// A stall is reported before its end once it has lasted this long. So is a wait for a lock, or one with
/// no stack, and so are brief stalls that add up to it.
const LASTING: Duration = Duration::from_millis(100);
/// A stall that a busy machine may explain matters after this long. At a known place, it is then a hang.
const HANGING: Duration = Duration::from_secs(1);
/// The least time between a place's summaries, and between its hangs.
const PERIOD: Duration = Duration::from_secs(60);
/// Further places are not logged.
const MOST_PLACES: usize = 1024;

pub(super) struct Digest {
    has_stacks: bool,
    places: BTreeMap<String, Told>,
    has_advised: bool,
    /// No summary is due before this.
    next_summary: Option<Instant>,
}

/// What has been logged of a place.
struct Told {
    sum: Sum,
    at: Instant,
    /// The run that was reported before its end, until that comes.
    ongoing: Option<usize>,
    next_hang: Instant,
}

/// One run's time at one place.
pub(super) struct Observed<'a> {
    pub(super) stall: Stall,
    pub(super) place: &'a str,
    pub(super) run: usize,
    /// The time of all runs with that stack.
    pub(super) total: Duration,
}

/// What a known place has added since it was last logged.
pub(super) struct Summary {
    pub(super) place: String,
    pub(super) more: Sum,
    pub(super) all: Sum,
}

impl Digest {
    pub(super) fn new(has_stacks: bool) -> Self {
        Self { has_stacks, places: BTreeMap::new(), has_advised: false, next_summary: None }
    }

    /// Gives the stall back if it is to be logged.
    pub(super) fn observe(&mut self, observed: Observed<'_>, now: Instant) -> Option<Stall> {
        let Observed { mut stall, place, run, total } = observed;
        if let Some(told) = self.places.get_mut(place) {
            let hangs = !stall.over && stall.duration >= HANGING;
            if !hangs || told.ongoing.is_some() || now < told.next_hang {
                return None;
            }
            (told.ongoing, told.next_hang) = (Some(run), now + PERIOD);
            return Some(stall);
        }
        if !self.matters(&stall, total) || self.places.len() == MOST_PLACES {
            return None;
        }
        let (sum, ongoing) =
            (Sum { stalls: 1, time: stall.duration }, (!stall.over).then_some(run));
        self.places.insert(place.to_owned(), Told { sum, at: now, ongoing, next_hang: now });
        self.next_summary.get_or_insert(now + PERIOD);
        stall.advises =
            stall.stack.lacks_lines() && !std::mem::replace(&mut self.has_advised, true);
        Some(stall)
    }

    pub(super) fn end_run(&mut self, run: usize) {
        for told in self.places.values_mut() {
            told.ongoing.take_if(|ongoing| *ongoing == run);
        }
    }

    fn matters(&self, stall: &Stall, total: Duration) -> bool {
        let needed = match (stall.cause, stall.stack.frames.is_empty()) {
            // It may only have waited for a CPU or a page.
            (StallCause::Running | StallCause::Disk, true) => HANGING,
            (_, true) if self.has_stacks => LASTING,
            (StallCause::Running, false) | (_, true) => NOTEWORTHY,
            (_, false) => match stall.stack.wait() {
                Wait::Deliberate if total >= LASTING => Duration::ZERO,
                Wait::Deliberate => NOTEWORTHY,
                Wait::ForLock => LASTING,
                Wait::Incidental => HANGING,
            },
        };
        stall.duration >= if stall.over { needed } else { needed.max(LASTING) }
    }

    /// Those that are due, and when to ask again even if nothing stalls meanwhile.
    pub(super) fn summaries(
        &mut self,
        totals: &Totals,
        now: Instant,
    ) -> (Vec<Summary>, Option<Instant>) {
        if self.places.is_empty() {
            return (Vec::new(), None);
        }
        let due = *self.next_summary.get_or_insert(now + PERIOD);
        if now < due {
            return (Vec::new(), Some(due));
        }
        let (mut summaries, mut is_pending) = (Vec::new(), false);
        for (place, all) in by_place(&totals.snapshot()) {
            let Some(told) = self.places.get_mut(&place) else { continue };
            let stalls = all.stalls.saturating_sub(told.sum.stalls);
            let more = Sum { stalls, time: all.time.saturating_sub(told.sum.time) };
            if more.stalls == 0 && more.time < HANGING {
                continue;
            }
            if now < told.at + PERIOD {
                is_pending = true;
                continue;
            }
            (told.sum, told.at) = (all, now);
            summaries.push(Summary { place, more, all });
        }
        self.next_summary = (is_pending || !summaries.is_empty()).then_some(now + PERIOD);
        (summaries, self.next_summary)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.more.stalls {
            0 => write!(f, "{} more stalled", rounded(self.more.time))?,
            more => write!(f, "{more} more stall(s)")?,
        }
        write!(f, " {}; {} in all, for {}", self.place, self.all.stalls, rounded(self.all.time))
    }
}

fn by_place(snapshot: &Snapshot) -> BTreeMap<String, Sum> {
    let mut places = BTreeMap::<_, Sum>::new();
    for row in &snapshot.rows {
        let task = snapshot.accounts[row.account].task.as_ref();
        *places.entry(place_of(task, row.cause, &row.stack)).or_default() += row.sum;
    }
    for (account, rest) in snapshot.accounts.iter().zip(snapshot.unplaced()) {
        *places.entry(task_place(account.task.as_ref())).or_default() += rest;
    }
    places
}

/// What the stalls that are one finding have in common, whichever task they are in. `task` is an account's.
pub(super) fn place_of(task: Option<&TaskInfo>, cause: StallCause, stack: &Stack) -> String {
    let computes = cause == StallCause::Running;
    match (stack.culprit(), stack.addresses()) {
        // A loop is found on any of its lines.
        (Some(frame), _) if computes => {
            let file = frame.file().map(|file| format!(" of {file}")).unwrap_or_default();
            format!("in {}{file}", frame.function())
        }
        (Some(frame), _) if stack.is_waiter() => format!("as a waiter at {}", frame.place()),
        (Some(frame), _) => format!("at {}", frame.place()),
        (None, Some(addresses)) if !computes => format!("at {addresses}"),
        (None, _) => task_place(task),
    }
}

fn task_place(task: Option<&TaskInfo>) -> String {
    task.map_or_else(|| "in a waker".to_owned(), |task| format!("in {task}"))
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn observed(call: &'static str, duration: Duration, over: bool) -> Observed<'static> {
        let stack = Stack { call: Some(call), ..Stack::of_depth(1, 7) }.into();
        let (task, cause) = (None, StallCause::Sleeping);
        let stall = Stall { task, cause, duration, over, stack, advises: false, note: None };
        Observed { stall, place: "at src/orders.rs:7", run: 1, total: duration }
    }

    #[test]
    fn what_a_busy_machine_explains_makes_no_noise() {
        let is_logged = |observed| Digest::new(true).observe(observed, Instant::now()).is_some();
        for (call, needed) in [("recvfrom", 5 * MS), ("futex", 100 * MS), ("mmap", 1000 * MS)] {
            assert!(!is_logged(observed(call, needed - MS, true)), "{call}");
            assert!(is_logged(observed(call, needed, true)), "{call}");
        }
        assert!(is_logged(Observed { total: 100 * MS, ..observed("recvfrom", MS, true) }));
    }

    #[test]
    fn a_hang_at_a_known_place_is_logged_once_while_it_lasts() {
        let (mut digest, start) = (Digest::new(true), Instant::now());
        let mut is_logged = |run, duration, over, now| {
            if over {
                digest.end_run(run);
            }
            digest.observe(Observed { run, ..observed("read", duration, over) }, now).is_some()
        };
        assert!(is_logged(1, 10 * MS, true, start));
        assert!(!is_logged(2, 900 * MS, false, start));
        assert!(is_logged(2, 1000 * MS, false, start));
        assert!(!is_logged(3, 1000 * MS, false, start + 2 * PERIOD));
        assert!(!is_logged(2, 9000 * MS, true, start + 2 * PERIOD));
        assert!(is_logged(4, 1000 * MS, false, start + 2 * PERIOD));
    }

    #[test]
    fn a_place_is_logged_once_and_then_summed_each_minute() {
        let (mut digest, totals, start) = (Digest::new(true), Totals::default(), Instant::now());
        let reports = (0..5).filter_map(|_| {
            let observed = observed("read", 10 * MS, true);
            totals.add(&observed.stall.stack, 10 * MS);
            digest.observe(observed, start)
        });
        assert_eq!(reports.count(), 1);
        let mut lines = |now| {
            let (summaries, next) = digest.summaries(&totals, now);
            (Vec::from_iter(summaries.iter().map(Summary::to_string)), next)
        };
        let due = start + PERIOD;
        assert_eq!(lines(due - MS), (vec![], Some(due)));
        let line = "4 more stall(s) at src/orders.rs:7; 5 in all, for 50 ms".to_owned();
        assert_eq!(lines(due), (vec![line], Some(due + PERIOD)));
        assert_eq!(lines(due + PERIOD), (vec![], None));
    }
}
