use super::bounded::Pair;
use super::gate::Gate;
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

    pub(super) fn of<J: Send + 'static>(pair: &Pair<J>) -> Self {
        let Pair { main, extra, work, .. } = pair;
        let (capacity, queued) =
            (main.threads.capacity(), main.threads.queued() + extra.threads.queued());
        Self {
            capacity,
            busy: pair.unfinished().saturating_sub(queued),
            idle: main.threads.idle() + extra.threads.idle(),
            queued,
            waiting: main.gate.waiting() + extra.gate.waiting(),
            free: capacity.saturating_sub(main.gate.taken()),
            panics: work.panics.load(Ordering::Relaxed),
        }
    }
}
