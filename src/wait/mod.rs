//! Ways to wait: a thread for a future, and any number of futures for one event.
//!
//! Waking or dropping a waker runs user code. So the collections here never do either: they return
//! the waker, for the caller to wake or drop once it has released the lock around them.

mod queue;
mod set;

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub(crate) use queue::{Ticket, WaitQueue};
pub(crate) use set::WakerSet;

/// The time `timeout` from now. A timeout too long for the clock ends in a century.
pub(crate) fn deadline_in(timeout: Duration) -> Instant {
    after(Instant::now(), timeout)
}

#[inline]
pub(crate) fn after(start: Instant, timeout: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    start + timeout.min(CENTURY)
}

/// Wakers are user code, and a panic in one must not cost the others their wake-up.
pub(crate) fn wake_all(wakers: Vec<Waker>) {
    for waker in wakers {
        crate::unwind::contain(|| waker.wake());
    }
}

/// Runs `future` on this thread, which parks between polls.
pub(crate) fn block<F: Future>(future: F) -> F::Output {
    block_until(None, future).expect("there is no deadline to pass")
}

/// Like [`block`], but gives up at the deadline.
pub(crate) fn block_until<F: Future>(deadline: Option<Instant>, future: F) -> Option<F::Output> {
    thread_local!(static SPARE: Cell<Option<Arc<Signal>>> = const { Cell::new(None) });
    // Reused, so that waiting allocates nothing. An old waker can only cause an extra poll.
    let fresh = || Arc::new(Signal { thread: thread::current(), raised: AtomicBool::new(false) });
    let signal = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(fresh);
    let output = poll_until(&signal, deadline, future);
    let _ = SPARE.try_with(|spare| spare.set(Some(signal)));
    output
}

fn poll_until<F: Future>(
    signal: &Arc<Signal>,
    deadline: Option<Instant>,
    future: F,
) -> Option<F::Output> {
    let waker = Waker::from(signal.clone());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        // The park token alone is not enough: the future may use it up, waiting on a channel.
        while !signal.raised.swap(false, Ordering::AcqRel) {
            match deadline {
                None => thread::park(),
                Some(at) => thread::park_timeout(at.checked_duration_since(Instant::now())?),
            }
        }
    }
}

/// The waker of a parked thread.
struct Signal {
    thread: Thread,
    raised: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.raised.swap(true, Ordering::AcqRel) {
            self.thread.unpark();
        }
    }
}

/// Takes a future out of a [`WaitQueue`] or a [`WakerSet`] when it ends or is cancelled.
pub(crate) struct WaitGuard<K: Copy, F: FnMut(K) -> Option<Waker>> {
    /// Filled in when the future first waits.
    pub(crate) key: Option<K>,
    remove: F,
}

impl<K: Copy, F: FnMut(K) -> Option<Waker>> WaitGuard<K, F> {
    /// `remove` locks the collection, and returns the waker that it took out.
    pub(crate) fn new(remove: F) -> Self {
        Self { key: None, remove }
    }
}

impl<K: Copy, F: FnMut(K) -> Option<Waker>> Drop for WaitGuard<K, F> {
    fn drop(&mut self) {
        drop(self.key.and_then(&mut self.remove));
    }
}
