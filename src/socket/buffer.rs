//! The buffer that a thread reads into, so that a connection needs none of its own.
//!
//! It is the thread's and not the worker's, because a worker can move on while a handler still reads.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

thread_local! {
    /// Taken while in use.
    static SPARE: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
    /// For a read within another, as of a relay's stream.
    static SECOND: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

/// The thread's buffer, until this is dropped.
pub(crate) struct ReadBuffer(Box<[u8]>);

impl ReadBuffer {
    /// With at least `len` bytes.
    #[inline(always)]
    pub(crate) fn take(len: usize) -> Self {
        let spare = SPARE.take().filter(|bytes| bytes.len() >= len);
        Self(spare.unwrap_or_else(|| another(len)))
    }
}

#[cold]
fn another(len: usize) -> Box<[u8]> {
    SECOND.take().filter(|bytes| bytes.len() >= len).unwrap_or_else(|| vec![0; len].into())
}

impl Drop for ReadBuffer {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(inner) = SPARE.replace(Some(std::mem::take(&mut self.0))) {
            SECOND.set(Some(inner));
        }
    }
}

impl Deref for ReadBuffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for ReadBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
