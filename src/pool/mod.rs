//! Thread pools. None needs a runtime.
//!
//! | Pool | Runs |
//! |---|---|
//! | [`Pool`] | Any closure |
//! | [`FuncPool`] | One function, with no allocation per call |
//! | [`IoPool`] | Blocking IO, on fixed and pinnable threads, with priority for urgent jobs |
//! | [`TaskPool`](crate::task::TaskPool) | Futures, on a runtime |
//!
//! ```
//! let pool = overspill::pool::Pool::builder().capacity(8).build()?;
//! pool.submit(|| println!("hello"))?;
//! assert_eq!(pool.spawn(|| 6 * 7)?.join()?, 42);
//! pool.resize(16)?;
//! pool.wait_idle();
//! # std::io::Result::Ok(())
//! ```

/// The methods that every thread pool has. `$pair` leads from `self` to its `Pair`.
macro_rules! controls {
    ($($pair:tt)+) => {
        /// The pool's counts.
        pub fn stats(&self) -> $crate::pool::Stats {
            $crate::pool::Stats::of(&self.$($pair)+)
        }

        /// Blocks until a moment at which no task is running or queued.
        ///
        /// # Panics
        /// In one of the pool's own tasks, which would wait for itself.
        pub fn wait_idle(&self) {
            self.$($pair)+.wait_idle(None);
        }

        /// Refuses new work, finishes what was accepted, and joins the threads. With a `timeout` of
        /// `None`, it waits for as long as that takes.
        ///
        /// # Errors
        /// `TimedOut` if work was unfinished, or a thread had not exited: both go on in the background.
        /// `Deadlock` in one of the pool's own tasks: the pool closes all the same.
        pub fn shutdown(&self, timeout: impl Into<Option<std::time::Duration>>) -> std::io::Result<()> {
            self.$($pair)+.shutdown(timeout.into().map($crate::wait::deadline_in))
        }

        /// Whether the pool has been shut down.
        pub fn is_closed(&self) -> bool {
            self.$($pair)+.main.gate.is_closed()
        }
    };
}

mod backoff;
mod bounded;
mod builder;
mod closures;
mod func;
mod gate;
mod io;
#[cfg(all(test, overspill_loom))]
mod models;
mod queue;
mod stats;
mod thread;
mod thread_pool;

pub use builder::Builder;
pub use closures::{Pool, default_pool, submit};
pub use func::FuncPool;
pub use io::{IoPool, IoPoolBuilder};
pub use stats::Stats;

pub(crate) use gate::{Gate, Refusal, unfinished};
pub(crate) use thread::{OsThread, ThreadOptions};
pub(crate) use thread_pool::{EXIT_GRACE, ThreadPool, ThreadPoolOptions};
