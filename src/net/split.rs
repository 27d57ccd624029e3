//! The halves of a stream, for reading and writing at the same time.

use std::sync::Arc;

use socket2::Socket;

use super::macros::{impl_async_read, impl_async_write};
use crate::runtime::Source;
use crate::socket;

/// The reading half of a borrowed stream.
#[derive(Debug)]
pub struct ReadHalf<'a> {
    source: &'a Source<Socket>,
}

/// The writing half of a borrowed stream.
#[derive(Debug)]
pub struct WriteHalf<'a> {
    source: &'a Source<Socket>,
}

/// The reading half of a stream, which can move to a task of its own.
#[derive(Debug)]
pub struct OwnedReadHalf {
    source: Arc<Source<Socket>>,
}

/// The writing half of a stream, which can move to a task of its own.
///
/// Dropping it shuts the write side down, so the peer sees the end.
#[derive(Debug)]
pub struct OwnedWriteHalf {
    source: Arc<Source<Socket>>,
}

pub(super) fn borrowed(source: &mut Source<Socket>) -> (ReadHalf<'_>, WriteHalf<'_>) {
    (ReadHalf { source }, WriteHalf { source })
}

pub(super) fn owned(source: Source<Socket>) -> (OwnedReadHalf, OwnedWriteHalf) {
    let source = Arc::new(source);
    (OwnedReadHalf { source: source.clone() }, OwnedWriteHalf { source })
}

impl_async_read!(ReadHalf<'_>, OwnedReadHalf);
impl_async_write!(WriteHalf<'_>, OwnedWriteHalf);

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        if !self.source.is_inherited() {
            let _ = socket::shut_write(self.source.get());
        }
    }
}
