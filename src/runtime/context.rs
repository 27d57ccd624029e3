//! What the current thread knows: its runtime, the worker that it holds, and the task that it runs.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use super::Handle;
use super::rescue::seat::Run;
use super::rescue::spill::{self, Holder};
use super::scheduler::registry::NO_TASK;
use super::scheduler::task::Runnable;
use super::scheduler::worker::{self, Worker};
use super::shared::Shared;
use crate::unwind;

thread_local! {
    /// In an `Rc`, so that no borrow lasts while user code, which may enter another, runs.
    static RUNTIME: RefCell<Option<Rc<Handle>>> = const { RefCell::new(None) };
    /// `hold` clears it. `ManuallyDrop` spares each use the check for a thread-local's destructor.
    static WORKER: Cell<ManuallyDrop<Option<Rc<WorkerContext>>>> = const { Cell::new(ManuallyDrop::new(None)) };
    static TASK: Cell<Running> = const { Cell::new(Running::NOTHING) };
    /// Spreads the work that a thread without a worker submits over the workers, round-robin.
    static NEXT_WORKER: Cell<usize> = const { Cell::new(0) };
}

/// The task that this thread is polling. The pointers are only compared.
#[derive(Clone, Copy)]
struct Running {
    key: u32,
    /// Not always the current runtime, which a nested `block_on` may change.
    runtime: *const Shared,
    waker: *const (),
}

impl Running {
    const NOTHING: Self = Self { key: 0, runtime: ptr::null(), waker: ptr::null() };
}

/// The worker that this thread holds. During a run another thread may take it over, so code inside a
/// run may do with it only what any thread may: push to its queue, and set timers.
pub(crate) struct WorkerContext {
    pub(super) shared: Arc<Shared>,
    pub(super) worker: Arc<Worker>,
    pub(super) holder: Arc<Holder>,
    /// The jobs left before the next poll.
    pub(super) jobs_left: Cell<usize>,
    /// Between runs, the tasks that a poll has woken, so that they take the queue's lock together.
    pub(super) woken: RefCell<Vec<Runnable>>,
    pub(super) polling: Cell<bool>,
    run: Cell<Run>,
    lost: Cell<bool>,
}

impl WorkerContext {
    /// Runs user code where the watchdog can see it. Also says whether it was caught blocking.
    #[inline(always)]
    pub(super) fn watched<R>(&self, task: u32, code: impl FnOnce() -> R) -> (R, bool) {
        let run = self.worker.seat.enter(task);
        self.run.set(run);
        let result = code();
        (result, !self.worker.seat.leave(run) && self.end_flagged(run))
    }

    #[cold]
    fn end_flagged(&self, run: Run) -> bool {
        self.lost.set(!self.worker.seat.reclaim(run));
        self.holder.end_stall(&self.shared)
    }

    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        self.lost.get()
    }
}

/// Works as the holder of `worker`. `seated` is called once the watchdog can see this thread.
pub(super) fn hold(shared: Arc<Shared>, worker: Arc<Worker>, seated: impl FnOnce()) {
    let holder = Arc::new(Holder::current());
    *worker.holder.lock() = Some(holder.clone());
    seated();
    let _runtime = enter(Handle { shared: shared.clone() });
    let (jobs_left, woken, polling, run, lost) = Default::default();
    let local =
        Rc::new(WorkerContext { shared, worker, holder, jobs_left, woken, polling, run, lost });
    replace_local(Some(local.clone()));
    worker::work(&local);
    replace_local(None);
}

#[inline(always)]
fn replace_local(local: Option<Rc<WorkerContext>>) -> Option<Rc<WorkerContext>> {
    ManuallyDrop::into_inner(WORKER.replace(ManuallyDrop::new(local)))
}

#[inline(always)]
pub(super) fn local() -> Option<Rc<WorkerContext>> {
    let local = replace_local(None);
    WORKER.set(ManuallyDrop::new(local.clone()));
    local
}

#[inline]
pub(super) fn wake(local: &WorkerContext, waker: Waker) {
    local.watched(NO_TASK, || unwind::contain(|| waker.wake()));
}

/// Lets a spare take this thread's worker, if it has one, because the thread is about to block.
pub(crate) fn give_worker_away() {
    if let Some(local) = local() {
        spill::announce(&local, local.run.get());
    }
}

/// Marks a task as running on this thread while `code` runs.
#[inline(always)]
pub(super) fn in_task<R>(key: u32, shared: &Shared, waker: &Waker, code: impl FnOnce() -> R) -> R {
    TASK.set(Running { key, runtime: shared, waker: waker.data() });
    let result = code();
    TASK.set(Running::NOTHING);
    result
}

/// The key of the task that this thread is running for `shared`.
#[inline]
pub(super) fn current_task(shared: &Shared) -> Option<u32> {
    let task = TASK.get();
    ptr::eq(task.runtime, shared).then_some(task.key)
}

/// Whether this is the running task's own waker, which is known to do nothing but queue the task.
#[inline]
pub(super) fn is_own_waker(waker: &Waker) -> bool {
    let task = TASK.get();
    task.waker == waker.data() && !task.runtime.is_null()
}

#[inline]
pub(super) fn with_runtime<R>(f: impl FnOnce(&Handle) -> R) -> Option<R> {
    RUNTIME.try_with(|runtime| runtime.borrow().clone()).ok()?.as_deref().map(f)
}

/// The worker that this thread holds in `shared`, or else each in turn.
#[inline]
pub(super) fn worker_in(shared: &Shared) -> &Arc<Worker> {
    let own =
        local().filter(|local| ptr::eq(&*local.shared, shared)).map(|local| local.worker.index);
    let dealt = || NEXT_WORKER.replace(NEXT_WORKER.get().wrapping_add(1)) % shared.workers.len();
    &shared.workers[own.unwrap_or_else(dealt)]
}

pub(super) fn nearest_worker() -> Option<Arc<Worker>> {
    with_runtime(|runtime| worker_in(&runtime.shared).clone())
}

/// Makes `runtime` the current one until the guard is dropped.
pub(super) fn enter(runtime: Handle) -> Entered {
    Entered(RUNTIME.replace(Some(Rc::new(runtime))))
}

pub(crate) struct Entered(Option<Rc<Handle>>);

impl Drop for Entered {
    fn drop(&mut self) {
        drop(RUNTIME.replace(self.0.take()));
    }
}
