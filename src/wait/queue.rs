//! Futures that are served in order of arrival.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use crate::sync::Padded;

/// A waiter's position. Tickets are unique in the process, and a later one is greater, so those of
/// different queues can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(u64);

static NEXT: Padded<AtomicU64> = Padded(AtomicU64::new(0));

impl Ticket {
    pub(crate) fn next() -> Self {
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A first-in, first-out queue of wakers, which a waiter may leave at any time. Its owner locks it.
///
/// A waiter keeps its [`Ticket`]. So one that is woken, and finds that it must wait again, goes back
/// to its old position.
#[derive(Debug, Default)]
pub(crate) struct WaitQueue(BTreeMap<Ticket, Waker>);

impl WaitQueue {
    /// Queues `waker` under `ticket`. Returns the waker that it replaces.
    #[must_use]
    pub(crate) fn insert(&mut self, ticket: Ticket, waker: Waker) -> Option<Waker> {
        self.0.insert(ticket, waker)
    }

    /// Cancels a wait. `None` means that the waiter had already been popped: if that gave it
    /// something, the caller must pass it on.
    #[must_use]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<Waker> {
        self.0.remove(&ticket)
    }

    /// Takes out the oldest waiter.
    #[must_use]
    pub(crate) fn pop(&mut self) -> Option<(Ticket, Waker)> {
        self.0.pop_first()
    }

    /// Pops each waiter as the iterator reaches it.
    pub(crate) fn pop_all(&mut self) -> impl Iterator<Item = Waker> {
        std::iter::from_fn(|| self.pop()).map(|(_, waker)| waker)
    }

    pub(crate) fn contains(&self, ticket: Ticket) -> bool {
        self.0.contains_key(&ticket)
    }

    pub(crate) fn oldest(&self) -> Option<Ticket> {
        self.0.keys().next().copied()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_leave_in_order_and_one_that_waits_again_keeps_its_position() {
        let (mut queue, waker) = (WaitQueue::default(), || Waker::noop().clone());
        let [first, second, third] = [(); 3].map(|()| Ticket::next());
        for ticket in [first, second, third] {
            assert!(queue.insert(ticket, waker()).is_none());
        }
        assert!(queue.insert(third, waker()).is_some());
        assert!(queue.remove(second).is_some());

        assert_eq!(queue.pop().unwrap().0, first);
        assert!(queue.remove(first).is_none());
        assert!(queue.insert(first, waker()).is_none());
        assert_eq!((queue.oldest(), queue.len()), (Some(first), 2));
        assert_eq!(queue.pop_all().count(), 2);
        assert!(queue.is_empty());
    }
}
