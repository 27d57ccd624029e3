//! A read into the thread's buffer, so that a connection which waits holds none.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::Deref;
use std::task::{Poll, ready};
use std::{fmt, io};

use rustix::net::RecvFlags;
use socket2::Socket;

use crate::runtime::{Direction, Source};
use crate::socket;

/// The most that one chunk holds. A peer that does not read can make a task keep one for long.
const LONGEST: usize = 16 * 1024;

thread_local! {
    /// Not the servers' buffer, which may be far larger, and which they never keep across a wait.
    static SPARE: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

/// The bytes of one read, in a buffer that the reading thread has lent. It derefs to `[u8]`.
///
/// A task that waits in `read_chunk` holds no buffer, and so costs a few hundred bytes.
///
/// ```
/// use futures_lite::AsyncWriteExt;
/// use overspill::net::TcpStream;
///
/// async fn echo(mut stream: TcpStream) -> std::io::Result<()> {
///     while let Some(chunk) = stream.read_chunk().await? {
///         stream.write_all(&chunk).await?;
///     }
///     Ok(())
/// }
/// ```
///
/// Dropping it gives the buffer back. It may be kept across an `.await`, or sent to another thread: the
/// lender then allocates another. It keeps the whole buffer, of 16 KiB, so copy out what is to be stored.
pub struct Chunk {
    buffer: Box<[u8]>,
    len: usize,
}

#[inline]
pub(super) fn read(source: &Source<Socket>) -> impl Future<Output = io::Result<Option<Chunk>>> {
    poll_fn(move |cx| {
        let mut lent = None;
        let len = ready!(source.poll_transfer(cx, Direction::Read, LONGEST, |socket| {
            socket::recv(
                socket,
                &mut lent.get_or_insert_with(Chunk::lend).buffer,
                RecvFlags::empty(),
            )
        }))?;
        Poll::Ready(Ok(lent.filter(|_| len > 0).map(|mut chunk| {
            chunk.len = len;
            chunk
        })))
    })
}

impl Chunk {
    #[inline]
    fn lend() -> Self {
        let spare = SPARE.try_with(Cell::take).unwrap_or_default();
        Self { buffer: spare.unwrap_or_else(|| vec![0; LONGEST].into()), len: 0 }
    }
}

impl Drop for Chunk {
    #[inline]
    fn drop(&mut self) {
        // It may be kept in a thread-local that outlasts ours.
        let _ = SPARE.try_with(|spare| spare.set(Some(std::mem::take(&mut self.buffer))));
    }
}

impl Deref for Chunk {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk").field("len", &self.len).finish_non_exhaustive()
    }
}
