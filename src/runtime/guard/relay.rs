//! Keeps a future that has a bulkhead out of the LIFO slot of a worker that then hangs.
//!
//! tokio puts the task that a poll has woken last in a slot from which no other worker can take it.
//! If a request gives a permit back and then hangs, the permit's next owner would hang with it. So
//! when one such future wakes another, the wake-up is held until the poll ends, which is when the slot
//! would be looked at. If the poll does not end, the watchdog delivers it.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::scope::is_on_worker;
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
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        ThreadRecord::with(|thread| {
            match thread.filter(|thread| thread.scope() != BulkheadId::NONE && is_on_worker()) {
                Some(thread) => {
                    thread.tokio.held_wakers.lock().push(self.0.clone());
                    thread.tokio.holds_wakers.store(true, Relaxed);
                }
                None => self.0.wake_by_ref(),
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

pub(super) fn take_held(thread: &ThreadRecord) -> Vec<Waker> {
    std::mem::take(&mut thread.tokio.held_wakers.lock())
}
