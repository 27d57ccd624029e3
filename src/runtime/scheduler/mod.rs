//! Which task runs next, on which worker, and on which thread.

pub(crate) mod budget;
pub(crate) mod holder;
pub(crate) mod home;
#[cfg(all(test, overspill_loom))]
mod models;
pub(crate) mod pair;
pub(crate) mod queue;
pub(crate) mod registry;
mod seat;
pub(crate) mod spill;
mod standby;
pub(crate) mod task;
pub(crate) mod watch;
pub(crate) mod worker;
