//! Keeping runs that block or compute off the workers.
//!
//! The [`watchdog`] finds a stalled run, by a [`policy`], and has its worker [`spill`] over to another
//! thread through the [`seat`]. Work of a bulkhead that is closed does not wait for that: [`divert`]
//! starts a task's run on a temporary thread, and `isolate` an HTTP request's. Runs of both kinds are
//! [`away`].

pub(crate) mod away;
pub(crate) mod divert;
#[cfg(feature = "http")]
pub(crate) mod isolate;
pub(crate) mod policy;
pub(crate) mod seat;
pub(crate) mod spill;
pub(crate) mod thread;
pub(crate) mod watchdog;
