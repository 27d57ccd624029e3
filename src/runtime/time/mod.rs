//! Timers. Each worker has its own, and fires them between runs.

pub(crate) mod paused;
mod standalone;
pub(crate) mod timer;
pub(crate) mod timers;
