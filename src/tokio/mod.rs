//! Real, unmodified tokio, guarded. Needs the feature `tokio`.
//!
//! When one of tokio's workers sleeps or computes, a spare stands in, so that its other tasks, its timers and
//! its sockets go on. A [report](crate::runtime::Stall) names the line.
//!
//! The package `overspill-tokio` puts this module's items in the place of tokio's, with no change to a
//! program's source. They can be used by their own names too:
//!
//! ```
//! #[overspill::tokio::main(worker_threads = 1)]
//! async fn main() {
//!     let (sender, receiver) = std::sync::mpsc::channel();
//!     // On plain tokio this would block the only worker for ever.
//!     let blocked = overspill::tokio::spawn(async move { receiver.recv() });
//!     overspill::tokio::spawn(async move { sender.send(7) });
//!     assert_eq!(blocked.await.unwrap(), Ok(7));
//! }
//! ```
//!
//! With `http::RouteLabelLayer` on an axum router, each route is a
//! [bulkhead](crate::runtime#bulkheads) too. `docs/tokio.md` in the repository has the limits.
//!
//! A small overspill runtime stands behind tokio, with the watchdog and the bulkheads. It is
//! [current](crate::Handle::current) on tokio's threads, for its counters and its metrics. Its one worker
//! starts only if it is given work.

mod builder;
#[cfg(feature = "io")]
mod io;
mod join_set;
mod local;
mod runtime;
mod task;
mod tokio_builder;

#[doc(hidden)]
pub use overspill_macros::renamed_test;
/// Runs an `async fn` on a guarded tokio [`Runtime`].
///
/// It takes the options of `#[tokio::main]`: `flavor`, `worker_threads`, `start_paused`, `name`
/// and `unhandled_panic`.
/// [`spares = 8`](Builder::spares) sets the number of spares, [`strict`](crate::runtime::Builder::strict)
/// makes blocking a panic, and `crate` is the path of *this* crate.
pub use overspill_macros::tokio_main as main;
/// Makes a test of an `async fn`, on a guarded tokio [`Runtime`]. It has the options of [`main`].
///
/// As with `#[tokio::test]`, the default flavor is `"current_thread"`, which cannot be rescued.
/// `OVERSPILL_STRICT=1` in the environment makes it `strict`, unless it says `strict = false`.
pub use overspill_macros::tokio_test as test;

pub use self::builder::Builder;
pub use self::join_set::JoinSet;
pub use self::local::LocalRuntime;
pub use self::runtime::Runtime;
pub use self::task::{block_in_place, spawn, spawn_blocking};
pub use self::tokio_builder::TokioBuilder;
