//! tokio's ways to spawn, with a bulkhead for each call in the source.

use std::panic::Location;

use tokio::task::JoinHandle;

use crate::runtime::guard::closure::{self, Entry};
use crate::runtime::{ThreadRecord, guard, strict};

/// tokio boxes a future above this size, since each call that it passes through may copy it.
pub(super) const LARGE: usize = if cfg!(debug_assertions) { 2048 } else { 16384 };

/// Evaluates `$spawn` with `$task`: the future, in the bulkhead of the caller's line. It is a macro because
/// that has one of two types, and a closure would hide the line.
macro_rules! with_site {
    ($future:ident, |$task:ident| $spawn:expr) => {{
        use $crate::runtime::guard::Spawned;
        let site = std::panic::Location::caller();
        if const { size_of::<F>() > $crate::tokio::task::LARGE } {
            let $task = Spawned::new(Box::pin($future), site);
            $spawn
        } else {
            let $task = Spawned::new($future, site);
            $spawn
        }
    }};
}
pub(super) use with_site;

/// As [`tokio::spawn`], and each call in the source is a [bulkhead](crate::runtime#bulkheads) that reports name.
///
/// On a runtime that is not guarded, it is only tokio's.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    with_site!(future, |task| tokio::spawn(task))
}

/// As [`tokio::task::spawn_blocking`], and each call in the source may run 512 closures at once. So closures
/// that hang hold up no other call's.
#[track_caller]
pub fn spawn_blocking<F, R>(closure: F) -> JoinHandle<R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    let tokio = tokio::runtime::Handle::current();
    spawn_blocking_on(&tokio, closure::guard_of(&tokio).as_ref(), closure)
}

#[track_caller]
pub(super) fn spawn_blocking_on<F, R>(
    tokio: &tokio::runtime::Handle,
    ours: Option<&crate::Handle>,
    closure: F,
) -> JoinHandle<R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    if const { size_of::<F>() > LARGE } {
        let boxed: Box<dyn FnOnce() -> R + Send> = Box::new(closure);
        return spawn_blocking_on(tokio, ours, boxed);
    }
    match closure::enter(ours, Location::caller(), closure) {
        Entry::Now(closure) => tokio.spawn_blocking(closure),
        Entry::Later(task) => tokio.spawn(task),
    }
}

/// As [`tokio::task::block_in_place`], and never taken for a stall.
// Reports know announced work by this frame.
#[inline(never)]
#[track_caller]
pub fn block_in_place<F: FnOnce() -> R, R>(work: F) -> R {
    let _announced = (strict::pause(), ThreadRecord::note_span());
    guard::prepare_to_block();
    tokio::task::block_in_place(work)
}
