//! The runtime and the async API.

#[path = "../common/mod.rs"]
mod common;

mod async_fd;
mod bulkheads;
mod chunks;
mod elsewhere;
#[cfg(target_os = "linux")]
mod fork;
mod join_set;
mod macros;
mod net;
mod paused;
mod shutdown;
mod signals;
mod sockets;
mod spill_over;
mod splice;
#[cfg(all(target_os = "linux", not(overspill_portable)))]
mod standby;
mod tasks;
mod thread_exit;
mod timers;
