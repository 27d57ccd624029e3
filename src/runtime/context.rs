//! What the current thread knows: its runtime, the worker that it holds, and the task that it runs.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use super::Handle;
use super::registry::NO_TASK;
use super::seat::Run;
use super::shared::Shared;
use super::spill::{self, Holder};
use super::worker::{self, Worker};
use crate::unwind;

thread_local! {
    static RUNTIME: RefCell<Option<Handle>> = const { RefCell::new(None) };
    static POST: RefCell<Option<Rc<Post>>> = const { RefCell::new(None) };
    static TASK: Cell<Running> = const { Cell::new(Running::NOTHING) };
    /// Deals out the work that this thread gives to a runtime from outside.
    static DEALT: Cell<usize> = const { Cell::new(0) };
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
    const NOTHING: Self = Self { key: NO_TASK, runtime: ptr::null(), waker: ptr::dangling() };
}

/// A thread's hold on a worker. Inside a run it is only a memory: the worker may be gone.
pub(super) struct Post {
    pub(super) shared: Arc<Shared>,
    pub(super) worker: Arc<Worker>,
    pub(super) holder: Arc<Holder>,
    /// The jobs left before the next poll.
    pub(super) turn: Cell<usize>,
    run: Cell<Run>,
    lost: Cell<bool>,
}

impl Post {
    /// Runs user code where the watchdog can see it. Also says whether it was caught blocking.
    #[inline]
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
    let (turn, run, lost) = Default::default();
    let post = Rc::new(Post { shared, worker, holder, turn, run, lost });
    POST.set(Some(post.clone()));
    worker::work(&post);
    POST.set(None);
}

/// This thread's post. There is none while thread-locals are being destroyed.
#[inline]
pub(super) fn post() -> Option<Rc<Post>> {
    POST.try_with(|post| post.borrow().clone()).ok().flatten()
}

#[inline]
pub(super) fn wake(post: &Post, waker: Waker) {
    post.watched(NO_TASK, || unwind::contain(|| waker.wake()));
}

/// Lets a spare take this thread's worker, if it has one, because the thread is about to block.
pub(crate) fn give_worker_away() {
    if let Some(post) = post() {
        spill::announce(&post, post.run.get());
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
    TASK.get().waker == waker.data()
}

#[inline]
pub(super) fn with_runtime<R>(f: impl FnOnce(&Handle) -> R) -> Option<R> {
    RUNTIME.try_with(|runtime| runtime.borrow().as_ref().map(f)).ok().flatten()
}

/// The worker that this thread holds in `shared`, or else each in turn.
#[inline]
pub(super) fn worker_in(shared: &Shared) -> &Arc<Worker> {
    let own = post().filter(|post| ptr::eq(&*post.shared, shared)).map(|post| post.worker.index);
    let dealt = || DEALT.replace(DEALT.get().wrapping_add(1)) % shared.workers.len();
    &shared.workers[own.unwrap_or_else(dealt)]
}

pub(super) fn nearest_worker() -> Option<Arc<Worker>> {
    with_runtime(|runtime| worker_in(&runtime.shared).clone())
}

/// Makes `runtime` the current one until the guard is dropped.
pub(super) fn enter(runtime: Handle) -> Entered {
    Entered(RUNTIME.replace(Some(runtime)))
}

pub(super) struct Entered(Option<Handle>);

impl Drop for Entered {
    fn drop(&mut self) {
        drop(RUNTIME.replace(self.0.take()));
    }
}
