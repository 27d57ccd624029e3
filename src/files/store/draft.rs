//! A new file's contents, times and permissions, while no client can see it yet.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use rustix::fs::{self as at, Gid, Stat};

use super::dates::{self, Seconds};
use super::{Description, Store, checksum};
use crate::files::mode;

/// What has been written of a file.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) size: u64,
    crc32: crc32fast::Hasher,
}

/// A file that is whole, and is on the disk if the store syncs.
#[derive(Clone, Copy)]
pub(super) struct Sealed {
    pub(super) size: u64,
    pub(super) written: SystemTime,
    /// Whether it has the time of modification that its client stated.
    pub(super) has_stated_time: bool,
}

impl Draft {
    pub(super) fn resumed(size: u64, crc32: u32) -> Self {
        Self { size, crc32: crc32fast::Hasher::new_with_initial(crc32) }
    }

    /// If it fails, it may be repeated.
    pub(super) fn append(&mut self, file: &File, bytes: &[u8]) -> io::Result<()> {
        let mut crc32 = self.crc32.clone();
        crc32.update(bytes);
        file.write_all_at(bytes, self.size)?;
        self.size += bytes.len() as u64;
        self.crc32 = crc32;
        Ok(())
    }

    pub(super) fn crc32(&self) -> u32 {
        self.crc32.clone().finalize()
    }

    /// Gives the file its version and its checksum, and syncs it.
    pub(super) fn seal(
        &self,
        store: &Store,
        file: &File,
        stated_time: Option<Seconds>,
    ) -> io::Result<Sealed> {
        let (modified, has_stated_time) = dates::set_modified(file, stated_time)?;
        let written = if has_stated_time { SystemTime::now() } else { modified };
        checksum::write(file, self.crc32(), self.size, modified);
        store.sync_file(file)?;
        Ok(Sealed { size: self.size, written, has_stated_time })
    }
}

/// The mode with which to create a file for which `stated` is asked, and which will replace `old`.
pub(super) fn first_mode(stated: Option<u32>, old: Option<&Stat>) -> at::Mode {
    let mode = stated.map_or(mode::DEFAULT, mode::of_copy);
    mode::to_system(old.map_or(mode, |old| mode::no_more_readable(mode, permissions(old))))
}

/// Closes `file` to all who could not read `old`, which it replaces. If no mode was stated for it, it gets `old`'s.
pub(super) fn inherit(file: &File, stated: Option<u32>, old: &Stat) -> io::Result<()> {
    let mut limit = permissions(old);
    let is_public = limit & 0o444 == 0o444;
    if is_public && stated.is_some() {
        return Ok(());
    }
    let new = at::fstat(file)?;
    // The group's bits mean the same only for the same group.
    if new.st_gid != old.st_gid && at::fchown(file, None, Some(Gid::from_raw(old.st_gid))).is_err()
    {
        limit &= if is_public { 0o755 } else { 0o700 };
    }
    let mode = match stated {
        Some(_) => mode::no_more_readable(permissions(&new), limit),
        None => limit | 0o200,
    };
    change_mode(file, &new, mode)
}

/// Changes nothing if it is right already, since some file systems refuse every change.
pub(super) fn change_mode(file: &File, now: &Stat, mode: u32) -> io::Result<()> {
    if permissions(now) != mode {
        at::fchmod(file, mode::to_system(mode))?;
    }
    Ok(())
}

pub(super) fn permissions(stat: &Stat) -> u32 {
    Description::of(stat).mode
}
