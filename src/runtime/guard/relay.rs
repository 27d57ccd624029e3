//! Keeps a future that has a bulkhead from being stranded on a worker that then hangs. tokio has two
//! places from which no other worker can take a task:
//!
//! - The LIFO slot, for the task that a poll has woken last. If a request gives a permit back and then
//!   hangs, the permit's next owner would hang with it. So when one such future wakes another, the
//!   wake-up is held until the poll ends. If the poll does not end, the watchdog delivers it.
//! - The list of tasks that have yielded, or used up their budget. We cannot see who is on it, so the
//!   watchdog wakes every such future that the worker has left pending since the list was last emptied.
//!
//! The future's waker is its task's with another vtable, so that it costs no allocation.
#![expect(unsafe_code, reason = "std has no safe way to give a waker another vtable")]

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::scope::{is_on_worker, may_be_on_worker_again};
use super::with_local;
use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::sync::atomic::Ordering::Relaxed;

/// The vtable of the wakers of tokio's tasks.
static TOKIO: OnceLock<&RawWakerVTable> = OnceLock::new();
/// A relay's data is that of a waker with [`TOKIO`], which it owns or borrows in that one's place.
///
/// Runtimes take these in turn, since a wake-up for another runtime's task need not be held.
static RELAYS: [RawWakerVTable; 4] = [vtable::<1>(), vtable::<2>(), vtable::<3>(), vtable::<4>()];

const fn vtable<const RELAY: usize>() -> RawWakerVTable {
    RawWakerVTable::new(clone::<RELAY>, wake::<RELAY>, wake_by_ref::<RELAY>, release)
}

/// The relay for a new runtime: its index in [`RELAYS`], plus one.
pub(super) fn next() -> usize {
    static RUNTIMES: AtomicUsize = AtomicUsize::new(0);
    RUNTIMES.fetch_add(1, Relaxed) % RELAYS.len() + 1
}

/// The waker that a future is given for one poll.
pub(crate) struct Relay<'a> {
    task: &'a Waker,
    /// `None` if the task's own waker is used.
    relayed: Option<(ManuallyDrop<Waker>, &'a ThreadRecord)>,
}

/// Call it with the waker of one of tokio's tasks. Until then nothing is relayed.
pub(super) fn learn(task: &Waker) {
    TOKIO.get_or_init(|| task.vtable());
}

#[inline]
fn is_tokios(waker: &Waker) -> bool {
    TOKIO.get().is_some_and(|&tokio| ptr::eq(waker.vtable(), tokio))
}

impl<'a> Relay<'a> {
    /// `thread` is given if it is one of tokio's.
    #[inline]
    pub(crate) fn new(thread: Option<&'a Arc<ThreadRecord>>, task: &'a Waker) -> Self {
        let relayed = thread.filter(|_| is_tokios(task)).and_then(|thread| {
            let vtable = RELAYS.get(thread.tokio.relay.load(Relaxed).wrapping_sub(1))?;
            // SAFETY: the data is as a relay needs it. This borrows it from `task`, and is never dropped.
            Some((ManuallyDrop::new(unsafe { Waker::new(task.data(), vtable) }), &**thread))
        });
        Self { task, relayed }
    }

    #[inline]
    pub(crate) fn waker(&self) -> &Waker {
        self.relayed.as_ref().map_or(self.task, |(relay, _)| relay)
    }

    /// Call it after each poll that is pending.
    #[inline]
    pub(crate) fn note_pending(&self) {
        let Some((_, thread)) = self.relayed.as_ref().filter(|_| is_on_worker()) else { return };
        let (task, [last, before]) = (self.task.data().addr(), &thread.tokio.last_pending);
        if last.load(Relaxed) != task && before.load(Relaxed) != task {
            add_pending(thread, self.task);
        }
    }
}

