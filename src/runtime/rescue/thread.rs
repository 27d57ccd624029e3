//! The one record of a thread that runs user code.

use std::cell::OnceCell;
use std::sync::Arc;

use super::away::Away;
use crate::runtime::bulkhead::{Bulkhead, BulkheadId};
use crate::runtime::report::{NotedSpan, Subject};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use crate::sync::{Contention, Mutex};
use crate::sys::ThreadId;

thread_local! {
    static CURRENT: OnceCell<Arc<ThreadRecord>> = const { OnceCell::new() };
}

/// The atomics are relaxed. Others read them when the thread has long been stuck, and a stale value
/// only charges one thread to the wrong bulkhead.
#[repr(align(128))]
pub(crate) struct ThreadRecord {
    pub(crate) id: ThreadId,
    pub(crate) subject: Arc<Subject>,
    pub(super) contention: Contention,
    /// The [`Rescue::id`](super::Rescue::id) of the runtime whose tasks it polls, or zero.
    pub(crate) runtime: AtomicUsize,
    /// It is in a `block_on` that is watched. For a current-thread runtime's worker: it polls that future.
    pub(crate) is_in_block_on: AtomicBool,
    /// The bulkhead of the future that it is polling, which overrides its task's.
    scope: AtomicU32,
    /// The route of the request that it is polling, even within another bulkhead.
    route: AtomicU32,
    /// Its present run, if that is away. Locked across the flagging of a run, so a thread that finds
    /// its run flagged finds this too.
    pub(super) away: Mutex<Option<Away>>,
    /// A copy of `away.is_some()`, for the thread itself.
    pub(super) is_away: AtomicBool,
    /// Its run is away, and a sweep has nothing more to find out.
    pub(super) is_settled: AtomicBool,
    /// It is waking the waiters for a marked bulkhead's thread, which it has just given back.
    pub(crate) is_passing_on: AtomicBool,
    #[cfg(feature = "tokio")]
    pub(crate) tokio: TokioThread,
}

/// What only tokio's threads need, since tokio does not say what its workers are doing.
#[cfg(feature = "tokio")]
#[derive(Default)]
pub(crate) struct TokioThread {
    /// It is one of those of a guarded tokio.
    pub(crate) is_attached: AtomicBool,
    /// Which relay its runtime's futures are woken through, or zero for none.
    pub(crate) relay: AtomicUsize,
    /// It runs a spare that has not been released.
    pub(crate) is_held: AtomicBool,
    /// The index of the worker that it is known to run, plus one.
    pub(crate) worker: AtomicUsize,
    /// Counts the signs that it has moved on, and is odd while it is awake. Only the thread writes it.
    pub(crate) steps: AtomicU32,
    /// The wake-ups that its present poll has caused, which are held back until that ends or stalls.
    pub(crate) held_wakers: Mutex<Vec<std::task::Waker>>,
    pub(crate) holds_wakers: AtomicBool,
    /// The tasks that may be on its worker's list of those that have yielded.
    pub(crate) pending: Mutex<Vec<std::task::Waker>>,
    /// The addresses of the last two of those, which need not be added again.
    pub(crate) last_pending: [AtomicUsize; 2],
}

impl ThreadRecord {
    /// This thread's record, which is made at the first call.
    pub(crate) fn current() -> Arc<Self> {
        Self::try_current().expect("the thread is not exiting")
    }

    /// `None` in the destructors of thread-locals that outlast ours.
    pub(crate) fn try_current() -> Option<Arc<Self>> {
        let new = || {
            Arc::new(Self {
                id: ThreadId::current(),
                subject: Subject::current(),
                contention: Contention::current(),
                runtime: AtomicUsize::new(0),
                is_in_block_on: AtomicBool::new(false),
                scope: AtomicU32::new(0),
                route: AtomicU32::new(0),
                away: Mutex::new(None),
                is_away: AtomicBool::new(false),
                is_settled: AtomicBool::new(false),
                is_passing_on: AtomicBool::new(false),
                #[cfg(feature = "tokio")]
                tokio: TokioThread::default(),
            })
        };
        CURRENT.try_with(|current| current.get_or_init(new).clone()).ok()
    }

    /// Calls `f` with this thread's record, if it has one.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(Option<&Arc<Self>>) -> R) -> R {
        let mut f = Some(f);
        let mut call = |thread: Option<&Arc<Self>>| f.take().expect("it is called once")(thread);
        match CURRENT.try_with(|current| call(current.get())) {
            Ok(result) => result,
            Err(_) => call(None),
        }
    }

    /// Puts this thread's stalls in its current `tracing` span, until the result is dropped.
    #[inline]
    pub(crate) fn note_span() -> Option<NotedSpan> {
        Subject::note_span(|| Self::with(|thread| Some(thread?.subject.clone())))
    }

    /// Whether a runtime knows where this thread's runs begin and end.
    pub(crate) fn is_watched_by_runtime(&self) -> bool {
        self.runtime.load(Relaxed) != 0 || self.is_in_block_on.load(Relaxed)
    }

    /// Whether it polls the tasks of the runtime that `bulkhead` belongs to.
    #[inline]
    pub(crate) fn serves(&self, bulkhead: &Bulkhead) -> bool {
        self.runtime.load(Relaxed) == Arc::as_ptr(&bulkhead.admission).addr()
    }

    #[inline]
    pub(crate) fn scope(&self) -> BulkheadId {
        BulkheadId(self.scope.load(Relaxed))
    }

    /// Only the thread itself may call this.
    #[inline]
    pub(crate) fn set_scope(&self, bulkhead: BulkheadId) {
        self.scope.store(bulkhead.0, Relaxed);
    }

    #[inline]
    pub(crate) fn route(&self) -> Option<BulkheadId> {
        Some(BulkheadId(self.route.load(Relaxed))).filter(|&it| it != BulkheadId::NONE)
    }

    /// Only the thread itself may call this.
    #[inline]
    pub(crate) fn set_route(&self, route: Option<BulkheadId>) {
        self.route.store(route.unwrap_or(BulkheadId::NONE).0, Relaxed);
    }

    #[inline]
    pub(crate) fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }
}
