//! A peer's address in half the room of a `SocketAddr`, since every connection stores it.

use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};

#[derive(Debug)]
pub(crate) enum Peer {
    V4(SocketAddrV4),
    V6(Box<SocketAddrV6>),
}

impl Peer {
    pub(crate) fn addr(&self) -> SocketAddr {
        match self {
            Self::V4(addr) => (*addr).into(),
            Self::V6(addr) => (**addr).into(),
        }
    }
}

impl From<SocketAddr> for Peer {
    fn from(addr: SocketAddr) -> Self {
        match addr {
            SocketAddr::V4(addr) => Self::V4(addr),
            SocketAddr::V6(addr) => Self::V6(Box::new(addr)),
        }
    }
}
