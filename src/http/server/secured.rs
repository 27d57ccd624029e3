//! A connection's TLS stream, lent to hyper in such a way that the supervisor can still close it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};

use super::activity::{Activity, TrackedSocket};
use crate::sync::Mutex;
use crate::tls::TlsStream;

type Stream = TlsStream<TrackedSocket>;

/// hyper's end, and after an upgrade the application's.
pub(super) struct Lent {
    /// It stays here, where it needs no lock, until this is dropped or an upgrade is asked for.
    own: Option<Stream>,
    kept: Kept,
    activity: Arc<Activity>,
}

/// The supervisor's end.
#[derive(Clone, Default)]
pub(super) struct Kept(Arc<Mutex<Option<Stream>>>);

impl Kept {
    /// Calls `call`, unless hyper has the stream or a panic has taken it.
    pub(super) fn with<R>(
        &self,
        call: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        match &mut *self.0.lock() {
            Some(stream) => call(Pin::new(stream)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

impl Lent {
    pub(super) fn new(stream: Stream) -> (Self, Kept) {
        let (activity, kept) = (stream.get_ref().activity.clone(), Kept::default());
        (Self { own: Some(stream), kept: kept.clone(), activity }, kept)
    }

    #[inline]
    fn with<R>(
        &mut self,
        call: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        match &mut self.own {
            Some(stream) => call(Pin::new(stream)),
            None => self.kept.with(call),
        }
    }

    #[cold]
    fn share(&mut self) {
        if let Some(stream) = self.own.take() {
            *self.kept.0.lock() = Some(stream);
        }
    }
}

impl AsyncRead for Lent {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = self.with(|stream| stream.poll_read(cx, buf));
        if let Poll::Ready(Ok(len)) = read {
            self.activity.see_input(&buf[..len]);
            self.activity.spoke.set(true);
        }
        read
    }
}

impl AsyncWrite for Lent {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write(cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write_vectored(cx, bufs))
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes a response before it hands the connection over.
        if self.activity.may_upgrade.get() && self.own.is_some() {
            self.share();
        }
        self.with(|stream| stream.poll_flush(cx))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_close(cx))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.share();
        let mut kept = self.kept.0.lock();
        if let Some(stream) = &*kept {
            stream.get_ref().release();
        }
        if std::thread::panicking() {
            // What it was sending may be cut short, and must not look complete.
            *kept = None;
        }
    }
}
