//! Makes a task yield even though everything that it awaits is always ready.
//!
//! Our executors renew the budget before each poll. Another crate's does not say when it polls, so
//! there the count runs on, and one operation in many is refused. A thread's count goes through:
//!
//! ```text
//! renew --> GRANTED --> REFUSED --> FOREIGN_GRANTED --> one refusal
//!                                   ^ a new thread           |
//!                                   +------------------------+
//! ```

use std::cell::Cell;
use std::task::{Context, Poll};

/// Operations per run. With 64 KiB transfers, a run takes well under a millisecond.
const GRANTED: u32 = 32;
/// Enough refusals for every branch of a `select`. A run that outlasts them is in another crate's
/// `block_on`.
const REFUSED: u32 = 1024;
/// Where the count starts under another crate's executor.
const FOREIGN: u32 = GRANTED + REFUSED;
/// Operations between yields there, as in tokio.
const FOREIGN_GRANTED: u32 = 128;

thread_local! {
    static SPENT: Cell<u32> = const { Cell::new(FOREIGN) };
}

#[inline]
pub(crate) fn renew() {
    SPENT.set(0);
}

/// Runs code that may have an executor of its own, and leaves the caller's budget as it was.
pub(crate) fn apart<R>(code: impl FnOnce() -> R) -> R {
    let spent = SPENT.replace(FOREIGN);
    let result = code();
    SPENT.set(spent);
    result
}

/// For an operation that may never have to wait.
pub(crate) async fn cooperate() {
    std::future::poll_fn(spend).await;
}

/// Whether the next operation will be refused.
#[inline]
pub(crate) fn is_spent() -> bool {
    (GRANTED..FOREIGN).contains(&SPENT.get())
}

/// Pending once the budget is spent. The task is woken at once, since the kernel will not repeat the
/// event that made its socket ready.
#[inline]
pub(crate) fn spend(cx: &mut Context<'_>) -> Poll<()> {
    let spent = SPENT.get();
    if spent < GRANTED {
        SPENT.set(spent + 1);
        return Poll::Ready(());
    }
    overspend(cx)
}

#[cold]
fn overspend(cx: &mut Context<'_>) -> Poll<()> {
    let (refused, next) = (is_spent(), SPENT.get() + 1);
    SPENT.set(if next < FOREIGN + FOREIGN_GRANTED { next } else { FOREIGN - 1 });
    if refused {
        cx.waker().wake_by_ref();
        return Poll::Pending;
    }
    Poll::Ready(())
}