fn add_pending(thread: &ThreadRecord, task: &Waker) {
    let (mut pending, [last, before]) = (thread.tokio.pending.lock(), &thread.tokio.last_pending);
    pending.push(task.clone());
    before.store(last.load(Relaxed), Relaxed);
    last.store(task.data().addr(), Relaxed);
}

/// The task's waker, which the relay with this data stands for.
///
/// # Safety
/// The data must be a relay's. Only the relay's owner may drop the result.
unsafe fn task_of(data: *const ()) -> ManuallyDrop<Waker> {
    let tokio = TOKIO.get().expect("a relay has been made");
    // SAFETY: a relay's data is that of a waker with this vtable.
    ManuallyDrop::new(unsafe { Waker::new(data, tokio) })
}

unsafe fn clone<const RELAY: usize>(data: *const ()) -> RawWaker {
    // SAFETY: this is a relay's method, and the relay is borrowed.
    let clone = ManuallyDrop::new(Waker::clone(&*unsafe { task_of(data) }));
    RawWaker::new(clone.data(), if is_tokios(&clone) { &RELAYS[RELAY - 1] } else { clone.vtable() })
}

unsafe fn wake<const RELAY: usize>(data: *const ()) {
    // SAFETY: this is a relay's method, which consumes the relay.
    let task = ManuallyDrop::into_inner(unsafe { task_of(data) });
    deliver(RELAY, task, |task| task, Waker::wake);
}

unsafe fn wake_by_ref<const RELAY: usize>(data: *const ()) {
    // SAFETY: this is a relay's method, and the relay is borrowed.
    deliver(RELAY, &*unsafe { task_of(data) }, Waker::clone, Waker::wake_by_ref);
}

unsafe fn release(data: *const ()) {
    // SAFETY: this is a relay's method, which consumes the relay.
    drop(ManuallyDrop::into_inner(unsafe { task_of(data) }));
}

#[inline]
fn deliver<T>(relay: usize, task: T, keep: impl FnOnce(T) -> Waker, wake: impl FnOnce(T)) {
    ThreadRecord::with(|thread| {
        let thread = thread
            .filter(|it| it.scope() != BulkheadId::NONE && it.tokio.relay.load(Relaxed) == relay);
        if let Some(thread) = thread.filter(|it| is_on_worker() && !it.is_away()) {
            thread.tokio.held_wakers.lock().push(keep(task));
            thread.tokio.holds_wakers.store(true, Relaxed);
            return;
        }
        wake(task);
        if thread.is_some() && (is_on_worker() || may_be_on_worker_again()) {
            // This thread has stalled, or the watchdog does not watch it now. A new task pushes that one out of the slot.
            with_local(|local| local.guard.send_scout());
        }
    });
}

/// For the thread itself, once it holds no more wake-ups back.
#[inline(always)]
pub(super) fn release_own(thread: &ThreadRecord) {
    #[inline(never)]
    fn release(thread: &ThreadRecord) {
        thread.tokio.holds_wakers.store(false, Relaxed);
        thread.tokio.held_wakers.lock().drain(..).for_each(Waker::wake);
    }
    if thread.tokio.holds_wakers.load(Relaxed) {
        release(thread);
    }
}

/// For a thread whose worker is emptying its list of the tasks that have yielded.
pub(super) fn forget_pending(thread: &ThreadRecord) {
    drain_pending(thread, drop);
}

/// For the watchdog: wakes all that may be stranded on a thread that does not move. These wakers are
/// tokio's, so they run nobody else's code.
pub(super) fn wake_stranded(thread: &ThreadRecord) {
    let mut wakers = std::mem::take(&mut *thread.tokio.held_wakers.lock());
    drain_pending(thread, |waker| wakers.push(waker));
    wakers.into_iter().for_each(Waker::wake);
}

fn drain_pending(thread: &ThreadRecord, each: impl FnMut(Waker)) {
    let mut pending = thread.tokio.pending.lock();
    for address in &thread.tokio.last_pending {
        address.store(0, Relaxed);
    }
    pending.drain(..).for_each(each);
}
