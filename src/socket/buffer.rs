//! The buffer that a thread reads into, so that a connection needs none of its own.
//!
//! It is the thread's and not the worker's, because a worker can move on while a handler still reads.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use rustix::net::RecvFlags;
use socket2::Socket;

/// Boxed, so that taking a buffer and giving it back, which every run of a connection does, each move
/// one word.
struct Storage(Vec<u8>);

thread_local! {
    /// `None` while its buffer is in use.
    static SPARE: Cell<Option<Box<Storage>>> = const { Cell::new(None) };
    /// A second buffer, for a read within a read: a relay's stream may need one to fill the relay's.
    static NESTED: Cell<Option<Box<Storage>>> = const { Cell::new(None) };
}

/// The thread's buffer. Dropping this gives it back to the thread.
pub(crate) struct ReadBuffer(
    // `None` only after `drop`. With no second destructor to run, the compiler inlines that one.
    ManuallyDrop<Option<Box<Storage>>>,
);

impl ReadBuffer {
    /// With at least `len` bytes.
    #[inline(always)]
    pub(crate) fn take(len: usize) -> Self {
        let storage = match SPARE.take() {
            Some(spare) if spare.0.len() >= len => spare,
            unfit => another(unfit, len),
        };
        Self(ManuallyDrop::new(Some(storage)))
    }

    /// Replaces the contents with one read of at most `size` bytes, and keeps no more memory than that.
    ///
    /// For a thread that serves one connection, and so changes the size often: nothing is zeroed.
    pub(crate) fn recv(
        &mut self,
        socket: &Socket,
        size: usize,
        flags: RecvFlags,
    ) -> io::Result<()> {
        let bytes = self.bytes_mut();
        if bytes.capacity() != size {
            *bytes = Vec::with_capacity(size);
        }
        bytes.clear();
        rustix::net::recv(socket, rustix::buffer::spare_capacity(bytes), flags)?;
        Ok(())
    }

    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0.as_mut().expect("present until it is dropped").0
    }
}

#[cold]
fn another(unfit: Option<Box<Storage>>, len: usize) -> Box<Storage> {
    drop(unfit);
    let nested = NESTED.take().filter(|nested| nested.0.len() >= len);
    nested.unwrap_or_else(|| Box::new(Storage(vec![0; len])))
}

impl Drop for ReadBuffer {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(inner) = SPARE.replace(self.0.take()) {
            keep_nested(inner);
        }
    }
}

#[cold]
fn keep_nested(storage: Box<Storage>) {
    NESTED.set(Some(storage));
}

impl Deref for ReadBuffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0.as_ref().expect("present until it is dropped").0
    }
}

impl DerefMut for ReadBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }
}
