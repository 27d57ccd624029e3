//! tokio's IO traits for this crate's streams, by way of futures-io's.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_io::{AsyncRead, AsyncWrite};
use tokio::io::ReadBuf;

use crate::net::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, TcpStream, UnixStream, WriteHalf};

macro_rules! impl_read {
    ($([$($generics:tt)*] $type:ty),+) => {$(
        impl<$($generics)*> tokio::io::AsyncRead for $type {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<Result<()>> {
                // Safe code must zero the room first, so it offers only as much as one read can fill.
                let room = buf.initialize_unfilled_to(buf.remaining().min(LONGEST_READ));
                let len = ready!(AsyncRead::poll_read(self, cx, room))?;
                buf.advance(len);
                Poll::Ready(Ok(()))
            }
        }
    )+};
}

macro_rules! impl_write {
    ($([$($generics:tt)*] $type:ty),+) => {$(
        impl<$($generics)*> tokio::io::AsyncWrite for $type {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<Result<usize>> {
                AsyncWrite::poll_write(self, cx, buf)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<Result<usize>> {
                AsyncWrite::poll_write_vectored(self, cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                AsyncWrite::poll_flush(self, cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
                AsyncWrite::poll_close(self, cx)
            }
        }
    )+};
}

const LONGEST_READ: usize = 64 * 1024;

impl_read!([] TcpStream, [] UnixStream, [] ReadHalf<'_>, [] OwnedReadHalf);
impl_write!([] TcpStream, [] UnixStream, [] WriteHalf<'_>, [] OwnedWriteHalf);
#[cfg(feature = "tls")]
impl_read!([S: AsyncRead + AsyncWrite + Unpin] crate::tls::TlsStream<S>);
#[cfg(feature = "tls")]
impl_write!([S: AsyncRead + AsyncWrite + Unpin] crate::tls::TlsStream<S>);
