//! The state that a server shares with its acceptor and its connections.

use std::future::poll_fn;
use std::io;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::runtime::Handle;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};

/// Trouble is logged at most this often, however many clients meet it.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Serving,
    /// Connections should finish what they are doing, and close.
    Draining,
    /// Connections must close now.
    Cut,
}

/// Counts a server's connections, limits them, and tells them of a shutdown. `T` holds the options
/// that they need.
#[derive(Debug)]
pub(crate) struct ServerState<T: ?Sized> {
    limit: usize,
    open: AtomicUsize,
    accepted: AtomicU64,
    refused: AtomicU64,
    /// Relaxed: whoever changes it wakes the connections afterwards.
    stage: AtomicU8,
    /// The [grace](Self::is_lenient) at the start of a shutdown has passed. Relaxed, as `stage` is.
    grace_over: AtomicBool,
    /// Woken when the last connection closes.
    drain_waiter: Mutex<Option<Waker>>,
    /// The acceptor, while it waits for a connection to close; and whether it does. That flag and `open` are
    /// SeqCst there, so that the acceptor sees the close, or the closer sees the acceptor.
    paused: Mutex<Option<Waker>>,
    is_paused: AtomicBool,
    last_log: Mutex<Option<Instant>>,
    /// Bytes received and sent.
    #[cfg(feature = "metrics")]
    pub(crate) traffic: crate::counters::Counters<2>,
    pub(crate) settings: T,
}

/// Counts one connection as open, until it is dropped.
#[derive(Debug)]
pub(crate) struct Permit<T>(Arc<ServerState<T>>);

impl<T> ServerState<T> {
    pub(crate) fn new(limit: usize, settings: T) -> Arc<Self> {
        let (open, accepted, refused, stage, drain_waiter, last_log) = Default::default();
        Arc::new(Self {
            settings,
            limit,
            open,
            accepted,
            refused,
            stage,
            grace_over: AtomicBool::new(false),
            drain_waiter,
            paused: Mutex::default(),
            is_paused: AtomicBool::new(false),
            last_log,
            #[cfg(feature = "metrics")]
            traffic: crate::counters::Counters::new(),
        })
    }

    /// Counts a new connection, unless that would pass the limit. One task at a time may call this.
    pub(crate) fn admit(self: &Arc<Self>) -> io::Result<Permit<T>> {
        self.accepted.fetch_add(1, Ordering::Relaxed);
        if self.open() >= self.limit {
            return Err(io::Error::other("`max_connections` are open"));
        }
        self.open.fetch_add(1, Ordering::Relaxed);
        Ok(Permit(self.clone()))
    }
}

impl<T: ?Sized> ServerState<T> {
    #[inline(always)]
    pub(crate) fn count_received(&self, _bytes: usize) {
        #[cfg(feature = "metrics")]
        self.traffic.add(0, _bytes as u64);
    }

    #[inline(always)]
    pub(crate) fn count_sent(&self, _bytes: usize) {
        #[cfg(feature = "metrics")]
        self.traffic.add(1, _bytes as u64);
    }

    pub(crate) fn open(&self) -> usize {
        self.open.load(Ordering::Acquire)
    }

    pub(crate) fn accepted(&self) -> u64 {
        self.accepted.load(Ordering::Relaxed)
    }

    pub(crate) fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        match self.stage.load(Ordering::Relaxed) {
            0 => Stage::Serving,
            1 => Stage::Draining,
            _ => Stage::Cut,
        }
    }

    pub(crate) fn set_stage(&self, stage: Stage) {
        self.stage.store(stage as u8, Ordering::Relaxed);
    }

    /// Whether a client may still begin a request. That holds for a moment after a shutdown has begun,
    /// since one that has just connected or been answered cannot know of it.
    pub(crate) fn is_lenient(&self) -> bool {
        !self.grace_over.load(Ordering::Relaxed)
    }

    pub(crate) fn end_grace(&self) {
        self.grace_over.store(true, Ordering::Relaxed);
    }

    /// Runs `work`, and gives up once a shutdown's grace has passed. Await it in a connection's task: a
    /// shutdown wakes no other.
    pub(crate) async fn while_serving<F: Future>(&self, work: F) -> Option<F::Output> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Pending if !self.is_lenient() => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    }

    /// Counts a client that was accepted and will not be served.
    pub(crate) fn refuse(&self, why: &io::Error) {
        self.refused.fetch_add(1, Ordering::Relaxed);
        self.warn("refusing clients", why);
    }

    /// Logs a warning, unless one was logged in the last [`LOG_INTERVAL`].
    pub(super) fn warn(&self, what: &str, error: &io::Error) {
        let mut last_log = self.last_log.lock();
        if last_log.is_none_or(|last| last.elapsed() >= LOG_INTERVAL) {
            *last_log = Some(Instant::now());
            drop(last_log);
            Handle::with_current(|runtime| runtime.warn(format!("{what}: {error}")));
        }
    }

    /// Waits until fewer than `count` connections are open. Only the acceptor calls this.
    pub(super) async fn fewer_than(&self, count: usize) {
        poll_fn(|cx| {
            *self.paused.lock() = Some(cx.waker().clone());
            self.is_paused.store(true, Ordering::SeqCst);
            if self.open.load(Ordering::SeqCst) < count { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.is_paused.store(false, Ordering::Relaxed);
    }

    /// Waits until no connection is open. One task at a time may wait.
    pub(crate) async fn drained(&self) {
        poll_fn(|cx| {
            *self.drain_waiter.lock() = Some(cx.waker().clone());
            if self.open() == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl<T> Deref for Permit<T> {
    type Target = Arc<ServerState<T>>;

    #[inline]
    fn deref(&self) -> &Arc<ServerState<T>> {
        &self.0
    }
}

impl<T> Drop for Permit<T> {
    fn drop(&mut self) {
        let wake = |waiter: &Mutex<Option<Waker>>| {
            let waker = waiter.lock().take();
            if let Some(waker) = waker {
                waker.wake();
            }
        };
        // Whoever sees none open also sees all that the connections did.
        if self.open.fetch_sub(1, Ordering::SeqCst) == 1 {
            wake(&self.drain_waiter);
        }
        if self.is_paused.load(Ordering::SeqCst) {
            wake(&self.paused);
        }
    }
}
