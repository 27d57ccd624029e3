//! hyper's executor, timer and IO traits, for building on hyper directly.
//!
//! ```
//! use hyper::{Request, client::conn::http2};
//! use overspill::http::rt::{Executor, Io, Timer};
//! use overspill::net::TcpStream;
//!
//! # overspill::block_on(async {
//! # let app = axum::Router::new().route("/", axum::routing::get(async || "hello"));
//! # let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
//! # let addr = listener.local_addr()?;
//! # overspill::spawn(overspill::http::serve(listener, app).into_future());
//! let stream = Io::new(TcpStream::connect(addr).await?);
//! let mut options = http2::Builder::new(Executor::new());
//! let (mut sender, connection) = options.timer(Timer::new()).handshake(stream).await.unwrap();
//! overspill::spawn(connection);
//!
//! let request = Request::get(format!("http://{addr}/")).body(String::new()).unwrap();
//! assert_eq!(sender.send_request(request).await.unwrap().status(), 200);
//! # std::io::Result::Ok(())
//! # })?;
//! # std::io::Result::Ok(())
//! ```

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::rt::{self, ReadBuf, ReadBufCursor};

use crate::socket::buffer::ReadBuffer;
use crate::time::{self, Sleep};

const READ_SIZE: usize = 64 * 1024;

/// Spawns hyper's tasks on the current runtime. Like [`spawn`](crate::spawn), it panics if there is none.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Executor;

/// Gives hyper our timers. Without a timer, its timeouts are off, or panic.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timer;

/// Joins hyper's IO traits to [`futures_io`]'s, in either direction: wrap a stream for hyper, or an
/// upgraded connection for a crate such as async-tungstenite.
#[derive(Debug)]
pub struct Io<S>(S);

impl Executor {
    /// The executor.
    pub fn new() -> Self {
        Self
    }
}

impl<F: Future<Output: Send + 'static> + Send + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        crate::spawn(future);
    }
}

impl Timer {
    /// The timer.
    pub fn new() -> Self {
        Self
    }
}

impl rt::Sleep for Sleep {}

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(time::sleep(duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(time::sleep_until(deadline))
    }

    fn now(&self) -> Instant {
        time::now()
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Sleep>() {
            Some(mut ours) => ours.reset(deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

impl<S> Io<S> {
    /// Wraps `stream`.
    pub fn new(stream: S) -> Self {
        Self(stream)
    }

    /// The stream.
    pub fn get_ref(&self) -> &S {
        &self.0
    }

    /// Unwraps the stream.
    pub fn into_inner(self) -> S {
        self.0
    }
}

impl<S: AsyncRead + Unpin> rt::Read for Io<S> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        // hyper offers memory that is not initialised, and safe code can only copy into that.
        let wanted = cursor.remaining().min(READ_SIZE);
        let buffer = &mut ReadBuffer::take(wanted)[..wanted];
        let read = Pin::new(&mut self.0).poll_read(cx, buffer);
        read.map_ok(|len| cursor.put_slice(&buffer[..len]))
    }
}

impl<S: rt::Read + Unpin> AsyncRead for Io<S> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut buf = ReadBuf::new(buf);
        ready!(Pin::new(&mut self.0).poll_read(cx, buf.unfilled()))?;
        Poll::Ready(Ok(buf.filled().len()))
    }
}

/// The two write traits differ only in the name of their last method.
macro_rules! forward_writes {
    ($from:path => $to:path, $theirs:ident => $ours:ident, $($more:item)?) => {
        impl<S: $from + Unpin> $to for Io<S> {
            #[inline]
            fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.0).poll_write(cx, buf)
            }

            #[inline]
            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.0).poll_write_vectored(cx, bufs)
            }

            #[inline]
            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.0).poll_flush(cx)
            }

            fn $ours(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.0).$theirs(cx)
            }

            $($more)?
        }
    };
}

forward_writes!(rt::Write => AsyncWrite, poll_shutdown => poll_close,);
forward_writes!(AsyncWrite => rt::Write, poll_close => poll_shutdown,
    /// If this were false, hyper would copy each body into one buffer.
    fn is_write_vectored(&self) -> bool {
        true
    }
);
