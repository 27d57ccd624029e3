//! Noticing that a run has stalled its thread, and moving its worker to another.

pub(crate) mod habit;
pub(crate) mod lanes;
pub(crate) mod policy;
pub(crate) mod seat;
pub(crate) mod spill;
pub(crate) mod watchdog;
