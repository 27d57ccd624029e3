//! A name's *date*: when it last came to hold other bytes. Clients that ask "has it changed since?" go by it.
//!
//! That is usually the file's time of modification. But a move, or an upload that states its own time, can
//! put an older file at a name, and two uploads can fall in one second. Then the newcomer is stamped
//! with a later date, in an extended attribute. A folder's stamp holds for all that is in it.

#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "only HTTP gives dates out"))]

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::fs::OFlags;

use super::recent::Recent;
use super::{Description, Name, Store, attribute, is_lasting};
use crate::fs::confined;
use crate::sys;

/// Two big-endian [`Seconds`]: the date, and when the file was written if its own time does not say, or else 0.
const ATTRIBUTE: &str = "user.overspill.at";
/// Names that share a slot of `Dates::given` only get a needless stamp now and then.
const SLOTS: usize = 4096;

/// Since 1970.
pub(in crate::files) type Seconds = u32;

pub(super) struct Dates {
    /// The latest date that a client has been given, by a hash of the name. The store's locks order it.
    given: Box<[AtomicU32]>,
    /// By a hash of the name, and the version.
    known: Recent<(u64, u64), Seconds>,
    hasher: RandomState,
}

#[derive(Clone, Copy, Default)]
struct Stamp {
    date: Seconds,
    written: Seconds,
}

impl Stamp {
    fn of(file: impl AsFd) -> Self {
        let both = attribute::get(file, ATTRIBUTE).map_or(0, u64::from_be_bytes);
        Self { date: (both >> 32) as Seconds, written: both as Seconds }
    }

    fn put_on(self, file: impl AsFd) -> bool {
        let both = u64::from(self.date) << 32 | u64::from(self.written);
        attribute::set(file, ATTRIBUTE, &both.to_be_bytes())
    }
}

impl Dates {
    pub(super) fn new() -> Self {
        let given = (0..SLOTS).map(|_| AtomicU32::new(0)).collect();
        Self { given, known: Recent::default(), hasher: RandomState::new() }
    }

    /// Notes that a client is told `date`. One that lies ahead is told as now.
    pub(super) fn give(&self, name: &Name, date: Seconds) {
        let slot = self.slot(name);
        if slot.load(Relaxed) < date {
            slot.fetch_max(date.min(now()), Relaxed);
        }
    }

    /// Call while publishing a new file at `name`. It was written at `written`.
    pub(super) fn stamp_if_needed(&self, file: &File, name: &Name, written: SystemTime) {
        let given = self.slot(name).load(Relaxed);
        if given >= seconds(written) {
            stamp_after(file, given);
        }
    }

    /// Call while publishing the move of a file, or the move or copy of a folder, to `name`.
    pub(super) fn stamp_arrival(&self, newcomer: impl AsFd, name: &Name, is_folder: bool) {
        let slots = if is_folder { &self.given } else { std::slice::from_ref(self.slot(name)) };
        stamp_after(newcomer, slots.iter().map(|slot| slot.load(Relaxed)).max().unwrap_or(0));
        self.known.clear();
    }

    fn slot(&self, name: &Name) -> &AtomicU32 {
        &self.given[self.hash(name) as usize % SLOTS]
    }

    fn hash(&self, name: &Name) -> u64 {
        self.hasher.hash_one(name.as_os_str())
    }
}

fn stamp_after(file: impl AsFd, given: Seconds) {
    Stamp { date: now().max(given.saturating_add(1)), ..Stamp::of(&file) }.put_on(file);
}

impl Store {
    /// The date of what has the real name `name`.
    pub(super) fn date(&self, name: &Name, found: &Description) -> io::Result<Seconds> {
        let mut date = modified(found);
        for path in steps(name) {
            match self.open_for_stamp(path) {
                Ok(step) => date = date.max(Stamp::of(step).date),
                // What the server may not read, it cannot have stamped. A lease is not waited for.
                Err(error) if is_lasting(&error) || error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(date)
    }

    /// The same for an open file, if the kernel has its folders in its cache. It does not block.
    pub(super) fn cached_date(
        &self,
        name: &Name,
        file: &File,
        found: &Description,
    ) -> Option<Seconds> {
        let key = (self.dates.hash(name), found.version);
        if let Some(date) = self.dates.known.get(&key) {
            return Some(date);
        }
        let mut date = modified(found).max(Stamp::of(file).date);
        for path in steps(name).skip(1) {
            let folder = sys::open_without_links(self.root(), path, confined::DIRECTORY, true)?;
            date = date.max(Stamp::of(folder).date);
        }
        self.dates.known.insert(key, date);
        Some(date)
    }

    /// When the file at `path` was written, if its client gave it another time.
    pub(super) fn written(&self, path: &Path) -> io::Result<Seconds> {
        match self.open_for_stamp(path) {
            Ok(file) => Ok(Stamp::of(file).written),
            Err(error) if is_lasting(&error) => Ok(0),
            Err(error) => Err(error),
        }
    }

    /// For a name that is known to be a file's or a folder's.
    pub(super) fn open_for_stamp(&self, path: &Path) -> io::Result<OwnedFd> {
        confined::open(self.root(), path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)
    }
}

/// The name, and each folder above it but the root.
fn steps(name: &Name) -> impl Iterator<Item = &Path> {
    name.ancestors().take_while(|path| path.file_name().is_some())
}

/// Gives a new file a time of modification that no other has, within the second `stated` if there is one.
/// Returns that time, and whether it is the stated one.
pub(super) fn set_modified(file: &File, stated: Option<Seconds>) -> io::Result<(SystemTime, bool)> {
    let mut time = unique_time();
    // Without the stamp, an old time would make the file look unchanged, and let `MaxAge` remove it at once.
    let stated = stated.filter(|_| Stamp { date: now(), written: now() }.put_on(file));
    if let Some(second) = stated {
        time = Duration::new(second.into(), time.subsec_nanos());
    }
    let time = SystemTime::UNIX_EPOCH + time;
    file.set_modified(time).map(|()| (time, stated.is_some()))
}

/// Now, but never the same twice. The kernel's own times are coarse and inodes are reused, so two
/// versions of a file could otherwise look alike.
fn unique_time() -> Duration {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let repeated = LAST.fetch_max(now, Relaxed) >= now;
    Duration::from_nanos(if repeated { LAST.fetch_add(1, Relaxed) + 1 } else { now })
}

pub(in crate::files) fn now() -> Seconds {
    seconds(SystemTime::now())
}

pub(in crate::files) fn seconds(time: SystemTime) -> Seconds {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_secs().try_into().unwrap_or(Seconds::MAX)
}

pub(in crate::files) fn modified(found: &Description) -> Seconds {
    (found.modified_unix_ms / 1000).clamp(0, Seconds::MAX.into()) as Seconds
}
