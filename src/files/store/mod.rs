//! The data directory. Everything here blocks, except what says that it asks only the cache.

mod durable;
mod list;
mod name;
mod sweep;
mod upload;

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use rustix::fs::{self as at, AtFlags, FileType, OFlags};

use self::durable::Durability;
pub(super) use self::list::Cursor;
pub(super) use self::name::Name;
pub(super) use self::upload::Incoming;
use super::wire::Response;
use crate::fs::confined::{self, DIRECTORY};
use crate::sys;

pub(super) struct Store {
    root: OwnedFd,
    /// `None` if writes are not synced.
    durability: Option<Durability>,
    /// The memory that all cursors hold.
    remembered: Arc<AtomicUsize>,
}

impl Store {
    /// Creates the directory if it is missing.
    pub(super) fn open(path: &Path, sync_writes: bool) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|step| !step.exists()).count();
        fs::create_dir_all(&path)?;
        for parent in path.ancestors().skip(1).take(if sync_writes { missing } else { 0 }) {
            File::open(parent)?.sync_all()?;
        }
        let root = confined::open_anywhere(&path)?;
        // Fails now, and not at each request, on a kernel that cannot confine names.
        confined::open(root.as_fd(), Path::new("."), DIRECTORY)?;
        let durability = sync_writes.then(|| Durability::new(root.as_fd())).transpose()?;
        Ok(Self { root, durability, remembered: Arc::default() })
    }

    fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// A file or directory whose whole path is in the kernel's cache. It does not block.
    pub(super) fn open_cached(&self, name: &Name, access: OFlags) -> Option<(File, Metadata)> {
        let file = sys::open_cached(Some(self.root()), name, access)?;
        let metadata = file.metadata().ok().filter(|it| it.is_file() || it.is_dir())?;
        Some((file, metadata))
    }

    pub(super) fn open_file(&self, name: &Name) -> io::Result<(File, Metadata)> {
        let file = confined::open_file(self.root(), name, OFlags::RDONLY).map_err(absent)?;
        file.metadata().map(|metadata| (file, metadata))
    }

    pub(super) fn stat(&self, path: &Path) -> io::Result<Metadata> {
        let inspected = confined::open(self.root(), path, sys::OPEN_TO_INSPECT).map_err(absent)?;
        let metadata = File::from(inspected).metadata()?;
        let is_plain = metadata.is_file() || metadata.is_dir();
        if is_plain { Ok(metadata) } else { Err(confined::not_regular()) }
    }

    pub(super) fn delete(&self, name: &Name) -> io::Result<()> {
        let (parent, last) = confined::open_parent(self.root(), name).map_err(absent)?;
        match self.occupant(parent.as_fd(), name)? {
            Some(FileType::Directory) => self.remove_directory(parent.as_fd(), last)?,
            _ => at::unlinkat(&parent, last, AtFlags::empty())?,
        }
        self.durability
            .as_ref()
            .map_or(Ok(()), |durability| durability.sync(parent.as_fd()).map(drop))
    }

    fn remove_directory(&self, parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        let remove = || at::unlinkat(parent, name, AtFlags::REMOVEDIR);
        Ok(self
            .durability
            .as_ref()
            .map_or_else(remove, |durability| durability.removing(remove))?)
    }

    /// What has this name in its `parent`, provided that a client may replace or remove it.
    fn occupant(&self, parent: BorrowedFd<'_>, name: &Name) -> io::Result<Option<FileType>> {
        let kind = match at::statat(parent, name.last(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            found => FileType::from_raw_mode(found?.st_mode),
        };
        match kind {
            FileType::RegularFile | FileType::Directory => Ok(Some(kind)),
            FileType::Symlink => match self.stat(name) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => Ok(Some(kind)),
            },
            _ => Err(confined::not_regular()),
        }
    }
}

/// Nothing lies beneath a file.
fn absent(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::NotADirectory {
        rustix::io::Errno::NOENT.into()
    } else {
        error
    }
}

/// The answer to STAT.
pub(super) fn describe(metadata: &Metadata) -> Response {
    // An upload's time is unique. The inode and the length catch most of what others do to a file.
    let nanos = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
    let mix =
        |sum: u64, part: u64| (sum.rotate_left(32) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Response {
        size: if metadata.is_dir() { 0 } else { metadata.len() },
        version: [nanos as u64, metadata.ino(), metadata.len()].into_iter().fold(0, mix),
        modified_unix_ms: metadata
            .mtime()
            .saturating_mul(1000)
            .saturating_add(metadata.mtime_nsec() / 1_000_000),
        directory: metadata.is_dir(),
        ..Response::ok()
    }
}
