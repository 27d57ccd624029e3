//! Removing files, and the folders that this empties.

use std::fs::FileTimes;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{self as at, AtFlags, OFlags};

use super::index::{Index, Taken};
use super::{Bound, Count, Found, inspect, now};
use crate::files::server::LOG;
use crate::files::store::{PARTS, Store, is_lasting};
use crate::fs::{Temporary, confined};

impl Store {
    /// Tries to evict the least recently used file, and says how many bytes that freed. `None` if the
    /// store is within its bound, or nothing can be evicted for now.
    pub(in crate::files::store) fn evict_if_full(&self) -> Option<u64> {
        let bound = self.bound.as_ref()?;
        // It leaves the total at once, so that other threads do not evict for the same excess.
        let victim = bound.with_index(|index| {
            (index.bytes() > bound.max_size).then(|| index.take_least_recent())?
        })?;
        match self.evict_unless_used(bound, &victim) {
            Ok(freed) => {
                self.prune(bound, victim.path());
                Some(freed)
            }
            Err(error) if is_lasting(&error) => Some(0),
            Err(error) => {
                self.warn("evict", victim.path(), &error);
                bound.with_index(|index| index.pass_over(victim.path(), victim.size, victim.used));
                None
            }
        }
    }

    /// Counts a file that a scan has come to, in its folder `parent`, or removes it if it is too old
    /// or could never fit.
    pub(in crate::files::store) fn review(
        &self,
        parent: BorrowedFd<'_>,
        path: &Path,
    ) -> io::Result<()> {
        let Some(bound) = &self.bound else { return Ok(()) };
        let lock = bound.lock_name(path);
        let Some(file) = inspect(parent, path)? else { return Ok(()) };
        let age = Duration::from_nanos(now().saturating_sub(file.modified));
        if age <= bound.max_age && file.size <= bound.max_size {
            bound.record(path, file);
        } else if self.unlink(bound, parent, path, file) {
            bound.with_index(|index| index.forget(path));
            drop(lock);
            self.prune(bound, path);
        }
        Ok(())
    }

    /// Writes one file's last use to its access time, which a mount's options cannot prevent. Returns
    /// whether one was waiting.
    pub(in crate::files::store) fn save_a_use(&self) -> bool {
        let unsaved = self.bound.as_ref().and_then(|bound| bound.with_index(Index::take_unsaved));
        let Some(file) = unsaved else { return false };
        let used = SystemTime::UNIX_EPOCH + Duration::from_nanos(file.used);
        // It fails for another user's file, whose access time is then left to the kernel.
        let _ = confined::open_file(self.root(), file.path(), OFlags::RDONLY)
            .and_then(|file| file.set_times(FileTimes::new().set_accessed(used)));
        true
    }

    fn evict_unless_used(&self, bound: &Bound, victim: &Taken) -> io::Result<u64> {
        let path = victim.path();
        let (parent, _) = confined::open_parent(self.root(), path)?;
        let _lock = bound.lock_name(path);
        let Some(file) = inspect(parent.as_fd(), path)? else { return Ok(0) };
        // The disk shows what other programs have done, and the index what requests have just done.
        if file.is_dated && file.used > victim.used
            || bound.with_index(|index| index.contains(path))
        {
            bound.record(path, file);
            return Ok(0);
        }
        Ok(if self.unlink(bound, parent.as_fd(), path, file) { file.size } else { 0 })
    }

    /// Returns whether the file went. If not, it still counts, and others go in its place. A download
    /// under way has the file open, and so finishes.
    fn unlink(&self, bound: &Bound, parent: BorrowedFd<'_>, path: &Path, file: Found) -> bool {
        let name = path.file_name().unwrap_or_default();
        let unlinked = match path.starts_with(PARTS) {
            true => Temporary::remove_if_abandoned(parent, name),
            false => at::unlinkat(parent, name, AtFlags::empty()).map_err(io::Error::from),
        };
        match &unlinked {
            Ok(()) => {
                self.counters.add(Count::Evictions as usize, 1);
                self.counters.add(Count::EvictedBytes as usize, file.size);
                tracing::debug!(target: LOG, "evicted {path:?}: {} bytes", file.size);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                // That would be a part which an upload has locked.
                if error.kind() != io::ErrorKind::WouldBlock {
                    self.warn("evict", path, error);
                }
                bound.with_index(|index| index.pass_over(path, file.size, file.used));
            }
        }
        unlinked.is_ok()
    }

    /// Removes the folders above `path` that are empty.
    fn prune(&self, bound: &Bound, path: &Path) {
        for folder in path.ancestors().skip(1) {
            if bound.with_index(|index| index.has_files_in(folder)) {
                return;
            }
            let Ok((parent, name)) = confined::open_parent(self.root(), folder) else { return };
            let _lock = bound.pruning.lock();
            if self.remove_directory(parent.as_fd(), name).is_err() {
                return;
            }
        }
    }
}
