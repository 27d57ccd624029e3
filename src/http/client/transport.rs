//! A connection's stream, as hyper holds it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};

use super::http2::Health;
use crate::runtime::budget;
use crate::socket::deadline::Deadline;
use crate::sync::Process;

/// How long an HTTP/2 server may take nothing. Its connection could otherwise outlast all its requests.
const WRITE_TIMEOUT: Duration = Duration::from_secs(300);

/// Closes its stream when it is dropped, which for TLS sends `close_notify`. That cannot make a request
/// which was cut short look complete, since each says where it ends.
pub(super) struct Transport<S: AsyncWrite + Unpin> {
    stream: S,
    /// Only in HTTP/2. An HTTP/1 connection ends with its request.
    health: Option<Arc<Health>>,
    blocked: Deadline,
    process: Process,
}

impl<S: AsyncWrite + Unpin> Transport<S> {
    pub(super) fn new(stream: S, health: Option<Arc<Health>>) -> Self {
        Self { stream, health, blocked: Deadline::default(), process: Process::current() }
    }

    #[inline]
    fn write<R>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        let written = write(Pin::new(&mut self.stream), cx);
        if written.is_ready() || self.health.is_none() {
            self.blocked.reset();
            return written;
        }
        ready!(self.blocked.poll_idle(cx, WRITE_TIMEOUT));
        let late = format!("the server took nothing for {WRITE_TIMEOUT:?}");
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, late)))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Transport<S> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        self.health.iter().for_each(|health| health.heard());
        Poll::Ready(read)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Transport<S> {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write_vectored(cx, bufs))
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(cx, S::poll_flush)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(cx, S::poll_close)
    }
}

impl<S: AsyncWrite + Unpin> Drop for Transport<S> {
    fn drop(&mut self) {
        // The owner of an upgraded connection may have been cut short by a panic.
        if !self.process.is_inherited() && !std::thread::panicking() {
            let cx = &mut Context::from_waker(Waker::noop());
            let _ = budget::apart(|| Pin::new(&mut self.stream).poll_close(cx));
        }
    }
}
