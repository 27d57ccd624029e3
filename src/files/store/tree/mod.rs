//! Making, moving, copying and removing folders.
//!
//! Each name in a tree is opened from the root, so the work never follows a folder that is moved.

#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "only WebDAV needs some of this"))]

#[cfg(feature = "http")]
mod copy;
mod job;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self as at, AtFlags, FileType, Mode, Stat};
use rustix::io::Errno;

#[cfg(feature = "http")]
pub(in crate::files) use self::copy::Copying;
pub(in crate::files) use self::job::TreeJob;
use self::job::pause;
use super::{Name, Store, not_a_directory_is_not_found};
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::{DirEntry, Temporary, listing};
use crate::sys;

const OVERLAP: &str = "the source and the destination are the same, or one holds the other";

/// What a move or a copy may replace.
#[derive(Clone, Copy, PartialEq)]
enum Replace {
    Nothing,
    /// A file, and only with a file.
    File,
    Anything,
}

impl TreeJob {
    pub(in crate::files) fn remove(store: Arc<Store>, name: Name) -> Self {
        Self::new(async move { store.remove_tree(&name).await.map(|()| true) })
    }

    /// The folder that `to` is in must exist.
    pub(in crate::files) fn rename(
        store: Arc<Store>,
        from: Name,
        to: Name,
        overwrite: bool,
    ) -> Self {
        let replace = if overwrite { Replace::Anything } else { Replace::Nothing };
        Self::new(async move { store.rename(&from, &to, replace).await })
    }

    /// Makes the folders that `to` lacks, and never removes one: only a file replaces a file.
    pub(in crate::files) fn place(
        store: Arc<Store>,
        from: Name,
        to: Name,
        overwrite: bool,
    ) -> Self {
        Self::new(async move {
            // No folder is made for a move that is sure to fail.
            store.source_entry(&from)?;
            if to.starts_with(&*from) {
                return Err(denied(OVERLAP));
            }
            store.add_entry(&to, |_| Ok(()))?;
            store.rename(&from, &to, if overwrite { Replace::File } else { Replace::Nothing }).await
        })
    }
}

impl Store {
    /// Makes one folder, in a folder that exists.
    pub(in crate::files) fn make_directory(&self, name: &Name) -> io::Result<()> {
        self.destination_folder(name)?;
        self.add_directory(name, Mode::from_raw_mode(0o777))
    }

