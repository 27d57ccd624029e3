//! The PROXY protocol: a header in which a balancer says whose connection it is passing on.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use proxy_header::{Error, ParseConfig, ProxiedAddress, ProxyHeader};
use rustix::net::RecvFlags;
use socket2::Socket;

use crate::error::{context, require};
use crate::runtime::{Direction, Handle, Source};
use crate::{socket, time};

/// Addresses take 107 bytes at most. The rest is room for version 2's extensions.
const LONGEST_HEADER: usize = 4096;
/// The part of a version 2 header that ends with the length of the rest.
const FIXED_PART: usize = 16;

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
    ) -> io::Result<Option<ProxiedAddress>> {
        socket.set_nonblocking(true)?;
        let (source, mut header) = (Source::new(socket, &Handle::current())?, Vec::new());
        let reading = source.call(Direction::Read, |socket| read_rest(socket, &mut header));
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

/// Adds to `header` until it is whole, or the socket has no more.
///
/// It peeks first, since only parsing shows where the header ends and the client's own bytes begin.
fn read_rest(socket: &Socket, header: &mut Vec<u8>) -> io::Result<Option<ProxiedAddress>> {
    let invalid = |why: &str| Err(io::Error::new(ErrorKind::InvalidData, why));
    let mut arrived = [0; LONGEST_HEADER];
    loop {
        let had = header.len();
        let peeked = socket::recv(socket, &mut arrived[had..], RecvFlags::PEEK)?;
        if peeked == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
        }
        header.extend(&arrived[had..had + peeked]);
        let parsing = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
        let (whole, len) = match ProxyHeader::parse(header, parsing) {
            Ok((parsed, len)) => (Some(parsed.proxied_address().cloned()), len),
            Err(Error::BufferTooShort) => match announced_len(header) {
                Some(len) if len > LONGEST_HEADER => return invalid("it is longer than 4 KiB"),
                Some(len) if len <= header.len() => return invalid("its addresses are cut short"),
                _ => (None, header.len()),
            },
            Err(_) => return invalid("it sent something else; is its `send-proxy-v2` on?"),
        };
        io::Read::read_exact(&mut &*socket, &mut arrived[had..len])?;
        if let Some(addresses) = whole {
            return Ok(addresses);
        }
    }
}

/// The length of a version 2 header, once it has come so far as to say.
fn announced_len(header: &[u8]) -> Option<usize> {
    let &[b'\r', .., high, low] = header.first_chunk::<FIXED_PART>()? else { return None };
    Some(FIXED_PART + usize::from(u16::from_be_bytes([high, low])))
}
