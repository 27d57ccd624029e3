//! Whose socket is at the other end of a TCP connection within this machine.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// From `linux/sock_diag.h` and `linux/inet_diag.h`.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_LEN: u32 = 72;
const TCP_LISTEN: u8 = 10;
/// Where the answer has the message's type, the socket's state, its user and its inode.
const TYPE: usize = 4;
const STATE: usize = 17;
const USER: usize = 80;
const INODE: usize = 84;

/// `None` if no process on this machine holds that socket. One that has been closed shows as root's, with no inode.
pub(crate) fn peer_user(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
    let plain = |addr: SocketAddr| SocketAddr::new(addr.ip().to_canonical(), addr.port());
    let (local, peer) = (plain(local), plain(peer));
    match ask_netlink(local, peer) {
        Ok(user) => Ok(user),
        // A kernel that lacks the module gives the same error as for a socket that has gone. But ours is there.
        Err(_) if ask_netlink(peer, local).is_ok() => Ok(None),
        // A sandbox may also refuse netlink. The tables take milliseconds to read.
        Err(_) => search_tables(local, peer),
    }
}

fn ask_netlink(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
    let family = if peer.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    // An `nlmsghdr`, and then an `inet_diag_req_v2` for a socket in any state, on any interface, with any cookie.
    let request = [
        &REQUEST_LEN.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        &peer.port().to_be_bytes(),
        &local.port().to_be_bytes(),
        &padded(peer.ip()),
        &padded(local.ip()),
        &[0; 4],
        &[0xff; 8],
    ];
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&socket, &request.concat(), SendFlags::empty())?;
    let mut answer = [0; INODE + 4];
    let (len, _) = rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    if len < answer.len() || answer[TYPE..TYPE + 2] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(Errno::NOENT.into());
    }
    let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| answer[at + byte]));
    // If the connection is not there, the kernel describes a listener on that port instead.
    Ok((answer[STATE] != TCP_LISTEN && number(INODE) != 0).then(|| number(USER)))
}

fn padded(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// A row has its number, its two ends, four other columns, the user, a timeout and the inode.
fn search_tables(local: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
    let mut rows = std::fs::read_to_string("/proc/self/net/tcp")?;
    rows += &std::fs::read_to_string("/proc/self/net/tcp6").unwrap_or_default();
    Ok(rows.lines().find_map(|row| match Vec::from_iter(row.split_whitespace())[..] {
        [_, own, other, _, _, _, _, user, _, inode, ..]
            if inode != "0" && parse(own) == Some(peer) && parse(other) == Some(local) =>
        {
            user.parse().ok()
        }
        _ => None,
    }))
}

/// The address is in hexadecimal, as 32-bit words in the machine's own byte order.
fn parse(end: &str) -> Option<SocketAddr> {
    let (words, port) = end.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&*bytes) {
        Ok(ip) => IpAddr::from(ip),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_open_socket_is_this_users_and_a_closed_one_is_nobodys() {
        let own = Some(rustix::process::geteuid().as_raw());
        // The machine may have no IPv6.
        for listener in ["127.0.0.1:0", "[::1]:0"].into_iter().flat_map(TcpListener::bind) {
            let local = listener.local_addr().unwrap();
            let client = TcpStream::connect(local).unwrap();
            let (_server, peer) = listener.accept().unwrap();
            assert_eq!(search_tables(local, peer).unwrap(), own);
            assert_eq!(peer_user(local, peer).unwrap(), own);
            drop(client);
            assert_eq!(peer_user(local, peer).unwrap(), None);
        }
    }
}
