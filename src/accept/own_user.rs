//! Whether a client is run by the server's own user.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use crate::sys;

/// Whether the other end of `socket` belongs to this process's user, or to root, who can read its files anyway.
///
/// It is true on a Unix socket, whose own permissions say who may connect; and on a system that has no way to tell.
pub(crate) fn is_own_user(socket: BorrowedFd<'_>) -> bool {
    let Ok(local) = rustix::net::getsockname(socket) else { return false };
    let Ok(local) = SocketAddr::try_from(local) else { return true };
    let Ok(Some(peer)) = rustix::net::getpeername(socket) else { return false };
    match SocketAddr::try_from(peer).map(|peer| sys::peer_user(local, peer)) {
        Ok(Ok(Some(user))) => user == 0 || user == rustix::process::geteuid().as_raw(),
        Ok(Err(error)) => error.kind() == io::ErrorKind::Unsupported,
        _ => false,
    }
}
