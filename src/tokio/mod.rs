//! Real, unmodified tokio, guarded. Needs the feature `tokio`.
//!
//! Write [`#[overspill::tokio::main]`](main) in place of `#[tokio::main]`, and change nothing else. When
//! one of tokio's workers sleeps or computes, a spare stands in, so that its other tasks, its timers and
//! its sockets go on. A [report](crate::runtime::Stall) names the line.
//!
//! ```
//! #[overspill::tokio::main(worker_threads = 1)]
//! async fn main() {
//!     let (sender, receiver) = std::sync::mpsc::channel();
//!     // On plain tokio this would block the only worker for ever.
//!     let blocked = tokio::spawn(async move { receiver.recv() });
//!     tokio::spawn(async move { sender.send(7) });
//!     assert_eq!(blocked.await.unwrap(), Ok(7));
//! }
//! ```
//!
//! With `http::RouteLabelLayer` on an axum router, each route is a
//! [bulkhead](crate::runtime#bulkheads) too. `docs/from-tokio.md` in the repository has the limits.
//!
//! A small overspill runtime stands behind tokio, with the watchdog and the bulkheads. It is
//! [current](crate::Handle::current) on tokio's threads, for its counters and its metrics.

mod builder;
#[cfg(feature = "io")]
mod io;

use std::time::Duration;

pub use builder::Builder;
/// Runs an `async fn` on a guarded tokio [`Runtime`].
///
/// It takes the options of `#[tokio::main]`: `flavor`, `worker_threads`, `start_paused` and `name`.
/// [`spares = 8`](Builder::spares) sets the number of spares, and `crate` is the path of *this* crate.
#[cfg(feature = "macros")]
pub use overspill_macros::tokio_main as main;
/// Makes a test of an `async fn`, on a guarded tokio [`Runtime`]. It has the options of [`main`].
///
/// As with `#[tokio::test]`, the default flavor is `"current_thread"`, which cannot be rescued.
#[cfg(feature = "macros")]
pub use overspill_macros::tokio_test as test;

use crate::runtime::ShutdownError;

/// A tokio runtime whose workers are watched, and replaced while they stall.
///
/// Dropping it waits for `spawn_blocking` closures and stalled workers, as dropping tokio's does. A long
/// wait says on standard error what it is for.
///
/// ```
/// let runtime = overspill::tokio::Runtime::new()?;
/// assert_eq!(runtime.block_on(async { tokio::spawn(async { 7 }).await })?, 7);
/// println!("{} stall(s)", runtime.overspill().stats().stalls);
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Runtime(crate::Runtime);

impl Runtime {
    /// Starts a multi-threaded runtime with the default options.
    #[track_caller]
    pub fn new() -> std::io::Result<Self> {
        Builder::new_multi_thread().build()
    }

    /// Runs a future on the calling thread, as tokio's `block_on` does.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.0.guarded().block_on(&self.0, future)
    }

    /// tokio's handle, which has `spawn` and `enter`.
    pub fn handle(&self) -> &tokio::runtime::Handle {
        self.0.guarded().handle()
    }

    /// The runtime behind tokio's, which has the counters, the culprits and the bulkheads.
    pub fn overspill(&self) -> &crate::Handle {
        &self.0
    }

    /// Cancels every task, and waits for closures and stalled workers until `timeout`.
    ///
    /// # Errors
    /// If a worker, a closure or a request is still blocked then.
    pub fn shutdown(self, timeout: Duration) -> Result<(), ShutdownError> {
        self.0.shutdown(timeout)
    }
}
