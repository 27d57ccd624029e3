//! The data directory. Everything here blocks, except `open_cached`.

mod bound;
pub(super) mod checksum;
mod cursor;
mod durable;
mod keeper;
mod list;
mod name;
mod parts;
mod tree;
mod upload;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{self as at, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;

use self::bound::{Bound, Count};
pub(super) use self::cursor::Cursor;
use self::cursor::Cursors;
use self::durable::Durability;
pub(super) use self::keeper::Keeper;
pub(super) use self::name::Name;
#[cfg(feature = "http")]
pub(super) use self::tree::Copying;
pub(super) use self::tree::TreeJob;
pub(super) use self::upload::{Incoming, Resume};
use super::wire::Response;
use crate::counters::Counters;
use crate::fs::confined::{self, DIRECTORY};
use crate::sync::Mutex;
use crate::sys;

/// The folder for uploads that can resume. No request can name it.
const PARTS: &str = "./.overspill-tmp-parts";

pub(super) struct Store {
    root: OwnedFd,
    /// `None` if writes are not synced.
    durability: Option<Durability>,
    /// `None` if no file is ever evicted.
    bound: Option<Bound>,
    counters: Counters<{ Count::EvictedBytes as usize + 1 }>,
    cursors: Arc<Cursors>,
    last_warning: Mutex<Option<Instant>>,
}

impl Store {
    /// Creates the directory if it is missing.
    pub(super) fn open(
        path: &Path,
        sync_writes: bool,
        max_size: Option<u64>,
        max_age: Option<Duration>,
    ) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&path)?;
        for parent in path.ancestors().skip(1).take(if sync_writes { missing } else { 0 }) {
            File::open(parent)?.sync_all()?;
        }
        let root = confined::open_anywhere(&path)?;
        // Fails now, and not at each request, if the server may not enter it.
        confined::open(root.as_fd(), Path::new("."), DIRECTORY)?;
        let durability = sync_writes.then(|| Durability::new(root.as_fd())).transpose()?;
        let bound = Bound::new(max_size, max_age);
        Ok(Self {
            root,
            durability,
            bound,
            counters: Counters::new(),
            cursors: Cursors::new(cursor::BUDGET),
            last_warning: Mutex::default(),
        })
    }

    fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// A file or directory whose whole path is in the kernel's cache. It does not block.
    pub(super) fn open_cached(&self, name: &Name, access: OFlags) -> Option<(File, Response)> {
        let file = confined::open_cached(self.root(), name, access)?;
        describe(at::fstat(&file).ok()?).ok().map(|description| (file, description))
    }

    pub(super) fn open_file(&self, name: &Name) -> io::Result<(File, Response)> {
        let file = confined::open_file(self.root(), name, OFlags::RDONLY)
            .map_err(not_a_directory_is_not_found)?;
        describe(at::fstat(&file)?).map(|description| (file, description))
    }

    pub(super) fn stat(&self, path: &Path) -> io::Result<Response> {
        describe(at::fstat(
            confined::open(self.root(), path, sys::OPEN_TO_INSPECT)
                .map_err(not_a_directory_is_not_found)?,
        )?)
    }

    pub(super) fn delete(&self, name: &Name) -> io::Result<()> {
        let (parent, last) =
            confined::open_parent(self.root(), name).map_err(not_a_directory_is_not_found)?;
        match self.existing_entry(parent.as_fd(), name)? {
            Some(FileType::Directory) => self.remove_directory(parent.as_fd(), last)?,
            _ => {
                at::unlinkat(&parent, last, AtFlags::empty())?;
                self.removed(name);
            }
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

    /// The type of the entry that has this name in `parent`, if there is one. It is an error if a client
    /// may not replace or remove that entry.
    fn existing_entry(&self, parent: BorrowedFd<'_>, name: &Name) -> io::Result<Option<FileType>> {
        let kind = match at::statat(parent, name.last(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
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

/// Runs `fill`, which makes a directory and puts a file in it. Another request may remove the directory
/// while it is empty, and then `fill` runs again.
fn despite_removal<T>(mut fill: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const ATTEMPTS: usize = 16;
    for _ in 1..ATTEMPTS {
        match fill() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            filled => return filled,
        }
    }
    fill()
}

/// To a client, `a/b` does not exist if `a` is a file.
fn not_a_directory_is_not_found(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::NotADirectory { Errno::NOENT.into() } else { error }
}

/// Whether a path is gone or out of the server's reach, so that trying again would not help.
fn is_lasting(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied | InvalidFilename)
        || Errno::from_io_error(error) == Some(Errno::LOOP)
}

/// The answer to STAT.
#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn describe(stat: Stat) -> io::Result<Response> {
    let (directory, size) = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => (false, stat.st_size as u64),
        FileType::Directory => (true, 0),
        _ => return Err(confined::not_regular()),
    };
    let (seconds, nanos) = (stat.st_mtime as i64, stat.st_mtime_nsec as i64);
    // The version is a hash of these. Each upload gets a unique time, and the inode and the length
    // reveal most changes that other programs make.
    let parts =
        [seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos) as u64, stat.st_ino as u64, size];
    let mix =
        |sum: u64, part: u64| (sum.rotate_left(32) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let modified_unix_ms = seconds.saturating_mul(1000).saturating_add(nanos / 1_000_000);
    Ok(Response {
        size,
        version: parts.into_iter().fold(0, mix),
        modified_unix_ms,
        directory,
        mode: Some(stat.st_mode as u32 & 0o777),
        ..Response::ok()
    })
}
