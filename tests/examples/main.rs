//! The examples, run as their users run them. Tests that need another program are ignored here, and
//! run by `.ci/run`.

#[path = "../common/mod.rs"]
mod common;

mod chat;
#[cfg(all(feature = "config", feature = "files"))]
mod durability;
#[cfg(feature = "config")]
mod echo;
#[cfg(all(feature = "config", feature = "files"))]
mod files;
#[cfg(feature = "http")]
mod http;
#[cfg(all(feature = "config", feature = "files", feature = "http"))]
mod http_store;
mod kv;
#[cfg(all(feature = "config", feature = "files", feature = "http"))]
mod limited;
#[cfg(all(feature = "config", feature = "files", feature = "http"))]
mod model;
mod proxy;
#[cfg(target_os = "linux")]
mod sandbox;
mod support;
#[cfg(all(feature = "config", feature = "files", feature = "http"))]
mod tools;
mod tours;
