//! Files, on the runtime's [`IoPool`].
//!
//! Each call is one trip to the pool, and a read that the page cache can answer needs none. A write
//! that returned `Ok` has happened; one whose future is dropped may still happen. Errors of calls that
//! take a path name it.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("greeting");
//! overspill::block_on(async {
//!     overspill::fs::write_atomic(&path, "hello").await?;
//!     assert_eq!(overspill::fs::read(&path).await?, b"hello");
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```

pub(crate) mod confined;
mod dir;
mod file;
pub(crate) mod lease;
pub(crate) mod listing;
mod read;
mod replace;

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

pub use dir::Dir;
pub use file::File;
pub use listing::DirEntry;
pub(crate) use replace::Replacement;
#[cfg(feature = "files")]
pub(crate) use replace::Temporary;

use crate::error::context;
use crate::pool::IoPool;
use crate::runtime::Handle;
use crate::sys;

fn current_pool() -> io::Result<IoPool> {
    Handle::try_current()?.io_pool()
}

/// The pool on which an open [`File`] or [`Dir`] does its work.
#[derive(Clone, Debug)]
enum Home {
    /// The caller named it.
    Chosen(IoPool),
    /// That of the runtime that opened the file, which the file may outlive.
    Runtime(IoPool),
}

impl Home {
    fn pool(&self) -> IoPool {
        match self {
            Self::Runtime(pool) if pool.is_closed() => {
                current_pool().unwrap_or_else(|_| pool.clone())
            }
            Self::Runtime(pool) | Self::Chosen(pool) => pool.clone(),
        }
    }
}

/// Quoted, since a path may come from a client and end up in a log.
fn failed(verb: &str, path: &Path, error: io::Error) -> io::Error {
    context(format_args!("cannot {verb} {path:?}"), error)
}

/// Calls `job` with `path` on the pool.
async fn run_on_pool<T: Send + 'static>(
    pool: &IoPool,
    verb: &str,
    path: &Path,
    job: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let owned = path.to_owned();
    pool.run(move || job(&owned)).await.map_err(|error| failed(verb, path, error))
}

/// Reads a whole file.
pub async fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let (path, runtime) = (path.as_ref(), Handle::try_current()?);
    let opened =
        match read::try_cached(|| sys::open_cached(None, path, rustix::fs::OFlags::RDONLY)).await {
            Ok(contents) => return Ok(contents),
            Err(opened) => opened,
        };
    let job = |path: &Path| read::to_end(opened.map_or_else(|| fs::File::open(path), Ok)?);
    run_on_pool(&runtime.io_pool()?, "read", path, job).await
}

/// Reads a whole file of UTF-8.
pub async fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    let invalid =
        |error| failed("read", path.as_ref(), io::Error::new(io::ErrorKind::InvalidData, error));
    String::from_utf8(read(path.as_ref()).await?).map_err(invalid)
}

/// Creates or truncates a file, and writes `contents`. It is not synced.
pub async fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let contents = contents.as_ref().to_vec();
    run_on_pool(&current_pool()?, "write", path.as_ref(), |path| fs::write(path, contents)).await
}

/// Replaces a file durably: readers, and a restart after a crash, find the old one or the new.
///
/// It writes and syncs a temporary file beside it, renames that, and syncs the directory. An
/// existing file's permissions are kept. A symbolic link is replaced, not followed. A crash can
/// leave the temporary file, whose name starts with `.overspill-tmp-`.
pub async fn write_atomic(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let contents = contents.as_ref().to_vec();
    let job = move |path: &Path| Replacement::at_path(path)?.commit_with(&contents);
    run_on_pool(&current_pool()?, "write", path.as_ref(), job).await
}

/// A file's metadata, through symbolic links. This is an [urgent](IoPool::urgent) job.
pub async fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    run_on_pool(&current_pool()?.urgent(), "inspect", path.as_ref(), |path| fs::metadata(path))
        .await
}

/// Renames a file or directory, replacing what is at `to`.
pub async fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    let to = to.as_ref().to_owned();
    let job = move |from: &Path| {
        fs::rename(from, &to).map_err(|error| context(format_args!("to {to:?}"), error))
    };
    run_on_pool(&current_pool()?, "rename", from.as_ref(), job).await
}

/// Removes a file or a symbolic link.
pub async fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    run_on_pool(&current_pool()?, "remove", path.as_ref(), |path| fs::remove_file(path)).await
}

/// Creates a directory.
pub async fn create_dir(path: impl AsRef<Path>) -> io::Result<()> {
    run_on_pool(&current_pool()?, "create", path.as_ref(), |path| fs::create_dir(path)).await
}

/// Creates a directory, and any of its parents that are missing.
pub async fn create_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    run_on_pool(&current_pool()?, "create", path.as_ref(), |path| fs::create_dir_all(path)).await
}

/// Removes an empty directory.
pub async fn remove_dir(path: impl AsRef<Path>) -> io::Result<()> {
    run_on_pool(&current_pool()?, "remove", path.as_ref(), |path| fs::remove_dir(path)).await
}

/// Removes a directory and all that is in it.
pub async fn remove_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    run_on_pool(&current_pool()?, "remove", path.as_ref(), |path| fs::remove_dir_all(path)).await
}

/// A directory's entries, in byte order of their names.
pub async fn read_dir(path: impl AsRef<Path>) -> io::Result<Vec<DirEntry>> {
    let job = |path: &Path| listing::list(confined::open_anywhere(path)?);
    run_on_pool(&current_pool()?, "list", path.as_ref(), job).await
}
