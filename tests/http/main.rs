//! HTTP servers and clients, in one process.

#[path = "../common/mod.rs"]
mod common;

mod bulkheads;
mod client;
mod closing;
mod crowd;
mod limits;
mod serving;
mod stalls;
mod streams;
mod support;
mod waiting;
