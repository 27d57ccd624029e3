//! A connection's socket as hyper holds it, and what the connection's task learns from that.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use futures_io::{AsyncRead, AsyncWrite};
use socket2::Socket;

use super::Settings;
use crate::net::acceptor::Door;
use crate::net::socket;
use crate::runtime::Source;

/// Beneath TLS, if there is any. After an upgrade it belongs to the application.
pub(super) struct Transport {
    pub(super) socket: Arc<Source<Socket>>,
    pub(super) activity: Arc<Activity>,
    /// The connection's task, which outlives this.
    pub(super) owner: Waker,
}

/// All but `released` only feed timeouts, which look again before they end, so those are relaxed.
pub(super) struct Activity {
    pub(super) door: Arc<Door<Settings>>,
    pub(super) read: Flag,
    pub(super) wrote: Flag,
    pub(super) write_blocked: Flag,
    /// A request has begun, or its body has been asked for more.
    pub(super) requested: Flag,
    pub(super) fed: Flag,
    /// From a request's head to the end of its response's body.
    pub(super) under_way: AtomicUsize,
    /// Bodies that have given a frame, and have not been asked for the next: HTTP/2's window is shut.
    pub(super) held_up: AtomicUsize,
    /// The transport is gone. The wake-up that follows publishes it.
    pub(super) released: Flag,
}

#[derive(Default)]
pub(super) struct Flag(AtomicBool);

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
        self.get() && (self.set(false), true).1
    }
}

impl Activity {
    pub(super) fn new(door: Arc<Door<Settings>>) -> Arc<Self> {
        let (read, wrote, write_blocked, requested, fed, under_way, held_up, released) =
            Default::default();
        Arc::new(Self {
            door,
            read,
            wrote,
            write_blocked,
            requested,
            fed,
            under_way,
            held_up,
            released,
        })
    }

    #[inline]
    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.write_blocked.set(written.is_pending());
        written.map_ok(|len| {
            self.wrote.set(true);
            self.door.count_sent(len);
            len
        })
    }
}

impl AsyncRead for Transport {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        socket::poll_read(&self.socket, cx, buf).map_ok(|len| {
            self.activity.read.set(true);
            self.activity.door.count_received(len);
            len
        })
    }
}

impl AsyncWrite for Transport {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.activity.note_write(socket::poll_write(&self.socket, cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.note_write(socket::poll_write_vectored(&self.socket, cx, bufs, false))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(socket::shut_write(self.socket.get()))
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.activity.released.set(true);
        self.owner.wake_by_ref();
    }
}
