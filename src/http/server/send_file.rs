//! `sendfile` beneath hyper, which knows only of bodies in memory.
//!
//! A body queues a range of a file here, and gives hyper a stand-in of the same length. hyper passes a
//! body's bytes on to the socket without copying them, in order. So when the socket is asked to write
//! a stand-in, which it knows by its address, it sends the first range instead.
//!
//! That holds only for HTTP/1 without TLS, and with no layer between the body and hyper.

#![cfg_attr(not(feature = "files"), allow(dead_code, reason = "only the file service sends files"))]

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use socket2::Socket;

use crate::runtime::Source;
use crate::server::file_range::FileRange;
use crate::socket;
use crate::sync::Mutex;

/// Every stand-in is a part of this. Nothing reads it, so it takes no memory.
static STAND_INS: LazyLock<Box<[u8]>> = LazyLock::new(|| vec![0; FileQueue::LONGEST].into());

/// The ranges whose stand-ins one connection has yet to write. hyper's own queue bounds their number.
#[derive(Clone, Default)]
pub(crate) struct FileQueue(Arc<Mutex<VecDeque<FileRange>>>);

impl FileQueue {
    /// The limit on a range's length.
    pub(crate) const LONGEST: usize = 256 * 1024;

    /// Gives the stand-in, which must be the next frame of the connection's response.
    pub(crate) fn push(&self, range: FileRange) -> Bytes {
        let stand_in = Bytes::from_static(&STAND_INS[..range.len]);
        self.0.lock().push_back(range);
        stand_in
    }

    pub(super) fn poll_write(
        &self,
        socket: &Source<Socket>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let stand_in = bufs.iter().position(|buf| STAND_INS.as_ptr_range().contains(&buf.as_ptr()));
        if stand_in != Some(0) {
            let before = &bufs[..stand_in.unwrap_or(bufs.len())];
            return socket::poll_write_vectored(socket, cx, before, stand_in.is_some());
        }
        let mut ranges = self.0.lock();
        let Some(range) = ranges.front_mut().filter(|range| range.len == bufs[0].len()) else {
            return Poll::Ready(Err(io::Error::other("a file's stand-in is out of order")));
        };
        let sent = ready!(range.poll_send(cx, socket))?;
        range.advance(sent);
        if range.len == 0 {
            ranges.pop_front();
        }
        Poll::Ready(Ok(sent))
    }
}

impl std::fmt::Debug for FileQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileQueue").finish_non_exhaustive()
    }
}
