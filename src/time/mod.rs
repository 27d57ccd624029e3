//! Timers. None fires early; on an idle worker each fires within about a millisecond.
//!
//! ```
//! use std::time::Duration;
//! use overspill::time::{sleep, timeout};
//!
//! overspill::block_on(async {
//!     sleep(Duration::from_millis(1)).await;
//!     let never = std::future::pending::<()>();
//!     assert!(timeout(Duration::from_millis(1), never).await.is_err());
//! });
//! ```
//!
//! They work on any executor. Where no runtime is running, one thread serves them for as long as there
//! are any.
//!
//! # A paused clock
//!
//! In a test, [`start_paused`](crate::runtime::Builder::start_paused) stops the runtime's clock. It then
//! jumps to the next timer whenever nothing can run, so an hour's wait takes no time. Read it with
//! [`now`], since `Instant::now` and `elapsed` go by the system's clock.
//!
//! ```
//! use overspill::time::{self, Duration};
//!
//! let runtime = overspill::Runtime::builder().start_paused(true).build()?;
//! runtime.block_on(async {
//!     let (start, hour) = (time::now(), Duration::from_secs(3600));
//!     time::sleep(hour).await;
//!     assert_eq!(time::now() - start, hour);
//! });
//! # std::io::Result::Ok(())
//! ```
//!
//! - Every timer follows it, the servers' and clients' timeouts too. It jumps in steps of 125 µs. Stall
//!   reports, and calls that block a thread for a given time, keep to the system's clock.
//! - It stands still while a task is queued, running or blocked; while the future of a `block_on` can
//!   run; while a socket has an event; and during a `spawn_blocking` closure, a file operation or a
//!   pool's `spawn`. If one of those waits for a timer, only [`advance`] ends the wait.
//! - It does not wait for other threads or processes, a connection's own thread among them, nor for the
//!   code between two calls of `block_on`. A timeout on one of those ends at once.
//! - Make and await timers inside the runtime. Outside, they go by the system's time.

mod interval;
mod sleep;
mod timeout;

pub use std::time::{Duration, Instant};

pub use interval::{Interval, MissedTickBehavior, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};

use crate::clock;
use crate::runtime::Handle;

/// The time that timers go by: `Instant::now()`, unless the current runtime's clock is
/// [paused](self#a-paused-clock).
#[inline]
pub fn now() -> Instant {
    clock::now()
}

/// Moves a [paused clock](self#a-paused-clock) on in one jump, even while something keeps it still.
///
/// The timers that it passes all fire at the new time. Before the jump and after it, it lets the workers
/// run all that they can. It does not wait for a task that has stalled or never stops yielding. To wait
/// for those too, and pass each timer at its own time, [`sleep`] instead.
///
/// ```
/// use overspill::time::{self, Duration};
///
/// let runtime = overspill::Runtime::builder().start_paused(true).build()?;
/// runtime.block_on(async {
///     let alarm = time::sleep(Duration::from_secs(60));
///     time::advance(Duration::from_secs(60)).await;
///     assert!(alarm.is_elapsed());
/// });
/// # std::io::Result::Ok(())
/// ```
///
/// # Panics
/// Outside a runtime, or if its clock is not paused.
pub async fn advance(duration: Duration) {
    Handle::current().advance(duration).await;
}
