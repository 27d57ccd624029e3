//! A connection's socket as hyper holds it, and what the connection's task learns from that.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};

use futures_io::{AsyncRead, AsyncWrite};
use socket2::Socket;

use super::Settings;
use crate::net::door::Door;
use crate::net::socket;
use crate::runtime::Source;

/// Beneath TLS, if there is any. After an upgrade it belongs to the application.
pub(super) struct Transport {
    pub(super) activity: Arc<Activity>,
    /// The connection's task, which outlives this.
    pub(super) owner: Waker,
}

/// All but `released` only feed timeouts, which look again before they end, so those are relaxed.
pub(super) struct Activity {
    pub(super) socket: Source<Socket>,
    pub(super) door: Arc<Door<Settings>>,
    /// Bytes since the last look.
    pub(super) read: Count,
    pub(super) wrote: Count,
    pub(super) write_blocked: Flag,
    /// A request has begun, or its body has been asked for more.
    pub(super) requested: Flag,
    pub(super) fed: Flag,
    /// Requests whose responses have not ended, and in HTTP/1 those whose own bodies have not.
    pub(super) under_way: AtomicU32,
    /// Bodies that have given a frame, and have not been asked for the next: HTTP/2's window is shut.
    pub(super) held_up: AtomicU32,
    /// The transport is gone. The wake-up that follows publishes it.
    pub(super) released: Flag,
}

#[derive(Default)]
pub(super) struct Flag(AtomicBool);

/// Only the transport's holder adds to it, so that needs no read-modify-write.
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
        (self.0.load(Ordering::Relaxed), self.0.store(0, Ordering::Relaxed)).0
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
        self.get() && (self.set(false), true).1
    }
}

impl Activity {
    pub(super) fn new(socket: Source<Socket>, door: Arc<Door<Settings>>) -> Arc<Self> {
        let (read, wrote, write_blocked, requested, fed, under_way, held_up, released) =
            Default::default();
        Arc::new(Self {
            socket,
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
            self.wrote.add(len);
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
        socket::poll_read(&self.activity.socket, cx, buf).map_ok(|len| {
            self.activity.read.add(len);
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
        self.activity.note_write(socket::poll_write(&self.activity.socket, cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.note_write(socket::poll_write_vectored(
            &self.activity.socket,
            cx,
            bufs,
            false,
        ))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(socket::shut_write(self.activity.socket.get()))
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.activity.released.set(true);
        self.owner.wake_by_ref();
    }
}
