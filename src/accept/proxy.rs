//! The PROXY protocol: a header in which a balancer says whose connection it is passing on.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use rustix::net::RecvFlags;
use socket2::Socket;

use super::header::{self, Addresses};
use crate::error::{context, require};
use crate::runtime::{Direction, Handle, Source};
use crate::{socket, time};

/// Which balancers may say who their clients are, in version 1 or 2 of HAProxy's PROXY protocol.
///
/// A connection from one of them must begin with a header, of at most 4 KiB. The client that it names is then
/// the peer everywhere: in hooks, limits, handlers and reports. One that names none, as a health check's does,
/// leaves the balancer as the peer. Anyone else is served as themselves, and no header is looked for.
///
/// ```
/// use overspill::server::{ProxyProtocol, Server};
///
/// let balancers = ProxyProtocol::trusting(["10.1.0.0/16", "127.0.0.1", "::1"])?;
/// let options = Server::builder().proxy_protocol(balancers);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct ProxyProtocol {
    networks: Vec<IpNet>,
    unix: bool,
    timeout: Duration,
}

impl ProxyProtocol {
    /// Each of `balancers` is an IP address, a network such as `10.0.0.0/8`, or `unix` for whoever can
    /// reach the server's Unix socket.
    ///
    /// # Errors
    /// If one is none of these, or there is none.
    pub fn trusting(balancers: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<Self> {
        let mut proxy = Self { networks: Vec::new(), unix: false, timeout: Duration::from_secs(5) };
        for balancer in balancers {
            match balancer.as_ref().trim() {
                "unix" => proxy.unix = true,
                text => proxy.networks.push(network(text)?),
            }
        }
        require(proxy.unix || !proxy.networks.is_empty(), "balancers", "one address or more")?;
        Ok(proxy)
    }

    /// How long a whole header may take. The default is 5 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub(super) fn check(&self) -> io::Result<()> {
        require(!self.timeout.is_zero(), "ProxyProtocol::timeout", "above zero")
    }

    pub(super) fn trusts(&self, peer: Option<SocketAddr>) -> bool {
        let Some(ip) = peer.map(|peer| peer.ip()) else { return self.unix };
        self.networks.iter().any(|it| it.contains(&ip) || it.contains(&ip.to_canonical()))
    }

    /// Reads a header, and not a byte more. Gives the client's addresses, if it has any.
    ///
    /// `nonblocking` is the mode that the socket has, and is left in.
    pub(super) async fn read(
        &self,
        socket: &Socket,
        nonblocking: bool,
    ) -> io::Result<Option<Addresses>> {
        socket.set_nonblocking(true)?;
        let (source, mut received) = (Source::new(socket, &Handle::current())?, Vec::new());
        let reading = source.call(Direction::Read, |socket| read_rest(socket, &mut received));
        let read =
            time::timeout(self.timeout, reading).await.unwrap_or_else(|late| Err(late.into()));
        socket.set_nonblocking(nonblocking)?;
        read.map_err(|error| context("cannot read its PROXY header", error))
    }
}

fn network(text: &str) -> io::Result<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        let why =
            format!("{text:?} is not an IP address, a network such as 10.0.0.0/8, or \"unix\"");
        io::Error::new(ErrorKind::InvalidInput, why)
    })
}

/// Adds to `received` until that is a whole header, or the socket has no more.
///
/// It peeks first, since only parsing shows where the header ends and the client's own bytes begin.
fn read_rest(socket: &Socket, received: &mut Vec<u8>) -> io::Result<Option<Addresses>> {
    let mut arrived = [0; header::LONGEST];
    loop {
        let had = received.len();
        let peeked = socket::recv(socket, &mut arrived[had..], RecvFlags::PEEK)?;
        if peeked == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
        }
        received.extend(&arrived[had..had + peeked]);
        let parsed =
            header::parse(received).map_err(|why| io::Error::new(ErrorKind::InvalidData, why))?;
        let end = parsed.as_ref().map_or(received.len(), |header| header.len);
        io::Read::read_exact(&mut &*socket, &mut arrived[had..end])?;
        if let Some(header) = parsed {
            return Ok(header.addresses);
        }
    }
}
