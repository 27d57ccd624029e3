use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self as at, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::replace::{self, FILE_MODE, TEMPORARY_PREFIX};
use super::{DirEntry, File, current_pool, failed, listing, read, trip};
use crate::pool::IoPool;
use crate::runtime::budget;
use crate::sys;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const CREATE: OFlags = OFlags::RDWR.union(OFlags::CREATE).union(OFlags::TRUNC);

/// A directory that names cannot lead out of, so they may come from a client.
///
/// A name is a relative path; the empty one is the root. These are refused, as `PermissionDenied`:
/// `..`, an absolute path, a NUL, a symbolic link that leads out, the name of a temporary file, and
/// reading or writing anything but a regular file. On Linux it needs version 5.6; elsewhere it
/// follows no symbolic link at all.
#[derive(Clone, Debug)]
pub struct Dir {
    root: Arc<OwnedFd>,
    pool: IoPool,
}

impl Dir {
    /// Opens a directory, on the runtime's pool.
    pub async fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_on(path, &current_pool()?).await
    }

    /// Opens a directory whose operations, and whose files', run on `pool`.
    pub async fn open_on(path: impl AsRef<Path>, pool: &IoPool) -> io::Result<Self> {
        let root = trip(pool, "open", path.as_ref(), open_anywhere);
        Ok(Self { root: Arc::new(root.await?), pool: pool.clone() })
    }

    /// Reads a whole file.
    pub async fn read(&self, name: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let name = name.as_ref();
        if let Ok(contents) = read::try_cached(|| self.open_cached(name)).await {
            return Ok(contents);
        }
        self.run(&self.pool, "read", name, |root, name| {
            read::to_end(open_file(root, name, OFlags::RDONLY)?)
        })
        .await
    }

    /// Creates or truncates a file, and writes `contents`. It is not synced.
    pub async fn write(
        &self,
        name: impl AsRef<Path>,
        contents: impl Into<Vec<u8>>,
    ) -> io::Result<()> {
        let contents = contents.into();
        self.run(&self.pool, "write", name.as_ref(), move |root, name| {
            open_file(root, name, CREATE)?.write_all(&contents)
        })
        .await
    }

    /// Replaces a file durably, as [`fs::write_atomic`](super::write_atomic) does.
    pub async fn write_atomic(
        &self,
        name: impl AsRef<Path>,
        contents: impl Into<Vec<u8>>,
    ) -> io::Result<()> {
        let contents = contents.into();
        self.run(&self.pool, "write", name.as_ref(), move |root, name| {
            let (parent, name) = open_parent(root, name)?;
            replace::durably(parent.as_fd(), name, &contents)
        })
        .await
    }

    /// Opens a file for reading.
    pub async fn open_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        let name = name.as_ref();
        budget::cooperate().await;
        let file = match self.open_cached(name).and_then(|file| regular(file).ok()) {
            Some(file) => file,
            None => {
                self.run(&self.pool, "open", name, |root, name| {
                    open_file(root, name, OFlags::RDONLY)
                })
                .await?
            }
        };
        Ok(File::from_std(file, &self.pool))
    }

    /// Creates or truncates a file, for writing and reading.
    pub async fn create_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        let file = self
            .run(&self.pool, "create", name.as_ref(), |root, name| open_file(root, name, CREATE));
        Ok(File::from_std(file.await?, &self.pool))
    }

    /// The metadata of a file or directory. This is an [urgent](IoPool::urgent) job.
    pub async fn metadata(&self, name: impl AsRef<Path>) -> io::Result<Metadata> {
        self.run(&self.pool.urgent(), "inspect", name.as_ref(), |root, name| {
            fs::File::from(open(root, name, sys::OPEN_TO_INSPECT)?).metadata()
        })
        .await
    }

    /// Renames a file or directory, replacing what is at `to`.
    pub async fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let to = confine(to.as_ref()).map_err(|error| failed("rename to", to.as_ref(), error))?;
        self.run(&self.pool, "rename", from.as_ref(), move |root, from| {
            let ((old_parent, old), (new_parent, new)) =
                (open_parent(root, from)?, open_parent(root, &to)?);
            Ok(at::renameat(old_parent, old, new_parent, new)?)
        })
        .await
    }

    /// Removes a file or a symbolic link.
    pub async fn remove_file(&self, name: impl AsRef<Path>) -> io::Result<()> {
        self.remove(name.as_ref(), AtFlags::empty()).await
    }

    /// Removes an empty directory.
    pub async fn remove_dir(&self, name: impl AsRef<Path>) -> io::Result<()> {
        self.remove(name.as_ref(), AtFlags::REMOVEDIR).await
    }

    /// Creates a directory, and any of its parents that are missing.
    pub async fn create_dir_all(&self, name: impl AsRef<Path>) -> io::Result<()> {
        self.run(&self.pool, "create", name.as_ref(), |root, name| {
            let (mut parent, mut path) = (open(root, Path::new("."), DIRECTORY)?, PathBuf::new());
            for step in name {
                match at::mkdirat(&parent, step, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => path.push(step),
                    Err(error) => return Err(error.into()),
                }
                parent = open(root, &path, DIRECTORY)?;
            }
            Ok(())
        })
        .await
    }

    /// A directory's entries, in byte order of their names, without temporary files.
    pub async fn read_dir(&self, name: impl AsRef<Path>) -> io::Result<Vec<DirEntry>> {
        self.run(&self.pool, "list", name.as_ref(), |root, name| {
            let mut entries = listing::list(open(root, name, DIRECTORY)?)?;
            entries.retain(|entry| !is_temporary(entry.file_name()));
            Ok(entries)
        })
        .await
    }

    async fn remove(&self, name: &Path, flags: AtFlags) -> io::Result<()> {
        self.run(&self.pool, "remove", name, move |root, name| {
            let (parent, name) = open_parent(root, name)?;
            Ok(at::unlinkat(parent, name, flags)?)
        })
        .await
    }

    fn open_cached(&self, name: &Path) -> Option<fs::File> {
        sys::open_cached(Some(self.root.as_fd()), &confine(name).ok()?)
    }

    async fn run<T: Send + 'static>(
        &self,
        pool: &IoPool,
        verb: &str,
        name: &Path,
        job: impl FnOnce(BorrowedFd<'_>, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let root = self.root.clone();
        trip(pool, verb, name, move |name| job(root.as_fd(), &confine(name)?)).await
    }
}

