//! A server's options, and its start.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::{SocketAddr as UnixAddr, UnixListener};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::launch::Launcher;
use super::settings::{Mode, Settings};
use super::{Handler, Server};
use crate::accept::{self, Acceptor, ServerState};
use crate::error::require;
use crate::net::{self, ToSocketAddrs};
use crate::runtime::Handle;
use crate::socket;

/// Options for a [`Server`].
///
/// ```
/// use std::time::Duration;
///
/// use overspill::server::{Mode, Server};
///
/// # struct Echo;
/// # impl overspill::server::Handler for Echo {
/// #     fn on_data(&mut self, conn: &mut overspill::server::Conn, data: &[u8]) -> std::io::Result<usize> {
/// #         conn.send(data);
/// #         Ok(data.len())
/// #     }
/// # }
/// # let runtime = overspill::Runtime::new()?;
/// let server = Server::builder()
///     .mode(Mode::ThreadPerConnection)
///     .max_connections(1_000)
///     .idle_timeout(Duration::from_secs(300))
///     .bind("127.0.0.1:0")?
///     .serve(&runtime, || Echo)?;
/// assert_ne!(server.local_addr().port(), 0);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    mode: Mode,
    max_connections: Option<usize>,
    accepting: accept::Options,
    reuse_port: bool,
    pub(super) settings: Settings,
    #[cfg(feature = "tls")]
    tls: Option<crate::tls::Acceptor>,
}

/// A server that has its address, and is not yet accepting.
#[derive(Debug)]
#[must_use = "call `serve`"]
pub struct Bound<A = SocketAddr> {
    options: Builder,
    listener: Socket,
    addr: A,
}

impl Server {
    /// Options for a server.
    pub fn builder() -> Builder {
        Builder::new()
    }
}

impl Builder {
    pub(crate) const READ_SIZE: usize = 64 << 10;

    fn new() -> Self {
        let settings = Settings {
            read_size: Self::READ_SIZE,
            max_input: 16 << 20,
            high_water_mark: 64 << 10,
            idle_timeout: Some(Duration::from_secs(2 * 60 * 60)),
            write_timeout: Duration::from_secs(60),
            close_timeout: Duration::from_secs(30),
        };
        Self {
            mode: Mode::default(),
            max_connections: None,
            accepting: accept::Options::new(),
            reuse_port: false,
            settings,
            #[cfg(feature = "tls")]
            tls: None,
        }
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

    accept::builder_methods!();

    /// The most that is read from a connection at a time, into its thread's buffer. The default is
    /// 64 KiB.
    pub fn read_size(mut self, bytes: usize) -> Self {
        self.settings.read_size = bytes;
        self
    }

    /// The most input that a handler may leave unused while it asks for more. The default is 16 MiB.
    ///
    /// It bounds memory, not messages: a longer one gets through if one read completes it.
    pub fn max_input(mut self, bytes: usize) -> Self {
        self.settings.max_input = bytes;
        self
    }

    /// With more output than this queued, no input is offered. A connection's handles may queue as
    /// much again. The default is 64 KiB.
    pub fn high_water_mark(mut self, bytes: usize) -> Self {
        self.settings.high_water_mark = bytes;
        self
    }

    /// Closes a connection on which nothing has moved for this long, or up to a third longer.
    /// The default is two hours; `None` is never. A connection can [have its own](super::Conn::set_idle_timeout).
    pub fn idle_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.settings.idle_timeout = timeout.into();
        self
    }

