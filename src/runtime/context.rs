//! What the current thread knows: its runtime, the worker that it holds, and the task that it runs.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

pub(crate) use super::scheduler::holder::WorkerContext;
use super::scheduler::worker::Worker;
use super::shared::Shared;
use super::{Handle, running};
use crate::clock::{self, Clock};

thread_local! {
    /// In an `Rc`, so that no borrow lasts while user code, which may enter another, runs.
    static RUNTIME: RefCell<Option<Rc<Handle>>> = const { RefCell::new(None) };
    /// Its holder clears it. `ManuallyDrop` spares each use the check for a thread-local's destructor.
    static WORKER: Cell<ManuallyDrop<Option<Rc<WorkerContext>>>> = const { Cell::new(ManuallyDrop::new(None)) };
    /// The running task has asked to change bulkheads, which it does when the run ends.
    static MOVES: Cell<bool> = const { Cell::new(false) };
    /// A request has labelled the task that polls it.
    static SCOPED_LABEL: Cell<bool> = const { Cell::new(false) };
    /// Spreads the work that a thread without a worker submits over the workers, round-robin.
    static NEXT_WORKER: Cell<usize> = const { Cell::new(0) };
}

#[inline(always)]
pub(super) fn replace_local(local: Option<Rc<WorkerContext>>) -> Option<Rc<WorkerContext>> {
    ManuallyDrop::into_inner(WORKER.replace(ManuallyDrop::new(local)))
}

/// The worker that this thread holds, or held when its present run began.
#[inline(always)]
pub(super) fn local() -> Option<Rc<WorkerContext>> {
    let local = replace_local(None);
    WORKER.set(ManuallyDrop::new(local.clone()));
    local
}

/// Marks a task as running on this thread while `code` runs.
#[inline(always)]
pub(super) fn in_task<R>(key: u32, shared: &Shared, waker: &Waker, code: impl FnOnce() -> R) -> R {
    running::in_task(key, ptr::from_ref(shared).cast(), waker, code)
}

/// Whether the task that has just run asked to change bulkheads.
#[inline(always)]
pub(super) fn take_move() -> bool {
    MOVES.get() && MOVES.take()
}

pub(super) fn move_after_run() {
    MOVES.set(true);
}

pub(super) fn note_scoped_label() {
    SCOPED_LABEL.set(true);
}

#[inline]
pub(super) fn take_scoped_label() -> bool {
    SCOPED_LABEL.take()
}

/// The key of the task that this thread is running for `shared`.
#[inline]
pub(super) fn current_task(shared: &Shared) -> Option<u32> {
    running::task_of(ptr::from_ref(shared).cast())
}

#[inline]
pub(super) fn runtime() -> Option<Rc<Handle>> {
    RUNTIME.try_with(|runtime| runtime.borrow().clone()).ok()?
}

#[inline]
pub(super) fn with_runtime<R>(f: impl FnOnce(&Handle) -> R) -> Option<R> {
    runtime().as_deref().map(f)
}

/// Calls `f` with the current runtime, if the running task is that one's.
pub(super) fn with_task_runtime<R>(f: impl FnOnce(&Shared) -> R) -> Option<R> {
    with_runtime(|runtime| current_task(&runtime.shared).map(|_| f(&runtime.shared)))?
}

/// The worker that this thread holds in `shared`, or else each in turn.
#[inline]
pub(super) fn worker_in(shared: &Shared) -> &Arc<Worker> {
    let own =
        local().filter(|local| ptr::eq(&*local.shared, shared)).map(|local| local.worker.index);
    let next = || NEXT_WORKER.replace(NEXT_WORKER.get().wrapping_add(1)) % shared.workers.len();
    match own {
        Some(own) => &shared.workers[own],
        None => shared.worker(next()),
    }
}

/// Makes `runtime` the current one until the guard is dropped.
pub(super) fn enter(runtime: Handle) -> Entered {
    let clock = clock::replace_current(runtime.shared.clock.clone());
    Entered(replace_runtime(Some(Rc::new(runtime))), clock)
}

/// It does nothing in the destructors of thread-locals that outlast ours.
fn replace_runtime(runtime: Option<Rc<Handle>>) -> Option<Rc<Handle>> {
    RUNTIME.try_with(|current| current.replace(runtime)).ok()?
}

pub(crate) struct Entered(Option<Rc<Handle>>, Option<Arc<Clock>>);

impl Drop for Entered {
    fn drop(&mut self) {
        // Both are put back before either's destructor runs.
        let _clock = clock::replace_current(self.1.take());
        let _runtime = replace_runtime(self.0.take());
    }
}
