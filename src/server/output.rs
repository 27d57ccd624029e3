//! Output that the socket has not taken yet.
//!
//! Replies are gathered in a queue that belongs to the thread. A connection keeps it only when
//! something is left unsent.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;

use bytes::{Buf, Bytes};

use super::file_range::FileRange;

/// Copying this much is cheaper than giving it a slice of its own in a vectored write.
const LONGEST_COPIED: usize = 512;
/// A thread does not keep a larger buffer: twice what it reads at a time.
const LARGEST_SPARE: usize = 128 * 1024;

thread_local! {
    static SPARE: Cell<Option<Box<Queue>>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Output(Option<Box<Queue>>);

/// The output is the `chunks`, and then the `tail`, to which small sends are appended.
#[derive(Default)]
struct Queue {
    chunks: VecDeque<Chunk>,
    tail: Vec<u8>,
    len: usize,
}

enum Chunk {
    Memory(Bytes),
    File(Box<FileRange>),
}

impl Output {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |queue| queue.len)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub(super) fn copy(&mut self, bytes: &[u8]) {
        let queue = self.queue();
        queue.len += bytes.len();
        queue.tail.extend_from_slice(bytes);
    }

    pub(super) fn share(&mut self, bytes: Bytes) {
        if bytes.len() <= LONGEST_COPIED {
            return self.copy(&bytes);
        }
        self.push(bytes.len(), Chunk::Memory(bytes));
    }

    pub(super) fn push_file(&mut self, range: FileRange) {
        self.push(range.len, Chunk::File(Box::new(range)));
    }

    fn push(&mut self, len: usize, chunk: Chunk) {
        let queue = self.queue();
        queue.len = queue.len.checked_add(len).expect("the queue's length fits in a `usize`");
        queue.seal_tail();
        queue.chunks.push_back(chunk);
    }

    /// The first chunk, if it is part of a file.
    pub(super) fn file(&self) -> Option<&FileRange> {
        if let Chunk::File(range) = self.0.as_ref()?.chunks.front()? { Some(range) } else { None }
    }

    /// If the first chunk is part of a file, reads the start of it into memory.
    pub(super) fn read_file(&mut self) -> io::Result<()> {
        if let Some(queue) = &mut self.0
            && let Some(Chunk::File(range)) = queue.chunks.front_mut()
        {
            let bytes = range.read()?;
            if range.len == 0 {
                queue.chunks.pop_front();
            }
            queue.chunks.push_front(Chunk::Memory(bytes));
        }
        Ok(())
    }

    /// Everything, if it is in one piece, as a reply to a peer that keeps up is.
    #[inline(always)]
    pub(super) fn contiguous(&self) -> Option<&[u8]> {
        self.0.as_ref().filter(|queue| queue.chunks.is_empty()).map(|queue| &queue.tail[..])
    }

    /// Fills `slices` from the front. Returns how many it filled, and whether a file stopped it.
    pub(super) fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> (usize, bool) {
        let Some(queue) = &self.0 else { return (0, false) };
        for (index, slice) in slices.iter_mut().enumerate() {
            match queue.chunks.get(index) {
                Some(Chunk::Memory(bytes)) => *slice = IoSlice::new(bytes),
                Some(Chunk::File(_)) => return (index, true),
                None => {
                    *slice = IoSlice::new(&queue.tail);
                    return (index + 1, false);
                }
            }
        }
        (slices.len(), false)
    }

    #[inline(always)]
    pub(super) fn consume(&mut self, count: usize) {
        let Some(queue) = &mut self.0 else { return };
        queue.len -= count;
        if queue.len == 0 && queue.chunks.is_empty() {
            queue.tail.clear();
        } else {
            queue.advance(count);
        }
    }

    #[inline(always)]
    fn queue(&mut self) -> &mut Queue {
        self.0.get_or_insert_with(|| SPARE.take().unwrap_or_else(Queue::boxed))
    }

    /// Frees the thread's queue if its buffer is larger than this.
    pub(super) fn limit_spare(capacity: usize) {
        SPARE.set(SPARE.take().filter(|queue| queue.tail.capacity() <= capacity));
    }

    /// Gives an empty queue to the thread, and trims one that has to stay.
    #[inline(always)]
    pub(super) fn release_or_trim(&mut self) {
        if let Some(queue) = self.0.take_if(|queue| queue.len == 0) {
            if queue.tail.capacity() <= LARGEST_SPARE
                && let Some(other) = SPARE.replace(Some(queue))
            {
                drop(other);
            }
        } else if let Some(queue) = &mut self.0 {
            queue.tail = queue.take_tail();
        }
    }
}

impl Queue {
    #[cold]
    #[inline(never)]
    fn boxed() -> Box<Self> {
        Box::default()
    }

    /// Drops `count` bytes, which `len` no longer includes, from the front.
    fn advance(&mut self, mut count: usize) {
        if self.len < self.tail.len() {
            self.seal_tail();
        }
        while let Some(chunk) = self.chunks.front_mut() {
            count -= match chunk {
                Chunk::Memory(bytes) if count < bytes.len() => return bytes.advance(count),
                Chunk::File(range) if count < range.len => return range.advance(count),
                Chunk::Memory(bytes) => bytes.len(),
                Chunk::File(range) => range.len,
            };
            self.chunks.pop_front();
        }
        self.chunks.shrink_to(4);
    }

    /// Takes the tail's bytes. If they fill under a quarter of its buffer they are copied, so that a
    /// few unsent bytes do not keep a large buffer alive.
    fn take_tail(&mut self) -> Vec<u8> {
        let fits = self.tail.len() * 4 >= self.tail.capacity();
        if fits { mem::take(&mut self.tail) } else { self.tail.drain(..).collect() }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            let tail = self.take_tail();
            self.chunks.push_back(Chunk::Memory(tail.into()));
        }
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
            let (filled, _) = output.gather(&mut slices);
            let front: Vec<u8> = slices[..filled].iter().flat_map(|slice| slice.to_vec()).collect();
            assert!(model.starts_with(&front));
            let sent = [0, rng.usize(..=front.len()), front.len()][rng.usize(..3)];
            output.consume(sent);
            model.drain(..sent);
            output.release_or_trim();

            assert_eq!((output.len(), output.is_empty()), (model.len(), model.is_empty()));
            assert!(!model.is_empty() || output.0.is_none());
        }
    }
}
