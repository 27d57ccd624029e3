//! The package `overspill-tokio`, under the name `tokio`.

#[cfg(feature = "actix")]
mod actix;
mod as_tokio;
mod closures;
mod jobs;
mod process;
mod seen;
mod support;
mod switch;
