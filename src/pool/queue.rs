//! An unbounded queue with a lock at each end, so that submitters and threads rarely meet.
//!
//! Jobs go into the inbox and come out of the outbox; when the outbox is empty the two are swapped.
//! Their memory is reused, so a steady flow allocates nothing.

use std::collections::VecDeque;
use std::mem;

use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, Padded};

/// An idle queue keeps room for this many jobs, and gives the rest of a burst's memory back.
const KEPT_CAPACITY: usize = 4096;

pub(super) struct Queue<J> {
    inbox: Padded<Mutex<VecDeque<J>>>,
    /// Locked before the inbox.
    outbox: Padded<Mutex<VecDeque<J>>>,
    /// Jobs that have reached the outbox so far.
    passed: Padded<AtomicU64>,
}

impl<J> Queue<J> {
    pub(super) fn new() -> Self {
        Self { inbox: Padded::default(), outbox: Padded::default(), passed: Padded::default() }
    }

    #[inline]
    pub(super) fn push(&self, job: J) {
        self.inbox.lock().push_back(job);
    }

    pub(super) fn push_front(&self, job: J) {
        self.outbox.lock().push_front(job);
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<J> {
        let mut outbox = self.outbox.lock();
        if outbox.is_empty() {
            mem::swap(&mut *outbox, &mut *self.inbox.lock());
            self.passed.fetch_add(outbox.len() as u64, Ordering::Relaxed);
        }
        outbox.pop_front()
    }

    pub(super) fn passed(&self) -> u64 {
        self.passed.load(Ordering::Relaxed)
    }

    pub(super) fn len(&self) -> usize {
        let outbox = self.outbox.lock();
        outbox.len() + self.inbox.lock().len()
    }

    pub(super) fn trim(&self) {
        for end in [&self.inbox, &self.outbox] {
            let mut jobs = end.lock();
            if jobs.is_empty() {
                jobs.shrink_to(KEPT_CAPACITY);
            }
        }
    }
}
