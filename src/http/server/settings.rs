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
    pub(super) sends_files: bool,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::tls::Acceptor>,
}

/// Adds what the application wants to know of the peer to a request's extensions.
type AddPeer = dyn Fn(&Peer, &mut Extensions) + Send + Sync;

impl Settings {
    /// What every HTTP/1 response begins with on the wire.
    pub(super) fn first_byte(&self) -> u8 {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            // The type of a record of application data.
            return 23;
        }
        b'H'
    }
}
