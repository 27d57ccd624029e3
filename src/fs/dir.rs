use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self as at, AtFlags, OFlags};

use super::confined::{
    DIRECTORY, confine, is_temporary, open, open_anywhere, open_cached, open_file, open_or_make,
    open_parent, regular,
};
use super::lease::despite_leases;
use super::{DirEntry, File, Home, Replacement, current_pool, failed, listing, read, run_on_pool};
use crate::pool::IoPool;
use crate::runtime::budget;
use crate::sys;

const CREATE: OFlags = OFlags::RDWR.union(OFlags::CREATE).union(OFlags::TRUNC);

/// A directory that names cannot lead out of, so they may come from a client.
///
/// A name is a relative path; the empty one is the root. These are refused, as `PermissionDenied`:
/// `..`, an absolute path, a NUL, a symbolic link that leads out, the name of a temporary file, and
/// reading or writing anything but a regular file. On systems other than Linux it follows no
/// symbolic link at all.
///
/// ```
/// use std::io::ErrorKind;
///
/// use overspill::fs::Dir;
///
/// # let folder = tempfile::tempdir()?;
/// # overspill::block_on(async {
/// let dir = Dir::open(folder.path()).await?;
/// dir.write("index.html", "hello").await?;
/// assert_eq!(dir.read("index.html").await?, b"hello");
/// assert_eq!(dir.read("../secret").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Dir {
    root: Arc<OwnedFd>,
    home: Home,
}

impl Dir {
    /// Opens a directory, on the runtime's pool. Once that runtime has shut down, it uses each caller's.
    pub async fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_at_home(path.as_ref(), Home::Runtime(current_pool()?)).await
    }

    /// Opens a directory whose operations, and whose files', run on `pool`.
    pub async fn open_on(path: impl AsRef<Path>, pool: &IoPool) -> io::Result<Self> {
        Self::open_at_home(path.as_ref(), Home::Chosen(pool.clone())).await
    }

    async fn open_at_home(path: &Path, home: Home) -> io::Result<Self> {
        let root = run_on_pool(&home.pool(), "open", path, open_anywhere).await?;
        Ok(Self { root: Arc::new(root), home })
    }

    /// Reads a whole file.
    pub async fn read(&self, name: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let name = name.as_ref();
        if let Ok(contents) = read::try_cached(|| self.open_cached(name)).await {
            return Ok(contents);
        }
        self.with_file("read", name, OFlags::RDONLY, read::to_end).await
    }

    /// Creates or truncates a file, and writes `contents`. It is not synced.
    pub async fn write(
        &self,
        name: impl AsRef<Path>,
        contents: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let contents = Arc::<[u8]>::from(contents.as_ref());
        let write = move |mut file: fs::File| file.write_all(&contents);
        self.with_file("write", name.as_ref(), CREATE, write).await
    }

    /// Replaces a file durably, as [`fs::write_atomic`](super::write_atomic) does.
    pub async fn write_atomic(
        &self,
        name: impl AsRef<Path>,
        contents: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let contents = contents.as_ref().to_vec();
        self.run(self.home.pool(), "write", name.as_ref(), move |root, name| {
            let (parent, name) = open_parent(root, name)?;
            Replacement::new(parent, name)?.commit_with(&contents)
        })
        .await
    }

    /// Opens a file for reading.
    pub async fn open_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        let name = name.as_ref();
        budget::cooperate().await;
        let file = match self.open_cached(name).and_then(|file| regular(file).ok()) {
            Some(file) => file,
            None => self.with_file("open", name, OFlags::RDONLY, Ok).await?,
        };
        Ok(File::new(file, self.home.clone()))
    }

    /// Creates or truncates a file, for writing and reading.
    pub async fn create_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        let file = self.with_file("create", name.as_ref(), CREATE, Ok);
        Ok(File::new(file.await?, self.home.clone()))
    }

    /// The metadata of a file or directory. This is an [urgent](IoPool::urgent) job.
    pub async fn metadata(&self, name: impl AsRef<Path>) -> io::Result<Metadata> {
        self.run(self.home.pool().urgent(), "inspect", name.as_ref(), |root, name| {
            fs::File::from(open(root, name, sys::OPEN_TO_INSPECT)?).metadata()
        })
        .await
    }

    /// Renames a file or directory, replacing what is at `to`.
    pub async fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let to = confine(to.as_ref()).map_err(|error| failed("rename to", to.as_ref(), error))?;
        self.run(self.home.pool(), "rename", from.as_ref(), move |root, from| {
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
        self.run(self.home.pool(), "create", name.as_ref(), |root, name| {
            open_or_make(root, name).map(drop)
        })
        .await
    }

    /// A directory's entries, in byte order of their names, without temporary files.
    pub async fn read_dir(&self, name: impl AsRef<Path>) -> io::Result<Vec<DirEntry>> {
        self.run(self.home.pool(), "list", name.as_ref(), |root, name| {
            let mut entries = listing::list(open(root, name, DIRECTORY)?)?;
            entries.retain(|entry| !is_temporary(entry.file_name()));
            Ok(entries)
        })
        .await
    }

    async fn remove(&self, name: &Path, flags: AtFlags) -> io::Result<()> {
        self.run(self.home.pool(), "remove", name, move |root, name| {
            let (parent, name) = open_parent(root, name)?;
            Ok(at::unlinkat(parent, name, flags)?)
        })
        .await
    }

    fn open_cached(&self, name: &Path) -> Option<fs::File> {
        open_cached(self.root.as_fd(), &confine(name).ok()?, OFlags::RDONLY)
    }

    /// Opens a regular file and gives it to `job`, in one trip to the pool.
    async fn with_file<T: Send + 'static>(
        &self,
        verb: &str,
        name: &Path,
        flags: OFlags,
        job: impl FnOnce(fs::File) -> io::Result<T> + Clone + Send + 'static,
    ) -> io::Result<T> {
        despite_leases(move || {
            let job = job.clone();
            self.run(self.home.pool(), verb, name, move |root, name| {
                job(open_file(root, name, flags)?)
            })
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        pool: IoPool,
        verb: &str,
        name: &Path,
        job: impl FnOnce(BorrowedFd<'_>, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let root = self.root.clone();
        run_on_pool(&pool, verb, name, move |name| job(root.as_fd(), &confine(name)?)).await
    }
}
