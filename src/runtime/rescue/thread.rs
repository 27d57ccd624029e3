//! What the watchdog can know of a thread that runs user code.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::report::Subject;
use crate::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use crate::sync::{Contention, Mutex, MutexGuard};
use crate::sys::{ThreadId, ThreadProbe, ThreadState};

thread_local! {
    static CURRENT: OnceCell<Arc<WatchedThread>> = const { OnceCell::new() };
}

pub(crate) struct WatchedThread {
    pub(crate) id: ThreadId,
    pub(crate) subject: Arc<Subject>,
    pub(super) contention: Contention,
    /// The bulkhead of the request that the thread is polling, which overrides its task's. Relaxed:
    /// it is read when the thread has long been stuck, and a stale one only misplaces one thread.
    scope: AtomicU32,
    /// Its present run's key among the runs that are away. Locked across the flagging of a run, so
    /// a thread that finds its run flagged finds this too.
    away: Mutex<Option<usize>>,
    /// A copy of `away.is_some()`, for the thread itself.
    is_away: AtomicBool,
    /// It is one of tokio's, which has few spares left. No request may start on it.
    #[cfg(feature = "tokio")]
    keeps_clear: AtomicBool,
}

/// The locked `away` of a [`WatchedThread`].
pub(crate) struct AwayKey<'a>(MutexGuard<'a, Option<usize>>, &'a AtomicBool);

impl WatchedThread {
    /// This thread's record, which is made at the first call.
    pub(crate) fn current() -> Arc<Self> {
        let (scope, away, is_away) = Default::default();
        let new = || {
            Arc::new(Self {
                id: ThreadId::current(),
                subject: Subject::current(),
                contention: Contention::current(),
                scope,
                away,
                is_away,
                #[cfg(feature = "tokio")]
                keeps_clear: AtomicBool::new(false),
            })
        };
        CURRENT.with(|current| current.get_or_init(new).clone())
    }

    /// Calls `f` with this thread's record, if it has one.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(Option<&Self>) -> R) -> R {
        let mut f = Some(f);
        let mut call = |thread: Option<&Self>| f.take().expect("it is called once")(thread);
        match CURRENT.try_with(|current| call(current.get().map(Arc::as_ref))) {
            Ok(result) => result,
            Err(_) => call(None),
        }
    }

    /// Unknown while it waits for one of the runtime's own locks. That is not the task's doing, and a
    /// spare would soon wait for the same lock.
    pub(super) fn state(&self, probe: &ThreadProbe) -> Option<ThreadState> {
        probe.state().filter(|_| !self.contention.is_waiting())
    }

    #[inline]
    pub(crate) fn scope(&self) -> BulkheadId {
        BulkheadId(self.scope.load(Relaxed))
    }

    /// Runs `code` as work of `bulkhead`. Only the thread itself may call this.
    #[cfg(feature = "http")]
    #[inline(always)]
    pub(crate) fn within<R>(&self, bulkhead: BulkheadId, code: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a AtomicU32, BulkheadId);
        impl Drop for Restore<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.store(self.1.0, Relaxed);
            }
        }
        let _restore = Restore(&self.scope, self.scope());
        self.scope.store(bulkhead.0, Relaxed);
        code()
    }

    #[inline]
    pub(crate) fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }

    /// Whether a request may be polled here. A thread that is away is charged to another bulkhead.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn takes_requests(&self) -> bool {
        #[cfg(feature = "tokio")]
        if self.keeps_clear.load(Relaxed) {
            return false;
        }
        !self.is_away()
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn set_keeps_clear(&self, on: bool) {
        if self.keeps_clear.load(Relaxed) != on {
            self.keeps_clear.store(on, Relaxed);
        }
    }

    pub(crate) fn lock_away(&self) -> AwayKey<'_> {
        AwayKey(self.away.lock(), &self.is_away)
    }
}

impl AwayKey<'_> {
    pub(crate) fn get(&self) -> Option<usize> {
        *self.0
    }

    pub(crate) fn replace(&mut self, key: Option<usize>) -> Option<usize> {
        self.1.store(key.is_some(), Relaxed);
        std::mem::replace(&mut self.0, key)
    }
}
