//! The pools, and the files that run on one.

#[path = "../common/mod.rs"]
mod common;

mod dir;
mod files;
mod futures;
mod io_pool;
mod lifecycle;
mod submitting;
#[path = "../runtime/thread_exit.rs"]
mod thread_exit;
