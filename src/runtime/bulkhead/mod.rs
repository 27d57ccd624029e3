//! Bulkheads: the parts of a program, among which the temporary threads are shared.
//!
//! All work belongs to one: its HTTP route, else its task's label, else its server or spawn site. A
//! thread that is *away* from the workers is charged to the bulkhead of the run that keeps it away.
//!
//! - While a bulkhead holds its [`share`] of threads, its new work waits at the [`entrance`].
//! - Work that has begun is polled whenever it is woken, since it may be next in line for a lock or a
//!   connection. Only at the cap on threads does it wait too.
//! - A bulkhead whose runs block or compute by habit is [*marked*](health). Its runs are then
//!   *diverted*: each is parted from its worker before it starts.
//!
//! Nothing here knows of tasks or workers.

mod account;
pub(crate) mod admission;
pub(crate) mod entrance;
pub(crate) mod health;
pub(crate) mod limits;
#[cfg(all(test, overspill_loom))]
mod models;
pub(crate) mod share;
mod sockets;
pub(crate) mod table;
#[cfg(all(test, not(overspill_loom)))]
mod tests;

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use self::admission::Admission;
use self::health::Health;
use self::limits::BulkheadLimits;
use crate::sync::atomic::{AtomicBool, AtomicU64};

/// What a bulkhead stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// The tasks from one `spawn` call in the source.
    Site,
    /// The closures from one `spawn_blocking` call in the source.
    Closures,
    /// The work that has one label, or was put under one name.
    Named,
    /// A server's connections. The text names its handler.
    Server(&'static str),
    /// HTTP requests. Only these can be refused, since only these have somebody to tell.
    Requests,
}

/// A bulkhead's index in its [`table`], plus one. Unlike an `Arc`, it costs nothing to pass around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BulkheadId(pub(crate) u32);

impl BulkheadId {
    pub(crate) const NONE: Self = Self(0);
}

// Aligned so that spawns, which count references, do not write the line that every run reads.
#[repr(align(128))]
pub(crate) struct Bulkhead {
    pub(crate) id: BulkheadId,
    pub(crate) kind: Kind,
    pub(crate) name: Cow<'static, str>,
    /// Where its first task was spawned, or its server started.
    pub(crate) location: &'static Location<'static>,
    pub(crate) limits: BulkheadLimits,
    pub(crate) admission: Arc<Admission>,
    pub(crate) health: Health,
    /// Its server has cut its connections, which then stop waiting. The wake-up publishes this.
    pub(crate) is_cut: AtomicBool,
    pub(crate) counts: Counts,
}

/// The runs so far that were given a thread, that had to wait, and that were refused.
#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) charged: AtomicU64,
    pub(crate) waited: AtomicU64,
    pub(crate) refused: AtomicU64,
}
