//! Replacing a file so that no reader, and no crash, finds it half written.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{self as at, AtFlags, FileType, Mode, OFlags};

/// Temporary names are not made from the final one, which may already be as long as a name can be.
pub(super) const TEMPORARY_PREFIX: &str = ".overspill-tmp-";
/// Before the umask.
pub(super) const FILE_MODE: Mode = Mode::from_raw_mode(0o666);

/// A path's directory and last name.
pub(super) fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    let nameless =
        || io::Error::new(io::ErrorKind::InvalidInput, "the path does not end in a name");
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    Ok((parent.unwrap_or(Path::new(".")), path.file_name().ok_or_else(nameless)?))
}

/// Blocks. On an error before the rename, the old file is untouched and nothing is left behind.
pub(super) fn durably(directory: BorrowedFd<'_>, name: &OsStr, contents: &[u8]) -> io::Result<()> {
    let old = at::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    let kept = match old.map(|old| (FileType::from_raw_mode(old.st_mode), old.st_mode)) {
        Some((FileType::RegularFile, mode)) => Some(Mode::from_raw_mode(mode & 0o777)),
        // The rename refuses a directory, with a better error.
        None | Some((FileType::Symlink | FileType::Directory, _)) => None,
        Some(_) => return Err(super::dir::denied("it is not a regular file")),
    };

    let temporary = format!("{TEMPORARY_PREFIX}{:016x}", RandomState::new().hash_one(name));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(at::openat(directory, &temporary, flags, kept.unwrap_or(FILE_MODE))?);
    let mut fill = || -> io::Result<()> {
        // The umask has had its say in the open, and the old file's mode overrules it.
        kept.map_or(Ok(()), |mode| at::fchmod(&file, mode))?;
        file.write_all(contents)?;
        file.sync_all()?;
        Ok(at::renameat(directory, &temporary, directory, name)?)
    };
    fill().inspect_err(|_| _ = at::unlinkat(directory, &temporary, AtFlags::empty()))?;
    Ok(at::fsync(directory)?)
}
