//! HTTP servers and clients, in one process.

#[path = "../common/mod.rs"]
mod common;

mod client;
mod limits;
mod serving;
mod stalls;
mod support;
