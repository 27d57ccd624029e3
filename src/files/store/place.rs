//! Where a name leads, once its symbolic links are followed.
//!
//! Links give one file several names. Locks and the bound go by the real one, which has no link in it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self as at, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;

use super::description::{is_file_or_folder, kind};
use super::{Name, Store};
use crate::fs::confined::{self, DIRECTORY};
use crate::sys;

/// As Linux has it.
const MOST_LINKS: usize = 40;

pub(super) struct Place {
    /// The real name.
    pub(super) name: Name,
    /// The folder that it is in or, if that is missing, the nearest one above.
    pub(super) folder: Arc<OwnedFd>,
    /// How many folders are missing between that one and the name.
    pub(super) missing: usize,
    /// What a reader finds there.
    pub(super) stat: Option<Stat>,
    /// Whether the name is a link's own.
    pub(super) is_link: bool,
}

/// What a name stands for, if its last part is a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastLink {
    /// What the link leads to, as for reading. The place's folder can then not be synced.
    Follow,
    /// The link itself, as for replacing.
    Keep,
}

impl Place {
    pub(super) fn is_taken(&self) -> bool {
        self.is_link || self.stat.is_some()
    }

    /// Whether a folder itself is there, and not a link to one.
    pub(super) fn is_folder(&self) -> bool {
        !self.is_link && self.leads_to_folder()
    }

    pub(super) fn leads_to_folder(&self) -> bool {
        self.stat.is_some_and(|stat| kind(&stat) == FileType::Directory)
    }

    /// The highest name that changes if something is put here.
    pub(super) fn top(&self) -> Name {
        if self.missing == 0 {
            return self.name.clone();
        }
        Name::found(self.name.ancestors().nth(self.missing).unwrap_or(&self.name))
    }
}

impl Store {
    /// It fails for what no client may touch: a link that leads out, a special file or a secret.
    ///
    /// `through` gets each link that it meets, and each name that it looks at after one. Its outcome depends on
    /// those, even if it fails.
    pub(super) fn resolve(
        &self,
        name: &Name,
        last_link: LastLink,
        through: &mut Vec<Name>,
    ) -> io::Result<Place> {
        let flags = match last_link {
            LastLink::Follow => sys::OPEN_TO_INSPECT | OFlags::DIRECTORY,
            LastLink::Keep => DIRECTORY,
        };
        let mut place = match self.resolve_at_once(name, flags) {
            Some(place) => place,
            None => self.walk(name, last_link, flags, through)?,
        };
        if place.is_link {
            match self.walk(&place.name, LastLink::Follow, flags, through) {
                Ok(target) => place.stat = target.stat,
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
                Err(error) => return Err(error),
            }
        }
        self.secrets.check(&place.name, place.stat.as_ref())?;
        match place.stat {
            Some(stat) if !is_file_or_folder(&stat) => Err(confined::not_regular()),
            Some(_) if name.ends_in_slash() && !place.leads_to_folder() => {
                Err(Errno::NOTDIR.into())
            }
            _ => Ok(place),
        }
    }

    /// The usual case: the folder is there, and the name has no link in it.
    fn resolve_at_once(&self, name: &Name, flags: OFlags) -> Option<Place> {
        let folder = Arc::new(sys::open_without_links(self.root(), name.folder(), flags, false)?);
        let stat = match at::statat(&folder, name.last(), AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) if kind(&stat) != FileType::Symlink => Some(stat),
            Err(Errno::NOENT) => None,
            _ => return None,
        };
        let name = name.clone();
        Some(Place { name, folder, missing: 0, stat, is_link: false })
    }

    /// Looks at each part in turn.
    fn walk(
        &self,
        name: &Name,
        last_link: LastLink,
        flags: OFlags,
        through: &mut Vec<Name>,
    ) -> io::Result<Place> {
        let (mut real, mut rest) = (PathBuf::from("."), name.to_path_buf());
        let (mut links, mut missing) = (0, 0);
        let stat = loop {
            let mut parts = rest.components();
            let (part, mut after) = (parts.next(), parts.as_path().to_owned());
            match part {
                None => break self.entry(&real)?,
                Some(Component::CurDir) => {}
                Some(Component::ParentDir) if real != Path::new(".") => _ = real.pop(),
                Some(Component::Normal(part)) => {
                    real.push(part);
                    if links > 0 {
                        through.push(Name::found(&*real));
                    }
                    let is_last = after.as_os_str().is_empty();
                    let Some(stat) = self.entry(&real)? else {
                        missing = after.iter().count();
                        real.extend(&after);
                        break None;
                    };
                    if kind(&stat) == FileType::Symlink
                        && (!is_last || last_link == LastLink::Follow)
                    {
                        links += 1;
                        through.push(Name::found(&*real));
                        let target = at::readlinkat(self.root(), &real, Vec::new())?;
                        after = Path::new(OsStr::from_bytes(target.as_bytes())).join(after);
                        real.pop();
                    } else if is_last {
                        break Some(stat);
                    } else if kind(&stat) != FileType::Directory {
                        return Err(Errno::NOTDIR.into());
                    }
                }
                Some(_) => return Err(confined::leads_out()),
            }
            if links > MOST_LINKS {
                return Err(Errno::LOOP.into());
            }
            rest = after;
        };
        // A link may hold what no client's name can.
        let name = Name::found(if links == 0 { real } else { confined::confine(&real)? });
        let nearest = name.folder().ancestors().nth(missing).unwrap_or(Path::new("."));
        let folder = Arc::new(confined::open(self.root(), nearest, flags)?);
        let is_link = stat.is_some_and(|stat| kind(&stat) == FileType::Symlink);
        Ok(Place { name, folder, missing, stat: stat.filter(|_| !is_link), is_link })
    }

    /// What has the real name `path`, if anything.
    pub(super) fn entry(&self, path: &Path) -> io::Result<Option<Stat>> {
        match at::statat(self.root(), path, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// The folder that `place` is in, which is made if it is missing.
    pub(super) fn make_folders_for(&self, place: &Place) -> io::Result<Arc<OwnedFd>> {
        self.extent.note(&place.name);
        match place.missing {
            0 => Ok(place.folder.clone()),
            _ => confined::open_or_make(self.root(), place.name.folder()).map(Arc::new),
        }
    }
}
