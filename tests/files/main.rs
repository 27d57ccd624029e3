//! The file service and its client, in one process. `tests/examples` kills and starves a real one.

#[path = "../common/mod.rs"]
mod common;

mod client;
mod faults;
mod names;
mod protocol;
mod support;
