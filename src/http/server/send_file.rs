//! `sendfile` beneath hyper, which knows only of bodies in memory.
//!
//! A body queues a range of a file here, and gives hyper a stand-in of the same length. hyper passes a
//! body's bytes on to the socket without copying them, in order. So when the socket is asked to write
//! a stand-in, which it knows by its address, it sends the first range instead.
//!
//! That holds only for HTTP/1 without TLS, and with no layer between the body and hyper. Nor does hyper
//! promise it. If it ever copies a stand-in, it drops that before its range has been sent, and then the
//! connection fails before it can write the copy's zeros.

#![cfg_attr(not(feature = "files"), allow(dead_code, reason = "only the file service sends files"))]

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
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
pub(crate) struct FileQueue(Arc<Queue>);

#[derive(Default)]
struct Queue {
    ranges: Mutex<VecDeque<FileRange>>,
    /// The stand-ins that have not been dropped. Each range must have its own.
    stand_ins: AtomicUsize,
}

struct StandIn {
    queue: Arc<Queue>,
    len: usize,
}

impl AsRef<[u8]> for StandIn {
    fn as_ref(&self) -> &[u8] {
        &STAND_INS[..self.len]
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.queue.stand_ins.fetch_sub(1, Relaxed);
    }
}

impl FileQueue {
    /// The limit on a range's length.
    pub(crate) const LONGEST: usize = 256 * 1024;

    /// Gives the stand-in, which must be the next frame of the connection's response.
    pub(crate) fn push(&self, range: FileRange) -> Bytes {
        let stand_in = StandIn { queue: self.0.clone(), len: range.len };
        self.0.stand_ins.fetch_add(1, Relaxed);
        self.0.ranges.lock().push_back(range);
        Bytes::from_owner(stand_in)
    }

    fn has_lost_a_stand_in(&self) -> bool {
        self.0.ranges.lock().len() > self.0.stand_ins.load(Relaxed)
    }

    pub(super) fn poll_write(
        &self,
        socket: &Source<Socket>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.has_lost_a_stand_in() {
            return Poll::Ready(Err(io::Error::other("a file's stand-in has been copied")));
        }
        let stand_in = bufs.iter().position(|buf| STAND_INS.as_ptr_range().contains(&buf.as_ptr()));
        if stand_in != Some(0) {
            let before = &bufs[..stand_in.unwrap_or(bufs.len())];
            return socket::poll_write_vectored(socket, cx, before, stand_in.is_some());
        }
        let mut ranges = self.0.ranges.lock();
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

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_that_is_dropped_before_its_range_is_sent_is_noticed() {
        let (queue, file) = (FileQueue::default(), Box::new(tempfile::tempfile().unwrap()));
        let mut stand_in = queue.push(FileRange { file, offset: 0, len: 10 });
        let rest = stand_in.split_off(5);
        drop(stand_in);
        assert!(!queue.has_lost_a_stand_in());
        drop(rest);
        assert!(queue.has_lost_a_stand_in());
    }
}
