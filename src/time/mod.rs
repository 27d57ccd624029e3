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

mod interval;
mod sleep;
mod timeout;

pub use interval::{Interval, interval};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};
