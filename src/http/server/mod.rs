//! The server's options, and its start.

mod activity;
mod connection;
mod exchange;
#[cfg(feature = "files")]
mod fragment;
mod peer;
mod routed;
#[cfg(feature = "tls")]
mod secured;
mod send_file;
mod settings;
mod streams;
mod supervisor;

use std::net::SocketAddr;
use std::panic::Location;
use std::pin::Pin;
use std::time::Duration;
use std::{fmt, io};

use hyper::http::Extensions;
use hyper::{Request, Response};
use tower_service::Service;

#[cfg(feature = "files")]
pub(crate) use self::fragment::HadFragment;
pub use self::peer::Peer;
#[cfg(feature = "files")]
pub(crate) use self::send_file::FileQueue;
#[cfg(feature = "files")]
pub(crate) use self::settings::ForFiles;
use self::settings::Settings;
use super::{Body, BoxError};
use crate::accept::{self, Acceptor, Client, ServerState};
use crate::error::require;
use crate::net::{TcpListener, UnixListener};
use crate::runtime::Handle;
use crate::server::Server;

/// What reports and metrics call a server's handler.
const HANDLER: &str = "HTTP connection";

/// Serves `service` on `listener`, in HTTP/1.1 and HTTP/2, with upgrades.
///
/// Set options on the result, and then await it or [`start`](Serve::start) it. An axum
/// `Router` is given the [`RouteLabelLayer`](super::RouteLabelLayer).
///
/// tonic's `Request::remote_addr` and `peer_certs` are `None` here. Use [`Serve::peer_as`] instead.
#[track_caller]
pub fn serve<L: Listener, S>(listener: L, service: S) -> Serve<L, S> {
    let settings = Settings {
        header_timeout: Duration::from_secs(30),
        idle_timeout: Some(Duration::from_secs(120)),
        body_timeout: Some(Duration::from_secs(60)),
        write_timeout: Duration::from_secs(60),
        half_close: true,
        upgraded_idle_timeout: Some(Duration::from_secs(2 * 60 * 60)),
        peer_extensions: Vec::new(),
        for_files: None,
        #[cfg(feature = "tls")]
        tls: None,
    };
    let (max_connections, drain_timeout) = (2_000_000, Duration::from_secs(30));
    let (accepting, signal, location) = (accept::Options::new(), None, Location::caller());
    Serve {
        listener,
        service,
        settings,
        accepting,
        max_connections,
        signal,
        drain_timeout,
        location,
    }
}

/// An HTTP server that has not started. From [`serve`].
///
/// Awaiting it serves until its [signal](Self::with_graceful_shutdown), and then drains. Dropping that
/// future begins the same shutdown. Awaited on another executor, it serves on its listener's runtime.
///
/// ```
/// use std::time::Duration;
///
/// use axum::{Router, routing::get};
/// use overspill::{Runtime, http, net::TcpListener};
///
/// let runtime = Runtime::new()?;
/// let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
/// let server = http::serve(listener, Router::new().route("/", get(async || "hello")))
///     .max_connections(10_000)
///     .header_timeout(Duration::from_secs(5))
///     .start(&runtime)?;
/// assert_eq!(server.stats().connections, 0);
/// server.shutdown(Duration::from_secs(30))?;
/// # std::io::Result::Ok(())
/// ```
#[must_use = "await it, or call `start`"]
pub struct Serve<L, S> {
    listener: L,
    service: S,
    settings: Settings,
    accepting: accept::Options,
    max_connections: usize,
    signal: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    drain_timeout: Duration,
    location: &'static Location<'static>,
}

/// A [`TcpListener`] or a [`UnixListener`]. The trait is sealed.
pub trait Listener: Send + 'static + sealed::Sealed<Self::Addr> {
    /// The type of its address.
    type Addr: Clone + Send + 'static;
}

mod sealed {
    pub trait Sealed<A> {
        fn open(self) -> std::io::Result<(A, socket2::Socket)>;

