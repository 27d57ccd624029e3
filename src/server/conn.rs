use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use super::conn_handle::{ConnHandle, ConnId, Intent};
use super::file_range::FileRange;
use super::output::Output;
use super::remote::Remote;
use super::settings::Settings;
use crate::accept::Permit;
use crate::socket::deadline::Wait;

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
    /// What it waits for while there is no output. `None` until the timer is set for the present idle timeout.
    pub(super) idle_wait: Option<Wait>,
    pub(super) remote: Remote,
    // After `remote`, so that the hooks' guards are dropped while the connection still counts as open.
    pub(super) server: Permit<Settings>,
    id: ConnId,
    /// Whoever calls a handler keeps this open. It is [`NO_SOCKET`] under a tester.
    socket: RawFd,
}

pub(super) const NO_SOCKET: RawFd = -1;

impl Conn {
    pub(super) fn new(socket: RawFd, remote: Remote, server: Permit<Settings>) -> Self {
        Self {
            output: Output::default(),
            intent: Intent::Serve,
            awaits_flush: false,
            handle: None,
            idle_wait: None,
            remote,
            server,
            id: ConnId::next(),
            socket,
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

    /// Closes while the peer may have more of a request to send, before it reads.
    #[cfg(feature = "files")]
    pub(crate) fn close_mid_request(&mut self) {
        self.remote.extend().is_mid_request = true;
        self.close();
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

    /// The other end's address, or that of the client behind a [balancer](super::ProxyProtocol). `None`
    /// on a Unix socket.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.remote.addr()
    }

    /// The address that the client connected to: this machine's, or that of a
    /// [balancer](super::ProxyProtocol). `None` on a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        let told = self.remote.extended().and_then(|it| it.pass.as_ref()?.destination);
        told.or_else(|| rustix::net::getsockname(self.socket()?).ok()?.try_into().ok())
    }

    #[cfg(feature = "files")]
    pub(crate) fn is_own_user(&self) -> bool {
        self.socket().is_some_and(crate::accept::is_own_user)
    }

    #[allow(unsafe_code, reason = "a number is smaller than an address, or a shared socket")]
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: a `Conn` is only lent to callbacks, by a driver that holds its socket meanwhile.
        (self.socket != NO_SOCKET).then(|| unsafe { BorrowedFd::borrow_raw(self.socket) })
    }

    /// What the TLS handshake settled. `None` on a plain connection.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&crate::tls::Info> {
        self.remote.extended()?.tls.as_ref()
    }

    /// The idle timeout in force: the [server's](super::Builder::idle_timeout), until one is set here.
    pub fn idle_timeout(&self) -> Option<Duration> {
        let own = self.remote.extended().and_then(|it| it.idle_timeout);
        own.unwrap_or(self.server.settings.idle_timeout)
    }

    /// Gives this connection an idle timeout of its own, such as a longer one once it has logged in.
    /// `None` is never. A change starts the time afresh.
    pub fn set_idle_timeout(&mut self, timeout: impl Into<Option<Duration>>) {
        let timeout = timeout.into();
        if timeout != self.idle_timeout() {
            self.remote.extend().idle_timeout = Some(timeout);
            self.idle_wait = None;
        }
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
