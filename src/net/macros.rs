//! The methods and traits that several socket types have in common.

/// Implements `AsyncRead` and `read_chunk` for types whose `source` field leads to a stream.
macro_rules! impl_async_read {
    ($($type:ty),+) => {$(
        impl $type {
            /// Waits for input with no buffer, and then reads up to 16 KiB into one that the thread
            /// [lends](crate::net::Chunk). `None` is the end of input. Cancelling loses nothing.
            #[inline]
            pub fn read_chunk(
                &mut self,
            ) -> impl Future<Output = std::io::Result<Option<$crate::net::Chunk>>> {
                $crate::net::chunk::read(&self.source)
            }
        }

        impl futures_io::AsyncRead for $type {
            #[inline]
            fn poll_read(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                buf: &mut [u8],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::socket::poll_read(&self.source, cx, buf)
            }
        }
    )+};
}

/// Implements `AsyncWrite` likewise. Nothing is buffered, and closing shuts the write side down.
macro_rules! impl_async_write {
    ($($type:ty),+) => {$(
        impl futures_io::AsyncWrite for $type {
            #[inline]
            fn poll_write(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                buf: &[u8],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::socket::poll_write(&self.source, cx, buf)
            }

            fn poll_write_vectored(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                bufs: &[std::io::IoSlice<'_>],
            ) -> std::task::Poll<std::io::Result<usize>> {
                $crate::socket::poll_write_vectored(&self.source, cx, bufs, false)
            }

            fn poll_flush(
                self: std::pin::Pin<&mut Self>,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                std::task::Poll::Ready(Ok(()))
            }

            fn poll_close(
                self: std::pin::Pin<&mut Self>,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                std::task::Poll::Ready($crate::socket::shut_write(self.source.get()))
            }
        }
    )+};
}

/// Implements `AsFd` and `AsRawFd`, through which socket2 reaches every other option.
macro_rules! impl_as_fd {
    ($type:ty) => {
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.source.get().as_fd()
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.source.get().as_raw_fd()
            }
        }
    };
}

/// Implements the common methods and traits, for a type whose `source` field is a stream socket.
macro_rules! impl_stream {
    ($type:ident, $std:ty) => {
        const _: () = {
            use std::io;

            use rustix::net::RecvFlags;
            use $crate::net::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, WriteHalf, macros, split};
            use $crate::runtime::Direction;
            use $crate::socket;

            impl $type {
                /// Registers a stream with the current runtime, and makes it non-blocking.
                pub fn from_std(stream: $std) -> io::Result<Self> {
                    Ok(Self { source: socket::adopt(stream.into())? })
                }

                /// Takes the stream out of its runtime, and makes it blocking.
                pub fn into_std(self) -> io::Result<$std> {
                    Ok(socket::release(self.source)?.into())
                }

                /// Waits until there is input or its end, so that no buffer need be held while
                /// waiting.
                pub async fn readable(&self) -> io::Result<()> {
                    self.peek(&mut [0]).await.map(drop)
                }

                /// Waits until a write is worth trying. [`try_write`](Self::try_write) may still
                /// find no room.
                pub async fn writable(&self) -> io::Result<()> {
                    self.source.call(Direction::Write, |_| Ok(())).await
                }

                /// Waits for input, and copies it without consuming it.
                pub async fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
                    let peek = |stream: &_| socket::recv(stream, buf, RecvFlags::PEEK);
                    self.source.call(Direction::Read, peek).await
                }

                /// Reads what has arrived, or fails with `WouldBlock`.
                pub fn try_read(&self, buf: &mut [u8]) -> io::Result<usize> {
                    let read = |stream: &_| socket::recv(stream, buf, RecvFlags::empty());
                    self.source.try_transfer(Direction::Read, read)
                }

                /// Writes what fits, or fails with `WouldBlock`.
                pub fn try_write(&self, buf: &[u8]) -> io::Result<usize> {
                    self.source.try_transfer(Direction::Write, |stream| socket::send(stream, buf))
                }

                /// Halves for reading and writing at once, in one task.
                pub fn split(&mut self) -> (ReadHalf<'_>, WriteHalf<'_>) {
                    split::borrowed(&mut self.source)
                }

                /// Halves for reading and writing in different tasks.
                pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
                    split::owned(self.source)
                }

                /// Shuts one or both directions down.
                pub fn shutdown(&self, how: std::net::Shutdown) -> io::Result<()> {
                    self.source.get().shutdown(how)
                }
            }

            macros::impl_as_fd!($type);
            macros::impl_async_read!($type);
            macros::impl_async_write!($type);
        };
    };
}

pub(crate) use {impl_as_fd, impl_async_read, impl_async_write, impl_stream};
