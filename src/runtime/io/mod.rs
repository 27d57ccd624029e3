//! Readiness: how a descriptor's events reach the tasks that wait for them.

pub(crate) mod readiness;
pub(crate) mod source;