    /// Resets a connection whose peer has taken none of the queued output for this long, or up to
    /// a third longer. The default is 60 s.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.settings.write_timeout = timeout;
        self
    }

    /// How long a close from this side may take to deliver what is queued. The default is 30 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.close_timeout = timeout;
        self
    }

    /// Sets `TCP_NODELAY` on connections. On by default, since replies are already gathered.
    pub fn nodelay(mut self, on: bool) -> Self {
        self.accepting.nodelay = on;
        self
    }

    /// Makes [`bind`](Self::bind) set `SO_REUSEPORT`: listeners that all set it share the port, and
    /// Linux spreads clients over them. Off by default.
    pub fn reuse_port(mut self, on: bool) -> Self {
        self.reuse_port = on;
        self
    }

    /// Serves TLS. A handler is made once its client's handshake is done, and sees plain bytes.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, acceptor: crate::tls::Acceptor) -> Self {
        self.tls = Some(acceptor);
        self
    }

    /// Listens on the first of the addresses that can be bound. Port 0 picks a free one.
    ///
    /// # Errors
    /// If an option is out of range, or no address can be bound.
    pub fn bind(self, addr: impl ToSocketAddrs) -> io::Result<Bound> {
        let listener = net::listen_tcp(net::resolve(addr)?, self.reuse_port)?;
        self.listener(listener)
    }

    /// Listens on a Unix socket, as [`UnixListener::bind`](crate::net::UnixListener::bind) does.
    pub fn bind_unix(self, path: impl AsRef<Path>) -> io::Result<Bound<UnixAddr>> {
        self.unix_listener(net::listen_unix(path.as_ref())?)
    }

    /// Uses a TCP socket that is already listening: std's, [this crate's](crate::net::TcpListener), or
    /// a descriptor from systemd. Connections inherit its buffer sizes.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn listener(self, listener: impl Into<OwnedFd>) -> io::Result<Bound> {
        let listener = Socket::from(listener.into());
        self.check(socket::inet(listener.local_addr()?)?, listener)
    }

    /// Like [`listener`](Self::listener), for a Unix socket.
    pub fn unix_listener(self, listener: impl Into<OwnedFd>) -> io::Result<Bound<UnixAddr>> {
        let listener = UnixListener::from(listener.into());
        self.check(listener.local_addr()?, listener.into())
    }

    fn check<A>(self, addr: A, listener: Socket) -> io::Result<Bound<A>> {
        let Settings { read_size, idle_timeout, write_timeout, .. } = self.settings;
        self.accepting.check()?;
        require(self.max_connections != Some(0), "max_connections", "at least 1")?;
        require((1..=16 << 20).contains(&read_size), "read_size", "from 1 byte to 16 MiB")?;
        require(idle_timeout != Some(Duration::ZERO), "idle_timeout", "above zero, or `None`")?;
        require(!write_timeout.is_zero(), "write_timeout", "above zero")?;
        Ok(Bound { options: self, addr, listener })
    }
}

impl<A: Clone> Bound<A> {
    /// The address that it listens on.
    pub fn local_addr(&self) -> A {
        self.addr.clone()
    }

    /// Its address, if other machines may reach that.
    #[cfg(feature = "files")]
    pub(crate) fn beyond_loopback(&self) -> Option<SocketAddr> {
        let addr = self.listener.local_addr().ok()?.as_socket()?;
        (!addr.ip().to_canonical().is_loopback()).then_some(addr)
    }

    #[cfg(feature = "files")]
    pub(crate) fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.options.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    /// Has new clients wait while this many connections are open.
    #[cfg(feature = "files")]
    pub(crate) fn pause_at(mut self, connections: usize) -> Self {
        self.options.accepting.pause_at = connections;
        self
    }

    /// Starts accepting. `factory` makes each connection's handler, in that connection's own task
    /// or thread.
    #[track_caller]
    pub fn serve<H: Handler>(
        self,
        runtime: &Handle,
        factory: impl Fn() -> H + Send + Sync + 'static,
    ) -> io::Result<Server<A>> {
        let Builder { mode, max_connections, accepting, settings, .. } = self.options;
        let limit =
            max_connections.unwrap_or(if mode == Mode::Reactor { 2_000_000 } else { 12_000 });
        let server = ServerState::new(limit, settings);
        let site = runtime.new_server(H::name(), Location::caller());
        let launcher = Arc::new(Launcher {
            runtime: runtime.clone(),
            site: site.clone(),
            factory: Arc::new(Box::new(factory)),
            mode,
            #[cfg(feature = "tls")]
            tls: self.options.tls,
        });
        let launch = move |client| launcher.launch(client);
        let (listener, nonblocking) = (self.listener, !mode.blocks());
        let acceptor = Acceptor::new(
            listener,
            server.clone(),
            accepting,
            nonblocking,
            launch,
            runtime,
            site.clone(),
        )?;
        Ok(Server::new(self.addr, runtime, server, site, runtime.spawn(acceptor.run())))
    }
}
