//! A download's body: from the page cache where that has it, and else from the disk, a chunk at a time.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::files::disk::{BlockingDrop, DropOnPool};
use crate::files::{CHUNK, Disk};
use crate::server::Conn;
use crate::sys;

/// Up to this, a copy is cheaper than `sendfile`. It also bounds the descriptors that pipelined
/// requests can keep in a connection's queue.
const LONGEST_COPIED: usize = 16 * 1024;

/// A file that was opened this recently is assumed not to have been deleted, which saves an `fstat`.
/// A delete just after that call would be missed anyway.
const JUST_NOW: Duration = Duration::from_micros(100);

pub(super) struct Sending {
    file: Arc<DropOnPool<Opened>>,
    left: Range<u64>,
    /// Read, and not yet queued.
    loaded: Vec<u8>,
}

/// A file, and when it was opened.
struct Opened(File, Instant);

/// What a download needs before it can go on. It needs nothing once all of it is queued.
pub(super) enum Need {
    Nothing,
    Disk,
}

/// The next part of a body.
pub(super) enum Piece {
    Bytes(Vec<u8>),
    /// The offset and length of a cached range, for `sendfile`.
    Range(u64, usize),
}

impl Sending {
    pub(super) fn new(file: File, range: Range<u64>, disk: Disk) -> Self {
        Self {
            file: Arc::new(DropOnPool::new(Opened(file, Instant::now()), disk)),
            left: range,
            loaded: Vec::new(),
        }
    }

    /// The file, for a [`Piece::Range`].
    #[cfg(feature = "http")]
    pub(super) fn file(&self) -> impl AsFd + Send + Sync + use<> {
        self.file.clone()
    }

    fn next_len(&self) -> usize {
        (self.left.end - self.left.start).min(CHUNK as u64) as usize
    }

    /// Reads the next chunk. This blocks.
    pub(super) fn load(&mut self) -> io::Result<()> {
        self.loaded = vec![0; self.next_len()];
        self.file.0.read_exact_at(&mut self.loaded, self.left.start)?;
        self.left.start += self.loaded.len() as u64;
        Ok(())
    }

    /// The bytes that [`next`](Self::next) has yet to give.
    pub(super) fn remaining(&self) -> u64 {
        self.loaded.len() as u64 + (self.left.end - self.left.start)
    }

    /// The next piece, which may be a range if `as_range`. `None` means that it must be loaded.
    pub(super) fn next(&mut self, as_range: bool) -> Option<Piece> {
        if !self.loaded.is_empty() || self.left.is_empty() {
            return Some(Piece::Bytes(std::mem::take(&mut self.loaded)));
        }
        let (file, offset, len) = (&self.file.0, self.left.start, self.next_len());
        if as_range && len > LONGEST_COPIED && sys::is_cached(file, offset, len) {
            self.left.start += len as u64;
            return Some(Piece::Range(offset, len));
        }
        let mut chunk = vec![0; len];
        let len = sys::read_cached(file, &mut chunk, offset).filter(|&len| len > 0)?;
        chunk.truncate(len);
        chunk.shrink_to_fit();
        self.left.start += len as u64;
        Some(Piece::Bytes(chunk))
    }

    /// Queues chunks as the client takes them, until the end or a chunk that is not cached.
    pub(super) fn poll(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<Need> {
        while self.remaining() > 0 {
            if self.loaded.is_empty() && conn.queued() >= CHUNK {
                ready!(conn.poll_flush(cx));
            }
            match self.next(true) {
                Some(Piece::Bytes(bytes)) => conn.send_bytes(bytes),
                Some(Piece::Range(offset, len)) => conn.send_file(self.file.clone(), offset, len),
                None => return Poll::Ready(Need::Disk),
            }
        }
        Poll::Ready(Need::Nothing)
    }
}

/// The last close of a deleted or replaced file frees its blocks, which waits for the disk.
impl BlockingDrop for Opened {
    fn drop_would_block(&self) -> bool {
        self.1.elapsed() > JUST_NOW
            && rustix::fs::fstat(&self.0).is_ok_and(|file| file.st_nlink == 0)
    }
}

impl AsFd for DropOnPool<Opened> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.deref().0.as_fd()
    }
}
