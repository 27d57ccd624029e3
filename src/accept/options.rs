//! The options that every kind of server has for its acceptor.

use std::io;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use super::ProxyProtocol;
use super::screening::Hook;
use crate::error::require;

/// Unanswered probes after which keep-alive gives a peer up.
const PROBES: u32 = 3;

/// [`builder_methods`] documents each of these.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) nodelay: bool,
    pub(crate) keepalive: Option<Duration>,
    pub(crate) proxy: Option<ProxyProtocol>,
    pub(crate) per_address: Option<usize>,
    pub(crate) hooks: Vec<Hook>,
    /// While this many connections are open, new clients wait in the backlog. Only the file service sets it.
    pub(crate) pause_at: usize,
}

impl Options {
    pub(crate) fn new() -> Self {
        Self {
            nodelay: true,
            keepalive: None,
            proxy: None,
            per_address: None,
            hooks: Vec::new(),
            pause_at: usize::MAX,
        }
    }

    pub(crate) fn add_hook<G: Send + Sync + 'static>(
        &mut self,
        hook: impl Fn(std::net::SocketAddr) -> io::Result<G> + Send + Sync + 'static,
    ) {
        self.hooks.push(Hook::new(hook));
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        // The kernel counts whole seconds, in 15 bits.
        let in_range = |quiet: Duration| (1..=9 * 60 * 60).contains(&quiet.as_secs());
        require(self.keepalive.is_none_or(in_range), "tcp_keepalive", "from 1 s to 9 hours")?;
        require(self.per_address != Some(0), "max_connections_per_address", "at least 1")?;
        self.proxy.as_ref().map_or(Ok(()), ProxyProtocol::check)
    }

    /// Sets the options of a TCP connection.
    pub(super) fn tune(&self, socket: &Socket) -> io::Result<()> {
        if self.nodelay {
            socket.set_tcp_nodelay(true)?;
        }
        let Some(quiet) = self.keepalive else { return Ok(()) };
        let interval = (quiet / PROBES).max(Duration::from_secs(1));
        socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(quiet).with_interval(interval).with_retries(PROBES),
        )
    }
}

/// The methods of a builder that has these options in its field `accepting`.
macro_rules! builder_methods {
    () => {
        /// Takes each client's address from the header that a balancer sends ahead of its bytes.
        /// Off by default.
        pub fn proxy_protocol(mut self, proxy: $crate::server::ProxyProtocol) -> Self {
            self.accepting.proxy = Some(proxy);
            self
        }

        /// Asks `hook` about each client that has an address, before any handshake. An error
        /// disconnects the client, and is logged as the reason.
        ///
        /// What it returns otherwise is dropped when the connection ends, so it can be a place in a
        /// count of your own. It runs in the connection's task, and may block. Several hooks are asked
        /// in the order in which they were added.
        pub fn on_accept<G: Send + Sync + 'static>(
            mut self,
            hook: impl Fn(std::net::SocketAddr) -> std::io::Result<G> + Send + Sync + 'static,
        ) -> Self {
            self.accepting.add_hook(hook);
            self
        }

        /// The most connections at once from one IPv4 address, or from one IPv6 /64. A client past it
        /// is disconnected before any [hook](Self::on_accept) is asked. There is no limit by default.
        pub fn max_connections_per_address(mut self, limit: usize) -> Self {
            self.accepting.per_address = Some(limit);
            self
        }

        /// Has the kernel probe a connection that has been `quiet` for this long, and fail it after
        /// three unanswered probes, a third of that time apart. Off by default.
        pub fn tcp_keepalive(mut self, quiet: impl Into<Option<std::time::Duration>>) -> Self {
            self.accepting.keepalive = quiet.into();
            self
        }
    };
}

pub(crate) use builder_methods;
