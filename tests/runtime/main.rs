//! The runtime and the async API.

#[path = "../common/mod.rs"]
mod common;

mod bulkheads;
mod join_set;
mod macros;
mod net;
mod paused;
mod shutdown;
mod sockets;
mod spill_over;
mod tasks;
mod timers;
