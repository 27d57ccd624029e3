//! The pool of outgoing connections.

#[path = "../common/mod.rs"]
mod common;

mod limits;
mod runtimes;
mod sockets;
mod support;
mod waiting;
