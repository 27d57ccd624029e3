//! Moving a file or a folder, and what copying has in common with that.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self as at, AtFlags};
use rustix::io::Errno;

use super::note::Note;
use super::{Parents, Reach, check_parents};
use crate::files::store::locks::Access;
use crate::files::store::order::Reservation;
use crate::files::store::place::Place;
use crate::files::store::retry::Retry;
use crate::files::store::{Condition, Name, Store, Stored, denied, name};
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::{DirEntry, listing};
use crate::sys;
use crate::task::yield_now;

/// A move or a copy.
pub(in crate::files) struct Transfer {
    pub(in crate::files) from: Name,
    pub(in crate::files) to: Name,
    /// On the source.
    pub(in crate::files) condition: Condition,
    pub(in crate::files) reach: Reach,
    pub(in crate::files) replace: Replace,
    pub(in crate::files) parents: Parents,
}

/// What a move or a copy may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::files) enum Replace {
    Nothing,
    /// A file, and only with a file.
    File,
    Anything,
}

/// What is about to take a name.
pub(super) struct Newcomer<'a> {
    /// Where it is now.
    pub(super) path: &'a Path,
    pub(super) is_folder: bool,
}

impl Store {
    pub(in crate::files) async fn rename(&self, transfer: &Transfer) -> io::Result<Stored> {
        let (reservation, from, to) = self.begin_transfer(transfer, Access::Write).await?;
        if from.is_link {
            return Err(denied("a symbolic link cannot be moved: it would lead somewhere else"));
        }
        if at::fstat(&from.folder)?.st_dev != at::fstat(&to.folder)?.st_dev {
            return Err(denied("the destination is on another file system"));
        }
        if from.is_folder() {
            self.secrets.check_none_in(&from.name)?;
            self.check_reach(&from, transfer.reach, &transfer.condition)?;
            self.check_names_fit(&from.name, &to.name).await?;
        }
        let newcomer = Newcomer { path: &from.name, is_folder: from.is_folder() };
        let count = || self.count_move(&from.name, &to.name);
        let (folder, ()) =
            self.install(&reservation, newcomer, &to, transfer.replace, count).await?;
        drop(reservation);
        self.sync_new_entry(folder)?;
        self.sync_folder(&from.folder)?;
        self.limit_trash().await;
        Ok(Stored { replaced: to.is_taken(), ..Stored::default() })
    }

    /// Reserves both names, the source for `access`, and makes the checks that every transfer needs.
    pub(super) async fn begin_transfer(
        &self,
        transfer: &Transfer,
        access: Access,
    ) -> io::Result<(Reservation<'_>, Place, Place)> {
        let names = [(&transfer.from, access), (&transfer.to, Access::Write)];
        let (reservation, [from, to]) = self.reserve(names).await;
        let (from, to) = (self.check_source(from, &transfer.condition)?, to?);
        check_parents(&to, transfer.parents)?;
        if from.name.holds(&to.name) || to.name.holds(&from.name) {
            return Err(denied(
                "the source and the destination are the same, or one holds the other",
            ));
        }
        if transfer.to.ends_in_slash() && !from.leads_to_folder() {
            let why = "the source is a file, and the destination ends as a folder's name does";
            return Err(io::Error::new(ErrorKind::IsADirectory, why));
        }
        let may_replace = match transfer.replace {
            Replace::Nothing => false,
            Replace::File => !from.is_folder() && !to.is_folder(),
            Replace::Anything => true,
        };
        if to.is_taken() && !may_replace {
            return Err(Errno::EXIST.into());
        }
        if to.is_folder() {
            self.check_removable(&to)?;
        }
        Ok((reservation, from, to))
    }

