//! What a handler can know of its connection, and change in it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use super::send_file::FileQueue;

/// What [`Shared::idle_millis`] holds for the server's own timeout, and for none.
const SERVERS: u64 = 0;
const NEVER: u64 = u64::MAX;

/// The other end of a request's connection. See [`Serve::peer_as`](super::Serve::peer_as).
///
/// Keeping one does not keep the connection open.
///
/// ```
/// use std::time::Duration;
///
/// use axum::{Extension, Router, routing::post};
/// use overspill::http::{self, Peer};
///
/// async fn login(Extension(peer): Extension<Peer>) {
///     peer.set_idle_timeout(Duration::from_secs(3600));
/// }
///
/// # let runtime = overspill::Runtime::new()?;
/// # let listener = runtime.block_on(overspill::net::TcpListener::bind("127.0.0.1:0"))?;
/// let app = Router::new().route("/login", post(login));
/// let server = http::serve(listener, app).idle_timeout(Duration::from_secs(5));
/// server.peer_as(Peer::clone).start(&runtime)?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Peer(Arc<Shared>);

struct Shared {
    endpoints: Endpoints,
    idle_millis: AtomicU64,
    /// Its Release publishes `idle_millis` to the supervisor.
    changed: AtomicBool,
    supervisor: Waker,
}

#[derive(Debug)]
pub(super) struct Endpoints {
    pub(super) addr: Option<SocketAddr>,
    pub(super) local_addr: Option<SocketAddr>,
    #[cfg_attr(not(feature = "files"), allow(dead_code, reason = "only the file service asks"))]
    pub(super) files: Option<FileQueue>,
    #[cfg(feature = "files")]
    pub(super) is_own_user: bool,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Box<crate::tls::Info>>,
}

impl Peer {
    pub(super) fn new(endpoints: Endpoints, supervisor: Waker) -> Self {
        let (idle_millis, changed) = (AtomicU64::new(SERVERS), AtomicBool::new(false));
        Self(Arc::new(Shared { endpoints, idle_millis, changed, supervisor }))
    }

    /// Its address, or that of the client behind a [balancer](crate::server::ProxyProtocol). `None` on
    /// a Unix socket.
    pub fn addr(&self) -> Option<SocketAddr> {
        self.0.endpoints.addr
    }

    /// The address that the client connected to: this machine's, or that of a
    /// [balancer](crate::server::ProxyProtocol). `None` on a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.endpoints.local_addr
    }

    /// What the TLS handshake settled. `None` on a plain connection.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&crate::tls::Info> {
        self.0.endpoints.tls.as_deref()
    }

    /// Gives this connection an idle timeout of its own, which also holds after an upgrade. `None` is
    /// never. A change starts the time afresh.
    pub fn set_idle_timeout(&self, timeout: impl Into<Option<Duration>>) {
        let millis = |it: Duration| it.as_nanos().div_ceil(1_000_000).clamp(1, NEVER.into()) as u64;
        let millis = timeout.into().map_or(NEVER, millis);
        if self.0.idle_millis.swap(millis, Ordering::Relaxed) != millis {
            self.0.changed.store(true, Ordering::Release);
            self.0.supervisor.wake_by_ref();
        }
    }

    /// `None` if the connection cannot send files with no copy.
    #[cfg(feature = "files")]
    pub(crate) fn files(&self) -> Option<&FileQueue> {
        self.0.endpoints.files.as_ref()
    }

    /// False unless the server was told to find that out.
    #[cfg(feature = "files")]
    pub(crate) fn is_own_user(&self) -> bool {
        self.0.endpoints.is_own_user
    }

    /// The connection's own idle timeout, or else `servers`.
    #[inline]
    pub(super) fn idle_timeout(&self, servers: Option<Duration>) -> Option<Duration> {
        match self.0.idle_millis.load(Ordering::Relaxed) {
            SERVERS => servers,
            NEVER => None,
            millis => Some(Duration::from_millis(millis)),
        }
    }

    /// Whether the idle timeout has changed since the last call.
    #[inline]
    pub(super) fn take_change(&self) -> bool {
        self.0.changed.load(Ordering::Relaxed) && self.0.changed.swap(false, Ordering::Acquire)
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.0.endpoints).finish()
    }
}
