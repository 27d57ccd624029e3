//! The tasks of a closed bulkhead that are being dropped on workers.
//!
//! A cancelled task does not wait for a thread. But its destructors can block like the rest of it, so
//! only a few are dropped at a time, and the others take turns.

use std::sync::Arc;
use std::task::Waker;

use super::Bulkhead;
use crate::sync::Mutex;
use crate::wait::{Ticket, WaitQueue};

#[derive(Default)]
pub(crate) struct Cancelling(Mutex<State>);

#[derive(Default)]
struct State {
    running: usize,
    waiting: WaitQueue,
}

/// One task's turn, or its place in the queue for one. Dropping it wakes the next.
pub(crate) struct Turn {
    bulkhead: Arc<Bulkhead>,
    ticket: Ticket,
    has_come: bool,
}

impl Turn {
    pub(crate) fn new(bulkhead: &Arc<Bulkhead>) -> Self {
        Self { bulkhead: bulkhead.clone(), ticket: Ticket::next(), has_come: false }
    }

    /// True if fewer than `most` are being dropped. If not, `task` is woken when one has been.
    pub(crate) fn poll(&mut self, most: usize, task: &Waker) -> bool {
        let mut state = self.bulkhead.cancelling.0.lock();
        self.has_come = state.running < most;
        state.running += usize::from(self.has_come);
        let waiting = &mut state.waiting;
        let replaced = match self.has_come {
            true => waiting.remove(self.ticket),
            false => waiting.insert(self.ticket, task.clone()),
        };
        drop((state, replaced));
        self.has_come
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.bulkhead.cancelling.0.lock();
        state.running -= usize::from(self.has_come);
        let (own, next) = (state.waiting.remove(self.ticket), state.waiting.pop());
        drop((state, own));
        next.into_iter().for_each(|(_, task)| task.wake());
    }
}
