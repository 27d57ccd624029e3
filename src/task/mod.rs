//! Tasks, and ways to block without holding up a worker.
//!
//! ```
//! use overspill::task::{block_in_place, spawn, spawn_blocking};
//!
//! overspill::block_on(async {
//!     let task = spawn(async { block_in_place(|| std::fs::exists("Cargo.toml")) });
//!     let closure = spawn_blocking(|| std::fs::exists("Cargo.toml"));
//!     assert_eq!(task.await??, closure.await??);
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```

mod bulkhead;
mod join_set;
mod pool;

use std::borrow::Cow;
use std::future::poll_fn;
use std::panic::Location;
use std::task::Poll;

pub use self::bulkhead::{InBulkhead, bulkhead};
pub use self::join_set::JoinSet;
pub use self::pool::{TaskPool, TaskPoolBuilder};
pub use crate::join::{AbortHandle, JoinError, JoinHandle};
use crate::runtime::{self, Handle, ThreadRecord, strict};

/// Starts a task on the current runtime.
///
/// # Panics
/// Outside a runtime.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    let location = Location::caller();
    Handle::with_current(|runtime| runtime.spawn_from(location, future)).expect(runtime::NO_RUNTIME)
}

/// Runs a closure on the current runtime's pool for blocking work.
///
/// # Panics
/// Outside a runtime.
#[track_caller]
pub fn spawn_blocking<F, T>(work: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    Handle::current().spawn_blocking(work)
}

/// Runs blocking code here, after offering this thread's worker to another thread. That may be a
/// worker of a guarded tokio.
///
/// Blocking without it is survivable too; this skips the wait for the watchdog, and the report.
/// Either way, futures that are joined or selected *within this task* wait until the code returns.
// Reports know announced work by this frame.
#[inline(never)]
pub fn block_in_place<T>(work: impl FnOnce() -> T) -> T {
    let _announced = (strict::pause(), ThreadRecord::note_span());
    #[cfg(feature = "tokio")]
    if runtime::guard::prepare_to_block() {
        return tokio::task::block_in_place(work);
    }
    runtime::give_worker_away();
    runtime::budget::apart(work)
}

/// Runs code whose blocking is known, and must not fail a [strict](runtime::Builder::strict) test.
///
/// It changes nothing else: the code still holds up its thread, and is still reported.
///
/// ```
/// # overspill::block_on(async {
/// overspill::allow_blocking(|| std::thread::sleep(std::time::Duration::from_millis(1)));
/// # });
/// ```
pub fn allow_blocking<T>(code: impl FnOnce() -> T) -> T {
    let _allowed = strict::pause();
    code()
}

/// As [`allow_blocking`], for each poll of a future. The tasks that it spawns are not allowed to block.
pub async fn allow_blocking_in<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    poll_fn(|cx| allow_blocking(|| future.as_mut().poll(cx))).await
}

/// Lets other tasks run, and the worker poll, before this task goes on.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Names the running task in stall and shutdown reports. An empty label removes the last one. Outside
/// a task it does nothing.
///
/// From its next `.await` on, the task is in the [bulkhead](crate::runtime#bulkheads) of that name,
/// with the other tasks that have the label. Up to 64 labels have bulkheads at a time; a task with a
/// further one stays in that of its spawn site or server. An HTTP request stays in its route's.
///
/// ```
/// # overspill::block_on(async {
/// overspill::spawn(async {
///     overspill::task::set_label("nightly export");
/// });
/// # });
/// ```
pub fn set_label(label: impl Into<Cow<'static, str>>) {
    Handle::with_current(|runtime| runtime.set_label(label.into()));
}
