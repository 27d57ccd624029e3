//! Timers. Each worker has its own, and fires them between runs.

pub(crate) mod standalone;
pub(crate) mod timers;
