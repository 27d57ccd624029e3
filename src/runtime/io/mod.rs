//! Readiness: how a descriptor's events reach the tasks that wait for them.

#[cfg_attr(all(target_os = "linux", not(overspill_portable)), path = "poller/epoll.rs")]
#[cfg_attr(not(all(target_os = "linux", not(overspill_portable))), path = "poller/portable.rs")]
pub(crate) mod poller;
pub(crate) mod readiness;
