//! The options that a server's connections need, once it runs.

use std::time::Duration;

/// What runs a connection's handler. The handler behaves the same under both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// A small task on the runtime's workers: the least CPU and memory.
    #[default]
    Reactor,
    /// A thread that blocks in `read`: for when nearly every request blocks.
    ThreadPerConnection,
}

impl Mode {
    /// Whether its sockets are in blocking mode. That saves a thread one call for each read, but only
    /// Linux lets a single `send` on such a socket decline to wait.
    pub(super) fn blocks(self) -> bool {
        self == Self::ThreadPerConnection && crate::sys::HONOURS_DONTWAIT
    }
}

/// Sizes and timeouts. [`Builder`](super::Builder) documents each.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) read_size: usize,
    pub(super) max_input: usize,
    pub(super) high_water_mark: usize,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) write_timeout: Duration,
    pub(super) close_timeout: Duration,
}
