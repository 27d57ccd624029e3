//! What a run reads of its bulkhead, with no lock: whether it is marked, and whether it is full.
//!
//! Each stall holds a worker up until it is noticed, and those delays add up. So two scores, one for
//! blocking and one for computing, tell a habit from an accident.

use std::time::Duration;

use crate::runtime::activity::Activity;
use crate::runtime::tuning::{BLOCKED_RUN, HEAVY, HIGHEST_SCORE, MARKED};
use crate::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// Relaxed throughout: a stale value costs one run on a worker, which is rescued like any other.
#[derive(Default)]
pub(crate) struct Health {
    /// A [`State`]. A healthy bulkhead's is zero, and is only read.
    state: AtomicU32,
    /// It stays perfect, so that its work is never diverted or made to wait.
    is_frozen: bool,
    /// Its last stall may have been a wait for a lock, which busy CPUs can explain.
    pub(crate) waits_for_locks: AtomicBool,
    /// The CPU time of its last run that computed, in microseconds.
    last_computed: AtomicU32,
    /// When it was last seen to call tokio's `block_in_place`.
    #[cfg(feature = "tokio")]
    pub(crate) announced_at: crate::sync::Mutex<Option<std::time::Instant>>,
}

#[derive(Clone, Copy)]
pub(crate) struct State {
    blocking: u8,
    computing: u8,
    pub(super) load: Load,
    /// Its runs that hang on tokio's workers. Each has cost a spare, so there must be no more.
    hung_workers: u8,
}

/// Which of a bulkhead's work must ask admission before it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Load(u8);

impl Load {
    pub(super) const OPEN: Self = Self(0);
    /// New work must.
    pub(super) const FULL: Self = Self(1);
    /// All work must.
    pub(super) const AT_CAP: Self = Self(2);
}

impl State {
    fn unpack(word: u32) -> Self {
        let [blocking, computing, load, hung_workers] = word.to_le_bytes();
        Self { blocking, computing, load: Load(load), hung_workers }
    }

    fn pack(self) -> u32 {
        u32::from_le_bytes([self.blocking, self.computing, self.load.0, self.hung_workers])
    }

    pub(crate) fn is_marked(self) -> bool {
        self.blocking >= MARKED || self.computes() || self.hung_workers > 0
    }

    pub(crate) fn computes(self) -> bool {
        self.computing >= MARKED
    }
}

impl Health {
    pub(super) fn new(is_frozen: bool) -> Self {
        Self { is_frozen, ..Self::default() }
    }

    /// Open, and with no score that a clean run would have to lower.
    #[inline]
    pub(crate) fn is_perfect(&self) -> bool {
        self.state.load(Relaxed) == 0
    }

    pub(crate) fn get(&self) -> State {
        State::unpack(self.state.load(Relaxed))
    }

    /// Scores one run. Computing takes longer to notice than blocking, so it marks sooner: after two
    /// heavy runs, or one long one.
    pub(crate) fn note(&self, activity: Activity) {
        let (blocking, computing) = match activity {
            Activity::Clean => (-1, -1),
            // A mark for computing allows one thread per core, which is far too few for blocking.
            Activity::Blocked(_) => (BLOCKED_RUN as i8, -(BLOCKED_RUN as i8)),
            Activity::Heavy => (-1, MARKED as i8 - 1),
            Activity::Long => (-1, 2 * MARKED as i8),
        };
        self.update(|state| {
            state.blocking = state.blocking.saturating_add_signed(blocking).min(HIGHEST_SCORE);
            state.computing = state.computing.saturating_add_signed(computing).min(HIGHEST_SCORE);
        });
    }

    pub(crate) fn note_computed(&self, time: Duration) {
        self.last_computed.store(time.as_micros().try_into().unwrap_or(u32::MAX), Relaxed);
    }

    /// What its next computation is likely to take.
    pub(super) fn usual_computation(&self) -> Duration {
        Duration::from_micros(self.last_computed.load(Relaxed).into()).max(HEAVY)
    }

    pub(super) fn set_load(&self, load: Load) {
        self.update(|state| state.load = load);
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn forget_scores(&self) {
        self.update(|state| (state.blocking, state.computing) = (0, 0));
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn add_hung_workers(&self, count: i8) {
        self.update(|state| state.hung_workers = state.hung_workers.wrapping_add_signed(count));
    }

    /// Writes only if there is a change, so that the workers keep their copies of the cache line.
    fn update(&self, change: impl Fn(&mut State)) {
        let _ = self.state.fetch_update(Relaxed, Relaxed, |old| {
            let mut state = State::unpack(old);
            change(&mut state);
            (state.pack() != old && !self.is_frozen).then(|| state.pack())
        });
    }
}
