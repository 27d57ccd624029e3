//! Blocking calls on names that must not lead out of a root directory.

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::{self as at, Mode, OFlags};
use rustix::io::Errno;

use crate::sys;

pub(crate) const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
pub(super) const TEMPORARY_PREFIX: &str = ".overspill-tmp-";
/// A new file's permissions, before the umask.
pub(super) const FILE_MODE: Mode = Mode::from_raw_mode(0o666);

/// Opens a directory, with no confinement.
pub(crate) fn open_anywhere(path: &Path) -> io::Result<OwnedFd> {
    Ok(at::open(path, DIRECTORY, Mode::empty())?)
}

fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

pub(crate) fn is_temporary(name: &OsStr) -> bool {
    name.as_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
}

/// Checks a name's text, without touching the disk. Where its links lead is checked as it is opened.
pub(crate) fn confine(name: &Path) -> io::Result<PathBuf> {
    let mut clean = PathBuf::with_capacity("./".len() + name.as_os_str().len());
    clean.push(".");
    for component in name.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(step) if step.as_bytes().contains(&0) => {
                return Err(denied("a name cannot hold a NUL"));
            }
            Component::Normal(step) if is_temporary(step) => {
                return Err(denied("the name is kept for temporary files"));
            }
            Component::Normal(step) => clean.push(step),
            _ => return Err(denied("a name must be relative, and cannot hold `..`")),
        }
    }
    Ok(clean)
}

pub(crate) fn open(root: BorrowedFd<'_>, name: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let mode = if flags.contains(OFlags::CREATE) { FILE_MODE } else { Mode::empty() };
    sys::open_beneath(root, name, flags | OFlags::CLOEXEC, mode).map_err(|error| match error {
        Errno::XDEV => leads_out(),
        // A socket, which cannot be opened at all.
        Errno::NXIO => not_regular(),
        error => error.into(),
    })
}

/// Opens a directory, and creates it and its parents if they are missing.
pub(crate) fn open_or_make(root: BorrowedFd<'_>, name: &Path) -> io::Result<OwnedFd> {
    let (mut missing, mut opened) = (vec![name], open(root, name, DIRECTORY));
    while opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        && let Some(above) =
            missing.last().filter(|step| step.file_name().is_some()).and_then(|step| step.parent())
    {
        missing.push(above);
        opened = open(root, above, DIRECTORY);
    }
    for step in missing.iter().rev().skip(1) {
        match at::mkdirat(opened?, split(step)?.1, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        opened = open(root, step, DIRECTORY);
    }
    opened
}

pub(crate) fn open_parent<'a>(
    root: BorrowedFd<'_>,
    name: &'a Path,
) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = split(name)?;
    Ok((open(root, parent, DIRECTORY)?, name))
}

/// Opens a regular file. `WouldBlock` means that it is [under a lease](super::lease).
///
/// It looks first, because opening a FIFO wakes its writer, and opening a device may do anything.
/// `O_NONBLOCK` is for one that takes the name in between.
pub(crate) fn open_file(root: BorrowedFd<'_>, name: &Path, flags: OFlags) -> io::Result<fs::File> {
    match open(root, name, sys::OPEN_TO_INSPECT) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && flags.contains(OFlags::CREATE) => {
        }
        found => drop(regular(found?.into())?),
    }
    regular(open(root, name, flags | OFlags::NONBLOCK | OFlags::NOCTTY)?.into())
}

/// Opens a regular file or a directory whose whole path is in the kernel's cache. It does not block.
pub(super) fn open_cached(root: BorrowedFd<'_>, name: &Path, access: OFlags) -> Option<fs::File> {
    let found = sys::open_cached(Some(root), name, sys::OPEN_TO_INSPECT)?;
    let kind = at::FileType::from_raw_mode(at::fstat(found).ok()?.st_mode);
    (kind.is_file() || kind.is_dir()).then(|| sys::open_cached(Some(root), name, access))?
}

pub(crate) fn regular(file: fs::File) -> io::Result<fs::File> {
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(not_regular()),
    }
}

pub(crate) fn leads_out() -> io::Error {
    denied("a symbolic link may lead out of the directory")
}

pub(crate) fn not_regular() -> io::Error {
    denied("it is not a regular file")
}

/// A path's directory and last name.
pub(super) fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    let nameless =
        || io::Error::new(io::ErrorKind::InvalidInput, "the path does not end in a name");
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    Ok((parent.unwrap_or(Path::new(".")), path.file_name().ok_or_else(nameless)?))
}
