//! All of tokio, guarded by overspill: a task that blocks its thread is named, and stops no other.
//!
//! Give this package tokio's name in your manifest, and change no source:
//!
//! ```toml
//! tokio = { package = "overspill-tokio", path = "../overspill/tokio", features = ["full"] }
//! ```
//!
//! Every item is tokio's own, but for the few that build a runtime or spawn a task. tokio's attributes
//! build their runtimes through `tokio::runtime::Builder`, and so through this crate's.
//! `docs/getting-started.md` in the repository is a tour.

pub use overspill::tokio::spawn;
pub use tokio::*;

/// tokio's `runtime`, whose builder makes guarded runtimes.
pub mod runtime {
    pub use overspill::tokio::{LocalRuntime, Runtime, TokioBuilder as Builder};
    pub use tokio::runtime::*;
}

/// tokio's `task`, with a bulkhead for each line that spawns.
pub mod task {
    pub use overspill::tokio::{JoinSet, block_in_place, spawn, spawn_blocking};
    pub use tokio::task::*;
}
