//! Parses the PROXY protocol's header, in version 1 (text) or 2 (binary). No IO.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

/// Addresses take 216 bytes at most. The rest is room for version 2's extensions.
pub(super) const LONGEST: usize = 4096;

const V1_START: &[u8] = b"PROXY ";
/// The protocol's limit on a version 1 line, with its CRLF.
const V1_LONGEST: usize = 107;

const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The start, the command, the family, and the length of the rest.
const V2_FIXED_PART: usize = 16;
/// The balancer's own connection, such as a health check.
const V2_LOCAL: u8 = 0x20;
/// A connection that the balancer passes on.
const V2_PROXY: u8 = 0x21;
/// The paths of two Unix sockets.
const V2_UNIX_ADDRESSES: usize = 2 * 108;

const CUT_SHORT: &str = "its addresses are cut short";

pub(super) struct Header {
    pub(super) len: usize,
    /// `None` if it names no client, or one that has no IP address.
    pub(super) addresses: Option<Addresses>,
}

pub(super) struct Addresses {
    pub(super) source: SocketAddr,
    pub(super) destination: SocketAddr,
}

/// Parses the header that `input` starts with. `Ok(None)` if more of it is still to come.
pub(super) fn parse(input: &[u8]) -> Result<Option<Header>, &'static str> {
    if input.starts_with(V1_START) {
        parse_v1(input)
    } else if input.starts_with(V2_START) {
        parse_v2(input)
    } else if V1_START.starts_with(input) || V2_START.starts_with(input) {
        Ok(None)
    } else {
        Err("it sent something else; is its `send-proxy-v2` on?")
    }
}

fn parse_v1(input: &[u8]) -> Result<Option<Header>, &'static str> {
    let input = &input[..input.len().min(V1_LONGEST)];
    let Some(end) = memchr::memmem::find(input, b"\r\n") else {
        let is_full = input.len() == V1_LONGEST;
        return if is_full { Err("its line is longer than 107 bytes") } else { Ok(None) };
    };
    let line = String::from_utf8_lossy(&input[V1_START.len()..end]);
    let words = Vec::from_iter(line.split(' '));
    let malformed = "its line is malformed";
    let addresses = match words.as_slice() {
        // The protocol says to ignore the rest of such a line.
        ["UNKNOWN", ..] => None,
        ["TCP4", rest @ ..] => Some(v1_addresses::<Ipv4Addr>(rest).ok_or(malformed)?),
        ["TCP6", rest @ ..] => Some(v1_addresses::<Ipv6Addr>(rest).ok_or(malformed)?),
        _ => return Err(malformed),
    };
    Ok(Some(Header { len: end + 2, addresses }))
}

fn v1_addresses<Ip: FromStr + Into<IpAddr>>(words: &[&str]) -> Option<Addresses> {
    let &[source, destination, source_port, destination_port] = words else { return None };
    let address =
        |ip: &str, port: &str| Some(SocketAddr::new(ip.parse::<Ip>().ok()?.into(), v1_port(port)?));
    Some(Addresses {
        source: address(source, source_port)?,
        destination: address(destination, destination_port)?,
    })
}

/// `parse` alone takes a sign and leading zeros, which the protocol forbids.
fn v1_port(word: &str) -> Option<u16> {
    if word != "0" && word.starts_with(['+', '0']) {
        return None;
    }
    word.parse().ok()
}

fn parse_v2(input: &[u8]) -> Result<Option<Header>, &'static str> {
    let Some(&[.., command, family, high, low]) = input.first_chunk::<V2_FIXED_PART>() else {
        return Ok(None);
    };
    if command != V2_LOCAL && command != V2_PROXY {
        return Err("its version or its command is unknown");
    }
    let len = V2_FIXED_PART + usize::from(u16::from_be_bytes([high, low]));
    if len > LONGEST {
        return Err("it is longer than 4 KiB");
    }
    let Some(rest) = input.get(V2_FIXED_PART..len) else { return Ok(None) };
    // The high digit is unspecified, IPv4, IPv6 or Unix. The low one is a stream or datagrams.
    let addresses = match family {
        // The protocol says to ignore the family and the addresses of such a connection.
        _ if command == V2_LOCAL => None,
        0x00 => None,
        0x11 | 0x12 => Some(v2_addresses::<4>(rest).ok_or(CUT_SHORT)?),
        0x21 | 0x22 => Some(v2_addresses::<16>(rest).ok_or(CUT_SHORT)?),
        0x31 | 0x32 if rest.len() < V2_UNIX_ADDRESSES => return Err(CUT_SHORT),
        0x31 | 0x32 => None,
        _ => return Err("its address family is unknown"),
    };
    Ok(Some(Header { len, addresses }))
}

/// Reads two IP addresses of `N` bytes, and then two ports.
fn v2_addresses<const N: usize>(bytes: &[u8]) -> Option<Addresses>
where
    IpAddr: From<[u8; N]>,
{
    let (&source, bytes) = bytes.split_first_chunk::<N>()?;
    let (&destination, bytes) = bytes.split_first_chunk::<N>()?;
    let (&source_port, bytes) = bytes.split_first_chunk()?;
    let &destination_port = bytes.first_chunk()?;
    Some(Addresses {
        source: SocketAddr::new(source.into(), u16::from_be_bytes(source_port)),
        destination: SocketAddr::new(destination.into(), u16::from_be_bytes(destination_port)),
    })
}
