//! Keeping runs that block or compute off the workers, whether those are ours or tokio's.
//!
//! The [`watchdog`] looks at each worker's [`thread`] through its [`probes`], and keeps an
//! [`observation`] of its run. A run that has stalled, or that gives its worker up by itself, is
//! [`away`] until it ends, and the watchdog [`sweep`]s those. It also looks at [`lone`] threads.
//!
//! Nothing here knows how a worker changes threads. The scheduler and the guard each bring their way.

pub(crate) mod awake;
pub(crate) mod away;
pub(crate) mod lone;
pub(crate) mod observation;
pub(crate) mod probes;
mod sweep;
pub(crate) mod thread;
pub(crate) mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use self::lone::LoneThreads;
use self::sweep::AwayList;
use super::Mode;
use super::bulkhead::admission::Admission;
use super::report::Reporter;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// One runtime's share of all that.
pub(crate) struct Rescue {
    pub(crate) mode: Mode,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) counters: Counters,
    /// The time between looks just after a stall.
    pub(crate) quick_tick: Duration,
    admission: Arc<Admission>,
    /// The cap on temporary threads, but for the limit on descriptors.
    most_threads: usize,
    away: Mutex<AwayList>,
    lone: LoneThreads,
    /// See [`patience`](Self::patience). In microseconds, and only the watchdog writes it.
    patience: AtomicU32,
    /// Published by unparking the watchdog.
    is_stopped: AtomicBool,
    /// The watchdog must begin a round before it sleeps again. Release, for that round's Acquire.
    is_called: AtomicBool,
}

/// [`Stats`](super::Stats) documents these.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) rescues: AtomicU64,
    pub(crate) rescues_refused: AtomicU64,
    pub(crate) diverted_runs: AtomicU64,
}

impl Rescue {
    pub(crate) fn new(
        mode: Mode,
        reporter: Arc<Reporter>,
        admission: Arc<Admission>,
        most_threads: usize,
        quick_tick: Duration,
    ) -> Self {
        let rescue = Self {
            mode,
            reporter,
            counters: Counters::default(),
            quick_tick,
            admission,
            most_threads,
            away: Mutex::default(),
            lone: LoneThreads::new(),
            patience: AtomicU32::new(0),
            is_stopped: AtomicBool::new(false),
            is_called: AtomicBool::new(false),
        };
        drop(rescue.admission.sweep(rescue.cap()));
        rescue
    }

    /// Whether stalls are rescued, and threads shared out among bulkheads.
    pub(crate) fn is_on(&self) -> bool {
        self.mode == Mode::On
    }

    /// The cap on temporary threads. A blocked thread nearly always keeps a socket or a file open, so
    /// it follows the limit on those, which a program may raise at any time.
    pub(crate) fn cap(&self) -> usize {
        self.most_threads.min(crate::sys::descriptor_limit()).max(1)
    }

    /// How long a thread may wait for a lock or a page before that is blocking. It grows while the
    /// workers keep the CPUs busy, and runs down while they do not.
    pub(crate) fn patience(&self) -> Duration {
        Duration::from_micros(self.patience.load(Relaxed).into())
    }

    pub(crate) fn unpark_watchdog(&self) {
        if let Some(watchdog) = self.admission.watchdog.get() {
            watchdog.unpark();
        }
    }

    /// Has the watchdog look at once. If it was parked, unparking alone would only start its ticks.
    pub(crate) fn call_watchdog(&self) {
        self.is_called.store(true, Release);
        self.unpark_watchdog();
    }

    pub(crate) fn stop_watchdog(&self) {
        self.is_stopped.store(true, Relaxed);
        self.unpark_watchdog();
    }

    /// Tells this runtime's threads and bulkheads from another's.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.admission).addr()
    }
}
