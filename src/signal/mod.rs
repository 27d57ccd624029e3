//! Waiting for signals.
//!
//! ```no_run
//! # overspill::block_on(async {
//! overspill::signal::ctrl_c().await?;
//! println!("stopping");
//! # std::io::Result::Ok(()) }).unwrap();
//! ```
//!
//! Once a signal has been listened for, its default action is gone for the life of the process: after
//! one `ctrl_c`, Ctrl-C no longer ends the program. Handlers that were there before still run, those of
//! tokio and signal-hook among them.

pub mod unix;

use std::io;

/// Waits for the next SIGINT. Listening begins at the first poll.
///
/// # Errors
/// As for [`unix::signal`]; or if the runtime shuts down first.
pub async fn ctrl_c() -> io::Result<()> {
    let received = unix::signal(unix::SignalKind::interrupt())?.recv().await;
    received.ok_or_else(|| io::Error::other("the runtime that waits for Ctrl-C has shut down"))
}
