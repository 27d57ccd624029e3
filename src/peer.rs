//! A peer's address in half the room of a `SocketAddr`, since every connection stores it.

use std::net::{SocketAddr, SocketAddrV4};

/// `X` is whatever else a few connections know of their peer. The rest pay nothing for it.
#[derive(Debug)]
pub(crate) enum PackedPeer<X = ()> {
    V4(SocketAddrV4),
    /// On a Unix socket.
    Nameless,
    Other(Box<(Option<SocketAddr>, Option<X>)>),
}

impl<X> PackedPeer<X> {
    pub(crate) fn new(addr: Option<SocketAddr>, extra: Option<X>) -> Self {
        match (addr, extra) {
            (Some(SocketAddr::V4(addr)), None) => Self::V4(addr),
            (None, None) => Self::Nameless,
            other => Self::Other(Box::new(other)),
        }
    }

    pub(crate) fn addr(&self) -> Option<SocketAddr> {
        match self {
            Self::V4(addr) => Some((*addr).into()),
            Self::Nameless => None,
            Self::Other(other) => other.0,
        }
    }

    #[cfg(feature = "tls")]
    pub(crate) fn extra(&self) -> Option<&X> {
        if let Self::Other(other) = self { other.1.as_ref() } else { None }
    }
}
