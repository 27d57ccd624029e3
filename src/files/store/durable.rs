//! Directory syncs: shared between requests, and not repeated for ancestors that need none.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{self as at, Mode};
use rustix::io::Errno;

use crate::fs::confined::{self, DIRECTORY};
use crate::sync::{Condvar, Mutex};

/// Past this many bytes of paths, all are forgotten, which only costs a sync for each.
const MOST_KNOWN: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Durability {
    /// By device and inode, which the members' open descriptors keep from being reused.
    groups: Groups<(u64, u64)>,
    known: Mutex<Known>,
}

/// Directories whose own entries are on the disk. At the start none is: a crash may have come
/// between a `mkdir` and its sync.
#[derive(Default)]
struct Known {
    paths: HashSet<PathBuf>,
    size: usize,
    /// A sync that overlapped a removal may have been of a directory that is gone.
    removals: u64,
}

/// For each key that has a sync under way, the round that will follow it.
#[derive(Default)]
struct Groups<K>(Mutex<HashMap<K, Arc<Round>>>);

#[derive(Default)]
struct Round {
    outcome: OnceLock<Result<(), Errno>>,
    /// Set when the round before has ended. The first member to see that does the sync.
    due: OnceLock<()>,
    changed: Condvar,
}

impl Durability {
    /// Returns once a sync of `directory` that began after this call has ended.
    pub(super) fn sync(&self, directory: BorrowedFd<'_>) -> io::Result<()> {
        let stat = at::fstat(directory)?;
        #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
        let key = (stat.st_dev as u64, stat.st_ino as u64);
        Ok(self.groups.share(key, || at::fsync(directory))?)
    }

    /// Makes the entries of `directory` and of its ancestors durable.
    pub(super) fn sync_ancestors(&self, root: BorrowedFd<'_>, directory: &Path) -> io::Result<()> {
        for (path, parent) in directory.ancestors().zip(directory.ancestors().skip(1)) {
            let known = self.known.lock();
            if path.file_name().is_none() || known.paths.contains(path) {
                continue;
            }
            let removals = known.removals;
            drop(known);
            self.sync(confined::open(root, parent, DIRECTORY)?.as_fd())?;
            let mut known = self.known.lock();
            if known.size > MOST_KNOWN {
                (known.paths, known.size) = Default::default();
            }
            if known.removals == removals && known.paths.insert(path.to_owned()) {
                known.size += path.as_os_str().len() + size_of::<PathBuf>();
            }
        }
        Ok(())
    }

    /// Under the lock, so that whoever finds the new directory finds it unknown too.
    pub(super) fn make_directory(&self, parent: BorrowedFd<'_>, path: &Path) -> Result<(), Errno> {
        let mut known = self.known.lock();
        make_directory(parent, path)?;
        known.paths.remove(path);
        Ok(())
    }

    pub(super) fn forget(&self, path: &Path) {
        let mut known = self.known.lock();
        known.paths.remove(path);
        known.removals += 1;
    }
}

pub(super) fn make_directory(parent: BorrowedFd<'_>, path: &Path) -> Result<(), Errno> {
    at::mkdirat(parent, path.file_name().unwrap_or_default(), Mode::from_raw_mode(0o777))
}

impl<K: std::hash::Hash + Eq + Copy> Groups<K> {
    /// Runs `sync`, or waits for another caller's that begins after this call. All the members of a
    /// round get its outcome, and a failure is not retried: a second sync could hide the loss.
    fn share(&self, key: K, sync: impl FnOnce() -> Result<(), Errno>) -> Result<(), Errno> {
        let mut groups = self.0.lock();
        let round = groups.get(&key).cloned();
        if let Some(round) = &round {
            let leads = |groups: &HashMap<K, Arc<Round>>| {
                round.due.get().is_some()
                    && groups.get(&key).is_some_and(|next| Arc::ptr_eq(next, round))
            };
            groups = round
                .changed
                .wait_until(groups, None, |it| round.outcome.get().is_some() || leads(it));
            if let Some(&outcome) = round.outcome.get() {
                return outcome;
            }
        }
        groups.insert(key, Arc::default());
        drop(groups);

        let outcome = sync();
        let mut groups = self.0.lock();
        if let Some(round) = round {
            round.outcome.get_or_init(|| outcome);
            round.changed.notify_all();
        }
        // Members clone it under the lock, and hold it until it has run.
        match groups.get(&key).filter(|next| Arc::strong_count(next) > 1) {
            Some(next) => (next.due.get_or_init(|| ()), next.changed.notify_all()).1,
            None => drop(groups.remove(&key)),
        }
        outcome
    }
}

#[cfg(all(test, overspill_loom))]
mod models {
    use loom::thread;

    use super::*;

    #[test]
    fn each_rename_is_covered_by_a_later_sync_and_gets_its_outcome() {
        crate::sync::model(|| {
            // The renames so far, and for each sync those that it covers. The second sync fails.
            let shared = Arc::new((Groups::<u8>::default(), Mutex::new((0, Vec::new()))));
            let upload = |(groups, disk): &(Groups<u8>, Mutex<(u8, Vec<u8>)>)| {
                let mine = {
                    let mut disk = disk.lock();
                    disk.0 += 1;
                    disk.0
                };
                let outcome = groups.share(0, || {
                    let (renames, syncs) = &mut *disk.lock();
                    syncs.push(*renames);
                    if syncs.len() == 2 { Err(Errno::IO) } else { Ok(()) }
                });
                let syncs = &disk.lock().1;
                let explains = |(index, &covered): (usize, &u8)| {
                    covered >= mine && (index == 1) == outcome.is_err()
                };
                assert!(syncs.iter().enumerate().any(explains));
            };
            let others =
                [shared.clone(), shared.clone()].map(|it| thread::spawn(move || upload(&it)));
            upload(&shared);
            others.into_iter().for_each(|other| other.join().unwrap());
            assert!(shared.0.0.lock().is_empty());
        });
    }
}
