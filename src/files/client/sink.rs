//! Where a download is written. Its calls block.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::files::disk::BlockingDrop;
use crate::files::{digest, mode};
use crate::fs::{Temporary, confined};

pub(super) enum Sink {
    /// It takes this name once it is whole.
    File(Temporary, OsString),
    /// A device, a pipe or the caller's writer, which cannot be replaced.
    Stream(Box<dyn Write + Send>),
}

/// How a download's file begins.
pub(super) enum Start {
    /// Empty, and removed if the download is cut.
    Temporary,
    /// Empty, and kept if the download is cut.
    Part,
    /// With this much of the part that an earlier download left.
    Resume(Temporary, u64),
}

impl Sink {
    /// What an interrupted download to `path` left, unless another is using it.
    pub(super) fn find_part(path: &Path) -> Option<Temporary> {
        open_part(&resolve(path).ok()?, None).ok()
    }

    /// A new file gets `wanted`, under the umask. One that replaces another gets that one's
    /// permissions, and the executable bits of `wanted` besides.
    pub(super) fn open(path: &Path, start: Start, wanted: u32) -> io::Result<Self> {
        let path = resolve(path)?;
        let old = fs::metadata(&path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(Self::Stream(Box::new(File::options().write(true).open(path)?)));
        }
        let mut exact = old.map(|old| mode::with_execution(old.mode(), wanted));
        let mode = mode::to_system(exact.unwrap_or(wanted));
        let create = || Temporary::create(confined::open_anywhere(split(&path)?.0)?, mode);
        let temporary = match start {
            Start::Temporary => create()?,
            // If another download has the part, this one does without.
            Start::Part => match open_part(&path, Some(mode)) {
                Ok(part) => part.truncate(0).map(|()| part)?,
                Err(_) => create()?,
            },
            Start::Resume(part, len) => {
                exact = exact.or(Some(mode::of_resumed(part.file().metadata()?.mode(), wanted)));
                part.truncate(len).map(|()| part)?
            }
        };
        if let Some(exact) = exact {
            temporary.file().set_permissions(Permissions::from_mode(exact))?;
        }
        Ok(Self::File(temporary, split(&path)?.1.to_owned()))
    }

    pub(super) fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        match self {
            Self::File(temporary, _) => temporary.file().write_all(chunk),
            Self::Stream(stream) => stream.write_all(chunk),
        }
    }

    /// Leaves no part when it is dropped.
    pub(super) fn discard(&mut self) {
        if let Self::File(temporary, _) = self {
            temporary.discard();
        }
    }

    pub(super) fn finish(self) -> io::Result<()> {
        match self {
            Self::File(temporary, name) => temporary.commit(&name),
            Self::Stream(mut stream) => stream.flush(),
        }
    }
}

impl BlockingDrop for Sink {
    fn drop_would_block(&self) -> bool {
        !matches!(self, Self::File(temporary, _) if temporary.is_part())
    }
}

/// Follows symbolic links, as `cp` does.
fn resolve(path: &Path) -> io::Result<std::path::PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

fn split(path: &Path) -> io::Result<(&Path, &std::ffi::OsStr)> {
    let nameless =
        || io::Error::new(io::ErrorKind::InvalidInput, "the path does not end in a name");
    path.parent().zip(path.file_name()).ok_or_else(nameless)
}

fn open_part(path: &Path, create: Option<rustix::fs::Mode>) -> io::Result<Temporary> {
    let (directory, name) = split(path)?;
    let name = format!(".overspill-tmp-part-{}", digest::part_name(name));
    Temporary::open_part(confined::open_anywhere(directory)?, name, create)
}
