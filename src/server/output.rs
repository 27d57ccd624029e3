//! Output that the socket has not taken yet.
//!
//! Replies are gathered in a buffer that belongs to the thread. A connection keeps it only when
//! something is left unsent.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use bytes::{Buf, Bytes};

/// Copying this much is cheaper than giving it a slice of its own in a vectored write.
const LONGEST_COPIED: usize = 512;
/// A thread does not keep a larger buffer: twice what it reads at a time.
const LARGEST_SPARE: usize = 128 * 1024;

/// The `chunks`, and then the `tail`.
#[derive(Default)]
pub(super) struct Output {
    /// Boxed to keep an idle connection small, and never empty.
    #[expect(clippy::box_collection)]
    chunks: Option<Box<VecDeque<Bytes>>>,
    chunks_len: usize,
    tail: Vec<u8>,
}

impl Output {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tail.len() + self.chunks_len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(super) fn copy(&mut self, bytes: &[u8]) {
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
        (self.chunks_len == 0).then_some(&self.tail)
    }

    /// Fills `slices` from the front, and returns how many it filled.
    pub(super) fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.chunks.iter().flat_map(|chunks| chunks.iter()).map(|chunk| &chunk[..]);
        let pieces = chunks.chain([&self.tail[..]]);
        slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        if self.chunks_len == 0 && count == self.tail.len() {
            self.tail.clear();
        } else {
            self.consume_chunks(count);
        }
    }

    fn consume_chunks(&mut self, mut count: usize) {
        if count > self.chunks_len {
            self.seal_tail();
        }
        self.chunks_len -= count;
        let Some(chunks) = self.chunks.as_mut().filter(|_| self.chunks_len > 0) else {
            self.chunks = None;
            return;
        };
        while count >= chunks[0].len() {
            count -= chunks.pop_front().expect("just read").len();
        }
        chunks[0].advance(count);
    }

    /// Gathers output in the thread's buffer for now, unless the connection has one.
    #[inline]
    pub(super) fn borrow(&mut self, spare: &mut Vec<u8>) {
        if self.tail.capacity() == 0 {
            mem::swap(&mut self.tail, spare);
        }
    }

    /// Gives the buffer to the thread, unless unsent output fills a fair part of it.
    #[inline]
    pub(super) fn settle(&mut self, spare: &mut Vec<u8>) {
        if self.tail.is_empty() && spare.capacity() == 0 && self.tail.capacity() <= LARGEST_SPARE {
            mem::swap(&mut self.tail, spare);
        } else {
            self.trim(spare);
        }
    }

    fn trim(&mut self, spare: &mut Vec<u8>) {
        let kept = self.take_tail();
        let buffer = mem::replace(&mut self.tail, kept);
        if (spare.capacity()..=LARGEST_SPARE).contains(&buffer.capacity()) {
            *spare = buffer;
        }
    }

    /// The tail in a buffer that fits it. A large one is not copied again.
    fn take_tail(&mut self) -> Vec<u8> {
        if self.tail.len() * 4 >= self.tail.capacity() {
            mem::take(&mut self.tail)
        } else {
            self.tail.drain(..).collect()
        }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            let tail = self.take_tail();
            self.push_chunk(tail.into());
        }
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        self.chunks_len += chunk.len();
        self.chunks.get_or_insert_default().push_back(chunk);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_and_an_empty_queue_holds_no_memory() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (mut output, mut model, mut spare) = (Output::default(), Vec::new(), Vec::new());
        for _ in 0..5_000 {
            let most = 1 << rng.u32(..13);
            let bytes: Vec<u8> = (0..rng.usize(..most)).map(|_| rng.u8(..)).collect();
            model.extend(&bytes);
            output.borrow(&mut spare);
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
            output.settle(&mut spare);

            assert_eq!((output.len(), output.is_empty()), (model.len(), model.is_empty()));
            assert!(!model.is_empty() || output.tail.capacity() == 0);
        }
    }
}
