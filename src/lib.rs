//! An async network runtime in which a blocked thread is not an outage.
//!
//! A fixed set of workers polls sockets and runs tasks. When a task blocks, in a database driver or
//! a log write, its worker spills over to a temporary thread and the other tasks carry on. A
//! [report](runtime::Stall) names the culprit.
//!
//! ```
//! use std::time::Duration;
//!
//! let runtime = overspill::Runtime::builder().workers(1).build()?;
//! let (sender, receiver) = std::sync::mpsc::channel();
//! // This blocks the only worker until the next task has run.
//! let blocked = runtime.spawn(async move { receiver.recv() });
//! runtime.spawn(async move {
//!     overspill::time::sleep(Duration::from_millis(1)).await;
//!     sender.send(7)
//! });
//! assert_eq!(blocked.join()?, Ok(7));
//! # std::io::Result::Ok(())
//! ```
//!
//! There are two ways to serve connections: futures, with [`net`], [`task`] and [`time`]; and
//! callbacks, with [`server`], which needs less memory and can give each connection a thread.
//! [`client`] pools outgoing connections. [`pool`] has thread pools, and [`fs`] has files on one.
//! [`signal`] waits for signals, and [`io`] for any other descriptor.
//! `docs/features.md` in the repository lists the Cargo features, which add a remote file store, HTTP, TLS and guarded tokio.

// The lower layers have items for each of the modules above them, which features may leave out.
#![cfg_attr(not(all(feature = "files", feature = "metrics")), allow(dead_code, unused_imports))]

#[cfg(feature = "io")]
pub mod client;
#[cfg(feature = "config")]
pub mod config;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "io")]
pub mod fs;
#[cfg(feature = "axum")]
pub mod http;
#[cfg(feature = "io")]
pub mod io;
pub mod metrics;
#[cfg(feature = "io")]
pub mod net;
pub mod pool;
pub mod runtime;
#[cfg(feature = "io")]
pub mod server;
#[cfg(feature = "io")]
pub mod signal;
pub mod task;
pub mod time;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "tokio")]
pub mod tokio;

#[cfg(feature = "io")]
mod accept;
mod clock;
#[cfg(feature = "io")]
mod counters;
mod error;
mod join;
mod peer;
#[cfg(any(feature = "config", feature = "files"))]
mod secret;
#[cfg(feature = "io")]
mod socket;
mod stacks;
mod sync;
mod sys;
mod unwind;
mod wait;

pub use error::Refused;
pub use runtime::{Handle, Runtime, block_on, watch_thread};
pub use task::{
    JoinError, JoinHandle, allow_blocking, allow_blocking_in, block_in_place, bulkhead, spawn,
    spawn_blocking,
};

/// Runs an `async fn` on a new [`Runtime`], which shuts down when the function returns.
///
/// ```
/// #[overspill::main(workers = 2)]
/// async fn main() -> std::io::Result<()> {
///     assert_eq!(overspill::spawn(async { 6 * 7 }).await?, 42);
///     Ok(())
/// }
/// ```
///
/// The body runs in [`block_on`](Handle::block_on), on the calling thread. It need not be `Send`.
///
/// | Option | Effect |
/// |---|---|
/// | `workers = 2`, or `worker_threads = 2` | The number of workers. The default is one for each CPU |
/// | `strict` | Blocking that was not announced is a panic. Needs the feature `stacks` |
/// | `start_paused = true` | The clock is [paused](time#a-paused-clock), and jumps to the next timer when nothing can run |
/// | `tokio = true` | A guarded tokio runtime is entered on every thread. Needs the feature `tokio` |
/// | `crate = "name"` | The path of this crate, if it has been renamed |
///
/// Each but the last calls the [`Builder`](runtime::Builder)'s method of that name.
#[cfg(feature = "macros")]
pub use overspill_macros::main;

/// Makes a test of an `async fn`, with a [`Runtime`] of its own. It has the options of [`main`].
///
/// `OVERSPILL_STRICT=1` in the environment makes it `strict`, unless it says `strict = false`.
///
/// ```no_run
/// use overspill::time::{Duration, timeout};
///
/// #[overspill::test(start_paused = true)]
/// async fn an_hour_takes_no_time() {
///     assert!(timeout(Duration::from_secs(3600), std::future::pending::<()>()).await.is_err());
/// }
/// ```
#[cfg(feature = "macros")]
pub use overspill_macros::test;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/bulkheads.md")]
struct Bulkheads;

#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../docs/clients.md")]
struct Clients;

#[cfg(doctest)]
#[doc = include_str!("../docs/blocking.md")]
struct Blocking;

#[cfg(doctest)]
#[doc = include_str!("../docs/config.md")]
struct Config;

#[cfg(doctest)]
#[doc = include_str!("../docs/files/client.md")]
struct FileClient;

#[cfg(all(doctest, feature = "metrics"))]
#[doc = include_str!("../docs/operations.md")]
struct Operations;

#[cfg(doctest)]
#[doc = include_str!("../docs/pools.md")]
struct Pools;

#[cfg(doctest)]
#[doc = include_str!("../docs/servers.md")]
struct Servers;
