//! Relaying between two streams.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::{Buf, Bytes};
use futures_io::{AsyncRead, AsyncWrite};

use super::TcpStream;
use super::splice::{self, Spliced};
use crate::socket::buffer::ReadBuffer;
use crate::socket::deadline::Deadline;

const READ_SIZE: usize = 128 * 1024;
/// After a transfer of this size, the next is spliced. Less is quicker to copy.
const BULK: usize = 16 * 1024;

/// Splices from one type of stream to another.
type Splice<F, T> = fn(&mut Context<'_>, &F, &T) -> io::Result<Spliced>;

/// Copies each stream's input to the other, until both have ended. Gives the bytes copied from `a`
/// to `b`, and from `b` to `a`.
///
/// The end of one's input closes the other's write side, and a slow reader slows its sender. It
/// reads into its thread's buffer, and holds memory only while a stream refuses what was read.
///
/// As with tokio's, a failure leaves both streams to the caller. Reset them with
/// [`set_zero_linger`](TcpStream::set_zero_linger), or their peers will take what they got for the whole.
///
/// ```
/// use std::time::Duration;
///
/// use futures_lite::{AsyncReadExt, AsyncWriteExt};
/// use overspill::net::{UnixStream, copy_bidirectional};
///
/// # overspill::block_on(async {
/// let (mut client, mut front) = UnixStream::pair()?;
/// let (mut back, mut upstream) = UnixStream::pair()?;
/// let relay = overspill::spawn(async move {
///     copy_bidirectional(&mut front, &mut back).idle_timeout(Duration::from_secs(60)).await
/// });
///
/// client.write_all(b"hello").await?;
/// client.close().await?;
/// let mut request = String::new();
/// upstream.read_to_string(&mut request).await?;
/// upstream.close().await?;
/// assert_eq!((request.as_str(), relay.await??), ("hello", (5, 0)));
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
pub fn copy_bidirectional<'a, A, B>(a: &'a mut A, b: &'a mut B) -> CopyBidirectional<'a, A, B>
where
    A: AsyncRead + AsyncWrite + Unpin,
    B: AsyncRead + AsyncWrite + Unpin,
{
    CopyBidirectional { a, b, there: Flow::new(), back: Flow::new(), back_first: false, idle: None }
}

/// The future of [`copy_bidirectional`].
#[must_use = "futures do nothing unless awaited"]
pub struct CopyBidirectional<'a, A, B> {
    a: &'a mut A,
    b: &'a mut B,
    there: Flow<A, B>,
    back: Flow<B, A>,
    back_first: bool,
    idle: Option<IdleTimeout>,
}

/// One direction of the relay.
struct Flow<F, T> {
    splice: Option<Splice<F, T>>,
    /// The size of the last transfer.
    last_len: usize,
    unsent: Bytes,
    copied: u64,
    unflushed: bool,
    ended: bool,
    closed: bool,
}

struct IdleTimeout {
    limit: Duration,
    deadline: Deadline,
}

impl<A, B> CopyBidirectional<'_, A, B> {
    /// Fails with `TimedOut` once no byte has moved for this long, or up to a quarter longer.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle = Some(IdleTimeout { limit: timeout, deadline: Deadline::default() });
        self
    }
}

impl CopyBidirectional<'_, TcpStream, TcpStream> {
    /// On Linux, has the kernel pass bulk data on with `splice`, and so without copying it. On loopback
    /// that lowers the rate by a tenth, so measure it on your own network.
    ///
    /// Each thread that does so keeps a pipe, up to 64 of them. The program must have SIGPIPE ignored, as a Rust `main` has it.
    pub fn splice(mut self) -> Self {
        self.there.splice = Some(|cx, from, to| splice::relay(cx, &from.source, &to.source));
        self.back.splice = self.there.splice;
        self
    }
}

impl<A, B> Future for CopyBidirectional<'_, A, B>
where
    A: AsyncRead + AsyncWrite + Unpin,
    B: AsyncRead + AsyncWrite + Unpin,
{
    type Output = io::Result<(u64, u64)>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { a, b, there, back, back_first, idle } = self.get_mut();
        let buffer = &mut ReadBuffer::take(READ_SIZE)[..READ_SIZE];
        let copied_before = there.copied + back.copied;
        // The directions alternate in going first, since a flood one way spends the task's whole budget.
        *back_first = !*back_first;
        let polled = if *back_first {
            [back.poll(cx, b, a, buffer), there.poll(cx, a, b, buffer)]
        } else {
            [there.poll(cx, a, b, buffer), back.poll(cx, b, a, buffer)]
        };
        let [first, second] = polled;
        if first?.is_ready() & second?.is_ready() {
            return Poll::Ready(Ok((there.copied, back.copied)));
        }
        let Some(idle) = idle else { return Poll::Pending };
        if there.copied + back.copied > copied_before {
            idle.deadline.note_progress();
        }
        ready!(idle.deadline.poll_idle(cx, idle.limit));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "idle for longer than allowed")))
    }
}

impl<F: AsyncRead + Unpin, T: AsyncWrite + Unpin> Flow<F, T> {
    fn new() -> Self {
        Self {
            splice: None,
            last_len: 0,
            unsent: Bytes::new(),
            copied: 0,
            unflushed: false,
            ended: false,
            closed: false,
        }
    }

    #[inline]
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut F,
        to: &mut T,
        buffer: &mut [u8],
    ) -> Poll<io::Result<()>> {
        while !self.ended {
            if !self.unsent.is_empty() {
                let unsent = std::mem::take(&mut self.unsent);
                self.unsent = self.write(cx, to, unsent)?;
                if !self.unsent.is_empty() {
                    return Poll::Pending;
                }
                self.unsent = Bytes::new();
            }
            if let Some(splice) = self.splice.filter(|_| self.last_len >= BULK) {
                let Spliced { sent, unsent } = splice(cx, from, to)?;
                let len = sent + unsent.len();
                if len > 0 {
                    self.copied += sent as u64;
                    (self.last_len, self.unsent) = (len, unsent);
                    continue;
                }
            }
            let Poll::Ready(len) = Pin::new(&mut *from).poll_read(cx, buffer)? else {
                if self.unflushed {
                    ready!(Pin::new(to).poll_flush(cx))?;
                    self.unflushed = false;
                }
                return Poll::Pending;
            };
            (self.last_len, self.ended) = (len, len == 0);
            let rest = self.write(cx, to, &buffer[..len])?;
            if !rest.is_empty() {
                self.unsent = Bytes::copy_from_slice(rest);
                return Poll::Pending;
            }
        }
        if !self.closed {
            ready!(Pin::new(to).poll_close(cx))?;
            self.closed = true;
        }
        Poll::Ready(Ok(()))
    }

    /// Writes until `to` is pending, and gives the rest back.
    #[inline]
    fn write<D: Buf>(&mut self, cx: &mut Context<'_>, to: &mut T, mut data: D) -> io::Result<D> {
        while data.has_remaining() {
            match Pin::new(&mut *to).poll_write(cx, data.chunk())? {
                Poll::Pending => break,
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(len) => {
                    data.advance(len);
                    (self.copied, self.unflushed) = (self.copied + len as u64, true);
                }
            }
        }
        Ok(data)
    }
}

impl<A, B> fmt::Debug for CopyBidirectional<'_, A, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let copied = (self.there.copied, self.back.copied);
        f.debug_struct("CopyBidirectional").field("copied", &copied).finish_non_exhaustive()
    }
}
