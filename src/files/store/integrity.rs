//! Checking a download against its [checksum](super::checksum), for clients that cannot.
//!
//! A damaged file is left on the disk, since it may be all that its owner has. But from then on it counts
//! as absent for those clients and for conditions, so that a cache stores it again.

#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "our own client checks by itself"))]

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use super::recent::Recent;
use super::{Found, Name, Store, checksum};
use crate::files::LOG;
use crate::sync::Mutex;

/// Past this many damaged files, all are forgotten, and are found again as they are fetched.
const MOST_DAMAGED: usize = 100_000;
/// More than a tick of the kernel's clock. A write within one tick of the last leaves the inode's time as it is.
const SETTLED: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Integrity {
    /// By version, and the time of the inode's last change. A file that is fetched again and again is
    /// checked once a second, and otherwise sent with no copy.
    sound: Recent<(u64, Duration), ()>,
    /// By version.
    damaged: Mutex<HashSet<u64>>,
    /// Spares a healthy store that lock.
    has_damage: AtomicBool,
}

/// The check of one download. It must be shown all of the file, in order.
pub(in crate::files) struct Check {
    store: Arc<Store>,
    name: Name,
    key: (u64, Duration),
    is_settled: bool,
    expected: u32,
    crc32: crc32fast::Hasher,
}

impl Integrity {
    pub(super) fn is_damaged(&self, version: u64) -> bool {
        self.has_damage.load(Relaxed) && self.damaged.lock().contains(&version)
    }

    fn note_damage(&self, version: u64) {
        let mut damaged = self.damaged.lock();
        if damaged.len() >= MOST_DAMAGED {
            damaged.clear();
        }
        damaged.insert(version);
        self.has_damage.store(true, Relaxed);
    }
}

impl Check {
    /// `None` if the file has no checksum, or has just been checked. It does not block.
    pub(in crate::files) fn new(store: &Arc<Store>, found: &Found) -> Option<Self> {
        let key = (found.description.version, found.inode_changed);
        if store.integrity.sound.get(&key).is_some() {
            return None;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let is_settled = now.saturating_sub(found.inode_changed) > SETTLED;
        let Some(expected) = checksum::read(found.file.as_ref()?) else {
            if is_settled {
                store.integrity.sound.insert(key, ());
            }
            return None;
        };
        let (store, name) = (store.clone(), found.name.clone());
        Some(Self { store, name, key, is_settled, expected, crc32: crc32fast::Hasher::new() })
    }

    pub(in crate::files) fn update(&mut self, bytes: &[u8]) {
        self.crc32.update(bytes);
    }

    pub(in crate::files) fn finish(self) -> io::Result<()> {
        let integrity = &self.store.integrity;
        if self.crc32.finalize() != self.expected {
            integrity.note_damage(self.key.0);
            tracing::warn!(target: LOG, "{:?} is damaged, and counts as absent", &*self.name);
            return Err(damaged());
        }
        if self.is_settled {
            integrity.sound.insert(self.key, ());
        }
        Ok(())
    }
}

pub(super) fn damaged() -> io::Error {
    let why = "the file is damaged, or was changed on the server's disk: store it again";
    io::Error::new(io::ErrorKind::NotFound, why)
}
