//! Lets either a connection's thread or its companion task drive it, and never both.
//!
//! Whoever drives takes the connection out of a slot, so no mutex is held around the handler. If the
//! slot is empty the thread waits. The task must not block, so it sets `drive_again` instead, and
//! the thread repeats its step on the task's behalf.

use std::mem;
use std::task::Waker;

use crate::sync::{Condvar, Mutex};

pub(super) struct DriveLock<C> {
    slot: Mutex<Slot<C>>,
    /// Signalled for the thread, when the task has done something.
    changed: Condvar,
}

struct Slot<C> {
    /// `None` while it is being driven, and after it has ended.
    connection: Option<C>,
    /// The task's waker, stored by its first poll. The thread polls the connection with it too.
    task: Option<Waker>,
    /// The thread has had the connection. It goes first, so that the handler is made and opened there.
    opened: bool,
    wants_input: bool,
    /// The task was woken while the thread was driving.
    drive_again: bool,
    /// The connection has ended, or its task has been cancelled.
    over: bool,
}

impl<C> DriveLock<C> {
    pub(super) fn new(connection: C) -> Self {
        let (task, opened, wants_input, drive_again, over) = Default::default();
        let slot =
            Slot { connection: Some(connection), task, opened, wants_input, drive_again, over };
        Self { slot: Mutex::new(slot), changed: Condvar::default() }
    }

    /// Takes the connection for the thread's first drive, once the task has been polled. `None` if the
    /// task was cancelled first.
    pub(super) fn first(&self) -> Option<(C, Waker)> {
        let started = |slot: &Slot<C>| slot.over || slot.task.is_some();
        let mut slot = self.changed.wait_until(self.slot.lock(), None, started);
        slot.opened = true;
        slot.connection.take().zip(slot.task.take())
    }

    /// Waits until the connection is in the slot and wants input. False if it is over.
    pub(super) fn await_demand(&self) -> bool {
        let wanted = |slot: &Slot<C>| slot.over || slot.connection.is_some() && slot.wants_input;
        !self.changed.wait_until(self.slot.lock(), None, wanted).over
    }

    /// Waits until the connection is in the slot and wants input, and takes it. With `urgent`, it need
    /// not want input, and the flag that is returned says whether it does. `None` if it is over.
    pub(super) fn take_for_thread(&self, urgent: bool) -> Option<(C, bool)> {
        let free =
            |slot: &Slot<C>| slot.over || slot.connection.is_some() && (slot.wants_input || urgent);
        let mut slot = self.changed.wait_until(self.slot.lock(), None, free);
        Some((slot.connection.take()?, slot.wants_input))
    }

    /// Takes the connection for the task, if it is free. Call [`notify`](Self::notify) after driving it.
    pub(super) fn take_for_task(&self, task: &Waker) -> Option<C> {
        let mut slot = self.slot.lock();
        if !slot.opened {
            slot.task = Some(task.clone());
            self.notify();
            return None;
        }
        slot.drive_again = slot.connection.is_none();
        slot.connection.take()
    }

    pub(super) fn notify(&self) {
        self.changed.notify_all();
    }

    /// Calls `step`, again whenever the task was woken meanwhile, and puts the connection back.
    ///
    /// `step` returns whether the connection wants input, or `None` if it has ended. A connection that
    /// has ended or been cancelled is returned, for the caller to finish.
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
            if !mem::take(&mut slot.drive_again) {
                (slot.connection, slot.wants_input) = (Some(connection), wants_input == Some(true));
                return None;
            }
        }
    }

    /// Stops all driving, and returns the connection. If it is being driven, `drive` returns it instead.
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
    fn a_wake_while_the_thread_drives_is_acted_on_and_the_thread_goes_on() {
        model(|| {
            // The connection is paused until it sees the news.
            let (lock, news) = (Arc::new(DriveLock::new(())), Arc::new(AtomicBool::new(false)));
            lock.take_for_task(Waker::noop());
            let (connection, _) = lock.first().unwrap();
            let (shared, sent) = (lock.clone(), news.clone());
            thread::spawn(move || {
                sent.store(true, Relaxed);
                if let Some(connection) = shared.take_for_task(Waker::noop()) {
                    shared.drive(connection, |()| Some(sent.load(Relaxed)));
                    shared.notify();
                }
            });
            lock.drive(connection, |()| Some(news.load(Relaxed)));
            assert!(lock.await_demand());
        });
    }

    #[test]
    fn a_cancelled_connection_is_ended_once_and_its_thread_released() {
        model(|| {
            let lock = Arc::new(DriveLock::new(()));
            let shared = lock.clone();
            let thread = thread::spawn(move || {
                let (connection, _) = shared.first()?;
                let ended = shared.drive(connection, |()| Some(false));
                assert!(!shared.await_demand());
                ended
            });
            lock.take_for_task(Waker::noop());
            assert!(lock.cancel().xor(thread.join().unwrap()).is_some());
        });
    }
}
