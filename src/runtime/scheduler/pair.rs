//! The two threads that wait for a worker's events, and which of them holds the worker.
//!
//! The kernel gives an event to whichever began to wait last, so neither has a fixed role. A holder
//! with nothing to do leaves the worker *vacant*. The thread that wakes and finds it so is the next
//! holder; one that finds it held is the [standby](super::standby).
//!
//! The holder's last look for work and its leaving are one step, under the lock here. So a standby
//! that has taken an event or an interrupt knows that the holder will look once more.
//!
//! Where a worker has no standby, the pair has one thread.

use std::time::Instant;

use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::{Condvar, Mutex};

/// Each thread is described by a `T`.
pub(crate) struct Pair<T> {
    state: Mutex<State>,
    closing: Condvar,
    /// Apart from `state`, so that the watchdog never waits for a delivery.
    threads: Mutex<[Option<T>; 2]>,
    /// The side of the last thread to hold the worker. Relaxed: its first run publishes it.
    holder: AtomicBool,
}

#[derive(Default)]
struct State {
    vacant: bool,
    closed: bool,
}

/// A thread's place in its pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Side(bool);

impl Side {
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Holder,
    Standby,
}

impl<T: Clone> Pair<T> {
    pub(crate) fn new() -> Self {
        Self {
            state: Mutex::default(),
            closing: Condvar::default(),
            threads: Mutex::new([None, None]),
            holder: AtomicBool::new(false),
        }
    }

    /// Puts the calling thread in the place of whichever had that role.
    pub(crate) fn join(&self, role: Role, thread: T) -> Side {
        let side = Side(self.holder.load(Relaxed) ^ (role == Role::Standby));
        self.threads.lock()[side.index()] = Some(thread);
        side
    }

    pub(crate) fn holder(&self) -> Option<(Side, T)> {
        let (threads, side) = (self.threads.lock(), Side(self.holder.load(Relaxed)));
        Some((side, threads[side.index()].clone()?))
    }

    /// By the index of their sides.
    pub(crate) fn threads(&self) -> [Option<T>; 2] {
        self.threads.lock().clone()
    }

    /// For the holder, which must wait for events and [`arrive`](Self::arrive) if it does leave.
    #[inline]
    pub(crate) fn vacate_if(&self, is_idle: impl FnOnce() -> bool) -> bool {
        let mut state = self.state.lock();
        state.vacant = is_idle();
        state.vacant
    }

    /// For a thread that has woken, which must `deliver` its events here.
    #[inline]
    pub(crate) fn arrive(&self, side: Side, deliver: impl FnOnce(Role)) {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.vacant) {
            self.holder.store(side.0, Relaxed);
            deliver(Role::Holder);
        } else if !state.closed {
            deliver(Role::Standby);
        }
    }

    /// For a standby that has taken the seat. The next standby to join has the old holder's side.
    pub(crate) fn take_over(&self, side: Side) {
        self.holder.store(side.0, Relaxed);
    }

    /// Has the standby sleep, away from the events, until `deadline` or the pair is closed.
    pub(crate) fn rest(&self, deadline: Instant) {
        drop(self.closing.wait_until(self.state.lock(), Some(deadline), |state| state.closed));
    }

    /// From now on the standby delivers nothing, so the holder may close its queue.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.closing.notify_all();
    }
}
