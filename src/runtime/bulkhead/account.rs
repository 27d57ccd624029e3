//! One bulkhead's threads and waiters, and which of those may go on.
//!
//! Waiters are served oldest first. One that has *begun* may also *overdraw* its bulkhead's share,
//! since it may hold the lock or the connection that the blocked threads are waiting for. But it may
//! just as well be about to block like them. So only a few runs that have got equally far may
//! overdraw together, which leaves room for one that has got further.
//!
//! A queue keeps the share full, and so the bulkhead closed, even once nothing blocks. So after many
//! clean runs it *drains*: its waiters are woken without threads, to go on where they are.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use super::Bulkhead;
use super::score::{History, Progress};
use super::share::Capacity;
use crate::sync::atomic::Ordering::Relaxed;
use crate::wait::{Ticket, WaitQueue};

/// How many kinds of progress may be overdrawing at once.
const OVERDRAFT_STEPS: usize = 5;
/// The runs that end before a queue may drain. New work can pass the waiters while it does, so a
/// bulkhead that soon closes again still serves them in order nearly all of the time.
pub(super) const RUNS_BEFORE_DRAIN: usize = if cfg!(all(test, overspill_loom)) { 1 } else { 64 };
/// The waiters that each one who leaves a draining queue wakes. The pace doubles while all goes well,
/// and few have been woken in vain if it does not.
const WAKES_PER_STEP: usize = 2;

pub(super) struct Account {
    pub(super) bulkhead: Arc<Bulkhead>,
    /// Including those given to waiters that have not come for them yet.
    pub(super) threads: usize,
    /// Of those, the ones known not to be using a CPU.
    pub(super) asleep: usize,
    /// The sockets that its running and waiting work keeps open.
    pub(super) sockets: usize,
    pub(super) queue: WaitQueue<Place>,
    /// The waiters that have begun.
    begun: BTreeSet<(Progress, Reverse<Place>)>,
    /// The runs that hold threads beyond the share.
    overdrawn: Vec<Place>,
    /// The runs in a row that have ended with waiters behind them, and left the bulkhead clean.
    ended: usize,
    /// While the queue drains, the last waiter that was woken.
    drained: Option<Place>,
}

/// A waiter's position in its queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    born: Ticket,
    ticket: Ticket,
    pub(super) progress: Progress,
    veteran: bool,
}

impl Place {
    pub(super) fn new(history: History) -> Self {
        let (progress, veteran) = (history.progress(), history.is_veteran());
        Self { born: history.born, ticket: Ticket::next(), progress, veteran }
    }
}

impl Account {
    pub(super) fn new(bulkhead: Arc<Bulkhead>) -> Self {
        let (threads, asleep, sockets, queue, begun, overdrawn, ended, drained) =
            Default::default();
        Self { bulkhead, threads, asleep, sockets, queue, begun, overdrawn, ended, drained }
    }

    pub(super) fn has_room(&self, capacity: Capacity, free: usize) -> bool {
        self.threads - self.overdrawn.len() < capacity.share(free, self.bulkhead.limits.max_threads)
            && self.has_a_core(capacity)
    }

    /// More threads would not compute any faster, and would take the CPUs from the workers.
    fn has_a_core(&self, capacity: Capacity) -> bool {
        self.threads - self.asleep < capacity.cores
            || self.bulkhead.limits.max_threads.is_some()
            || !self.bulkhead.computes()
    }

    pub(super) fn may_overdraw(&self, capacity: Capacity, free: usize, progress: Progress) -> bool {
        let step = capacity.overdraft(self.bulkhead.limits.max_threads);
        // The last step is kept for work that has just blocked, and so is the likeliest holder.
        let steps = OVERDRAFT_STEPS - usize::from(!progress.blocked);
        progress.runs > 0
            && !self.is_making_room()
            && !capacity.is_short(free)
            && self.has_a_core(capacity)
            && self.overdrawn.len() < steps * step
            && self.overdrawn.iter().filter(|other| other.progress.is_as_far_as(progress)).count()
                < step
    }

