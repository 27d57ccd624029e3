//! The package `overspill-tokio`, under the name `tokio`.

#[cfg(feature = "actix")]
mod actix;
mod as_tokio;
mod clean_suite;
mod closures;
mod jobs;
mod process;
mod seen;
mod strict;
mod support;
mod switch;
#[allow(dead_code, reason = "the other test programs use more of it")]
#[path = "../common/wait.rs"]
mod wait;