    /// Makes a folder with `mode`, and its parents, unless they are there.
    pub(in crate::files) fn make_directories(&self, name: &Name, mode: Mode) -> io::Result<()> {
        if name.file_name().is_none() {
            return Ok(());
        }
        match self.add_directory(name, mode) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                confined::open(self.root(), name, DIRECTORY).map(drop)
            }
            made => made,
        }
    }

    fn add_directory(&self, name: &Name, mode: Mode) -> io::Result<()> {
        let (parent, made) =
            self.add_entry(name, |parent| match at::mkdirat(parent, name.last(), mode) {
                Err(Errno::EXIST) => Ok(Err(Errno::EXIST)),
                made => Ok(Ok(made?)),
            })?;
        // A client takes "it exists" as success too, so that is made durable as well.
        self.sync_new_entry(&parent)?;
        Ok(made?)
    }

    /// Calls `add` with the folder that `name` is in, which eviction may have removed, and gives it.
    fn add_entry<T>(
        &self,
        name: &Name,
        add: impl Fn(&OwnedFd) -> io::Result<T>,
    ) -> io::Result<(OwnedFd, T)> {
        self.despite_pruning(|| {
            let parent = confined::open_or_make(self.root(), name.directory(), &mut 0)?;
            add(&parent).map(|added| (parent, added))
        })
    }

    fn sync_new_entry(&self, parent: &OwnedFd) -> io::Result<()> {
        self.durability.as_ref().map_or(Ok(()), |it| it.sync_with_ancestors(parent.as_fd()))
    }

    fn sync_removal(&self, parent: &OwnedFd) -> io::Result<()> {
        self.durability.as_ref().map_or(Ok(()), |it| it.sync(parent.as_fd()).map(drop))
    }

    /// The folder that `name` is in, and the kind of its entry there.
    fn source_entry(&self, name: &Name) -> io::Result<(OwnedFd, FileType)> {
        let (parent, _) =
            confined::open_parent(self.root(), name).map_err(not_a_directory_is_not_found)?;
        let kind = self.existing_entry(parent.as_fd(), name)?.ok_or(Errno::NOENT)?;
        Ok((parent, kind))
    }

    /// Its error is not `NotFound`, which is kept for a missing source.
    fn destination_folder(&self, name: &Name) -> io::Result<OwnedFd> {
        confined::open(self.root(), name.directory(), DIRECTORY).map_err(|error| {
            let missing = "the folder that it would go in does not exist";
            match error.kind() {
                ErrorKind::NotFound => io::Error::new(ErrorKind::NotADirectory, missing),
                _ => error,
            }
        })
    }

    /// A folder's entries, or none if it has gone.
    fn entries(&self, folder: &Path) -> io::Result<Vec<DirEntry>> {
        let opened = confined::open(self.root(), folder, DIRECTORY);
        unless_gone(opened.and_then(listing::list))
    }

    async fn remove_tree(&self, name: &Name) -> io::Result<()> {
        let (parent, kind) = self.source_entry(name)?;
        if kind != FileType::Directory {
            return self.delete(name);
        }
        self.remove_folder(name).await?;
        // Once the top of the tree is gone from the disk, all of it is.
        self.sync_removal(&parent)
    }

    /// Removes all that it can, and then gives the first error.
    async fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        fits(folder)?;
        let mut outcome = Ok(());
        for entry in self.entries(folder)? {
            let path = folder.join(entry.file_name());
            let removed = match entry.is_dir() {
                true => Box::pin(self.remove_folder(&path)).await,
                false => unless_gone(self.remove_leaf(&path, &entry)),
            };
            outcome = outcome.and(removed);
            pause().await;
        }
        outcome?;
        let parent = confined::open_parent(self.root(), folder);
        unless_gone(parent.and_then(|(parent, last)| self.remove_directory(parent.as_fd(), last)))
    }

    /// A link is removed, not followed. An upload under way keeps its file, and so its folder.
    fn remove_leaf(&self, path: &Path, entry: &DirEntry) -> io::Result<()> {
        let (parent, last) = confined::open_parent(self.root(), path)?;
        if confined::is_temporary(last) {
            let _ = Temporary::remove_if_abandoned(parent.as_fd(), last);
        } else if entry.is_file() || entry.is_symlink() {
            at::unlinkat(parent, last, AtFlags::empty())?;
            self.removed(path);
        } else {
            return Err(denied("the folder holds a FIFO, a socket or a device"));
        }
        Ok(())
    }

    async fn rename(&self, from: &Name, to: &Name, replace: Replace) -> io::Result<bool> {
        let (old_parent, kind) = self.source_entry(from)?;
        if kind == FileType::Symlink {
            return Err(denied("a symbolic link cannot be moved: it would lead somewhere else"));
        }
        // Checked now, since the rename itself would fail after its way had been cleared.
        if at::fstat(&old_parent)?.st_dev != at::fstat(self.destination_folder(to)?)?.st_dev {
            return Err(denied("the destination is on another file system"));
        }
        let is_folder = kind == FileType::Directory;
        if is_folder {
            self.check_room_for_names(from, to).await?;
        }
        let replaced = self.clear_way(from, is_folder, to, replace).await?;
        let (new_parent, ()) = self.add_entry(to, |new_parent| {
            let (old_parent, new_parent) = (old_parent.as_fd(), new_parent.as_fd());
            self.moving(from, to, || match replace != Replace::Nothing {
                true => Ok(at::renameat(old_parent, from.last(), new_parent, to.last())?),
                false => Ok(sys::rename_between_unless_taken(
                    old_parent,
                    from.last(),
                    new_parent,
                    to.last(),
                )?),
            })
        })?;
        self.sync_new_entry(&new_parent)?;
        self.sync_removal(&old_parent).map(|()| replaced)
    }

    /// Fails if something in `from` would be out of every request's reach in `to`.
    async fn check_room_for_names(&self, from: &Path, to: &Path) -> io::Result<()> {
        if to.as_os_str().len() <= from.as_os_str().len()
            && to.iter().count() <= from.iter().count()
        {
            return Ok(());
        }
        for entry in self.entries(from)? {
            let (from, to) = (from.join(entry.file_name()), to.join(entry.file_name()));
            if !confined::is_temporary(entry.file_name()) {
                fits(&to)?;
            }
            if entry.is_dir() {
                Box::pin(self.check_room_for_names(&from, &to)).await?;
            }
            pause().await;
        }
        Ok(())
    }

    /// Readies `to` for what `from` holds, and says whether something was there. A file that a file
    /// will replace is left, so that readers find one or the other.
    async fn clear_way(
        &self,
        from: &Name,
        is_folder: bool,
        to: &Name,
        replace: Replace,
    ) -> io::Result<bool> {
        let parent = self.destination_folder(to)?;
        let existing = self.existing_entry(parent.as_fd(), to)?;
        // Links can give a folder several names, so the folders themselves are compared too.
        let overlap = from.starts_with(&**to)
            || self.is_within(to.directory(), from)?
            || existing == Some(FileType::Directory)
                && self.is_within(if is_folder { from } else { from.directory() }, to)?
            || from.last() == to.last()
                && self.identify(from.directory())? == identity(at::fstat(&parent)?);
        if overlap {
            return Err(denied(OVERLAP));
        }
        match existing {
            Some(_) if replace == Replace::Nothing => return Err(Errno::EXIST.into()),
            Some(kind) if is_folder || kind == FileType::Directory => {
                if replace == Replace::File {
                    return Err(Errno::EXIST.into());
                }
                unless_gone(self.remove_tree(to).await)?
            }
            _ => {}
        }
        Ok(existing.is_some())
    }

    /// Whether `folder` is `outer`, or is really beneath it.
    fn is_within(&self, folder: &Path, outer: &Path) -> io::Result<bool> {
        let (outer, root) = (self.identify(outer)?, identity(at::fstat(self.root())?));
        let (mut folder, mut below) = (confined::open(self.root(), folder, DIRECTORY)?, None);
        loop {
            let here = identity(at::fstat(&folder)?);
            // The last test is for a folder that has been moved out: `/` is its own parent.
            if here == outer || here == root || below.replace(here) == Some(here) {
                return Ok(here == outer);
            }
            folder = at::openat(&folder, "..", DIRECTORY, Mode::empty())?;
        }
    }

    fn identify(&self, path: &Path) -> io::Result<(u64, u64)> {
        Ok(identity(at::fstat(confined::open(self.root(), path, sys::OPEN_TO_INSPECT)?)?))
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn identity(stat: Stat) -> (u64, u64) {
    (stat.st_dev as u64, stat.st_ino as u64)
}

/// Fails if a path is past the limits of a name, which also bounds each recursion here.
fn fits(path: &Path) -> io::Result<()> {
    Name::parse(path.to_string_lossy().trim_start_matches("./")).map(drop)
}

/// Another request, or eviction, may remove any part of a tree first.
fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(
        |error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) },
    )
}

fn denied(why: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why)
}
