//! `MaxStoreSize` and `MaxAge`: what requests tell the bound, and how it removes a file.
//!
//! The disk is the truth. A file's age is its modification time, and its last use is the later of
//! that and its access time, which the [keeper](super::keeper) sets. The [`Index`] is a copy that
//! requests keep current and scans correct, so a file is looked at again before it is evicted.
//!
//! Each upload evicts as much as it adds, so uploads cannot outrun eviction. That is right even while
//! the first scan is under way: if the files seen so far pass the bound, the least recent of them has
//! no place in the store, whatever else the scan finds.
//!
//! Locks are taken in this order: `pruning`, one of `names`, `index`, `uses`.

mod evict;
mod index;

use std::collections::HashMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use std::{io, mem};

use rustix::fs::{self as at, AtFlags, FileType};

use self::index::{Index, Time};
use super::Store;
use crate::fs::confined;
use crate::sync::{Mutex, MutexGuard};

/// Enough that the pool's threads seldom want the same one.
const NAME_LOCKS: usize = 256;

pub(super) struct Bound {
    max_size: u64,
    max_age: Duration,
    index: Mutex<Index>,
    /// Uses that the index has yet to learn of. Workers take only this lock, which is never held long.
    uses: Mutex<HashMap<OsString, Time>>,
    /// One is held from looking at a file to counting or evicting it, and while another file takes its name.
    names: Box<[Mutex<()>]>,
    hasher: RandomState,
    /// Held while an emptied folder is removed.
    pruning: Mutex<()>,
    /// Counts renames, after which a scan's open folder may have another path.
    moves: AtomicU64,
    /// The index's totals, for readers that must not wait for its lock.
    bytes: AtomicU64,
    files: AtomicU64,
    /// Set once a scan has been through the whole store.
    counted: AtomicBool,
}

/// What the disk says of a regular file.
#[derive(Clone, Copy)]
struct Found {
    size: u64,
    modified: Time,
    used: Time,
    /// If not, all its times are in the future, as after the clock is put back, and now stands in.
    is_dated: bool,
}

/// What the store counts.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Hits,
    Misses,
    Evictions,
    EvictedBytes,
}

impl Bound {
    /// `None` if there is neither limit.
    pub(super) fn new(max_size: Option<u64>, max_age: Option<Duration>) -> Option<Self> {
        (max_size.is_some() || max_age.is_some()).then(|| Self {
            max_size: max_size.unwrap_or(u64::MAX),
            max_age: max_age.unwrap_or(Duration::MAX),
            index: Mutex::default(),
            uses: Mutex::default(),
            names: (0..NAME_LOCKS).map(|_| Mutex::default()).collect(),
            hasher: RandomState::new(),
            pruning: Mutex::default(),
            moves: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            files: AtomicU64::new(0),
            counted: AtomicBool::new(false),
        })
    }

    pub(super) fn begin_scan(&self) {
        self.with_index(Index::begin_scan);
    }

    /// For a scan that has been through the whole store.
    pub(super) fn end_scan(&self) {
        self.with_index(Index::forget_unseen);
        self.counted.store(true, Relaxed);
    }

    pub(super) fn moves(&self) -> u64 {
        self.moves.load(Relaxed)
    }

    /// Runs `work` on the index, once that knows of every use so far.
    fn with_index<T>(&self, work: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.lock();
        let uses = mem::take(&mut *self.uses.lock());
        uses.into_iter().for_each(|(path, time)| index.touch(path.as_ref(), time));
        let result = work(&mut index);
        self.bytes.store(index.bytes(), Relaxed);
        self.files.store(index.len() as u64, Relaxed);
        result
    }

    fn record(&self, path: &Path, file: Found) {
        self.with_index(|index| index.record(path, file.size, file.used));
    }

    /// The lock goes by the last part alone, since links can give a file several paths.
    fn lock_name(&self, path: &Path) -> MutexGuard<'_, ()> {
        self.names[self.hasher.hash_one(path.file_name()) as usize % NAME_LOCKS].lock()
    }
}

/// These do not block.
impl Store {
    /// Counts a download of a file that is there.
    pub(in crate::files) fn hit(&self, path: &Path) {
        self.counters.add(Count::Hits as usize, 1);
        self.used(path);
    }

    /// Counts a download of a file that is not there.
    pub(in crate::files) fn miss(&self) {
        self.counters.add(Count::Misses as usize, 1);
    }

