//! Making and removing folders and files. [`transfer`] moves them, and `copy` copies them.

#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "only WebDAV needs some of this"))]

#[cfg(feature = "http")]
mod copy;
mod note;
mod transfer;
mod trash;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::fs::{self as at, AtFlags, Mode, Stat};
use rustix::io::Errno;

pub(super) use self::note::NOTES;
pub(in crate::files) use self::transfer::{Replace, Transfer};
pub(super) use self::trash::Trash;
use super::locks::Access;
use super::place::{LastLink, Place};
use super::retry::Retry;
use super::{Condition, Description, Name, Store};
use crate::fs::Temporary;
use crate::fs::confined::{self, DIRECTORY};

/// What is done if the folder that something would go in is missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::files) enum Parents {
    Make,
    Require,
}

/// How much of a folder a request is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::files) enum Reach {
    /// The folder alone. To be moved or removed, it must be empty.
    Itself,
    Everything,
}

impl Store {
    /// If something has the name already, it changes nothing, and describes that.
    pub(in crate::files) async fn make_folder(
        &self,
        name: &Name,
        mode: Mode,
        parents: Parents,
        condition: &Condition,
    ) -> io::Result<Option<Description>> {
        // A file that has the name is described, even if the name ends in a slash.
        let name = Name::found(&**name);
        // A reservation is of all that is beneath the name, so none is made for a folder that is there.
        let (guard, place) = self.look(&name, LastLink::Keep).await?;
        let (folder, found) = if place.stat.is_some() {
            self.check(condition, &place)?;
            drop(guard);
            (place.folder, place.stat)
        } else {
            drop(guard);
            self.add_folder(&name, mode, parents, condition).await?
        };
        // A client takes "it exists" as success too, so that is made durable as well.
        self.sync_new_entry(folder)?;
        Ok(found.as_ref().map(Description::of))
    }

    /// Gives the folder that it is in, and what had the name.
    async fn add_folder(
        &self,
        name: &Name,
        mode: Mode,
        parents: Parents,
        condition: &Condition,
    ) -> io::Result<(Arc<OwnedFd>, Option<Stat>)> {
        let (reservation, [place]) = self.reserve([(name, Access::Write)]).await;
        let (place, mut retry) = (place?, Retry::new(self, 0));
        check_parents(&place, parents)?;
        self.check(condition, &place)?;
        if place.stat.is_some() {
            return Ok((place.folder, place.stat));
        }
        loop {
            let published = reservation.publish().await;
            let made = self.make_folders_for(&place).and_then(|folder| {
                match at::mkdirat(&folder, place.name.last(), mode) {
                    // Another program has just made it.
                    Err(Errno::EXIST) if !place.is_link => Ok(folder),
                    made => Ok(made.map(|()| folder)?),
                }
            });
            drop(published);
            match made {
                Ok(folder) => return Ok((folder, None)),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    /// Removes a file, a link or a folder.
    pub(in crate::files) async fn remove(
        &self,
        name: &Name,
        reach: Reach,
        condition: &Condition,
    ) -> io::Result<()> {
        let (reservation, [place]) = self.reserve([(name, Access::Write)]).await;
        let place = self.check_source(place, condition)?;
        if place.is_folder() {
            self.check_removable(&place)?;
            self.check_reach(&place, reach, condition)?;
        }
        let (folder, last) = (&place.folder, place.name.last());
        let published = reservation.publish().await;
        let aside = if place.is_folder() {
            Box::pin(self.take_folder_away(&place)).await?
        } else {
            at::unlinkat(folder, last, AtFlags::empty())?;
            None
        };
        self.count_removal(&place.name);
        drop((published, reservation));
        // Were the tree cleared before this, a power cut could bring back a part of it.
        self.sync_folder(folder)?;
        if let Some(aside) = aside {
            self.trash.add(folder.clone(), place.name.with_file_name(aside));
            Box::pin(self.limit_trash()).await;
        }
        Ok(())
    }

    /// Removes a folder if it is empty. Otherwise it gives it a temporary name, and returns that.
    async fn take_folder_away(
        &self,
        Place { name, folder, .. }: &Place,
    ) -> io::Result<Option<String>> {
        if self.displacing_folder(|| at::unlinkat(folder, name.last(), AtFlags::REMOVEDIR)).is_ok()
        {
            return Ok(None);
        }
        let aside = Temporary::random_name();
        match self.displacing_folder(|| at::renameat(folder, name.last(), folder, &aside)) {
            // The disk is too full even for that name. Clients wait while the folder is cleared where it is.
            Err(Errno::NOSPC | Errno::DQUOT) => {
                self.clear(folder.as_fd(), name.last()).await.map(|()| None)
            }
            renamed => Ok(renamed.map(|()| Some(aside))?),
        }
    }

    /// For a name that something must have.
    fn check_source(&self, place: io::Result<Place>, condition: &Condition) -> io::Result<Place> {
        let place = match place {
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                condition.check_absent()?;
                return Err(Errno::NOENT.into());
            }
            place => place?,
        };
        self.check(condition, &place)?;
        if place.is_taken() { Ok(place) } else { Err(Errno::NOENT.into()) }
    }

    /// Fails if a folder's contents are protected. A rename would take them out of sight all the same.
    fn check_removable(&self, place: &Place) -> io::Result<()> {
        self.secrets.check_none_in(&place.name)?;
        let access = at::Access::WRITE_OK | at::Access::EXEC_OK;
        match at::accessat(&place.folder, place.name.last(), access, AtFlags::empty()) {
            Err(error) if !self.is_empty(&place.name)? => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Fails if a folder holds more than the request is for.
    fn check_reach(&self, place: &Place, reach: Reach, condition: &Condition) -> io::Result<()> {
        // A folder's date says nothing of the files in it.
        let is_shallow = reach == Reach::Itself || condition.unchanged_since.is_some();
        if is_shallow && !self.is_empty(&place.name)? {
            return Err(Errno::NOTEMPTY.into());
        }
        Ok(())
    }

    /// Temporary files do not count.
    fn is_empty(&self, folder: &Name) -> io::Result<bool> {
        for entry in at::Dir::new(confined::open(self.root(), folder, DIRECTORY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." && !confined::is_temporary(name) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Its error is not `NotFound`, which is kept for a missing source.
fn check_parents(place: &Place, parents: Parents) -> io::Result<()> {
    if parents == Parents::Require && place.missing > 0 {
        let why = "the folder that it would go in does not exist";
        return Err(io::Error::new(ErrorKind::NotADirectory, why));
    }
    Ok(())
}
