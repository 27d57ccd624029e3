//! Bulkheads: the parts of a program, among which the temporary threads are shared.
//!
//! All work belongs to one: its HTTP route, else its task's label, else its server or spawn site. A
//! thread that is *away* from the workers is charged to the bulkhead of the run that keeps it away.
//!
//! A bulkhead is *open* while its work may start on a worker. It closes when its runs make a habit of
//! blocking or computing ([`score`]), or when it holds its whole [`share`] of threads. Its work then
//! goes through [`admission`], which gives it a thread or keeps it waiting without one.
//!
//! Nothing here knows of tasks or workers.

mod account;
pub(crate) mod admission;
pub(crate) mod cancelling;
pub(crate) mod limits;
#[cfg(all(test, overspill_loom))]
mod models;
pub(crate) mod score;
pub(crate) mod share;
pub(crate) mod table;

use std::borrow::Cow;
use std::panic::Location;

use self::cancelling::Cancelling;
use self::limits::BulkheadLimits;
use self::score::{Outcome, Score};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// In the state word, above its two scores: it holds threads, or has work waiting for one.
const ACTIVE: u32 = 1 << 16;
/// It may take no further thread.
const FULL: u32 = 1 << 17;

/// What a bulkhead stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The tasks from one `spawn` call in the source.
    Site,
    /// The tasks that have one label, or were spawned under one name.
    Named,
    /// A server's connections. The text names its handler.
    Server(&'static str),
    /// HTTP requests. Only these can be refused, since only these have somebody to tell.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    Requests,
}

/// A bulkhead's index in its [`table`], plus one. Unlike an `Arc`, it costs nothing to pass around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BulkheadId(pub(crate) u32);

// Aligned so that spawns, which count references, do not write the line that every run reads.
#[repr(align(128))]
pub(crate) struct Bulkhead {
    pub(crate) id: BulkheadId,
    pub(crate) kind: Kind,
    pub(crate) name: Cow<'static, str>,
    /// Where its first task was spawned, or its server started.
    pub(crate) location: &'static Location<'static>,
    pub(crate) limits: BulkheadLimits,
    /// The blocking score, the computing score, `ACTIVE` and `FULL`. A healthy bulkhead's is zero and
    /// only read. Relaxed: a stale value costs one run on a worker, which is rescued like any other.
    state: AtomicU32,
    pub(crate) cancelling: Cancelling,
    /// Its server has cut its connections.
    cut: AtomicBool,
    /// Runs so far that were charged to it, that had to wait, and that were refused.
    pub(crate) charged: AtomicU64,
    pub(crate) waited: AtomicU64,
    pub(crate) refused: AtomicU64,
}

impl Bulkhead {
    fn new(
        id: BulkheadId,
        kind: Kind,
        name: Cow<'static, str>,
        location: &'static Location<'static>,
        limits: BulkheadLimits,
    ) -> Self {
        let (state, cancelling, cut, charged, waited, refused) = Default::default();
        Self { id, kind, name, location, limits, state, cancelling, cut, charged, waited, refused }
    }

    /// Open, and with no score that a clean run would have to lower.
    #[inline]
    pub(crate) fn is_healthy(&self) -> bool {
        self.state.load(Relaxed) == 0
    }

    /// Whether its work may start on a worker.
    pub(crate) fn is_open(&self) -> bool {
        let state = self.state.load(Relaxed);
        let [blocks, computes] = scores(state);
        state & FULL == 0 && !blocks.is_marked() && !computes.is_marked()
    }

    /// Whether its recent runs have neither blocked nor computed.
    pub(crate) fn is_clean(&self) -> bool {
        self.state.load(Relaxed) & !(ACTIVE | FULL) == 0
    }

    /// Whether its runs make a habit of computing for long.
    pub(crate) fn computes(&self) -> bool {
        scores(self.state.load(Relaxed))[1].is_marked()
    }

    /// Scores one of its runs.
    pub(crate) fn note(&self, outcome: Outcome) {
        self.update(|state| {
            let [blocks, computes] = scores(state);
            let scores = [blocks.blocking(outcome).0, computes.computing(outcome).0];
            state & (ACTIVE | FULL) | u32::from(u16::from_le_bytes(scores))
        });
    }

    fn set_load(&self, active: bool, full: bool) {
        let load = (u32::from(active) * ACTIVE) | (u32::from(full) * FULL);
        self.update(|state| state & !(ACTIVE | FULL) | load);
    }

    /// Writes only if there is a change, so that the workers keep their copies of the cache line.
    fn update(&self, change: impl Fn(u32) -> u32) {
        let changed = |old| Some(change(old)).filter(|&new| new != old);
        let _ = self.state.fetch_update(Relaxed, Relaxed, changed);
    }

    /// Makes a server's connections give up waiting for threads, once they are woken.
    pub(crate) fn cut(&self) {
        self.cut.store(true, Relaxed);
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.cut.load(Relaxed)
    }
}

#[inline]
fn scores(state: u32) -> [Score; 2] {
    (state as u16).to_le_bytes().map(Score)
}
