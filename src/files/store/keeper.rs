//! The thread that looks after a store: it sweeps away what crashes and abandoned uploads left, and
//! keeps the bound.
//!
//! It is not the pool's, so that a busy pool does not slow a scan, nor a scan the pool.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use rustix::fs::{self as at, FileType, OFlags};

use super::bound::Bound;
use super::{Store, is_lasting};
use crate::error::context;
use crate::files::server::LOG;
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::{Temporary, listing};

/// How often uses are saved, and the least pause between scans.
const TICK: Duration = Duration::from_secs(1);
/// The uses saved in a tick. Others wait their turn, so that downloads cause few writes.
const SAVED_PER_TICK: usize = 1000;
/// The pause after a scan, as a multiple of the time that it took.
const PAUSE_FACTOR: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long a service's end waits for the last uses to be saved.
const LAST_SAVE: Duration = Duration::from_secs(2);
/// Every scan meets the same failures again, so warnings are spaced out.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Dropping it stops the thread.
pub(in crate::files) struct Keeper {
    stop: Sender<()>,
    /// Disconnected when the thread ends.
    ended: Receiver<()>,
}

struct Rounds {
    store: Arc<Store>,
    stop: Receiver<()>,
    next_tick: Instant,
}

/// The service has gone.
struct Stopped;

impl Keeper {
    pub(in crate::files) fn start(store: Arc<Store>) -> io::Result<Self> {
        let ((stop, stopped), (ending, ended)) = (bounded(1), bounded(0));
        let mut rounds = Rounds { store, stop: stopped, next_tick: Instant::now() + TICK };
        let keep = move || {
            let _ = rounds.run();
            let deadline = Instant::now() + LAST_SAVE;
            while Instant::now() < deadline && rounds.store.save_a_use() {}
            drop((rounds, ending));
        };
        let spawned = thread::Builder::new().name("overspill-store".into()).spawn(keep);
        spawned.map_err(|error| context("cannot start the store's thread", error))?;
        Ok(Self { stop, ended })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.stop.try_send(()).is_ok() {
            let _ = crate::block_in_place(|| self.ended.recv_timeout(LAST_SAVE));
        }
    }
}

impl Rounds {
    fn run(&mut self) -> Result<(), Stopped> {
        loop {
            let began = Instant::now();
            self.store.expire_parts();
            self.scan()?;
            // With no bound, one scan is enough: only a crash leaves a temporary file.
            while self.store.bound.is_none() {
                self.sleep_until(Instant::now() + LONGEST_PAUSE)?;
                self.store.expire_parts();
            }
            let pause = (began.elapsed() * PAUSE_FACTOR).clamp(TICK, LONGEST_PAUSE);
            let next_scan = Instant::now() + pause;
            while Instant::now() < next_scan {
                while self.store.evict_if_full().is_some() {
                    self.tick_if_due()?;
                }
                self.sleep_until(self.next_tick.min(next_scan))?;
                self.tick_if_due()?;
            }
        }
    }

    fn sleep_until(&self, deadline: Instant) -> Result<(), Stopped> {
        match self.stop.recv_deadline(deadline) {
            Err(RecvTimeoutError::Timeout) => Ok(()),
            _ => Err(Stopped),
        }
    }

    /// Long work calls this at each step.
    fn tick_if_due(&mut self) -> Result<(), Stopped> {
        if !self.stop.is_empty() {
            return Err(Stopped);
        }
        if Instant::now() >= self.next_tick {
            (0..SAVED_PER_TICK).take_while(|_| self.store.save_a_use()).for_each(drop);
            self.next_tick = Instant::now() + TICK;
        }
        Ok(())
    }

    /// Goes through the whole store. It follows no link.
    fn scan(&mut self) -> Result<(), Stopped> {
        self.store.bound.iter().for_each(Bound::begin_scan);
        let (mut folders, mut failure) = (vec![PathBuf::from(".")], None);
        while let Some(folder) = folders.pop() {
            let scanned = self.scan_folder(&folder, &mut folders);
            failure = failure.or(scanned.err().filter(|it| !is_lasting(it)).zip(Some(folder)));
            self.tick_if_due()?;
        }
        match failure {
            // The files that it missed may well be there, so none is forgotten.
            Some((error, folder)) => self.store.warn("scan", &folder, &error),
            None => self.store.bound.iter().for_each(Bound::end_scan),
        }
        Ok(())
    }

    fn scan_folder(&mut self, path: &Path, folders: &mut Vec<PathBuf>) -> io::Result<()> {
        let store = self.store.clone();
        let moves = || store.bound.as_ref().map(Bound::moves);
        let open = || confined::open(store.root(), path, DIRECTORY | OFlags::NOFOLLOW);
        let (mut moves_before, mut folder) = (moves(), open()?);
        for entry in at::Dir::read_from(&folder)? {
            if self.tick_if_due().is_err() {
                break;
            }
            // If this folder has moved, its files must not be counted under their old paths too.
            if moves() != moves_before {
                (moves_before, folder) = (moves(), open()?);
            }
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            match listing::kind(folder.as_fd(), &entry) {
                FileType::Directory if name != "." && name != ".." => folders.push(path.join(name)),
                FileType::RegularFile if confined::is_temporary(name) => {
                    let _ = Temporary::remove_if_abandoned(folder.as_fd(), name);
                }
                FileType::RegularFile => match store.review(folder.as_fd(), &path.join(name)) {
                    Err(error) if !is_lasting(&error) => return Err(error),
                    _ => {}
                },
                _ => {}
            }
        }
        Ok(())
    }
}

impl Store {
    /// Logs a failure that no request is there to hear of.
    pub(super) fn warn(&self, verb: &str, path: &Path, error: &io::Error) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            drop(last);
            tracing::warn!(target: LOG, "cannot {verb} {path:?}: {error}");
        }
    }
}