        /// The current runtime, or on another's thread the one that drives the listener.
        fn runtime(&self) -> std::io::Result<crate::Handle>;
    }
}

macro_rules! listeners {
    ($($type:ty => $addr:ty),+) => {$(
        impl Listener for $type {
            type Addr = $addr;
        }

        impl sealed::Sealed<$addr> for $type {
            fn open(self) -> io::Result<($addr, socket2::Socket)> {
                Ok((self.local_addr()?, std::os::fd::OwnedFd::from(self).into()))
            }

            fn runtime(&self) -> io::Result<Handle> {
                self.source.runtime()
            }
        }
    )+};
}

listeners!(TcpListener => SocketAddr, UnixListener => std::os::unix::net::SocketAddr);

impl<L, S> Serve<L, S> {
    /// The most connections at once, upgraded ones included; a client past it is disconnected at
    /// once. The default is 2,000,000.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_connections = limit;
        self
    }

    accept::builder_methods!();

    /// How long a new connection may be silent, and an HTTP/1 request's head may take; a late head
    /// gets a 408. The default is 30 s.
    pub fn header_timeout(mut self, timeout: Duration) -> Self {
        self.settings.header_timeout = timeout;
        self
    }

    /// Closes a connection that has had no request under way for this long, or up to a third longer.
    /// The default is 2 minutes; `None` is never. Keep it above a balancer's own.
    pub fn idle_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.settings.idle_timeout = timeout.into();
        self
    }

    /// How long a handler may wait for the next part of a request's body. The default is 60 s; use
    /// `None` for streams that may be quiet.
    pub fn body_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.settings.body_timeout = timeout.into();
        self
    }

    /// Resets a connection, or one HTTP/2 stream, whose client has taken nothing of a response for this
    /// long, or up to a third longer. The default is 60 s.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.settings.write_timeout = timeout;
        self
    }

    /// Ends an upgraded connection, such as a WebSocket or a tunnel, on which nothing has moved for this
    /// long. The default is two hours; `None` is never.
    pub fn upgraded_idle_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.settings.upgraded_idle_timeout = timeout.into();
        self
    }

    /// Whether an HTTP/1 client that has finished sending still gets its response. On by default.
    ///
    /// That looks the same as a client which has gone. With this off, either one cancels its
    /// handler, as under `axum::serve`. With it on, once nothing has moved for the
    /// [idle timeout](Self::idle_timeout), a client that has gone cancels its handler, and either
    /// one ends a response that has begun.
    pub fn half_close(mut self, on: bool) -> Self {
        self.settings.half_close = on;
        self
    }

    /// Adds `wrap(address)` to each TCP request's extensions: `.peer_addr_as(ConnectInfo)` for axum.
    pub fn peer_addr_as<T: Clone + Send + Sync + 'static>(
        mut self,
        wrap: impl Fn(SocketAddr) -> T + Send + Sync + 'static,
    ) -> Self {
        let add = move |peer: &Peer, all: &mut Extensions| {
            drop(peer.addr().map(|addr| all.insert(wrap(addr))))
        };
        self.settings.peer_extensions.push(Box::new(add));
        self
    }

    /// Adds `describe(peer)` to each request's extensions. With `Peer::clone`, an axum handler can take
    /// an `Extension<Peer>`.
    pub fn peer_as<T: Clone + Send + Sync + 'static>(
        mut self,
        describe: impl Fn(&Peer) -> T + Send + Sync + 'static,
    ) -> Self {
        self.settings
            .peer_extensions
            .push(Box::new(move |peer, all| drop(all.insert(describe(peer)))));
        self
    }

    #[cfg(feature = "files")]
    pub(crate) fn for_files(mut self, options: ForFiles) -> Self {
        self.accepting.pause_at = options.pause_at;
        self.settings.for_files = Some(options);
        self
    }

    /// Serves HTTPS. Unless `acceptor` has protocols of its own, it offers `h2` and `http/1.1`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, acceptor: crate::tls::Acceptor) -> Self {
        let offers_none = !acceptor.has_alpn();
        self.settings.tls =
            Some(if offers_none { acceptor.alpn(["h2", "http/1.1"]) } else { acceptor });
        self
    }

    /// When `signal` ends, it stops accepting, and lets the requests that are under way finish.
    pub fn with_graceful_shutdown(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.signal = Some(Box::pin(signal));
        self
    }

    /// How long that may take. Connections are then cut, and the result is `TimedOut`. The default is
    /// 30 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = timeout;
        self
    }
}