    /// Makes a file the last to be evicted.
    pub(in crate::files) fn used(&self, path: &Path) {
        let Some(bound) = &self.bound else { return };
        let (now, mut uses) = (now(), bound.uses.lock());
        match uses.get_mut(path.as_os_str()) {
            Some(time) => *time = now,
            None => drop(uses.insert(path.into(), now)),
        }
    }

    /// Hits, misses, evictions and evicted bytes.
    pub(in crate::files) fn counts(&self) -> [u64; 4] {
        self.counters.sums()
    }

    /// The bytes and the files in the store, if it is bounded and they have been counted.
    pub(in crate::files) fn usage(&self) -> Option<(u64, u64)> {
        let bound = self.bound.as_ref().filter(|bound| bound.counted.load(Relaxed))?;
        Some((bound.bytes.load(Relaxed), bound.files.load(Relaxed)))
    }
}

/// Every change to the store goes through one of these.
impl Store {
    /// Runs `place`, which puts a file at `path`, in its folder `parent`. Then makes room for it.
    pub(in crate::files) fn placing(
        &self,
        parent: BorrowedFd<'_>,
        path: &Path,
        place: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(bound) = &self.bound else { return place() };
        let lock = bound.lock_name(path);
        place()?;
        let Ok(Some(file)) = inspect(parent, path) else { return Ok(()) };
        bound.record(path, Found { used: now(), ..file });
        drop(lock);
        let mut freed = 0;
        while freed < file.size
            && let Some(size) = self.evict_if_full()
        {
            freed += size;
        }
        Ok(())
    }

    /// Counts a use of every file in a folder.
    #[cfg(feature = "http")]
    pub(in crate::files) fn used_all_in(&self, folder: &Path) {
        self.bound.iter().for_each(|it| it.with_index(|index| index.touch_all_in(folder, now())));
    }

    /// Runs `rename`, which moves a file or a folder.
    pub(in crate::files) fn moving(
        &self,
        from: &Path,
        to: &Path,
        rename: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let _lock = self.bound.as_ref().map(|bound| bound.lock_name(to));
        match &self.durability {
            Some(durability) => durability.removing(rename)?,
            None => rename()?,
        }
        if let Some(bound) = &self.bound {
            bound.moves.fetch_add(1, Relaxed);
            bound.with_index(|index| index.rename(from, to));
        }
        Ok(())
    }

    /// Notes that a file has been unlinked.
    pub(in crate::files) fn removed(&self, path: &Path) {
        // An upload may have taken the name since.
        self.changed(path);
    }

    /// Counts whatever is at `path` now.
    pub(in crate::files) fn changed(&self, path: &Path) {
        let Some(bound) = &self.bound else { return };
        let _lock = bound.lock_name(path);
        bound.with_index(|index| index.forget(path));
        let parent = confined::open_parent(self.root(), path);
        if let Ok(Some(file)) = parent.and_then(|(parent, _)| inspect(parent.as_fd(), path)) {
            bound.record(path, file);
        }
    }

    /// Runs `fill`, which opens or makes a folder and puts something in it. Eviction may remove the
    /// folder in between, and then `fill` runs again while no folder can be removed.
    pub(in crate::files) fn despite_pruning<T>(
        &self,
        mut fill: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        match (fill(), &self.bound) {
            (Err(error), Some(bound)) if error.kind() == io::ErrorKind::NotFound => {
                let _lock = bound.pruning.lock();
                fill()
            }
            (filled, _) => filled,
        }
    }
}

/// The file at `path`, in its folder `parent`. `None` if what is there is not a regular file.
#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn inspect(parent: BorrowedFd<'_>, path: &Path) -> io::Result<Option<Found>> {
    let stat = at::statat(parent, path.file_name().unwrap_or_default(), AtFlags::SYMLINK_NOFOLLOW)?;
    let now = now();
    // A time in the future would keep the file for ever, so it is not believed.
    let past = |seconds: i64, nanos: u64| {
        let time = (seconds.max(0) as u64).saturating_mul(1_000_000_000).saturating_add(nanos);
        (time <= now).then_some(time)
    };
    let modified = past(stat.st_mtime as i64, stat.st_mtime_nsec as u64)
        .or(past(stat.st_ctime as i64, stat.st_ctime_nsec as u64));
    let (is_dated, modified) = (modified.is_some(), modified.unwrap_or(now));
    let used = modified.max(past(stat.st_atime as i64, stat.st_atime_nsec as u64).unwrap_or(0));
    let is_file = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
    Ok(is_file.then_some(Found { size: stat.st_size as u64, modified, used, is_dated }))
}

fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Time
}
