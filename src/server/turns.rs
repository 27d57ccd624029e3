//! How a connection's thread and its companion task take turns with it.
//!
//! Whoever drives takes the connection out of the slot, so no lock is held around the handler. The
//! thread waits for its turn; the task never does, and leaves word to drive again instead.

use std::mem;
use std::task::Waker;

use crate::sync::{Condvar, Mutex};

pub(super) struct Turns<C> {
    slot: Mutex<Slot<C>>,
    /// Signalled for the thread, when the task has done something.
    changed: Condvar,
}

struct Slot<C> {
    /// Out while it is being driven, and after its end.
    connection: Option<C>,
    /// Left by the task's first poll, for the thread to drive with.
    task: Option<Waker>,
    /// The thread takes the first turn, so that the handler is made and opened there.
    opened: bool,
    wants_input: bool,
    /// The task was woken while the connection was out.
    again: bool,
    /// The connection has ended, or its task has been cancelled.
    over: bool,
}

impl<C> Turns<C> {
    pub(super) fn new(connection: C) -> Self {
        let (task, opened, wants_input, again, over) = Default::default();
        let slot = Slot { connection: Some(connection), task, opened, wants_input, again, over };
        Self { slot: Mutex::new(slot), changed: Condvar::default() }
    }

    /// The thread's first turn, once the task has run. `None` if that was cancelled first.
    pub(super) fn first(&self) -> Option<(C, Waker)> {
        let started = |slot: &Slot<C>| slot.over || slot.task.is_some();
        let mut slot = self.changed.wait_until(self.slot.lock(), None, started);
        slot.opened = true;
        slot.connection.take().zip(slot.task.take())
    }

    /// Waits until the connection is in the slot and wants input. False if it is over.
    pub(super) fn await_hunger(&self) -> bool {
        let hungry = |slot: &Slot<C>| slot.over || slot.connection.is_some() && slot.wants_input;
        !self.changed.wait_until(self.slot.lock(), None, hungry).over
    }

    /// The thread's turn, once the connection wants input or, if `urgent`, is merely in the slot.
    /// Also says which. `None` if it is over.
    pub(super) fn take_for_thread(&self, urgent: bool) -> Option<(C, bool)> {
        let free =
            |slot: &Slot<C>| slot.over || slot.connection.is_some() && (slot.wants_input || urgent);
        let mut slot = self.changed.wait_until(self.slot.lock(), None, free);
        Some((slot.connection.take()?, slot.wants_input))
    }

    /// The task's turn, if it can have one now. Follow that with [`notify`](Self::notify).
    pub(super) fn take_for_task(&self, task: &Waker) -> Option<C> {
        let mut slot = self.slot.lock();
        if !slot.opened {
            slot.task = Some(task.clone());
            self.notify();
            return None;
        }
        slot.again = slot.connection.is_none();
        slot.connection.take()
    }

    pub(super) fn notify(&self) {
        self.changed.notify_all();
    }

    /// Calls `step` until nobody has asked for more, and puts the connection back. `step` says whether
    /// it wants input, or `None` at its end. If it is over, it comes back for the caller to end.
    pub(super) fn drive(
        &self,
        mut connection: C,
        mut step: impl FnMut(&mut C) -> Option<bool>,
    ) -> Option<C> {
        loop {
            let wants_input = step(&mut connection);
            let mut slot = self.slot.lock();
            slot.over |= wants_input.is_none();
            if slot.over {
                return Some(connection);
            }
            if !mem::take(&mut slot.again) {
                (slot.connection, slot.wants_input) = (Some(connection), wants_input == Some(true));
                return None;
            }
        }
    }

    /// Ends the turns. If the connection is out, whoever has it gets it back from `drive`.
    pub(super) fn cancel(&self) -> Option<C> {
        let mut slot = self.slot.lock();
        (slot.over, slot.task) = (true, None);
        self.notify();
        slot.connection.take()
    }

    pub(super) fn is_over(&self) -> bool {
        self.slot.lock().over
    }
}

#[cfg(all(test, overspill_loom))]
mod models {
    use std::sync::Arc;

    use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use loom::thread;

    use super::*;
    use crate::sync::model;

    #[test]
    fn a_wake_during_the_threads_turn_is_acted_on_and_the_thread_goes_on() {
        model(|| {
            // The connection is paused until it sees the news.
            let (turns, news) = (Arc::new(Turns::new(())), Arc::new(AtomicBool::new(false)));
            turns.take_for_task(Waker::noop());
            let (connection, _) = turns.first().unwrap();
            let (shared, sent) = (turns.clone(), news.clone());
            thread::spawn(move || {
                sent.store(true, Relaxed);
                if let Some(connection) = shared.take_for_task(Waker::noop()) {
                    shared.drive(connection, |()| Some(sent.load(Relaxed)));
                    shared.notify();
                }
            });
            turns.drive(connection, |()| Some(news.load(Relaxed)));
            assert!(turns.await_hunger());
        });
    }

    #[test]
    fn a_cancelled_connection_is_ended_once_and_its_thread_released() {
        model(|| {
            let turns = Arc::new(Turns::new(()));
            let shared = turns.clone();
            let thread = thread::spawn(move || {
                let (connection, _) = shared.first()?;
                let ended = shared.drive(connection, |()| Some(false));
                assert!(!shared.await_hunger());
                ended
            });
            turns.take_for_task(Waker::noop());
            assert!(turns.cancel().xor(thread.join().unwrap()).is_some());
        });
    }
}
