//! A local file that is uploaded or compared. Its calls block.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use crate::error::context;

pub(super) struct Source {
    pub(super) file: Arc<File>,
    /// Its length when it was opened.
    pub(super) len: u64,
    pub(super) mode: u32,
}

impl Source {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let open = || {
            // Opening a FIFO must not wait for a writer.
            let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
            let file = File::options().read(true).custom_flags(flags).open(path)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "it is not a regular file",
                ));
            }
            Ok(Self { file: file.into(), len: metadata.len(), mode: metadata.mode() })
        };
        open().map_err(|error| context(format_args!("cannot open {path:?}"), error))
    }

    pub(super) fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut contents = vec![0; self.len as usize];
        self.file.read_exact_at(&mut contents, 0).map(|()| contents)
    }

    /// To a caller, `UnexpectedEof` would say that the connection was lost.
    pub(super) fn explain(error: io::Error) -> io::Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("it has become shorter"),
            _ => error,
        }
    }
}
