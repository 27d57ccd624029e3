//! A download's body: from the page cache where that has it, and else from the disk, a chunk at a time.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Shared;
use super::buffers::Share;
use crate::files::disk::{BlockingDrop, DropOnPool};
use crate::files::store::Check;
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
    /// While there is one, every byte is read and shown to it, and the last chunk is held back if it fails.
    check: Option<Box<Check>>,
    share: Share,
}

/// A file, and when it was opened.
struct Opened(File, Instant);

/// Why a download has stopped queueing.
pub(super) enum Stop {
    Done,
    NeedsDisk,
}

/// The next part of a body.
pub(super) enum Piece {
    Bytes(Bytes),
    /// The offset and length of a cached range, for `sendfile`.
    Range(u64, usize),
}

impl Sending {
    pub(super) fn new(service: &Shared, file: File, range: Range<u64>) -> io::Result<Self> {
        Ok(Self {
            file: Arc::new(DropOnPool::new(Opened(file, Instant::now()), service.disk.clone())),
            share: service.buffers.for_download(range.end - range.start)?,
            left: range,
            loaded: Vec::new(),
            check: None,
        })
    }

    /// The range must be the whole file.
    #[cfg(feature = "http")]
    pub(super) fn checked_by(self, check: Check) -> Self {
        Self { check: Some(Box::new(check)), ..self }
    }

    /// The file, for a [`Piece::Range`].
    #[cfg(feature = "http")]
    pub(super) fn file(&self) -> impl AsFd + Send + Sync + use<> {
        self.file.clone()
    }

    fn next_len(&self) -> usize {
        (self.left.end - self.left.start).min(CHUNK as u64) as usize
    }

    /// Reads the next chunk, on the pool.
    pub(super) async fn load(mut self, disk: Disk) -> io::Result<Self> {
        let read = move || {
            let mut chunk = vec![0; self.next_len()];
            self.file.0.read_exact_at(&mut chunk, self.left.start)?;
            self.accept(chunk).map(|()| self)
        };
        disk.run(read).await?
    }

    /// Reads the next chunk if the cache has it all, and says whether it has. It does not block.
    pub(super) fn load_cached(&mut self) -> io::Result<bool> {
        let mut chunk = vec![0; self.next_len()];
        if !chunk.is_empty()
            && sys::read_cached(&self.file.0, &mut chunk, self.left.start) != Some(chunk.len())
        {
            return Ok(false);
        }
        self.accept(chunk).map(|()| true)
    }

    fn accept(&mut self, chunk: Vec<u8>) -> io::Result<()> {
        self.left.start += chunk.len() as u64;
        if let Some(check) = &mut self.check {
            check.update(&chunk);
        }
        if let Some(check) = self.check.take_if(|_| self.left.is_empty()) {
            check.finish()?;
        }
        self.loaded = chunk;
        Ok(())
    }

    /// The bytes that [`next`](Self::next) has yet to give.
    pub(super) fn remaining(&self) -> u64 {
        self.loaded.len() as u64 + (self.left.end - self.left.start)
    }

    /// The next piece, which may be a range if `as_range`. `None` means that it must be loaded.
    pub(super) fn next(&mut self, as_range: bool) -> io::Result<Option<Piece>> {
        if self.loaded.is_empty() {
            let (offset, len) = (self.left.start, self.next_len());
            let as_range = as_range && self.check.is_none() && len > LONGEST_COPIED;
            if as_range && sys::is_cached(&self.file.0, offset, len) {
                self.left.start += len as u64;
                return Ok(Some(Piece::Range(offset, len)));
            }
            if !self.load_cached()? {
                return Ok(None);
            }
        }
        Ok(Some(Piece::Bytes(self.share.cover(std::mem::take(&mut self.loaded)))))
    }

    /// Queues chunks as the client takes them, until the end or a chunk that is not cached.
    pub(super) fn poll(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<Stop>> {
        while self.remaining() > 0 {
            if self.loaded.is_empty() && conn.queued() >= CHUNK {
                ready!(conn.poll_flush(cx));
            }
            match self.next(true)? {
                Some(Piece::Bytes(bytes)) => conn.send_bytes(bytes),
                Some(Piece::Range(offset, len)) => conn.send_file(self.file.clone(), offset, len),
                None => return Poll::Ready(Ok(Stop::NeedsDisk)),
            }
        }
        Poll::Ready(Ok(Stop::Done))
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
