//! Apps that are built on tonic, reqwest and tokio.
#![allow(unexpected_cfgs, reason = "the shared helpers ask for a `tls` feature")]

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports, reason = "the HTTP server's own tests use more of it")]
#[path = "../http/support.rs"]
mod support;

mod grpc;
#[cfg(feature = "tokio")]
mod shop;
mod with_tokio;
