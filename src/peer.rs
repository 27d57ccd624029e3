//! A peer's address in half the room of a `SocketAddr`, since every connection stores it.

use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};

#[derive(Clone, Debug)]
pub(crate) enum PackedPeer {
    V4(SocketAddrV4),
    V6(Box<SocketAddrV6>),
    /// On a Unix socket.
    Nameless,
}

impl PackedPeer {
    pub(crate) fn new(addr: Option<SocketAddr>) -> Self {
        match addr {
            Some(SocketAddr::V4(addr)) => Self::V4(addr),
            Some(SocketAddr::V6(addr)) => Self::V6(Box::new(addr)),
            None => Self::Nameless,
        }
    }

    pub(crate) fn addr(&self) -> Option<SocketAddr> {
        match self {
            Self::V4(addr) => Some((*addr).into()),
            Self::V6(addr) => Some((**addr).into()),
            Self::Nameless => None,
        }
    }
}
