//! What a connection knows of its peer. Most know only the address, and pay for no more.

use std::net::SocketAddr;
use std::time::Duration;

use crate::accept::Pass;
use crate::peer::PackedPeer;

pub(super) enum Remote {
    Plain(PackedPeer),
    Extended(Box<Extended>),
}

pub(super) struct Extended {
    peer: PackedPeer,
    pub(super) pass: Option<Box<Pass>>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::tls::Info>,
    /// In place of the server's, if the handler has set one.
    pub(super) idle_timeout: Option<Option<Duration>>,
    /// The connection is closing while the peer may still be sending a request.
    pub(super) is_mid_request: bool,
}

impl Remote {
    pub(super) fn new(addr: Option<SocketAddr>, pass: Option<Box<Pass>>) -> Self {
        let mut remote = Self::Plain(PackedPeer::new(addr));
        if pass.is_some() {
            remote.extend().pass = pass;
        }
        remote
    }

    pub(super) fn addr(&self) -> Option<SocketAddr> {
        match self {
            Self::Plain(peer) => peer.addr(),
            Self::Extended(extended) => extended.peer.addr(),
        }
    }

    pub(super) fn extended(&self) -> Option<&Extended> {
        if let Self::Extended(extended) = self { Some(extended) } else { None }
    }

    pub(super) fn extend(&mut self) -> &mut Extended {
        match self {
            Self::Extended(extended) => extended,
            Self::Plain(peer) => {
                *self = Self::Extended(Box::new(Extended {
                    peer: peer.clone(),
                    pass: None,
                    #[cfg(feature = "tls")]
                    tls: None,
                    idle_timeout: None,
                    is_mid_request: false,
                }));
                self.extend()
            }
        }
    }
}
