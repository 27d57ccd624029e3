//! The file service and its client, in one process. `tests/examples` kills and starves a real one.

#[path = "../common/mod.rs"]
mod common;

mod bound;
mod client;
mod faults;
#[cfg(feature = "http")]
mod http;
mod names;
mod protocol;
mod support;
#[cfg(all(target_os = "linux", not(overspill_portable)))]
mod systems;
