//! Opening a file, or finding out about one. Either counts as a use.

use std::fs::File;
use std::io;
use std::time::Duration;

use rustix::fs::{self as at, OFlags, Stat};
use rustix::io::Errno;

use super::dates::{self, Seconds};
use super::description::is_file_or_folder;
use super::place::LastLink;
use super::{Description, Name, Store, integrity, not_a_directory_is_not_found};
use crate::fs::confined;
use crate::sys;

/// What a reader needs.
#[derive(Clone, Copy)]
pub(in crate::files) struct Need {
    /// If not, a file that cannot be opened is still described.
    pub(in crate::files) contents: bool,
    /// The reader keeps copies by their [dates], and cannot tell that a file is damaged.
    pub(in crate::files) for_cache: bool,
}

#[cfg_attr(not(feature = "http"), allow(dead_code, reason = "only HTTP needs all of it"))]
pub(in crate::files) struct Found {
    /// `None` for a folder, and for a file that cannot be opened and is not needed.
    pub(in crate::files) file: Option<File>,
    pub(in crate::files) description: Description,
    /// Its [date](dates), if it is for a cache. It may lie ahead.
    pub(in crate::files) date: Seconds,
    /// The real name.
    pub(super) name: Name,
    /// Since 1970.
    pub(super) inode_changed: Duration,
}

impl Found {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn new(name: Name, file: Option<File>, stat: &Stat) -> Self {
        let description = Description::of(stat);
        Self {
            file: file.filter(|_| !description.is_folder),
            description,
            date: dates::modified(&description),
            name,
            inode_changed: Duration::new(stat.st_ctime as u32 as u64, stat.st_ctime_nsec as u32),
        }
    }

    /// It fails for a folder.
    pub(in crate::files) fn into_file(self) -> io::Result<(File, Description)> {
        Ok((self.file.ok_or(Errno::ISDIR)?, self.description))
    }
}

impl Store {
    /// `WouldBlock` means that the file is [under a lease](crate::fs::lease).
    pub(in crate::files) async fn find(&self, name: &Name, need: Need) -> io::Result<Found> {
        let (_guard, place) =
            self.look(name, LastLink::Follow).await.map_err(not_a_directory_is_not_found)?;
        let mut stat = place.stat.ok_or(Errno::NOENT)?;
        if place.is_folder() {
            return Ok(Found::new(place.name, None, &stat));
        }
        let file = match confined::open_file(self.root(), &place.name, OFlags::RDONLY) {
            Ok(file) => {
                stat = at::fstat(&file)?;
                Some(file)
            }
            Err(error) if need.contents => return Err(error),
            Err(_) => None,
        };
        let mut found = Found::new(place.name, file, &stat);
        if need.for_cache {
            found.date = self.date(&found.name, &found.description)?;
        }
        self.hand_out(found, need)
    }

    /// The same, if the name has no link in it and all of it is in the kernel's cache. It does not block.
    pub(in crate::files) fn find_cached(&self, name: &Name, need: Need) -> Option<Found> {
        let _guard = self.order.try_look(name)?;
        let open = |flags| {
            let opened = sys::open_without_links(self.root(), name, flags, true)?;
            Some((at::fstat(&opened).ok().filter(is_file_or_folder)?, opened))
        };
        // It looks first, because opening a FIFO wakes its writer, and opening a device may do anything.
        let (stat, _) = open(sys::OPEN_TO_INSPECT)?;
        if Description::of(&stat).is_folder {
            return Some(Found::new(name.clone(), None, &stat));
        }
        let (stat, file) = open(OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        if name.ends_in_slash() || self.secrets.contains(name, Some(&stat)) {
            return None;
        }
        let mut found = Found::new(name.clone(), Some(file.into()), &stat);
        if need.for_cache {
            found.date = self.cached_date(name, found.file.as_ref()?, &found.description)?;
        }
        self.hand_out(found, need).ok()
    }

    /// Call with the name locked.
    fn hand_out(&self, found: Found, need: Need) -> io::Result<Found> {
        if need.for_cache {
            if self.integrity.is_damaged(found.description.version) {
                return Err(integrity::damaged());
            }
            self.dates.give(&found.name, found.date);
        }
        self.used(&found.name);
        Ok(found)
    }
}
