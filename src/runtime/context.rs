//! What the current thread knows: its runtime, the worker that it holds, and the task that it runs.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use super::Handle;
use super::registry::NO_TASK;
use super::seat::Run;
use super::shared::Shared;
use super::spill::{self, Holder};
use super::task::Runnable;
use super::worker::{self, Worker};
use crate::unwind;

thread_local! {
    /// In an `Rc`, so that no borrow lasts while user code, which may enter another, runs.
    static RUNTIME: RefCell<Option<Rc<Handle>>> = const { RefCell::new(None) };
    /// `hold` clears it. With no destructor, each of its uses is spared a check.
    static POST: Cell<ManuallyDrop<Option<Rc<Post>>>> = const { Cell::new(ManuallyDrop::new(None)) };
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
    const NOTHING: Self = Self { key: 0, runtime: ptr::null(), waker: ptr::null() };
}

/// A thread's hold on a worker. Inside a run it is only a memory: the worker may be gone.
pub(super) struct Post {
    pub(super) shared: Arc<Shared>,
    pub(super) worker: Arc<Worker>,
    pub(super) holder: Arc<Holder>,
    /// The jobs left before the next poll.
    pub(super) turn: Cell<usize>,
    /// Between runs, the tasks that a poll has woken, so that they take the queue's lock together.
    pub(super) woken: RefCell<Vec<Runnable>>,
    pub(super) polling: Cell<bool>,
    run: Cell<Run>,
    lost: Cell<bool>,
}

impl Post {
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
    let (turn, woken, polling, run, lost) = Default::default();
    let post = Rc::new(Post { shared, worker, holder, turn, woken, polling, run, lost });
    replace_post(Some(post.clone()));
    worker::work(&post);
    replace_post(None);
}

#[inline(always)]
fn replace_post(post: Option<Rc<Post>>) -> Option<Rc<Post>> {
    ManuallyDrop::into_inner(POST.replace(ManuallyDrop::new(post)))
}

#[inline(always)]
pub(super) fn post() -> Option<Rc<Post>> {
    let post = replace_post(None);
    POST.set(ManuallyDrop::new(post.clone()));
    post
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
    let own = post().filter(|post| ptr::eq(&*post.shared, shared)).map(|post| post.worker.index);
    let dealt = || DEALT.replace(DEALT.get().wrapping_add(1)) % shared.workers.len();
    &shared.workers[own.unwrap_or_else(dealt)]
}

pub(super) fn nearest_worker() -> Option<Arc<Worker>> {
    with_runtime(|runtime| worker_in(&runtime.shared).clone())
}

/// Makes `runtime` the current one until the guard is dropped.
pub(super) fn enter(runtime: Handle) -> Entered {
    Entered(RUNTIME.replace(Some(Rc::new(runtime))))
}

pub(super) struct Entered(Option<Rc<Handle>>);

impl Drop for Entered {
    fn drop(&mut self) {
        drop(RUNTIME.replace(self.0.take()));
    }
}
