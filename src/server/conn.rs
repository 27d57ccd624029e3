use std::fmt;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::conn_handle::{ConnHandle, ConnId, Intent};
use super::file_range::FileRange;
use super::output::Output;
use super::settings::Settings;
use crate::accept::Permit;
use crate::peer::PackedPeer;

/// A handler's side of its connection.
///
/// Sending never blocks or fails: it queues. While more than the
/// [high-water mark](super::Builder::high_water_mark) is queued, no input is offered, so a handler
/// that only replies needs no more care. One that sends unprompted should watch
/// [`queued`](Self::queued), or use a [`ConnHandle`].
///
/// ```
/// use std::io;
///
/// use overspill::server::{Conn, Handler, Server};
///
/// struct WhoAmI;
///
/// impl Handler for WhoAmI {
///     fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
///         let ip = conn.peer_addr().expect("this is TCP").ip();
///         conn.send(b"you are ");
///         conn.send_bytes(ip.to_string());
///         conn.close(); // what is queued still goes out
///         Ok(())
///     }
/// #   fn on_data(&mut self, _: &mut Conn, data: &[u8]) -> io::Result<usize> { Ok(data.len()) }
///     // ...
/// }
///
/// # let runtime = overspill::Runtime::new()?;
/// let server = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || WhoAmI)?;
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// assert_eq!(io::read_to_string(client)?, "you are 127.0.0.1");
/// # std::io::Result::Ok(())
/// ```
pub struct Conn {
    pub(super) output: Output,
    pub(super) intent: Intent,
    pub(super) awaits_flush: bool,
    /// Made on demand, since most connections need none.
    pub(super) handle: Option<ConnHandle>,
    pub(super) server: Permit<Settings>,
    id: ConnId,
    peer: Remote,
}

#[cfg(feature = "tls")]
pub(super) type Remote = PackedPeer<crate::tls::Info>;
#[cfg(not(feature = "tls"))]
pub(super) type Remote = PackedPeer;

impl Conn {
    pub(super) fn new(peer: Remote, server: Permit<Settings>) -> Self {
        Self {
            output: Output::default(),
            intent: Intent::Serve,
            awaits_flush: false,
            handle: None,
            server,
            id: ConnId::next(),
            peer,
        }
    }

    /// Queues a copy of `data`. After a close it does nothing.
    #[inline(always)]
    pub fn send(&mut self, data: &[u8]) {
        if !self.is_closing() {
            self.output.copy(data);
        }
    }

    /// Queues `data`, in order with [`send`](Self::send), and without copying it unless it is small.
    pub fn send_bytes(&mut self, data: impl Into<Bytes>) {
        if !self.is_closing() {
            self.output.share(data.into());
        }
    }

    /// Queues `len` bytes of a regular file from `offset`, in order with the rest. If the file turns
    /// out shorter, the connection is reset.
    ///
    /// On Linux, a plain connection in the reactor uses `sendfile`, which copies nothing and needs
    /// SIGPIPE ignored, as a Rust `main` has it. What the page cache lacks blocks the thread.
    pub fn send_file(&mut self, file: impl AsFd + Send + Sync + 'static, offset: u64, len: usize) {
        if !self.is_closing() && len > 0 {
            self.output.push_file(FileRange { file: Box::new(file), offset, len });
        }
    }

    /// The bytes queued here that the socket has not yet taken. TLS may hold 64 KiB more.
    #[inline(always)]
    pub fn queued(&self) -> usize {
        self.output.len()
    }

    /// For [`poll_ready`](super::Handler::poll_ready): ready when nothing is queued.
    pub fn poll_flush(&mut self, _cx: &mut Context<'_>) -> Poll<()> {
        // No waker is needed: the connection calls `poll_ready` again whenever output has left.
        self.awaits_flush = !self.output.is_empty();
        if self.awaits_flush { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Offers no more input, sends what is queued, and closes, within the
    /// [close timeout](super::Builder::close_timeout).
    pub fn close(&mut self) {
        self.intend(Intent::Close);
    }

    /// Closes once the handler is ready and no part of a request is waiting.
    pub fn close_when_idle(&mut self) {
        self.intend(Intent::CloseWhenIdle);
    }

    /// Drops what is queued, and resets the connection. A Unix socket has no reset: it just ends.
    pub fn abort(&mut self) {
        self.intend(Intent::Abort);
    }

    /// A handle through which any thread can send or close.
    pub fn handle(&mut self) -> ConnHandle {
        let (id, high_water_mark) = (self.id, self.server.settings.high_water_mark);
        self.handle.get_or_insert_with(|| ConnHandle::new(id, high_water_mark)).clone()
    }

    /// Unique in this process, for ever.
    pub fn id(&self) -> ConnId {
        self.id
    }

    /// The other end's address. `None` on a Unix socket.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer.addr()
    }

    /// What the TLS handshake settled. `None` on a plain connection.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&crate::tls::Info> {
        self.peer.extra()
    }

    #[inline(always)]
    pub(super) fn is_closing(&self) -> bool {
        self.intent >= Intent::Close
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.queued() > self.server.settings.high_water_mark
    }

    pub(super) fn intend(&mut self, intent: Intent) {
        self.intent = self.intent.max(intent);
    }
}

impl fmt::Debug for Conn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conn")
            .field("id", &self.id)
            .field("peer", &self.peer_addr())
            .finish_non_exhaustive()
    }
}
