//! Output that the socket has not taken yet.
//!
//! Replies are gathered in a buffer that belongs to the thread. A connection keeps it only when
//! something is left unsent.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use bytes::{Buf, Bytes};

/// Copying this much is cheaper than giving it a slice of its own in a vectored write.
const LONGEST_COPIED: usize = 512;
/// A thread does not keep a larger buffer: twice what it reads at a time.
const LARGEST_SPARE: usize = 128 * 1024;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The `chunks`, and then the `tail`.
#[derive(Default)]
pub(super) struct Output {
    chunks: Option<Box<Chunks>>,
    tail: Vec<u8>,
}

/// Never empty.
#[derive(Default)]
struct Chunks {
    queue: VecDeque<Bytes>,
    len: usize,
}

/// Frees this thread's buffer.
pub(super) fn release_spare() {
    drop(SPARE.take());
}

impl Output {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tail.len() + self.chunks.as_ref().map_or(0, |chunks| chunks.len)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.chunks.is_none()
    }

    #[inline]
    pub(super) fn copy(&mut self, bytes: &[u8]) {
        if self.tail.capacity() == 0 {
            self.tail = SPARE.take();
        }
        self.tail.extend_from_slice(bytes);
    }

    pub(super) fn share(&mut self, bytes: Bytes) {
        if bytes.len() <= LONGEST_COPIED {
            return self.copy(&bytes);
        }
        self.seal_tail();
        self.push_chunk(bytes);
    }

    /// Everything, if it is in one piece, as a reply to a peer that keeps up is.
    #[inline]
    pub(super) fn contiguous(&self) -> Option<&[u8]> {
        self.chunks.is_none().then_some(&self.tail)
    }

    /// Fills `slices` from the front, and returns how many it filled.
    pub(super) fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.chunks.iter().flat_map(|chunks| &chunks.queue).map(|chunk| &chunk[..]);
        let pieces = chunks.chain([&self.tail[..]]);
        slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        if count == self.len() {
            self.chunks = None;
            self.tail.clear();
        } else {
            self.consume_part(count);
        }
    }

    fn consume_part(&mut self, mut count: usize) {
        if count >= self.len() - self.tail.len() {
            self.seal_tail();
        }
        let chunks = self.chunks.as_mut().expect("something is left");
        chunks.len -= count;
        while count >= chunks.queue[0].len() {
            count -= chunks.queue.pop_front().expect("just read").len();
        }
        chunks.queue[0].advance(count);
    }

    /// Gives the buffer back to the thread, unless unsent output fills a fair part of it.
    #[inline]
    pub(super) fn settle(&mut self) {
        let capacity = self.tail.capacity();
        if self.tail.len() * 4 < capacity {
            let copy = self.tail.clone();
            let mut spare = mem::replace(&mut self.tail, copy);
            if capacity <= LARGEST_SPARE {
                spare.clear();
                SPARE.set(spare);
            }
        }
    }

    /// Turns the tail into a chunk. A large one is not copied again.
    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.settle();
            let tail = mem::take(&mut self.tail);
            self.push_chunk(tail.into());
        }
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        let chunks = self.chunks.get_or_insert_default();
        chunks.len += chunk.len();
        chunks.queue.push_back(chunk);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_and_an_empty_queue_holds_no_memory() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (mut output, mut model) = (Output::default(), Vec::new());
        for _ in 0..5_000 {
            let most = 1 << rng.u32(..13);
            let bytes: Vec<u8> = (0..rng.usize(..most)).map(|_| rng.u8(..)).collect();
            model.extend(&bytes);
            if rng.bool() {
                output.copy(&bytes)
            } else {
                output.share(bytes.into())
            }

            let mut slices = [IoSlice::new(&[]); 4];
            let filled = output.gather(&mut slices);
            let front: Vec<u8> = slices[..filled].iter().flat_map(|slice| slice.to_vec()).collect();
            assert!(model.starts_with(&front));
            let sent = [0, rng.usize(..=front.len()), front.len()][rng.usize(..3)];
            output.consume(sent);
            model.drain(..sent);
            output.settle();

            assert_eq!((output.len(), output.is_empty()), (model.len(), model.is_empty()));
            assert!(!model.is_empty() || output.tail.capacity() == 0);
        }
    }
}
