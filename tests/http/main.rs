//! HTTP servers and clients, in one process.

#[path = "../common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
#[path = "../common/fork.rs"]
mod fork;

mod bulkheads;
mod client;
mod closing;
mod crowd;
mod elsewhere;
mod limits;
mod multiplexing;
mod serving;
mod stalls;
mod streams;
mod support;
mod waiting;
