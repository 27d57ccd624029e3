//! Which task runs next, and on which worker.

pub(crate) mod awake;
pub(crate) mod budget;
pub(crate) mod holder;
pub(crate) mod home;
pub(crate) mod pair;
pub(crate) mod queue;
pub(crate) mod registry;
pub(crate) mod task;
pub(crate) mod worker;
