//! Replacing a file so that no reader, and no crash, finds it half written.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self as at, AtFlags, FileType, FlockOperation, Mode, OFlags};

use super::confined::{self, FILE_MODE, TEMPORARY_PREFIX};
use crate::sys;

/// A new file under a reserved name, which is removed unless it is renamed. Its calls block.
///
/// It is locked while it lives. So a sweep, in any process, can tell it from one that a crash left.
pub(crate) struct Temporary {
    directory: OwnedFd,
    /// `None` once it has been renamed.
    name: Option<String>,
    file: File,
}

/// A temporary file that will replace a named one, and inherit its permissions.
pub(crate) struct Replacement {
    temporary: Temporary,
    name: OsString,
}

impl Temporary {
    /// With no `mode`, the umask decides.
    pub(crate) fn create(directory: OwnedFd, mode: Option<Mode>) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let temporary = loop {
            // Not made from the final name, which may already be as long as a name can be.
            let name = format!("{TEMPORARY_PREFIX}{:016x}", RandomState::new().hash_one(()));
            let file = at::openat(&directory, &name, flags, mode.unwrap_or(FILE_MODE))?;
            // Where there are no locks, a sweep cannot get one either.
            let _ = rustix::io::retry_on_intr(|| at::flock(&file, FlockOperation::LockExclusive));
            // A sweep may have removed the file before it was locked. Then try another name.
            if !at::fstat(&file).is_ok_and(|file| file.st_nlink == 0) {
                break Self { directory, name: Some(name), file: file.into() };
            }
        };
        // The umask applied to the open, so a given mode is set again in full.
        mode.map_or(Ok(()), |mode| at::fchmod(&temporary.file, mode))?;
        Ok(temporary)
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn directory(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }

    pub(crate) fn rename(&mut self, to: &OsStr, replace: bool) -> io::Result<()> {
        let (directory, from) =
            (self.directory.as_fd(), self.name.as_deref().expect("renamed once"));
        match replace {
            true => at::renameat(directory, from, directory, to)?,
            false => sys::rename_between_unless_taken(directory, from.as_ref(), directory, to)?,
        }
        self.name = None;
        Ok(())
    }

    #[cfg(feature = "files")]
    pub(crate) fn remove_if_abandoned(directory: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = at::openat(directory, name, flags, Mode::empty())?;
        at::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(at::unlinkat(directory, name, AtFlags::empty())?)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ =
            self.name.as_ref().map(|name| at::unlinkat(&self.directory, name, AtFlags::empty()));
    }
}

impl Replacement {
    pub(super) fn new(directory: OwnedFd, name: &OsStr) -> io::Result<Self> {
        let old = at::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let kept = match old.map(|old| (FileType::from_raw_mode(old.st_mode), old.st_mode)) {
            Some((FileType::RegularFile, mode)) => Some(Mode::from_raw_mode(mode & 0o777)),
            // The rename refuses a directory, with a better error.
            None | Some((FileType::Symlink | FileType::Directory, _)) => None,
            Some(_) => return Err(confined::not_regular()),
        };
        Ok(Self { temporary: Temporary::create(directory, kept)?, name: name.to_owned() })
    }

    pub(crate) fn at_path(path: &Path) -> io::Result<Self> {
        let (parent, name) = confined::split(path)?;
        Self::new(confined::open_anywhere(parent)?, name)
    }

    pub(crate) fn file(&self) -> &File {
        self.temporary.file()
    }

    /// On an error before the rename, the old file is untouched and nothing is left behind.
    pub(crate) fn commit(mut self) -> io::Result<()> {
        self.file().sync_all()?;
        self.temporary.rename(&self.name, true)?;
        Ok(at::fsync(self.temporary.directory())?)
    }

    pub(super) fn commit_with(self, contents: &[u8]) -> io::Result<()> {
        self.file().write_all(contents).and_then(|()| self.commit())
    }
}
