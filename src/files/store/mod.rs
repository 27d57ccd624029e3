//! The data directory, and the operations on it that every front end goes through.
//!
//! Each operation takes effect at one instant: [`order`] says how. Everything here blocks, the `async`
//! functions too, unless it says otherwise. Those run as [jobs](super::job).

mod attribute;
mod bound;
pub(super) mod checksum;
mod condition;
mod cursor;
pub(super) mod dates;
mod description;
mod draft;
mod durable;
mod extent;
mod integrity;
mod keeper;
mod list;
mod locks;
mod name;
mod order;
mod parts;
mod place;
mod read;
mod recent;
mod retry;
mod secrets;
mod sweep;
mod tree;
mod upload;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{self as at, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use self::bound::Bound;
pub(super) use self::condition::Condition;
#[cfg(feature = "http")]
pub(super) use self::condition::Versions;
pub(super) use self::cursor::Cursor;
use self::cursor::Cursors;
use self::dates::Dates;
pub(super) use self::description::Description;
use self::durable::Durability;
use self::extent::Extent;
pub(super) use self::integrity::Check;
use self::integrity::Integrity;
pub(super) use self::keeper::Keeper;
pub(super) use self::list::{Entry, Page};
pub(super) use self::name::Name;
use self::order::Order;
pub(super) use self::read::{Found, Need};
use self::secrets::Secrets;
use self::tree::Trash;
pub(super) use self::tree::{Parents, Reach, Replace, Transfer};
pub(super) use self::upload::{Incoming, Resume, Stored, Upload};
use super::LOG;
use crate::error::context;
use crate::fs::confined::{self, DIRECTORY};
use crate::sync::Mutex;

/// Every scan meets the same failures again, so warnings are spaced out.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// [`ServiceBuilder`](super::ServiceBuilder) documents each of these.
#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) sync_writes: bool,
    pub(super) max_file_size: u64,
    pub(super) max_store_size: Option<u64>,
    pub(super) max_age: Option<Duration>,
    pub(super) hidden: Vec<PathBuf>,
}

pub(super) struct Store {
    root: OwnedFd,
    max_file_size: u64,
    order: Order,
    /// `None` if writes are not synced.
    durability: Option<Durability>,
    /// `None` if no file is ever evicted.
    bound: Option<Bound>,
    trash: Trash,
    dates: Dates,
    integrity: Integrity,
    secrets: Secrets,
    cursors: Arc<Cursors>,
    extent: Extent,
    last_warning: Mutex<Option<Instant>>,
}

impl Store {
    /// Creates the directory if it is missing. Listings under way may take `listing_memory` together.
    pub(super) fn open(path: &Path, options: &Options, listing_memory: usize) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&path)?;
        if options.sync_writes {
            for parent in path.ancestors().skip(1).take(missing) {
                File::open(parent)?.sync_all()?;
            }
        }
        let root = confined::open_anywhere(&path)?;
        // Fails now, and not at each request, if the server may not enter it.
        confined::open(root.as_fd(), Path::new("."), DIRECTORY)?;
        let store = Self {
            max_file_size: options.max_file_size,
            order: Order::default(),
            durability: options.sync_writes.then(|| Durability::new(root.as_fd())).transpose()?,
            bound: Bound::new(options.max_store_size, options.max_age),
            trash: Trash::default(),
            dates: Dates::new(),
            integrity: Integrity::default(),
            secrets: Secrets::new(&path, &options.hidden)?,
            cursors: Cursors::new(listing_memory),
            extent: Extent::new(),
            last_warning: Mutex::default(),
            root,
        };
        store.undo_unfinished_moves();
        Ok(store)
    }

    /// Refuses a file of this many bytes if it passes a limit. It does not block.
    pub(super) fn check_size(&self, size: u64) -> io::Result<()> {
        let why = match (self.max_file_size, self.max_size()) {
            (_, Some(limit)) if size > limit => {
                format!("the file has {size} bytes, and the whole store may have {limit}")
            }
            (limit, _) if size > limit => {
                format!("the file has {size} bytes, and may have {limit}")
            }
            _ => return Ok(()),
        };
        Err(io::Error::new(io::ErrorKind::FileTooLarge, why))
    }

    fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Logs a failure that no request is there to hear of.
    fn warn(&self, verb: &str, path: &Path, error: &io::Error) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            drop(last);
            tracing::warn!(target: LOG, "cannot {verb} {path:?}: {error}");
        }
    }
}

/// The store's own folders, which no request can name. Each exists only while something is in it.
impl Store {
    fn own_folder(&self, path: &str) -> io::Result<OwnedFd> {
        confined::open(self.root(), Path::new(path), DIRECTORY | OFlags::NOFOLLOW)
    }

    /// Makes the folder, and has `fill` put a file in it. That is repeated if the folder is removed in between.
    fn fill_own_folder<T>(
        &self,
        path: &str,
        fill: impl Fn(OwnedFd) -> io::Result<T>,
    ) -> io::Result<T> {
        const ATTEMPTS: usize = 16;
        let attempt = || match at::mkdirat(self.root(), path, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => fill(self.own_folder(path)?),
            Err(error) => Err(error.into()),
        };
        for _ in 1..ATTEMPTS {
            match attempt() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                filled => return filled,
            }
        }
        attempt()
    }

    fn remove_own_folder_if_empty(&self, path: &str) {
        let _ = at::unlinkat(self.root(), path, AtFlags::REMOVEDIR);
    }
}

/// These sync nothing unless writes are synced.
impl Store {
    fn syncs(&self) -> bool {
        self.durability.is_some()
    }

    fn sync_file(&self, file: &File) -> io::Result<()> {
        if self.syncs() { file.sync_all().map_err(sync_failed) } else { Ok(()) }
    }

    /// For a folder that has gained an entry. It may be new itself.
    fn sync_new_entry(&self, folder: impl AsFd) -> io::Result<()> {
        let Some(durability) = &self.durability else { return Ok(()) };
        durability.sync_with_ancestors(folder.as_fd()).map_err(sync_failed)
    }

    fn sync_folder(&self, folder: impl AsFd) -> io::Result<()> {
        let Some(durability) = &self.durability else { return Ok(()) };
        durability.sync(folder.as_fd()).map(drop).map_err(sync_failed)
    }

    /// Runs `change`, which removes or moves a folder.
    fn displacing_folder<E>(&self, change: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        match &self.durability {
            Some(durability) => durability.removing(change),
            None => change(),
        }
    }
}

/// A sync that finds the disk full does not give the system's own error, so that it is never [retried](retry).
fn sync_failed(error: io::Error) -> io::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::NOSPC | Errno::DQUOT) => context("cannot sync", error),
        _ => error,
    }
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

fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}