    /// The waiter that may have a thread now, and whether that is within the share.
    pub(super) fn next_waiter(&self, capacity: Capacity, free: usize) -> Option<(Place, bool)> {
        let oldest = self.queue.oldest()?;
        if self.has_room(capacity, free) {
            return (!self.is_draining()).then_some((oldest, true));
        }
        // The furthest of those whose last run blocked, and the furthest of the rest.
        let first_blocked = (Progress { blocked: true, runs: 0 }, Reverse(oldest));
        let mut furthest =
            self.begun.last().into_iter().chain(self.begun.range(..first_blocked).next_back());
        furthest.find(|it| self.may_overdraw(capacity, free, it.0)).map(|it| (it.1.0, false))
    }

    pub(super) fn is_draining(&self) -> bool {
        self.drained.is_some()
    }

    /// For a waiter that stays, and that the draining may have passed. If this is true, the caller
    /// must settle.
    pub(super) fn stop_draining(&mut self) -> bool {
        self.drained.take().is_some()
    }

    fn may_drain(&self) -> bool {
        self.ended >= RUNS_BEFORE_DRAIN && self.bulkhead.is_clean()
    }

    /// Overdrafts would inherit each freed thread, and leave no room to drain. So they pause, but only
    /// while there is a run that will either end, or be found stalled by the next sweeps.
    fn is_making_room(&self) -> bool {
        self.may_drain() && self.threads > self.asleep
    }

    /// Begins, continues or ends the draining of the queue. Each waiter in `woken` leads to another
    /// call, whether it leaves or stays, so the rest are not forgotten.
    pub(super) fn drain(&mut self, capacity: Capacity, free: usize, woken: &mut Vec<Waker>) {
        if !self.bulkhead.is_clean() {
            self.ended = 0;
        }
        if self.queue.is_empty() {
            (self.ended, self.drained) = (0, None);
        } else if !self.has_room(capacity, free) {
            self.drained = None;
            if self.threads == self.asleep {
                self.ended = 0;
            }
        } else if self.is_draining() || self.may_drain() {
            for (place, waker) in self.queue.after(self.drained).take(WAKES_PER_STEP) {
                (self.ended, self.drained) = (0, Some(place));
                woken.push(waker.clone());
            }
        }
    }

    pub(super) fn admit(&mut self, place: Place, within_share: bool) {
        self.take_thread();
        if !within_share {
            self.overdrawn.push(place);
        }
    }

    /// Takes a thread back from the run that had `place`.
    ///
    /// If that run was within the share, one that has overdrawn takes its place there. It may be
    /// blocked by now, and must not keep the next holder out. But a veteran does not, or tasks that
    /// never end would pass every thread among themselves.
    pub(super) fn release(&mut self, place: Option<Place>) {
        self.threads -= 1;
        self.ended += 1;
        let overdrawn = self.overdrawn.iter().enumerate();
        let own = overdrawn.clone().find(|&(_, &other)| Some(other) == place);
        let heir = overdrawn.filter(|(_, it)| !it.veteran).max_by_key(|(_, it)| it.progress);
        if let Some((index, _)) = own.or(heir) {
            self.overdrawn.swap_remove(index);
        }
    }

    pub(super) fn take_thread(&mut self) {
        self.threads += 1;
        self.bulkhead.charged.fetch_add(1, Relaxed);
    }

    /// Returns the waker that this one replaces.
    pub(super) fn enqueue(&mut self, place: Place, waker: Waker) -> Option<Waker> {
        if place.progress.runs > 0 {
            self.begun.insert((place.progress, Reverse(place)));
        }
        self.queue.insert(place, waker)
    }

    pub(super) fn dequeue(&mut self, place: Place) -> Option<Waker> {
        self.begun.remove(&(place.progress, Reverse(place)));
        self.queue.remove(place)
    }

    /// Updates the flags that runs read without the lock. False if the account is no longer needed.
    pub(super) fn publish(&self, capacity: Capacity, free: usize) -> bool {
        let active = self.threads > 0 || !self.queue.is_empty();
        self.bulkhead.set_load(active, active && !self.has_room(capacity, free));
        active
    }
}
