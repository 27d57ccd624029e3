//! Uploads that were interrupted, and can resume.
//!
//! Each name has at most one part. All are in one folder, so that they are cheap to count and do not
//! keep a client from removing a directory. A part is not synced, and may be torn by a power cut: the
//! client compares it with its own bytes before it resumes.

use std::cmp::Reverse;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self as at, AtFlags, Mode};

use super::{Description, Name, Store};
use crate::files::digest;
use crate::fs::{Temporary, listing};

/// It is private, since a part may be bound for a folder that is.
pub(super) const PARTS: &str = "./.overspill-tmp-parts";
/// How long a part waits for its upload to resume.
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Past either of these, the oldest parts go. The newest stays, whatever its size.
const MOST_PARTS: usize = 1000;
const MOST_BYTES: u64 = 64 << 30;

impl Store {
    /// The part of `name`, locked, and its description.
    pub(in crate::files) fn open_part(&self, name: &Name) -> io::Result<(Temporary, Description)> {
        let part = Temporary::open_part(self.own_folder(PARTS)?, part_name(name), None)?;
        let description = Description::of(&at::fstat(part.file())?);
        Ok((part, description))
    }

    /// An empty part for `name`, in place of any that it had.
    pub(super) fn create_part(&self, name: &Name, mode: Mode) -> io::Result<Temporary> {
        if let Ok((mut old, _)) = self.open_part(name) {
            old.discard();
        }
        let create = |folder| Temporary::open_part(folder, part_name(name), Some(mode));
        let part = self.fill_own_folder(PARTS, create)?;
        part.truncate(0).map(|()| part)
    }

    /// Tells the bound that the part of `name` has been left behind, or has gone.
    pub(super) fn count_part(&self, name: &Name) {
        self.recount(&part_path(part_name(name)));
    }

    /// Removes the parts that are too old or too many, unless they are in use.
    pub(super) fn expire_parts(&self) {
        let Ok(folder) = self.own_folder(PARTS) else { return };
        let describe = |entry: listing::DirEntry| {
            let stat = at::statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
            Some((Description::of(&stat), entry))
        };
        let entries = listing::list(folder.as_fd()).unwrap_or_default();
        let mut parts = Vec::from_iter(entries.into_iter().filter_map(describe));
        parts.sort_unstable_by_key(|(part, _)| Reverse(part.modified_unix_ms));

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (oldest_ms, mut bytes) = (now.saturating_sub(LIFETIME).as_millis() as i64, 0_u64);
        for (newer, (part, entry)) in parts.iter().enumerate() {
            bytes = bytes.saturating_add(part.size);
            let is_excess = newer >= MOST_PARTS || (newer > 0 && bytes > MOST_BYTES);
            if (is_excess || part.modified_unix_ms < oldest_ms)
                && Temporary::remove_if_abandoned(folder.as_fd(), entry.file_name()).is_ok()
            {
                self.recount(&part_path(entry.file_name()));
            }
        }
        self.remove_own_folder_if_empty(PARTS);
    }
}

fn part_name(name: &Name) -> String {
    digest::part_name(name.as_os_str())
}

fn part_path(part: impl AsRef<Path>) -> PathBuf {
    Path::new(PARTS).join(part)
}
