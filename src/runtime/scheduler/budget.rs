//! Makes a task yield even though everything that it awaits is always ready.

use std::cell::Cell;
use std::task::{Context, Poll};

/// Operations per run. With 64 KiB transfers, a run takes well under a millisecond.
const GRANTED: u32 = 32;
/// Refusals before the budget renews by itself. There are enough that every branch of a `select`
/// is refused; they end, so that another crate's `block_on` inside a task cannot spin for ever.
const REFUSED: u32 = 1024;

thread_local! {
    static SPENT: Cell<u32> = const { Cell::new(0) };
}

#[inline]
pub(crate) fn renew() {
    SPENT.set(0);
}

/// For an operation that may never have to wait.
pub(crate) async fn cooperate() {
    std::future::poll_fn(spend).await;
}

pub(crate) fn is_spent() -> bool {
    SPENT.get() >= GRANTED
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
    SPENT.set((spent + 1) % (GRANTED + REFUSED));
    cx.waker().wake_by_ref();
    Poll::Pending
}
