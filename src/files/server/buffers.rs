//! The memory that all transfers under way may take together.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::files::CHUNK;

/// Up to this, a buffer is part of what each connection is allowed, so a small request is never refused.
const SMALL: usize = 16 * 1024;

/// How much is free.
pub(super) struct Buffers(Arc<AtomicUsize>);

/// A part of the [`Buffers`], which is given back when its last clone is dropped.
#[derive(Clone, Default)]
pub(super) struct Share(Option<Arc<Taken>>);

struct Taken {
    free: Arc<AtomicUsize>,
    bytes: usize,
}

/// A buffer that keeps its share until it has been sent.
struct Counted {
    bytes: Vec<u8>,
    _share: Share,
}

impl Buffers {
    /// The most that one request takes.
    pub(super) const LARGEST_SHARE: usize = 4 * CHUNK;

    pub(super) fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    /// An upload gathers a chunk, which may be moved as it grows, while more of its body arrives.
    pub(super) fn for_upload(&self, size: u64) -> io::Result<Share> {
        self.take(size.saturating_mul(2).min(Self::LARGEST_SHARE as u64) as usize)
    }

    /// A download reads one chunk while the last is being sent.
    pub(super) fn for_download(&self, size: u64) -> io::Result<Share> {
        self.take(size.min(2 * CHUNK as u64) as usize)
    }

    pub(super) fn take(&self, bytes: usize) -> io::Result<Share> {
        if bytes <= SMALL {
            return Ok(Share(None));
        }
        if self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).is_err() {
            let why =
                "other transfers hold all the memory that the server has for them: try again later";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
        }
        Ok(Share(Some(Arc::new(Taken { free: self.0.clone(), bytes }))))
    }
}

impl Share {
    /// Keeps the share for as long as the result lives.
    pub(super) fn cover(&self, bytes: Vec<u8>) -> Bytes {
        match self.0 {
            Some(_) => Bytes::from_owner(Counted { bytes, _share: self.clone() }),
            None => bytes.into(),
        }
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.free.fetch_add(self.bytes, Relaxed);
    }
}
