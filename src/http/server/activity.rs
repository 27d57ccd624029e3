//! What a connection's socket and requests are doing, recorded for its supervisor.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};

use futures_io::{AsyncRead, AsyncWrite};
use socket2::Socket;

use super::send_file::FileQueue;
use super::settings::Settings;
use super::streams;
use crate::accept::ServerState;
use crate::http::body::{Carrier, End};
use crate::runtime::{Hangup, Source};
use crate::{socket, sys};

/// The socket as hyper, or TLS beneath hyper, holds it. It records each read and write. After an
/// upgrade it belongs to the application.
pub(super) struct TrackedSocket {
    pub(super) activity: Arc<Activity>,
    /// The connection's task, which outlives this.
    pub(super) owner: Waker,
    pub(super) files: Option<FileQueue>,
}

/// The atomics are relaxed. All but `released` only feed timeouts, which check several times before
/// they expire.
pub(super) struct Activity {
    pub(super) socket: Source<Socket>,
    pub(super) server: Arc<ServerState<Settings>>,
    /// Bytes read, and written, since the supervisor last checked.
    pub(super) read: Count,
    pub(super) wrote: Count,
    /// Bytes have been read since the last attempt to write.
    pub(super) read_last: Flag,
    /// The last write found the socket full.
    pub(super) write_blocked: Flag,
    /// A request has begun since the last check.
    pub(super) requested: Flag,
    /// The client has sent something, other than a TLS handshake.
    pub(super) spoke: Flag,
    /// Responses that have not ended, and requests' bodies that have not.
    pub(super) in_flight: AtomicU32,
    /// HTTP/2 tunnels whose output is open, and whether there has ever been one.
    pub(super) tunnels: AtomicU32,
    pub(super) tunnelled: Flag,
    /// A request has asked for an upgrade.
    #[cfg(feature = "tls")]
    pub(super) may_upgrade: Flag,
    /// A request's body has been dropped before its end, since the last response began.
    pub(super) body_dropped: Flag,
    /// The latest request's body has been dropped before its end, so the client may still be sending it.
    pub(super) body_unread: Flag,
    #[cfg(feature = "files")]
    pub(super) request_line: super::fragment::RequestLine,
    /// The HTTP/1 request's response has not begun.
    pub(super) unanswered: Flag,
    /// The HTTP/1 request waits for a thread, and its handler has not been called.
    pub(super) queued: Flag,
    /// The next write's first byte has been sent already, by [`Activity::has_left`].
    sent_ahead: Flag,
    /// hyper, or the application, has dropped the stream. The wake-up that follows makes this visible.
    pub(super) released: Flag,
}

#[derive(Default)]
pub(super) struct Flag(AtomicBool);

/// Only whoever holds the [`TrackedSocket`] adds to it, so a load and a store are enough.
#[derive(Default)]
pub(super) struct Count(AtomicU32);

impl Count {
    #[inline]
    fn add(&self, bytes: usize) {
        self.0
            .store(self.0.load(Ordering::Relaxed).saturating_add(bytes as u32), Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn take(&self) -> u32 {
        let bytes = self.0.load(Ordering::Relaxed);
        self.0.store(0, Ordering::Relaxed);
        bytes
    }
}

impl Flag {
    #[inline]
    pub(super) fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn take(&self) -> bool {
        let was_set = self.get();
        if was_set {
            self.set(false);
        }
        was_set
    }
}

impl Activity {
    pub(super) fn new(socket: Source<Socket>, server: Arc<ServerState<Settings>>) -> Arc<Self> {
        Arc::new(Self {
            socket,
            server,
            read: Count::default(),
            wrote: Count::default(),
            read_last: Flag::default(),
            write_blocked: Flag::default(),
            requested: Flag::default(),
            spoke: Flag::default(),
            in_flight: AtomicU32::new(0),
            tunnels: AtomicU32::new(0),
            tunnelled: Flag::default(),
            #[cfg(feature = "tls")]
            may_upgrade: Flag::default(),
            body_unread: Flag::default(),
            #[cfg(feature = "files")]
            request_line: Default::default(),
            body_dropped: Flag::default(),
            unanswered: Flag::default(),
            queued: Flag::default(),
            sent_ahead: Flag::default(),
            released: Flag::default(),
        })
    }

    /// Whether the client of an unanswered request has gone. Call it once hyper has flushed its output.
    ///
    /// A client that has gone looks like one that has only finished sending, until it is sent
    /// something and answers with a reset. So this sends the response's first byte, which is known.
    #[cold]
    pub(super) fn has_left(&self, cx: &mut Context<'_>) -> bool {
        match self.socket.watch_hangup(cx) {
            Hangup::None => false,
            Hangup::Half if self.server.settings.half_close => {
                if !self.sent_ahead.get() && !self.write_blocked.get() {
                    let first = [self.server.settings.first_byte()];
                    let sent =
                        self.socket.get().send_with_flags(&first, sys::SEND_FLAGS.bits() as _);
                    self.sent_ahead.set(sent.is_ok());
                }
                false
            }
            Hangup::Half | Hangup::Full => true,
        }
    }

    /// Is shown what hyper reads.
    #[inline]
    pub(super) fn see_input(&self, _input: &[u8]) {
        #[cfg(feature = "files")]
        if self.in_flight.load(Ordering::Relaxed) == 0 && !self.body_unread.get() {
            self.request_line.see(_input);
        }
    }

    /// Makes a write, unless its first byte was sent ahead: then only that counts as written.
    #[inline]
    fn write(&self, write: impl FnOnce() -> Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let written = if self.sent_ahead.take() { Poll::Ready(Ok(1)) } else { write() };
        self.write_blocked.set(written.is_pending());
        self.read_last.set(false);
        written.map_ok(|len| {
            self.wrote.add(len);
            self.server.count_sent(len);
            len
        })
    }
}

impl Carrier for Activity {
    fn ended(self: Arc<Self>, end: End) {
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
        if let End::Dropped(rest) = end {
            self.body_dropped.set(true);
            self.body_unread.set(true);
            streams::discard_later(rest);
        }
    }
}

impl TrackedSocket {
    /// Tells the supervisor that it may close the connection.
    pub(super) fn release(&self) {
        self.activity.released.set(true);
        self.owner.wake_by_ref();
    }
}

impl AsyncRead for TrackedSocket {
    #[inline(always)]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        socket::poll_read(&self.activity.socket, cx, buf).map_ok(|len| {
            self.activity.read.add(len);
            self.activity.read_last.set(len > 0);
            self.activity.server.count_received(len);
            if !self.activity.server.settings.has_tls() {
                self.activity.see_input(&buf[..len]);
            }
            len
        })
    }
}

impl AsyncWrite for TrackedSocket {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.activity.write(|| socket::poll_write(&self.activity.socket, cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.write(|| match &self.files {
            None => socket::poll_write_vectored(&self.activity.socket, cx, bufs, false),
            Some(files) => files.poll_write(&self.activity.socket, cx, bufs),
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(socket::shut_write(self.activity.socket.get()))
    }
}

impl Drop for TrackedSocket {
    fn drop(&mut self) {
        self.release();
    }
}
