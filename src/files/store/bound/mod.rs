//! `MaxStoreSize` and `MaxAge`: what requests tell the bound. [`evict`] removes files.
//!
//! The disk is the truth. A file's age goes by its time of modification, and its last use is the later of
//! that and its access time, which the [keeper](super::keeper) sets. The [`Index`] is a copy that
//! requests keep current and scans correct, so a file is looked at again before it is evicted. A request
//! tells the index of a change while it publishes that, so the index learns of changes in their order.
//!
//! Each upload evicts as much as it adds, so uploads cannot outrun eviction. That is right even while
//! the first scan is under way: if the files seen so far pass the bound, the least recent of them has
//! no place in the store, whatever else the scan finds.

mod evict;
mod index;

use std::collections::HashMap;
use std::ffi::OsString;
use std::mem;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Stat};

use self::index::{Index, Time};
use super::Store;
use super::description::kind;
use crate::sync::Mutex;
use crate::task::yield_now;

/// The unit in which most file systems give out space.
const BLOCK: u64 = 4096;
/// A smaller bound counts lengths alone, since in whole blocks it would hold next to nothing.
const LEAST_IN_BLOCKS: u64 = 16 * BLOCK;
/// The nodes that are freed for each turn of the index's lock.
const FREED_AT_ONCE: usize = 1000;

pub(super) struct Bound {
    max_size: Option<u64>,
    max_age: Option<Duration>,
    block: u64,
    index: Mutex<Index>,
    /// Uses that the index has yet to learn of. Workers take only this lock, which is never held long.
    uses: Mutex<HashMap<OsString, Time>>,
    /// The index's totals, for readers that must not wait for its lock.
    bytes: AtomicU64,
    files: AtomicU64,
    /// Set once a scan has been through the whole store.
    counted: AtomicBool,
    evictions: AtomicU64,
    evicted_bytes: AtomicU64,
}

/// What the disk says of a regular file.
#[derive(Clone, Copy)]
struct OnDisk {
    size: u64,
    modified: Time,
    used: Time,
    /// If not, all its times are in the future, as after the clock is put back, and now stands in.
    is_dated: bool,
}

/// Space that a request has taken, and when.
#[derive(Clone, Copy, Default)]
pub(super) struct Added {
    space: u64,
    time: Time,
}

impl Bound {
    /// `None` if there is neither limit.
    pub(super) fn new(max_size: Option<u64>, max_age: Option<Duration>) -> Option<Self> {
        let block = if max_size.is_some_and(|size| size < LEAST_IN_BLOCKS) { 0 } else { BLOCK };
        (max_size.is_some() || max_age.is_some()).then(|| Self {
            max_size,
            max_age,
            block,
            index: Mutex::new(Index::new(block)),
            uses: Mutex::default(),
            bytes: AtomicU64::new(0),
            files: AtomicU64::new(0),
            counted: AtomicBool::new(false),
            evictions: AtomicU64::new(0),
            evicted_bytes: AtomicU64::new(0),
        })
    }

    /// Runs `work` on the index, once that knows of every use so far.
    fn with_index<T>(&self, work: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.lock();
        let uses = mem::take(&mut *self.uses.lock());
        for (path, time) in uses {
            index.touch(path.as_ref(), time);
        }
        let result = work(&mut index);
        self.bytes.store(index.total().bytes, Relaxed);
        self.files.store(index.total().files, Relaxed);
        result
    }

    fn record(&self, path: &Path, file: OnDisk) {
        self.with_index(|index| index.record(path, file.size, file.used));
    }
}

/// These do not block.
impl Store {
    pub(in crate::files) fn is_bounded(&self) -> bool {
        self.bound.is_some()
    }

    pub(in crate::files) fn max_size(&self) -> Option<u64> {
        self.bound.as_ref()?.max_size
    }

    /// The number of files evicted, and their length.
    pub(in crate::files) fn evictions(&self) -> (u64, u64) {
        let Some(bound) = &self.bound else { return (0, 0) };
        (bound.evictions.load(Relaxed), bound.evicted_bytes.load(Relaxed))
    }

    /// The bytes and the files in the store, if it is bounded and they have been counted.
    pub(in crate::files) fn usage(&self) -> Option<(u64, u64)> {
        let bound = self.bound.as_ref().filter(|bound| bound.counted.load(Relaxed))?;
        Some((bound.bytes.load(Relaxed), bound.files.load(Relaxed)))
    }

    /// Makes a file the last to be evicted.
    pub(super) fn used(&self, path: &Path) {
        let Some(bound) = &self.bound else { return };
        let (now, mut uses) = (now(), bound.uses.lock());
        match uses.get_mut(path.as_os_str()) {
            Some(time) => *time = now,
            None => _ = uses.insert(path.into(), now),
        }
    }

    /// What a file of `size` bytes counts against `MaxStoreSize`. A folder counts as an empty file.
    pub(super) fn space_for(&self, size: u64) -> u64 {
        index::space(size, self.bound.as_ref().map_or(0, |bound| bound.block))
    }
}

/// Every change to the store is told through one of these.
impl Store {
    /// Counts new files, by their paths and sizes.
    pub(super) fn count_new<'a>(&self, files: impl IntoIterator<Item = (&'a Path, u64)>) -> Added {
        let counted = self.with_index(|index| {
            let (before, time) = (index.total().space, now());
            for (path, size) in files {
                index.record(path, size, time);
            }
            Added { space: index.total().space.saturating_sub(before), time }
        });
        counted.unwrap_or_default()
    }

    pub(super) fn count_move(&self, from: &Path, to: &Path) {
        self.with_index(|index| index.rename(from, to));
    }

    /// For a file, or a folder with all that was in it.
    pub(super) fn count_removal(&self, path: &Path) {
        self.with_index(|index| index.forget(path));
    }

    /// Counts a use of a file, or of every file in a folder.
    #[cfg(feature = "http")]
    pub(super) fn used_all_in(&self, path: &Path) {
        self.with_index(|index| {
            if index.contains(path) {
                index.touch(path, now());
            }
        });
    }

    /// Counts whatever is at `path` now.
    pub(super) fn recount(&self, path: &Path) {
        let Some(bound) = &self.bound else { return };
        match self.entry(path).ok().flatten().and_then(OnDisk::of) {
            Some(file) => bound.record(path, file),
            None => self.count_removal(path),
        }
    }

    /// Call before a scan.
    pub(super) fn begin_count(&self) {
        self.with_index(Index::begin_scan);
    }

    /// Call after a scan that has been through the whole store.
    pub(super) fn end_count(&self) {
        let Some(bound) = &self.bound else { return };
        bound.with_index(Index::forget_unseen);
        bound.counted.store(true, Relaxed);
    }

    /// Frees the memory that removed folders take in the index.
    pub(super) async fn tidy_index(&self) {
        while self.with_index(|index| (0..FREED_AT_ONCE).all(|_| index.free_one())) == Some(true) {
            yield_now().await;
        }
    }

    fn with_index<T>(&self, work: impl FnOnce(&mut Index) -> T) -> Option<T> {
        self.bound.as_ref().map(|bound| bound.with_index(work))
    }
}

impl OnDisk {
    /// `None` if it is not a regular file.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn of(stat: Stat) -> Option<Self> {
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
        let is_file = kind(&stat) == FileType::RegularFile;
        is_file.then_some(Self { size: stat.st_size as u64, modified, used, is_dated })
    }
}

fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Time
}
