use super::gate::Gate;
use super::shift::Shifts;
use crate::sync::atomic::Ordering;

/// A snapshot of a pool. The counts are read one after another, so they need not add up exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The most tasks that run at once, not counting temporary or priority threads.
    pub capacity: usize,
    /// Tasks that are running, those on temporary or priority threads included.
    pub busy: usize,
    /// Threads that are waiting for work.
    pub idle: usize,
    /// Tasks that were accepted, and have not started.
    pub queued: usize,
    /// Submitters that are waiting for room.
    pub waiting: usize,
    /// How much of the capacity is unused.
    pub free: usize,
    /// Panics so far in submitted tasks. A spawned task's goes to its `JoinHandle` instead.
    pub panics: u64,
}

impl Stats {
    /// Of a pool that starts whatever its gate admits.
    pub(crate) fn of_gate(gate: &Gate) -> Self {
        let (capacity, busy) = (gate.limit(), gate.taken());
        Self {
            capacity,
            busy,
            waiting: gate.waiting(),
            free: capacity.saturating_sub(busy),
            ..Self::default()
        }
    }

    pub(super) fn of<J: Send + 'static>(shifts: &Shifts<J>) -> Self {
        let Shifts { main, extra, work } = shifts;
        let (capacity, queued) = (main.crew.capacity(), main.crew.queued() + extra.crew.queued());
        Self {
            capacity,
            busy: shifts.unfinished().saturating_sub(queued),
            idle: main.crew.idle() + extra.crew.idle(),
            queued,
            waiting: main.gate.waiting() + extra.gate.waiting(),
            free: capacity.saturating_sub(main.gate.taken()),
            panics: work.panics.load(Ordering::Relaxed),
        }
    }
}