impl<L, S, B> Serve<L, S>
where
    L: Listener,
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    /// Starts it on `runtime`, and gives a [`Server`] with which to watch it and shut it down.
    ///
    /// # Errors
    /// If an option is out of range, or there is a signal, which only awaiting can obey.
    pub fn start(self, runtime: &Handle) -> io::Result<Server<L::Addr>> {
        let Self {
            listener, service, settings, accepting, max_connections, location, signal, ..
        } = self;
        accepting.check()?;
        require(
            signal.is_none(),
            "with_graceful_shutdown",
            "awaited; after `start`, call `Server::shutdown`",
        )?;
        require(max_connections > 0, "max_connections", "at least 1")?;
        require(!settings.header_timeout.is_zero(), "header_timeout", "above zero")?;
        require(!settings.write_timeout.is_zero(), "write_timeout", "above zero")?;
        require(
            settings.idle_timeout != Some(Duration::ZERO),
            "idle_timeout",
            "above zero, or `None`",
        )?;
        let upgraded = settings.upgraded_idle_timeout;
        require(
            upgraded != Some(Duration::ZERO),
            "upgraded_idle_timeout",
            "above zero, or `None`",
        )?;
        #[cfg(feature = "files")]
        if let Some(ForFiles { warning_without_tls: Some(warning), .. }) = &settings.for_files
            && !settings.has_tls()
        {
            tracing::warn!(target: crate::files::LOG, "{warning}");
        }
        let service = routed::Routed::new(service, runtime.new_unrouted(HANDLER, location));
        let ((addr, socket), server) =
            (listener.open()?, ServerState::new(max_connections, settings));
        let (host, site) = (runtime.clone(), runtime.new_server(HANDLER, location));
        let executor =
            exchange::StreamExecutor { runtime: host.clone(), site: site.clone(), peer: None };
        let launch = move |client: Client<Settings>| {
            let executor = exchange::StreamExecutor { peer: client.peer, ..executor.clone() };
            let task = connection::serve(client, service.fork(), executor.clone())?;
            host.spawn_connection(&executor.site, executor.peer, task);
            Ok(())
        };
        let acceptor =
            Acceptor::new(socket, server.clone(), accepting, true, launch, runtime, site.clone())?;
        Ok(Server::new(addr, runtime, server, site, runtime.spawn(acceptor.run())))
    }
}

impl<L, S, B> IntoFuture for Serve<L, S>
where
    L: Listener,
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Output = io::Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            let signal = self.signal.take().unwrap_or_else(|| Box::pin(std::future::pending()));
            let (timeout, runtime) = (self.drain_timeout, self.listener.runtime()?);
            let mut running = Running(Some(self.start(&runtime)?), timeout);
            signal.await;
            running.0.take().expect("it has started").shutdown_async(timeout).await
        })
    }
}

/// Shuts its server down if it is dropped.
struct Running<A: Clone>(Option<Server<A>>, Duration);

impl<A: Clone> Drop for Running<A> {
    fn drop(&mut self) {
        drop(self.0.take().map(|server| server.shutdown_async(self.1)));
    }
}

impl<L: fmt::Debug, S> fmt::Debug for Serve<L, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("listener", &self.listener).finish_non_exhaustive()
    }
}
