//! Each default limit from both sides, and the main jobs at a large size. Every test runs in a process
//! whose memory is capped, so one that holds more than it should is aborted.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the service's own tests use more of it")]
#[path = "../files/support.rs"]
mod files;
#[allow(dead_code, unused_imports, reason = "the server's own tests use more of it")]
#[path = "../http/support.rs"]
mod http;
#[allow(dead_code, reason = "the server's own tests use more of it")]
#[path = "../server/support.rs"]
mod server;

mod counts;
mod jobs;
mod sizes;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Caps the heap and the stacks together. Each thread's stack counts for 2 MiB.
fn cap_memory(mebibytes: u64) {
    let limit = Rlimit { current: Some(mebibytes << 20), ..getrlimit(Resource::Data) };
    setrlimit(Resource::Data, limit).unwrap();
    assert!(Vec::<u8>::new().try_reserve((mebibytes as usize) << 20).is_err(), "it has no effect");
}
