//! Scores, which tell work that blocks or computes by habit from work that did so once.
//!
//! Each stall holds a worker up until the watchdog notices, and those delays add up. So while a score
//! is high, runs are *diverted*: they start on a temporary thread.

use std::time::Duration;

use crate::wait::Ticket;

/// A blocked run adds this and any other takes 1 off, so a score rises past one run in eight.
const BLOCKED_RUN: u8 = 7;
/// Three blocked runs close together. One or two mark nothing.
const MARKED: u8 = 2 * BLOCKED_RUN + 1;
/// Computing takes longer to notice, and so holds a worker up for longer. Two heavy runs close
/// together mark a bulkhead, and so does a single long one.
const HEAVY_RUN: u8 = MARKED - 1;
const LONG_RUN: u8 = 32;
/// Bounds how many clean runs it takes to be rid of a mark.
const HIGHEST: u8 = 64;

/// A shorter sleep, on a contended lock say, costs less than the trip to another thread.
pub(crate) const SHORTEST_BLOCK: Duration = Duration::from_micros(100);
/// The CPU time of a heavy run: above that of a run that copies its whole budget of bytes.
pub(crate) const HEAVY: Duration = Duration::from_millis(3);
/// The length of a long run: above a scheduler's time slice.
pub(crate) const LONG: Duration = Duration::from_millis(20);

/// What a run did with its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Clean,
    Blocked,
    /// It computed for at least [`HEAVY`].
    Heavy,
    /// It computed for at least [`LONG`].
    Long,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score(pub(super) u8);

impl Score {
    /// The score for blocking, after one more run.
    pub(super) fn blocking(self, outcome: Outcome) -> Self {
        if outcome == Outcome::Blocked { self.plus(BLOCKED_RUN) } else { self.minus(1) }
    }

    /// The score for computing, after one more run.
    pub(super) fn computing(self, outcome: Outcome) -> Self {
        match outcome {
            Outcome::Clean => self.minus(1),
            // A mark keeps the bulkhead to a thread per core, which is far too few for blocking.
            Outcome::Blocked => self.minus(BLOCKED_RUN),
            Outcome::Heavy => self.plus(HEAVY_RUN),
            Outcome::Long => self.plus(LONG_RUN),
        }
    }

    pub(crate) fn is_marked(self) -> bool {
        self.0 >= MARKED
    }

    fn plus(self, points: u8) -> Self {
        Self((self.0 + points).min(HIGHEST))
    }

    fn minus(self, points: u8) -> Self {
        Self(self.0.saturating_sub(points))
    }
}

/// The diverted runs after which a task goes to the back of its bulkhead's queue. Old tasks that never
/// end would otherwise keep younger ones from ever getting a thread.
const TURNS: u8 = 8;
/// Flags of a [`History`], above its count of turns.
const VETERAN: u8 = 0x80;
const JUST_BLOCKED: u8 = 0x40;
const HOLDS_SOCKET: u8 = 0x20;
const FLAGS: u8 = VETERAN | JUST_BLOCKED | HOLDS_SOCKET;

/// What one task or request has done so far. It decides the order in which waiting work gets threads.
// Packed so that a task's key fits beside it.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub(crate) struct History {
    /// When it was made, or last went to the back. Only waiting advances the tickets, so reading them
    /// shares no written line.
    pub(super) born: Ticket,
    /// It wraps, to keep a run cheap. That only puts the work behind some others for a turn.
    runs: u16,
    /// Its own score for blocking, so that one connection among many healthy ones can be diverted.
    score: Score,
    turns: u8,
}

/// Two signs that work holds a lock or a connection. Either can mislead, so neither outranks the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Progress {
    /// Its last run blocked and then went on, and so got what it waited for.
    pub(super) blocked: bool,
    /// More runs mean more steps done.
    pub(super) runs: u16,
}

impl Progress {
    pub(super) fn is_as_far_as(self, other: Self) -> bool {
        self.blocked >= other.blocked && self.runs >= other.runs
    }
}

impl History {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { born: Ticket::latest(), runs: 0, score: Score(0), turns: 0 }
    }

    /// Says whether the work keeps a socket of its own open. An HTTP/2 stream does not.
    #[inline]
    pub(crate) fn with_socket(self, holds: bool) -> Self {
        Self { turns: self.turns | (u8::from(holds) * HOLDS_SOCKET), ..self }
    }

    pub(super) fn holds_socket(self) -> bool {
        self.turns & HOLDS_SOCKET != 0
    }

    #[inline]
    pub(crate) fn is_clean(self) -> bool {
        self.score.0 == 0
    }

    pub(crate) fn is_marked(self) -> bool {
        self.score.is_marked()
    }

    pub(crate) fn has_begun(self) -> bool {
        self.runs > 0
    }

    /// Whether it has gone to the back of the queue before, and so may never end.
    pub(super) fn is_veteran(self) -> bool {
        self.turns & VETERAN != 0
    }

    pub(super) fn progress(self) -> Progress {
        Progress { blocked: self.turns & JUST_BLOCKED != 0, runs: self.runs }
    }

    #[inline]
    pub(crate) fn count_run(&mut self) {
        self.runs = self.runs.wrapping_add(1);
    }

    pub(crate) fn note(&mut self, outcome: Outcome) {
        self.score = self.score.blocking(outcome);
        self.turns =
            self.turns & !JUST_BLOCKED | (u8::from(outcome == Outcome::Blocked) * JUST_BLOCKED);
    }

    /// Counts a diverted run.
    pub(crate) fn count_turn(&mut self) {
        self.turns += 1;
        if self.turns & !FLAGS == TURNS {
            self.go_to_back();
        }
    }

    /// For a connection that is between messages. Its age and its runs so far say nothing of the next.
    pub(crate) fn start_afresh(&mut self) {
        self.go_to_back();
        self.runs = self.runs.min(1);
    }

    /// For a connection that is in the middle of a message, and so ahead of any that starts afresh.
    pub(crate) fn carry_on(&mut self) {
        (self.runs, self.turns) = (2, self.turns & !VETERAN);
    }

    fn go_to_back(&mut self) {
        (self.born, self.turns) = (Ticket::latest(), self.turns & FLAGS | VETERAN);
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::Outcome::*;
    use super::*;

    fn ever_marked(after: fn(Score, Outcome) -> Score, run: impl Fn(usize) -> Outcome) -> bool {
        let mut score = Score::default();
        (0..1000).any(|number| {
            score = after(score, run(number));
            score.is_marked()
        })
    }

    #[test]
    fn only_more_than_one_blocked_run_in_eight_marks() {
        let blocks = |chosen: fn(usize) -> bool| {
            ever_marked(Score::blocking, |run| if chosen(run) { Blocked } else { Clean })
        };
        assert!(!blocks(|run| run < 2));
        assert!(!blocks(|run| run % 8 == 0));
        assert!(blocks(|run| run % 7 == 0));
    }

    #[test]
    fn one_long_run_marks_and_one_heavy_run_does_not() {
        let first = |outcome, count| {
            ever_marked(Score::computing, |run| if run < count { outcome } else { Clean })
        };
        assert!(first(Long, 1) && first(Heavy, 2));
        assert!(!first(Heavy, 1) && !first(Blocked, 1000));
    }

    #[test]
    fn fifty_clean_runs_clear_any_mark() {
        for after in [Score::blocking, Score::computing] {
            assert!(!(0..50).fold(Score(HIGHEST), |score, _| after(score, Clean)).is_marked());
        }
    }
}
