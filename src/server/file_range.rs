//! Part of a file, in a connection's output.

use std::io;
use std::os::fd::AsFd;
use std::task::{Context, Poll};

use bytes::Bytes;
use socket2::Socket;

use crate::runtime::{Direction, Source};
use crate::sys;

/// The most that one call sends or reads, so that a run stays short.
const STEP: usize = 256 * 1024;

pub(crate) struct FileRange {
    pub(crate) file: Box<dyn AsFd + Send + Sync>,
    pub(crate) offset: u64,
    pub(crate) len: usize,
}

impl FileRange {
    /// Sends the start of it with no copy. The socket must not block.
    pub(crate) fn poll_send(
        &self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
    ) -> Poll<io::Result<usize>> {
        let send = |socket: &Socket| {
            sys::send_file(socket, self.file.as_fd(), self.offset, self.len.min(STEP))
                .and_then(nonzero)
        };
        // A short `sendfile` may mean that the file ended, not that the socket is full. Passing a length
        // of 0 keeps the socket marked as writable.
        socket.poll_transfer(cx, Direction::Write, 0, send)
    }

    /// Reads the start of it into memory, and drops that from the range.
    pub(crate) fn read(&mut self) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(self.len.min(STEP));
        let (file, offset) = (self.file.as_fd(), self.offset);
        let read = || rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), offset);
        let len = nonzero(rustix::io::retry_on_intr(read)?)?.min(self.len);
        bytes.truncate(len);
        self.advance(len);
        Ok(bytes.into())
    }

    pub(crate) fn advance(&mut self, count: usize) {
        (self.offset, self.len) = (self.offset + count as u64, self.len - count);
    }
}

fn nonzero(count: usize) -> io::Result<usize> {
    let short =
        || io::Error::new(io::ErrorKind::UnexpectedEof, "a file ended inside a queued range");
    if count > 0 { Ok(count) } else { Err(short()) }
}
