//! Ways to wait: a thread for a future, and any number of futures for one event.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use slab::Slab;

/// The time `timeout` from now. A timeout too long for the clock ends in a century.
pub(crate) fn deadline_in(timeout: Duration) -> Instant {
    after(Instant::now(), timeout)
}

pub(crate) fn after(start: Instant, timeout: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    start + timeout.min(CENTURY)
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

/// A future's place among some [`Waiters`], which it leaves when it ends or is cancelled.
pub(crate) struct Place<L: FnMut(usize) -> Option<Waker>> {
    pub(crate) key: Option<usize>,
    leave: L,
}

impl<L: FnMut(usize) -> Option<Waker>> Place<L> {
    pub(crate) fn new(leave: L) -> Self {
        Self { key: None, leave }
    }
}

impl<L: FnMut(usize) -> Option<Waker>> Drop for Place<L> {
    fn drop(&mut self) {
        drop(self.key.and_then(&mut self.leave));
    }
}

/// The futures that wait for one event. Each keeps its place until it [leaves](Self::leave).
///
/// Wakers are user code, even when dropped, so they are handed back for the caller to wake or drop
/// once it has let go of the lock around this list.
#[derive(Debug, Default)]
pub(crate) struct Waiters(Slab<Option<Waker>>);

impl Waiters {
    #[must_use]
    pub(crate) fn enter(&mut self, place: &mut Option<usize>, waker: Waker) -> Option<Waker> {
        let key = *place.get_or_insert_with(|| self.0.insert(None));
        self.0[key].replace(waker)
    }

    #[must_use]
    pub(crate) fn leave(&mut self, place: usize) -> Option<Waker> {
        self.0.remove(place)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = Waker> {
        self.0.iter_mut().filter_map(|(_, waker)| waker.take())
    }
}
