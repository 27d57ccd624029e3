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
    let old = old.filter(|old| FileType::from_raw_mode(old.st_mode) == FileType::RegularFile);
    let kept = old.map(|old| Mode::from_raw_mode(old.st_mode & 0o777));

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
