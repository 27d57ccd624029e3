//! Addresses, and host names looked up off the workers.

use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::{io, vec};

use self::sealed::Target;
use crate::error::context;
use crate::runtime::Handle;

/// An address or a host name with a port, in any form that std's trait of this name takes.
///
/// The trait is sealed.
pub trait ToSocketAddrs: sealed::Sealed {}

impl<T: sealed::Sealed + ?Sized> ToSocketAddrs for T {}

mod sealed {
    #[derive(Debug)]
    pub enum Target {
        Addrs(Vec<std::net::SocketAddr>),
        /// `host:port`
        Name(String),
    }

    pub trait Sealed {
        fn target(&self) -> Target;
    }
}

macro_rules! targets {
    ($($($type:ty),+ => |$it:ident| $target:expr;)+) => {$($(
        impl sealed::Sealed for $type {
            fn target(&self) -> Target {
                let $it = self;
                $target
            }
        }
    )+)+};
}

targets! {
    SocketAddr => |addr| Target::Addrs(vec![*addr]);
    SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16) =>
        |addr| Target::Addrs(vec![(*addr).into()]);
    [SocketAddr] => |addrs| Target::Addrs(addrs.to_vec());
    str, String => |text| match text.parse::<SocketAddr>() {
        Ok(addr) => addr.target(),
        Err(_) => Target::Name(text.to_owned()),
    };
    (&str, u16), (String, u16) => |pair| match pair.0.parse::<IpAddr>() {
        Ok(ip) => (ip, pair.1).target(),
        Err(_) => Target::Name(format!("{}:{}", pair.0, pair.1)),
    };
}

impl<T: sealed::Sealed + ?Sized> sealed::Sealed for &T {
    fn target(&self) -> Target {
        (**self).target()
    }
}

/// The addresses of `host`. A name is looked up on the pool for blocking work.
pub async fn lookup_host(host: impl ToSocketAddrs) -> io::Result<vec::IntoIter<SocketAddr>> {
    match host.target() {
        Target::Addrs(addrs) => Ok(addrs.into_iter()),
        Target::Name(name) => Handle::try_current()?.spawn_blocking(|| resolve(name)).await?,
    }
}

/// Looks a name up on this thread.
pub(crate) fn resolve(host: impl ToSocketAddrs) -> io::Result<vec::IntoIter<SocketAddr>> {
    match host.target() {
        Target::Addrs(addrs) => Ok(addrs.into_iter()),
        Target::Name(name) => net::ToSocketAddrs::to_socket_addrs(&name)
            .map_err(|error| context(format_args!("cannot resolve {name:?} as host:port"), error)),
    }
}

/// Tries each address in turn. The error is the last one's, with the `verb` that failed.
pub(super) fn first_that_works<T>(
    verb: &str,
    addrs: impl Iterator<Item = SocketAddr>,
    attempt: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut failure = no_addresses();
    for addr in addrs {
        match attempt(addr) {
            Ok(value) => return Ok(value),
            Err(error) => failure = context(format_args!("cannot {verb} {addr}"), error),
        }
    }
    Err(failure)
}

pub(super) fn no_addresses() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the name has no addresses")
}
