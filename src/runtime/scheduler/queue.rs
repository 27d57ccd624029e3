//! A worker's run queue, and the flag by which new work finds the worker asleep.
//!
//! The holder raises `asleep` and *then* looks for work, under the lock that guards that work: this
//! queue's, or the timers'. Everyone else adds work under that lock and *then* checks the flag.
//! Whoever locks second sees what the first one did, so the flag needs no ordering of its own.

use std::collections::VecDeque;

use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// A drained queue keeps room for this many jobs, and gives the rest of a burst's memory back.
const KEPT_CAPACITY: usize = 16 * 1024;
/// The most that a thief takes at once, which bounds how long it holds its victim's lock.
const MOST_STOLEN: usize = 128;

pub(crate) struct RunQueue<T> {
    state: Mutex<State<T>>,
    /// A copy of the length, so that thieves and the watchdog can look without locking.
    len: AtomicUsize,
    /// Only ever swapped: loom does not order a plain store against a swap on another thread.
    asleep: AtomicBool,
}

struct State<T> {
    jobs: VecDeque<T>,
    closed: bool,
}

impl<T> RunQueue<T> {
    pub(crate) fn new() -> Self {
        Self {
            state: Mutex::new(State { jobs: VecDeque::new(), closed: false }),
            len: AtomicUsize::new(0),
            asleep: AtomicBool::new(false),
        }
    }

    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.len.store(state.jobs.len(), Ordering::Relaxed);
        result
    }

    /// Gives the job back if the worker has stopped. Follow with [`take_asleep`](Self::take_asleep).
    #[inline]
    pub(crate) fn push(&self, job: T) -> Result<(), T> {
        self.change(|state| {
            if state.closed {
                return Err(job);
            }
            state.jobs.push_back(job);
            Ok(())
        })
    }

    /// As [`push`](Self::push), ahead of every other job.
    pub(crate) fn push_front(&self, job: T) -> Result<(), T> {
        self.change(|state| {
            if state.closed {
                return Err(job);
            }
            state.jobs.push_front(job);
            Ok(())
        })
    }

    /// For the holder, which is awake.
    #[inline]
    pub(crate) fn extend(&self, jobs: impl Iterator<Item = T>) {
        self.change(|state| state.jobs.extend(jobs));
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.change(|state| state.jobs.pop_front())
    }

    /// Takes the older half.
    fn steal(&self) -> Vec<T> {
        self.change(|state| {
            let count = state.jobs.len().div_ceil(2).min(MOST_STOLEN);
            state.jobs.drain(..count).collect()
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Raises the flag. True if there is no job here and none to steal, so that the holder may sleep.
    pub(crate) fn prepare_to_sleep<'a>(&self, siblings: impl Iterator<Item = &'a Self>) -> bool
    where
        T: 'a,
    {
        self.asleep.swap(true, Ordering::Relaxed);
        let mut state = self.state.lock();
        if state.jobs.is_empty() && state.jobs.capacity() > KEPT_CAPACITY {
            state.jobs = VecDeque::new();
        }
        let empty = state.jobs.is_empty();
        drop(state);
        empty
            && siblings.filter(|sibling| sibling.len() > 0).all(|sibling| {
                self.extend(sibling.steal().into_iter());
                self.len() == 0
            })
    }

    pub(crate) fn woke(&self) {
        self.asleep.swap(false, Ordering::Relaxed);
    }

    /// Lowers the flag. True if the caller is the one who must interrupt the poll.
    #[inline]
    #[must_use]
    pub(crate) fn take_asleep(&self) -> bool {
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }

    /// Refuses all later jobs, provided that none is queued.
    pub(crate) fn close_if_empty(&self) -> bool {
        self.change(|state| {
            state.closed = state.jobs.is_empty();
            state.closed
        })
    }
}
