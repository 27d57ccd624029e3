use std::io;
use std::time::Duration;

use super::state::Limits;
use super::{Connector, Pool};
use crate::error::require;
use crate::runtime::Handle;
use crate::sys;

/// Options for a [`Pool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) limits: Limits,
    pub(super) shards: usize,
    pub(super) idle_timeout: Duration,
    pub(super) connect_timeout: Duration,
    pub(super) wait_timeout: Duration,
    runtime: Option<Handle>,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            limits: Limits { open_each: 1024, idle_each: 1024, idle: 4096, waiting_each: 100_000 },
            shards: (4 * sys::cpu_count()).min(64),
            idle_timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(10),
            wait_timeout: Duration::from_secs(30),
            runtime: None,
        }
    }

    /// The most connections to one destination: lent, idle or being dialled, in all shards
    /// together. Past it, callers wait in order. The default is 1,024.
    pub fn max_open_per_destination(mut self, connections: usize) -> Self {
        self.limits.open_each = connections;
        self
    }

    /// The most idle connections to one destination. Past it, the one that has been idle longest
    /// is closed. The default is 1,024.
    pub fn max_idle_per_destination(mut self, connections: usize) -> Self {
        self.limits.idle_each = connections;
        self
    }

    /// The most idle connections in all. Past it, the least recently used are closed: one, or one
    /// in 32 if that is more. The default is 4,096.
    pub fn max_idle(mut self, connections: usize) -> Self {
        self.limits.idle = connections;
        self
    }

    /// The most callers that wait for one destination. Past it, [`get`](Pool::get) fails at once
    /// with `WouldBlock`. The default is 100,000.
    pub fn max_waiting(mut self, callers: usize) -> Self {
        self.limits.waiting_each = callers;
        self
    }

    /// Closes a connection that has been idle for this long, or up to an eighth less. Keep it
    /// below the server's own limit. The default is 60 s; `None` is never.
    pub fn idle_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.idle_timeout = timeout.into().unwrap_or(Duration::MAX);
        self
    }

    /// How long one dial may take, look-up and handshake included. The default is 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How long [`get`](Pool::get) may wait in all. The default is 30 s.
    pub fn wait_timeout(mut self, timeout: Duration) -> Self {
        self.wait_timeout = timeout;
        self
    }

    /// How many locks the idle connections lie behind. The default is four per CPU, up to 64.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = shards;
        self
    }

    /// Where it dials, and closes idle connections, until that runtime shuts down. The default is the
    /// current runtime.
    pub fn runtime(mut self, runtime: &Handle) -> Self {
        self.runtime = Some(runtime.clone());
        self
    }

    /// Makes the pool.
    ///
    /// # Errors
    /// If an option is out of range, or there is no runtime.
    pub fn build<C: Connector>(mut self, connector: C) -> io::Result<Pool<C>> {
        require(self.limits.open_each > 0, "max_open_per_destination", "at least 1")?;
        require(self.limits.waiting_each > 0, "max_waiting", "at least 1")?;
        require((1..=4096).contains(&self.shards), "shards", "from 1 to 4,096")?;
        require(!self.idle_timeout.is_zero(), "idle_timeout", "above zero")?;
        let runtime = self.runtime.take().map_or_else(Handle::try_current, Ok)?;
        Ok(Pool::new(self, connector, runtime))
    }
}
