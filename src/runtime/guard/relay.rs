//! Keeps a future that has a bulkhead from being stranded on a worker that then hangs. tokio has two
//! places from which no other worker can take a task:
//!
//! - The LIFO slot, for the task that a poll has woken last. If a request gives a permit back and then
//!   hangs, the permit's next owner would hang with it. So when one such future wakes another, the
//!   wake-up is held until the poll ends. If the poll does not end, the watchdog delivers it.
//! - The list of tasks that have yielded, or used up their budget. We cannot see who is on it, so the
//!   watchdog wakes every such future that the worker has left pending since the list was last emptied.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::scope::{is_on_worker, may_be_on_worker_again};
use super::with_local;
use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::sync::atomic::Ordering::Relaxed;

/// The waker that a future is given on tokio's threads.
#[derive(Default)]
pub(crate) struct Relay(Option<(Arc<Task>, Waker)>);

/// The waker of the task that polls it.
struct Task(Waker);

impl Relay {
    #[inline]
    pub(crate) fn waker<'a>(&'a mut self, is_wanted: bool, task: &'a Waker) -> &'a Waker {
        if !is_wanted {
            return task;
        }
        self.0.take_if(|(known, _)| !known.0.will_wake(task));
        let (_, waker) = self.0.get_or_insert_with(|| {
            let task = Arc::new(Task(task.clone()));
            (task.clone(), Waker::from(task))
        });
        waker
    }

    /// Call it after each poll that is pending.
    #[inline]
    pub(crate) fn note_pending(&self) {
        let Some((task, _)) = self.0.as_ref().filter(|_| is_on_worker()) else { return };
        ThreadRecord::with(|thread| {
            if let Some(thread) = thread {
                thread.tokio.pending.lock().push(task.0.clone());
            }
        });
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        ThreadRecord::with(|thread| {
            let thread = thread.filter(|thread| thread.scope() != BulkheadId::NONE);
            if let Some(thread) = thread.filter(|_| is_on_worker()) {
                thread.tokio.held_wakers.lock().push(self.0.clone());
                thread.tokio.holds_wakers.store(true, Relaxed);
                return;
            }
            self.0.wake_by_ref();
            if thread.is_some() && may_be_on_worker_again() {
                // The watchdog does not watch this thread now. A new task pushes that one out of the slot.
                with_local(|local| local.guard.send_scout());
            }
        });
    }
}

/// For the thread itself.
#[inline]
pub(super) fn release_own(thread: &ThreadRecord) {
    if thread.tokio.holds_wakers.load(Relaxed) {
        thread.tokio.holds_wakers.store(false, Relaxed);
        crate::wait::wake_all(take_held(thread));
    }
}

fn take_held(thread: &ThreadRecord) -> Vec<Waker> {
    std::mem::take(&mut thread.tokio.held_wakers.lock())
}

/// For a thread whose worker is emptying its list of the tasks that have yielded.
pub(super) fn forget_pending(thread: &ThreadRecord) {
    thread.tokio.pending.lock().clear();
}

/// For the watchdog: the wakers of all that may be stranded on a thread that does not move.
pub(super) fn take_stranded(thread: &ThreadRecord) -> Vec<Waker> {
    let mut wakers = take_held(thread);
    wakers.append(&mut thread.tokio.pending.lock());
    wakers
}
