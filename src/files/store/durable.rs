//! Directory syncs: shared between requests, and not repeated for ancestors that need none.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use rustix::fs::{self as at, Mode};
use rustix::io::Errno;

use crate::fs::confined::DIRECTORY;
use crate::sync::{Condvar, Mutex};

/// Past this many directories, all are forgotten, which only costs a sync for each.
const MOST_KNOWN: usize = 100_000;

pub(super) struct Durability {
    root: Identity,
    groups: Groups<Identity>,
    known: Mutex<Known>,
}

/// A directory's device, inode and creation time. The last tells apart those that reuse an inode.
type Identity = (u64, u64, Option<SystemTime>);

/// Directories whose entries, and whose ancestors', are on the disk. At the start none is: a crash may
/// have come between a `mkdir` and its sync.
#[derive(Default)]
struct Known {
    directories: HashSet<Identity>,
    /// Counts removed directories. A sync that overlapped a removal is not recorded, since its directory
    /// may be the one that went.
    removals: u64,
}

/// For each key that has a sync under way, the round that will follow it.
#[derive(Default)]
struct Groups<K>(Mutex<HashMap<K, Arc<Round>>>);

/// The callers that share one sync.
#[derive(Default)]
struct Round {
    outcome: OnceLock<Result<(), Errno>>,
    /// Set when the round before has ended. The first member to see that does the sync.
    due: OnceLock<()>,
    changed: Condvar,
}

impl Durability {
    pub(super) fn new(root: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self { root: identify(root)?, groups: Groups::default(), known: Mutex::default() })
    }

    /// Returns once a sync of `directory` that began after this call has ended.
    pub(super) fn sync(&self, directory: BorrowedFd<'_>) -> io::Result<Identity> {
        let identity = identify(directory)?;
        self.groups.share(identity, || at::fsync(directory))?;
        Ok(identity)
    }

    /// Syncs `directory`, and then its real parents, up to the root or to one that is known.
    pub(super) fn sync_with_ancestors(&self, directory: BorrowedFd<'_>) -> io::Result<()> {
        let removals = self.known.lock().removals;
        let (mut identity, mut parent, mut learnt) = (self.sync(directory)?, None, Vec::new());
        // The last test is for a directory that has been moved out: `/` is its own parent.
        while identity != self.root
            && !self.known.lock().directories.contains(&identity)
            && learnt.last() != Some(&identity)
        {
            learnt.push(identity);
            let below = parent.as_ref().map_or(directory, AsFd::as_fd);
            let above = at::openat(below, "..", DIRECTORY, Mode::empty())?;
            (identity, parent) = (self.sync(above.as_fd())?, Some(above));
        }
        let mut known = self.known.lock();
        if known.directories.len() > MOST_KNOWN {
            known.directories.clear();
        }
        if known.removals == removals {
            known.directories.extend(learnt);
        }
        Ok(())
    }

    /// Runs `remove`, which may also be a move, and forgets every known directory before releasing the
    /// lock. A new directory may reuse the inode, and creation times are too coarse, or missing, to tell
    /// the two apart.
    pub(super) fn removing<E>(&self, remove: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let mut known = self.known.lock();
        remove()?;
        *known = Known { directories: HashSet::new(), removals: known.removals + 1 };
        Ok(())
    }
}

fn identify(directory: BorrowedFd<'_>) -> io::Result<Identity> {
    let metadata = File::from(directory.try_clone_to_owned()?).metadata()?;
    Ok((metadata.dev(), metadata.ino(), metadata.created().ok()))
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
        // Each member of the next round holds a clone of it, so the count tells whether anyone waits.
        match groups.get(&key).filter(|next| Arc::strong_count(next) > 1) {
            Some(next) => {
                next.due.get_or_init(|| ());
                next.changed.notify_all();
            }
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