    /// Gives `newcomer` the name `to`, in place of what has it, and has `count` tell the bound. If that fails,
    /// nothing is lost. Returns the name's folder, to be synced.
    pub(super) async fn install<T>(
        &self,
        reservation: &Reservation<'_>,
        newcomer: Newcomer<'_>,
        to: &Place,
        replace: Replace,
        count: impl FnOnce() -> T,
    ) -> io::Result<(Arc<OwnedFd>, T)> {
        // One rename can only put a file over a file.
        let is_in_the_way = to.is_taken() && (newcomer.is_folder || to.is_folder());
        let mut note = None;
        if is_in_the_way {
            note = Some(self.write_note(Some(&to.name)).await?);
        }
        let mut retry = Retry::new(self, 0);
        let (folder, counted) = loop {
            let published = reservation.publish().await;
            match self.swap_in(&newcomer, to, replace, &mut note) {
                Ok(folder) => break (folder, count()),
                // With no note, there is no way to put anything aside again.
                Err(error) if is_in_the_way && note.is_none() => return Err(error),
                Err(error) => {
                    drop(published);
                    retry.after(error).await?;
                }
            }
        };
        if let Some(note) = note {
            // The name is still reserved, so no later change to it can be undone by this note.
            let aside = to.name.with_file_name(note.name());
            self.sync_folder(&folder)?;
            note.remove()?;
            if to.is_folder() {
                self.trash.add(folder.clone(), aside);
            } else {
                at::unlinkat(&folder, aside.file_name().unwrap_or_default(), AtFlags::empty())?;
            }
        }
        Ok((folder, counted))
    }

    /// The renames. If there is a note, what has the name is put aside first.
    fn swap_in(
        &self,
        newcomer: &Newcomer<'_>,
        to: &Place,
        replace: Replace,
        note: &mut Option<Note<'_>>,
    ) -> io::Result<Arc<OwnedFd>> {
        let (folder, last) = (self.make_folders_for(to)?, to.name.last());
        if let Ok(opened) = self.open_for_stamp(newcomer.path) {
            self.dates.stamp_arrival(opened, &to.name, newcomer.is_folder);
        }
        let bring = || {
            // Looked up only now: where case is ignored, putting `A` aside takes `a` with it.
            let (old_folder, old_name) = confined::open_parent(self.root(), newcomer.path)?;
            let bring = || rename(old_folder.as_fd(), old_name, folder.as_fd(), last, replace);
            if newcomer.is_folder { self.displacing_folder(bring) } else { bring() }
        };
        let Some(aside) = note.as_ref().map(Note::name) else { return bring().map(|()| folder) };
        self.displacing_folder(|| at::renameat(&folder, last, &folder, aside))?;
        if let Err(error) = bring() {
            if at::renameat(&folder, aside, &folder, last).is_err()
                && let Some(note) = note.take()
            {
                note.leave();
            }
            return Err(error);
        }
        Ok(folder)
    }

    /// Fails if something in `from` would be out of every request's reach in `to`.
    async fn check_names_fit(&self, from: &Path, to: &Path) -> io::Result<()> {
        if self.extent.allows_move(from, to) {
            return Ok(());
        }
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in self.entries(&from.join(&folder))? {
                let inner = folder.join(entry.file_name());
                let moved = to.join(&inner);
                name::check_reach(&moved)?;
                self.extent.note(&moved);
                if entry.is_dir() {
                    folders.push(inner);
                }
            }
            yield_now().await;
        }
        Ok(())
    }

    /// A folder's entries, without the temporary ones.
    pub(super) fn entries(&self, folder: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = listing::list(confined::open(self.root(), folder, DIRECTORY)?)?;
        entries.retain(|entry| !confined::is_temporary(entry.file_name()));
        Ok(entries)
    }
}

/// With `Replace::Nothing`, it also spares what another program has just put there.
fn rename(
    old_folder: BorrowedFd<'_>,
    old_name: &OsStr,
    folder: BorrowedFd<'_>,
    name: &OsStr,
    replace: Replace,
) -> io::Result<()> {
    Ok(match replace {
        Replace::Nothing => sys::rename_between_unless_taken(old_folder, old_name, folder, name),
        _ => at::renameat(old_folder, old_name, folder, name),
    }?)
}
