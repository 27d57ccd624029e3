//! HTTP servers and clients, in one process.

#[path = "../common/mod.rs"]
mod common;

mod bulkheads;
mod client;
mod crowd;
mod limits;
mod serving;
mod stalls;
mod support;
mod waiting;
