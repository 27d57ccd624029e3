//! Replacing a file so that no reader, and no crash, finds it half written.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::{self as at, AtFlags, FileType, FlockOperation, Mode, OFlags};

use super::confined::{self, FILE_MODE, TEMPORARY_PREFIX};
use crate::sys;

/// A new file under a reserved name, which is removed unless it is renamed. Its calls block.
///
/// It is locked while it lives. So a sweep, in any process, can tell it from one that a crash left.
pub(crate) struct Temporary {
    directory: Arc<OwnedFd>,
    name: String,
    file: File,
    /// Whether it stays when it is dropped, so that its transfer can resume.
    kept: bool,
    renamed: AtomicBool,
}

/// A temporary file that will replace a named one, and inherit its permissions.
pub(crate) struct Replacement {
    temporary: Temporary,
    name: OsString,
}

impl Temporary {
    /// The umask applies to `mode`.
    pub(crate) fn create(directory: impl Into<Arc<OwnedFd>>, mode: Mode) -> io::Result<Self> {
        let directory = directory.into();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        loop {
            let name = Self::random_name();
            let file = at::openat(&directory, &name, flags, mode)?;
            // Where there are no locks, a sweep cannot get one either.
            let _ = rustix::io::retry_on_intr(|| at::flock(&file, FlockOperation::LockExclusive));
            // A sweep may have removed the file before it was locked. Then try another name.
            if !at::fstat(&file).is_ok_and(|file| file.st_nlink == 0) {
                return Ok(Self {
                    directory,
                    name,
                    file: file.into(),
                    kept: false,
                    renamed: false.into(),
                });
            }
        }
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Not made from the final name, which may already be as long as a name can be.
    pub(crate) fn random_name() -> String {
        format!("{TEMPORARY_PREFIX}{:016x}", RandomState::new().hash_one(()))
    }

    #[cfg(feature = "files")]
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    #[cfg(feature = "files")]
    pub(crate) fn directory(&self) -> Arc<OwnedFd> {
        self.directory.clone()
    }

    pub(crate) fn rename_into(
        &self,
        directory: BorrowedFd<'_>,
        to: &OsStr,
        replace: bool,
    ) -> io::Result<()> {
        let (own, from) = (self.directory.as_fd(), self.name.as_str());
        match replace {
            true => at::renameat(own, from, directory, to)?,
            false => sys::rename_between_unless_taken(own, from.as_ref(), directory, to)?,
        }
        self.renamed.store(true, Relaxed);
        Ok(())
    }

    /// Replaces `name` durably. On an error before the rename, the old file is untouched.
    pub(crate) fn commit(self, name: &OsStr) -> io::Result<()> {
        self.file.sync_all()?;
        self.rename_into(self.directory.as_fd(), name, true)?;
        Ok(at::fsync(&self.directory)?)
    }

    #[cfg(feature = "files")]
    pub(crate) fn remove_if_abandoned(directory: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = at::openat(directory, name, flags, Mode::empty())?;
        at::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(at::unlinkat(directory, name, AtFlags::empty())?)
    }
}

/// A *part* is a temporary file with a known name, which outlives an interrupted transfer.
#[cfg(feature = "files")]
impl Temporary {
    /// Opens and locks a part, or with `create` makes it. `ResourceBusy` means that it is in use.
    pub(crate) fn open_part(
        directory: OwnedFd,
        name: String,
        create: Option<Mode>,
    ) -> io::Result<Self> {
        use rustix::io::Errno;
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let flags = if create.is_some() { flags | OFlags::CREATE } else { flags };
        let file = at::openat(&directory, &name, flags, create.unwrap_or(Mode::empty()))?;
        match at::flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Err(Errno::BUSY.into()),
            locked => locked?,
        }
        // The lock's last holder may have renamed the file since it was opened here.
        let (opened, named) =
            (at::fstat(&file)?, at::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW)?);
        if opened.st_ino != named.st_ino {
            return Err(Errno::BUSY.into());
        }
        // The name is predictable, so in a shared folder someone else may have put a file there.
        if opened.st_uid != rustix::process::geteuid().as_raw() || opened.st_nlink != 1 {
            return Err(Errno::PERM.into());
        }
        let file = confined::regular(file.into())?;
        Ok(Self { directory: directory.into(), name, file, kept: true, renamed: false.into() })
    }

    pub(crate) fn is_part(&self) -> bool {
        self.kept
    }

    /// Has it stay when it is dropped, as a part does.
    pub(crate) fn keep(&mut self) {
        self.kept = true;
    }

    /// Has a part removed when it is dropped, like any temporary file.
    pub(crate) fn discard(&mut self) {
        self.kept = false;
    }

    /// Cuts the file to `len` bytes, and goes on writing from there.
    pub(crate) fn truncate(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)?;
        io::Seek::seek(&mut &self.file, io::SeekFrom::Start(len)).map(drop)
    }

    /// Makes a part an ordinary temporary file in `directory`. On another file system, that is a copy.
    pub(crate) fn move_to(&mut self, directory: Arc<OwnedFd>) -> io::Result<()> {
        let to = Self::random_name();
        match at::renameat(&self.directory, &self.name, &directory, &to) {
            Ok(()) => (self.directory, self.name, self.kept) = (directory, to, false),
            Err(rustix::io::Errno::XDEV) => {
                let mode = Mode::from_raw_mode(at::fstat(&self.file)?.st_mode);
                let copy = Self::create(directory, mode)?;
                io::Seek::rewind(&mut self.file)?;
                io::copy(&mut self.file, &mut copy.file())?;
                std::mem::replace(self, copy).discard();
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.kept && !*self.renamed.get_mut() {
            let _ = at::unlinkat(&self.directory, &self.name, AtFlags::empty());
        }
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
        let temporary = Temporary::create(directory, kept.unwrap_or(FILE_MODE))?;
        // The umask applied to the open, so the old mode is set again in full.
        kept.map_or(Ok(()), |mode| at::fchmod(temporary.file(), mode))?;
        Ok(Self { temporary, name: name.to_owned() })
    }

    pub(crate) fn at_path(path: &Path) -> io::Result<Self> {
        let (parent, name) = confined::split(path)?;
        Self::new(confined::open_anywhere(parent)?, name)
    }

    pub(super) fn commit_with(self, contents: &[u8]) -> io::Result<()> {
        self.temporary.file().write_all(contents)?;
        self.temporary.commit(&self.name)
    }
}
