//! A server's options, and its start.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::connection::Connection;
use super::session::{Factory, Session};
use super::{Conn, Handler, Server, reactor, threaded};
use crate::error::require;
use crate::net::acceptor::{Acceptor, Door};
use crate::net::{ToSocketAddrs, addr, socket};
use crate::runtime::{Handle, Site, Source};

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

/// The options that each connection consults.
#[derive(Clone, Debug)]
pub(super) struct Limits {
    pub(super) max_input: usize,
    pub(super) high_water_mark: usize,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) write_timeout: Duration,
    pub(super) close_timeout: Duration,
}

/// Options for a [`Server`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    mode: Mode,
    max_connections: Option<usize>,
    nodelay: bool,
    limits: Limits,
}

/// A server that has its address, and is not yet accepting.
#[derive(Debug)]
#[must_use = "call `serve`"]
pub struct Bound {
    options: Builder,
    listener: Socket,
    addr: SocketAddr,
}

impl Builder {
    pub(super) fn new() -> Self {
        let limits = Limits {
            max_input: 16 << 20,
            high_water_mark: 64 << 10,
            idle_timeout: Some(Duration::from_secs(2 * 60 * 60)),
            write_timeout: Duration::from_secs(60),
            close_timeout: Duration::from_secs(30),
        };
        Self { mode: Mode::default(), max_connections: None, nodelay: true, limits }
    }

    /// What runs the handlers. The default is [`Mode::Reactor`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// The most connections at once; a client past it is disconnected at once.
    ///
    /// The default is 2,000,000 for the reactor. For threads it is 12,000, since Linux's default
    /// limit on memory maps ends a process near 16,000 threads.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_connections = Some(limit);
        self
    }

    /// The most input that a handler may leave unused while it asks for more. The default is 16 MiB.
    ///
    /// It bounds memory, not messages: one up to 64 KiB longer gets through if a read completes it.
    pub fn max_input(mut self, bytes: usize) -> Self {
        self.limits.max_input = bytes;
        self
    }

    /// With more output than this queued, no input is offered. A connection's handles may queue as
    /// much again. The default is 64 KiB.
    pub fn high_water_mark(mut self, bytes: usize) -> Self {
        self.limits.high_water_mark = bytes;
        self
    }

    /// Closes a connection on which nothing has moved for this long, or up to a third longer.
    /// The default is two hours; `None` is never.
    pub fn idle_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.limits.idle_timeout = timeout.into();
        self
    }

    /// Resets a connection whose peer has taken none of the queued output for this long, or up to
    /// a third longer. The default is 60 s.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.limits.write_timeout = timeout;
        self
    }

    /// How long a close from this side may take to deliver what is queued. The default is 30 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.limits.close_timeout = timeout;
        self
    }

    /// Sets `TCP_NODELAY` on connections. On by default, since replies are already gathered.
    pub fn nodelay(mut self, on: bool) -> Self {
        self.nodelay = on;
        self
    }

    /// Listens on the first of the addresses that can be bound. Port 0 picks a free one.
    ///
    /// # Errors
    /// If an option is out of range, or no address can be bound.
    pub fn bind(self, addr: impl ToSocketAddrs) -> io::Result<Bound> {
        self.listener(socket::listen(addr::resolve(addr)?)?.into())
    }

    /// Uses a socket that is already listening. Connections inherit its buffer sizes.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn listener(self, listener: TcpListener) -> io::Result<Bound> {
        let Limits { idle_timeout, write_timeout, .. } = self.limits;
        require(self.max_connections != Some(0), "max_connections", "at least 1")?;
        require(idle_timeout != Some(Duration::ZERO), "idle_timeout", "above zero, or `None`")?;
        require(!write_timeout.is_zero(), "write_timeout", "above zero")?;
        Ok(Bound { options: self, addr: listener.local_addr()?, listener: listener.into() })
    }
}

impl Bound {
    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// Starts accepting. `factory` makes each connection's handler, in that connection's own task
    /// or thread.
    #[track_caller]
    pub fn serve<H: Handler>(
        self,
        runtime: &Handle,
        factory: impl Fn() -> H + Send + Sync + 'static,
    ) -> io::Result<Server> {
        let Builder { mode, max_connections, nodelay, limits } = self.options;
        let in_reactor = mode == Mode::Reactor;
        let limit = max_connections.unwrap_or(if in_reactor { 2_000_000 } else { 12_000 });
        let door = Door::new(limit, limits);
        let acceptor = Acceptor::new(self.listener, door.clone(), runtime)?;
        let site = Site::new(Location::caller(), Some(std::any::type_name::<H>()));
        let factory: Factory<H> = Arc::new(Box::new(factory));

        let (host, server) = (runtime.clone(), site.clone());
        let start = move |stream: Socket, peer, permit| {
            stream.set_tcp_nodelay(nodelay)?;
            let connection =
                Connection::new(Session::new(factory.clone(), Conn::new(peer, permit)));
            if in_reactor {
                let task = reactor::drive(Source::new(stream, &host)?, connection);
                host.spawn_connection(&server, peer, task);
            } else {
                let task = threaded::drive(&host, Source::for_writing(stream, &host)?, connection)?;
                host.spawn_connection(&server, peer, task);
            }
            Ok(())
        };
        let accepting = runtime.spawn(acceptor.run(in_reactor, start));
        Ok(Server { addr: self.addr, runtime: runtime.clone(), door, site, accepting })
    }
}