/// Opens a directory, with no confinement.
pub(super) fn open_anywhere(path: &Path) -> io::Result<OwnedFd> {
    Ok(at::open(path, DIRECTORY, Mode::empty())?)
}

pub(super) fn denied(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

fn is_temporary(name: &OsStr) -> bool {
    name.as_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
}

/// Checks what a name says by itself. Where its links lead is checked as it is opened.
fn confine(name: &Path) -> io::Result<PathBuf> {
    let mut clean = PathBuf::from(".");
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

fn open(root: BorrowedFd<'_>, name: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let mode = if flags.contains(OFlags::CREATE) { FILE_MODE } else { Mode::empty() };
    sys::open_beneath(root, name, flags | OFlags::CLOEXEC, mode).map_err(|error| match error {
        Errno::XDEV => denied("a symbolic link may lead out of the directory"),
        error => error.into(),
    })
}

fn open_parent<'a>(root: BorrowedFd<'_>, name: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = replace::split(name)?;
    Ok((open(root, parent, DIRECTORY)?, name))
}

/// Does not wait, as opening a FIFO would. That has no effect on a regular file.
fn open_file(root: BorrowedFd<'_>, name: &Path, flags: OFlags) -> io::Result<fs::File> {
    regular(open(root, name, flags | OFlags::NONBLOCK | OFlags::NOCTTY)?.into())
}

fn regular(file: fs::File) -> io::Result<fs::File> {
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(denied("it is not a regular file")),
    }
}
