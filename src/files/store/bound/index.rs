//! The files that a bounded store holds, in the order of their last use. It does no IO.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::ops::Bound::{Excluded, Included};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Nanoseconds since 1970.
pub(super) type Time = u64;

/// A path, as bytes: they compare faster, and a folder's contents are still a range.
type Key = Arc<[u8]>;

#[derive(Default)]
pub(super) struct Index {
    files: BTreeMap<Key, Entry>,
    /// The files that may be evicted, least recently used first.
    order: BTreeSet<(Time, Key)>,
    /// Files whose last use has yet to be written to the disk. Some may have gone since.
    unsaved: VecDeque<Key>,
    bytes: u64,
    /// The number of the latest scan.
    scan: u32,
}

#[derive(Clone, Copy)]
struct Entry {
    size: u64,
    used: Time,
    /// The latest scan at the time when the file was last known to be there.
    seen: u32,
    in_order: bool,
    in_unsaved: bool,
}

/// A file that has been taken from one of the index's queues.
pub(super) struct Taken {
    key: Key,
    pub(super) size: u64,
    pub(super) used: Time,
}

impl Index {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn len(&self) -> usize {
        self.files.len()
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        self.files.contains_key(bytes(path))
    }

    pub(super) fn has_files_in(&self, folder: &Path) -> bool {
        self.files_in(folder).next().is_some()
    }

    /// Notes that a file is there. A later use that is already known is kept.
    pub(super) fn record(&mut self, path: &Path, size: u64, used: Time) {
        let seen = self.scan;
        match self.files.get_mut(bytes(path)) {
            Some(entry) if entry.size == size && entry.used >= used && entry.in_order => {
                entry.seen = seen;
            }
            Some(_) => self.update(path, |old| Entry {
                size,
                used: used.max(old.used),
                seen,
                in_order: true,
                ..old
            }),
            None => {
                let entry = Entry { size, used, seen, in_order: true, in_unsaved: false };
                self.insert(bytes(path).into(), entry);
            }
        }
    }

    /// Notes a use. A file that no scan has reached yet counts as empty until one does.
    pub(super) fn touch(&mut self, path: &Path, used: Time) {
        if !self.contains(path) {
            self.record(path, 0, used);
        }
        self.update(path, |old| Entry { used: used.max(old.used), in_unsaved: true, ..old });
    }

    #[cfg(feature = "http")]
    pub(super) fn touch_all_in(&mut self, folder: &Path, used: Time) {
        for key in Vec::from_iter(self.files_in(folder).cloned()) {
            self.touch(Path::new(OsStr::from_bytes(&key)), used);
        }
    }

    /// Keeps a file counted, but does not offer it for eviction until it is recorded again.
    pub(super) fn pass_over(&mut self, path: &Path, size: u64, used: Time) {
        self.record(path, size, used);
        self.update(path, |old| Entry { in_order: false, ..old });
    }

    pub(super) fn forget(&mut self, path: &Path) {
        self.remove(bytes(path));
    }

    /// Follows the rename of a file or a folder.
    pub(super) fn rename(&mut self, from: &Path, to: &Path) {
        let beneath = self.files_in(from).cloned();
        for key in Vec::from_iter(beneath.chain([bytes(from).into()])) {
            let Some((_, entry)) = self.remove(&key) else { continue };
            let key = Key::from([bytes(to), &key[bytes(from).len()..]].concat());
            self.remove(&key);
            self.unsaved.extend(entry.in_unsaved.then(|| key.clone()));
            self.insert(key, Entry { seen: self.scan, ..entry });
        }
    }

    pub(super) fn take_least_recent(&mut self) -> Option<Taken> {
        let (_, key) = self.order.first()?.clone();
        self.remove(&key).map(|(key, Entry { size, used, .. })| Taken { key, size, used })
    }

    /// The file that has waited longest for its last use to be written to the disk.
    pub(super) fn take_unsaved(&mut self) -> Option<Taken> {
        loop {
            let key = self.unsaved.pop_front()?;
            if let Some(entry) = self.files.get_mut(&key).filter(|entry| entry.in_unsaved) {
                entry.in_unsaved = false;
                return Some(Taken { key, size: entry.size, used: entry.used });
            }
        }
    }

    pub(super) fn begin_scan(&mut self) {
        self.scan = self.scan.wrapping_add(1);
    }

    /// Forgets the files that have not been recorded since the scan began.
    pub(super) fn forget_unseen(&mut self) {
        let unseen = self.files.iter().filter(|(_, entry)| entry.seen != self.scan);
        for key in Vec::from_iter(unseen.map(|(key, _)| key.clone())) {
            self.remove(&key);
        }
    }

    fn files_in(&self, folder: &Path) -> impl Iterator<Item = &Key> + use<'_> {
        // `0` is the byte after `/`.
        let [first, end] = [b"/", b"0"].map(|last| [bytes(folder), last].concat());
        self.files.range::<[u8], _>((Included(&*first), Excluded(&*end))).map(|(key, _)| key)
    }

    fn update(&mut self, path: &Path, change: impl FnOnce(Entry) -> Entry) {
        let Some((key, old)) = self.remove(bytes(path)) else { return };
        let new = change(old);
        self.unsaved.extend((new.in_unsaved && !old.in_unsaved).then(|| key.clone()));
        self.insert(key, new);
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        self.order.extend(entry.in_order.then(|| (entry.used, key.clone())));
        self.files.insert(key, entry);
        // Sparse files can add up to any size.
        self.bytes = self.bytes.wrapping_add(entry.size);
    }

    fn remove(&mut self, key: &[u8]) -> Option<(Key, Entry)> {
        let (key, entry) = self.files.remove_entry(key)?;
        self.order.remove(&(entry.used, key.clone()));
        self.bytes = self.bytes.wrapping_sub(entry.size);
        Some((key, entry))
    }
}

impl Taken {
    pub(super) fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.key))
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
