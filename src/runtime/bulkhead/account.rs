//! One bulkhead's threads and waiters, and whether it has room for one more.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::health::Load;
use super::share::Capacity;
use super::{Bulkhead, BulkheadId};
use crate::runtime::tuning::{ENDLESS, EXPECTED_PER_SWEEP};
use crate::wait::{Ticket, WaitQueue};

pub(super) struct Account {
    bulkhead: Arc<Bulkhead>,
    pub(super) threads: usize,
    /// Of those, the ones that may be computing.
    pub(super) computing: usize,
    /// What the work that has entered since the last sweep, and then awaited, is likely to compute.
    pub(super) expected: Duration,
    /// The waiters that have begun, and those that have not.
    begun: WaitQueue,
    new: WaitQueue,
    /// The waiters that have been called since the last sweep, and have not come yet.
    pub(super) called: BTreeSet<Ticket>,
    /// When new work last got in.
    last_entry: Instant,
    /// Tasks that loop for ever would keep the entrance shut, so the oldest waiter may pass.
    is_starving: bool,
    /// Its entry in admission's line.
    pub(super) place: Option<(Bound, usize, BulkheadId)>,
}

/// Which of [`Capacity`]'s limits a waiter is under.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bound {
    Ceiling,
    Share,
}

impl Bound {
    pub(super) fn threads(self, capacity: Capacity, used: usize) -> usize {
        match self {
            Self::Ceiling => capacity.ceiling(used),
            Self::Share => capacity.share(used),
        }
    }
}

impl Account {
    pub(super) fn new(bulkhead: Arc<Bulkhead>) -> Self {
        Self {
            bulkhead,
            threads: 0,
            computing: 0,
            expected: Duration::ZERO,
            begun: WaitQueue::default(),
            new: WaitQueue::default(),
            called: BTreeSet::new(),
            last_entry: Instant::now(),
            is_starving: false,
            place: None,
        }
    }

    pub(super) fn queue(&mut self, has_begun: bool) -> &mut WaitQueue {
        if has_begun { &mut self.begun } else { &mut self.new }
    }

    pub(super) fn waiting(&self) -> usize {
        self.begun.len() + self.new.len() + self.called.len()
    }

    /// The threads that it holds, or has called a waiter for.
    pub(super) fn claims(&self) -> usize {
        self.threads + self.called.len()
    }

    /// Whether it may have one more thread, beside `promised` more. All bulkheads have `used`.
    pub(super) fn has_room(
        &self,
        has_begun: bool,
        promised: usize,
        capacity: Capacity,
        used: usize,
    ) -> bool {
        let bound = self.bound(has_begun, promised, capacity);
        bound.is_some_and(|bound| self.threads + promised < bound.threads(capacity, used))
    }

    /// Whether a newcomer may have a thread now. It passes nobody who waits.
    pub(super) fn lets_in(&self, has_begun: bool, capacity: Capacity, used: usize) -> bool {
        self.begun.is_empty()
            && (has_begun || self.new.is_empty())
            && self.has_room(has_begun, self.called.len(), capacity, used)
    }

    /// The bound on its next waiter. `None` if there is none, or that must wait in any case.
    pub(super) fn next_bound(&self, capacity: Capacity) -> Option<Bound> {
        if self.begun.is_empty() && self.new.is_empty() {
            return None;
        }
        self.bound(!self.begun.is_empty(), self.called.len(), capacity)
    }

    /// `None` if it is at a limit of its own. The user's takes the place of the share.
    fn bound(&self, has_begun: bool, promised: usize, capacity: Capacity) -> Option<Bound> {
        if has_begun || self.is_starving && promised == 0 {
            return Some(Bound::Ceiling);
        }
        if let Some(limit) = self.bulkhead.limits.max_threads {
            return (self.threads + promised < limit).then_some(Bound::Ceiling);
        }
        // More threads than cores would not compute any faster, and would take the CPUs from the workers.
        let has_a_core = self.computing + promised < capacity.cores
            && self.expected < EXPECTED_PER_SWEEP.saturating_mul(capacity.cores as u32);
        (has_a_core || !self.bulkhead.health.get().computes()).then_some(Bound::Share)
    }

    /// For new work that has been given a thread.
    pub(super) fn note_entry(&mut self) {
        (self.last_entry, self.is_starving) = (Instant::now(), false);
    }

    pub(super) fn take_thread_back(&mut self, was_computing: bool) {
        self.threads -= 1;
        self.computing -= usize::from(was_computing);
        if !self.new.is_empty() && self.last_entry.elapsed() >= ENDLESS {
            self.is_starving = true;
        }
    }

    pub(super) fn call_next(&mut self) -> Waker {
        let (ticket, waker) = self.begun.pop().or_else(|| self.new.pop()).expect("one waits");
        self.called.insert(ticket);
        waker
    }

    /// Updates what its runs read without the lock. False if the account is no longer needed.
    pub(super) fn publish(&self, capacity: Capacity, used: usize) -> bool {
        let is_needed = self.threads + self.waiting() > 0 || !self.expected.is_zero();
        let load = if !is_needed || self.lets_in(false, capacity, used) {
            Load::OPEN
        } else if self.lets_in(true, capacity, used) {
            Load::FULL
        } else {
            Load::AT_CAP
        };
        self.bulkhead.health.set_load(load);
        is_needed
    }
}
