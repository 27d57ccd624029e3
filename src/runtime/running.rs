//! The task that this thread is polling. Sockets and timers ask about it, and know nothing else of tasks.

use std::cell::Cell;
use std::ptr;
use std::task::Waker;

thread_local! {
    static TASK: Cell<Running> = const { Cell::new(Running::NOTHING) };
}

/// The pointers are only compared.
#[derive(Clone, Copy)]
struct Running {
    key: u32,
    /// Not always the current runtime, which a nested `block_on` may change.
    runtime: *const (),
    waker: *const (),
}

impl Running {
    const NOTHING: Self = Self { key: 0, runtime: ptr::null(), waker: ptr::null() };
}

/// Marks a task of `runtime` as running on this thread while `code` runs.
#[inline(always)]
pub(super) fn in_task<R>(
    key: u32,
    runtime: *const (),
    waker: &Waker,
    code: impl FnOnce() -> R,
) -> R {
    TASK.set(Running { key, runtime, waker: waker.data() });
    let result = code();
    TASK.set(Running { runtime: ptr::null(), ..TASK.get() });
    result
}

/// The key of the task that this thread is running for `runtime`.
#[inline]
pub(super) fn task_of(runtime: *const ()) -> Option<u32> {
    let task = TASK.get();
    (task.runtime == runtime).then_some(task.key)
}

/// Whether this is the running task's own waker, which is known to do nothing but queue the task.
#[inline]
pub(super) fn is_own_waker(waker: &Waker) -> bool {
    let task = TASK.get();
    task.waker == waker.data() && !task.runtime.is_null()
}
