//! An upload's way to the disk: a temporary file in its final directory, a sync, a rename, and a
//! sync of the directory.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::{Name, Store};
use crate::files::disk::BlockingDrop;
use crate::fs::Temporary;
use crate::fs::confined;

/// Tries at creating the temporary file: another client may delete its empty directory meanwhile.
const ATTEMPTS: usize = 16;

/// Dropping it unfinished removes its temporary file, and the directories made for it.
pub(in crate::files) struct Incoming {
    store: Arc<Store>,
    name: Name,
    if_absent: bool,
    crc32: Option<(u32, crc32fast::Hasher)>,
    temporary: Option<Temporary>,
    /// How many of the name's ancestors, from the nearest, this upload may have created.
    made: usize,
}

impl Incoming {
    /// It does not block.
    pub(in crate::files) fn new(
        store: Arc<Store>,
        name: Name,
        crc32: Option<u32>,
        if_absent: bool,
    ) -> Self {
        let crc32 = crc32.map(|expected| (expected, crc32fast::Hasher::new()));
        Self { store, name, if_absent, crc32, temporary: None, made: 0 }
    }

    pub(in crate::files) fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.crc32.iter_mut().for_each(|(_, hasher)| hasher.update(chunk));
        self.temporary()?.file().write_all(chunk)
    }

    pub(in crate::files) fn finish(mut self, last: &[u8]) -> io::Result<()> {
        if let Some((expected, mut hasher)) = self.crc32.take() {
            hasher.update(last);
            let found = hasher.finalize();
            if found != expected {
                let why =
                    format!("the body's CRC-32 is {found:08x}, and the header says {expected:08x}");
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
        }
        self.write(last)?;
        let Self { store, name, if_absent, temporary, made, .. } = &mut self;
        let temporary = temporary.as_mut().expect("`write` has made it");
        temporary.file().set_modified(unique_time())?;
        if store.durability.is_some() {
            temporary.file().sync_all()?;
        }
        let renamed = temporary.rename(name.last(), !*if_absent);
        if renamed.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists) {
            return renamed;
        }
        *made = 0;
        store.make_durable(temporary.directory()).and(renamed)
    }

    fn temporary(&mut self) -> io::Result<&Temporary> {
        for attempt in 1.. {
            match self.temporary.take().map_or_else(|| self.begin(), Ok) {
                Ok(temporary) => return Ok(self.temporary.insert(temporary)),
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempt < ATTEMPTS => {}
                Err(error) => return Err(error),
            }
        }
        unreachable!("the attempts are limited")
    }

    fn begin(&mut self) -> io::Result<Temporary> {
        let parent =
            confined::open_or_make(self.store.root(), self.name.directory(), &mut self.made)?;
        match self.store.existing_entry(parent.as_fd(), &self.name)? {
            Some(FileType::Directory) => Err(Errno::ISDIR.into()),
            // A client takes EXISTS to mean that the file is on the disk. The upload that put it there
            // may not have synced the directory yet, so that is done first.
            Some(_) if self.if_absent => {
                self.store.make_durable(parent.as_fd()).and(Err(Errno::EXIST.into()))
            }
            _ => Temporary::create(parent, None),
        }
    }
}

impl BlockingDrop for Incoming {
    fn drop_would_block(&self) -> bool {
        self.temporary.is_some()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.temporary = None;
        for path in self.name.ancestors().skip(1).take(self.made) {
            // It stays if another upload has come to use it.
            let parent = confined::open_parent(self.store.root(), path);
            let _ =
                parent.and_then(|(parent, last)| self.store.remove_directory(parent.as_fd(), last));
        }
    }
}

impl Store {
    fn make_durable(&self, parent: BorrowedFd<'_>) -> io::Result<()> {
        let Some(durability) = &self.durability else { return Ok(()) };
        durability.sync_with_ancestors(parent)
    }
}

/// Now, but never the same twice. The kernel's own stamps are coarse and inodes are reused, so two
/// versions of a file could otherwise look alike.
fn unique_time() -> SystemTime {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let repeated = LAST.fetch_max(now, Relaxed) >= now;
    let nanos = if repeated { LAST.fetch_add(1, Relaxed) + 1 } else { now };
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)
}
