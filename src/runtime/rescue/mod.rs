//! Keeping runs that block or compute off the workers.
//!
//! A worker's [`standby`] takes a [`look`] when an event is held up, and the [`watchdog`] by the clock.
//! Either finds a stalled run, by a [`policy`], and has its worker [`spill`] over to another
//! thread through the [`seat`]. Work of a bulkhead that is closed does not wait for that: [`divert`]
//! starts a task's run on a temporary thread, and `isolate` an HTTP request's. Runs of both kinds are
//! [`away`].

pub(crate) mod attention;
pub(crate) mod away;
pub(crate) mod divert;
#[cfg(feature = "http")]
pub(crate) mod isolate;
pub(crate) mod look;
#[cfg(all(test, overspill_loom))]
mod models;
pub(crate) mod policy;
pub(crate) mod probes;
pub(crate) mod seat;
pub(crate) mod spill;
pub(crate) mod standby;
pub(crate) mod thread;
pub(crate) mod watchdog;
