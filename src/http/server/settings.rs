//! The options that a server's connections need, once it runs.

use std::time::Duration;

use hyper::http::Extensions;

use super::peer::Peer;

/// [`Serve`](super::Serve) documents each of these.
pub(super) struct Settings {
    pub(super) header_timeout: Duration,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) body_timeout: Option<Duration>,
    pub(super) write_timeout: Duration,
    pub(super) half_close: bool,
    pub(super) upgraded_idle_timeout: Option<Duration>,
    pub(super) peer_extensions: Vec<Box<AddPeer>>,
    /// `None` unless the file service is all that it serves.
    pub(super) for_files: Option<ForFiles>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::tls::Acceptor>,
}

/// What the file service asks of a server of its own. Each plain HTTP/1 connection also gets a `FileQueue`.
#[cfg_attr(not(feature = "files"), allow(dead_code))]
pub(crate) struct ForFiles {
    /// New clients wait while this many connections are open.
    pub(crate) pause_at: usize,
    /// Whether to find out if each client is run by the server's own user.
    pub(crate) asks_for_user: bool,
    /// Logged at the start, if the server has no TLS.
    pub(crate) warning_without_tls: Option<String>,
}

/// Adds what the application wants to know of the peer to a request's extensions.
type AddPeer = dyn Fn(&Peer, &mut Extensions) + Send + Sync;

impl Settings {
    pub(super) fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    /// What every HTTP/1 response begins with on the wire.
    pub(super) fn first_byte(&self) -> u8 {
        if self.has_tls() {
            // The type of a record of application data.
            return 23;
        }
        b'H'
    }
}
