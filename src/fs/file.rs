use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::read::MOST_CACHED;
use super::{Home, current_pool, run_on_pool};
use crate::pool::IoPool;
use crate::runtime::budget;
use crate::sys;

/// The most that one read asks for, since the pool needs a second buffer of the same size.
const LONGEST_READ: usize = 2 << 20;

/// An open file. It has no cursor and no buffer, so clones can use it at the same time.
///
/// ```
/// use overspill::fs::File;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("greeting");
/// # overspill::block_on(async {
/// let file = File::create(&path).await?;
/// file.write_all_at("hello, world", 0).await?;
///
/// let mut word = [0; 5];
/// file.read_exact_at(&mut word, 7).await?;
/// assert_eq!(&word, b"world");
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct File {
    file: Arc<fs::File>,
    home: Home,
}

impl File {
    /// Opens a file for reading, on the runtime's pool. Once that runtime has shut down, it uses each
    /// caller's.
    pub async fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().read(true)).await
    }

    /// Creates or truncates a file, for writing and reading.
    pub async fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().read(true).write(true).create(true).truncate(true))
            .await
    }

    /// Opens a file with std's options.
    pub async fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> io::Result<Self> {
        let (pool, options) = (current_pool()?, options.clone());
        let file =
            run_on_pool(&pool, "open", path.as_ref(), move |path| options.open(path)).await?;
        Ok(Self::new(file, Home::Runtime(pool)))
    }

    /// Uses a file that is already open, on `pool`.
    pub fn from_std(file: fs::File, pool: &IoPool) -> Self {
        Self::new(file, Home::Chosen(pool.clone()))
    }

    pub(super) fn new(file: fs::File, home: Home) -> Self {
        Self { file: Arc::new(file), home }
    }

    /// Reads from `offset`, and returns how many bytes it read. 0 means the end of the file.
    pub async fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        budget::cooperate().await;
        let cached = buf.len().min(MOST_CACHED);
        if let Some(len) = sys::read_cached(&self.file, &mut buf[..cached], offset) {
            return Ok(len);
        }
        // The pool gets a buffer of its own, since this future may be dropped while it reads.
        let mut own = vec![0; buf.len().min(LONGEST_READ)];
        let (len, own) = self.run(move |file| Ok((file.read_at(&mut own, offset)?, own))).await?;
        buf[..len].copy_from_slice(&own[..len]);
        Ok(len)
    }

    /// Fills `buf` from `offset`, or fails with `UnexpectedEof`.
    pub async fn read_exact_at(&self, buf: &mut [u8], offset: u64) -> io::Result<()> {
        let mut filled = 0;
        while filled < buf.len() {
            match self.read_at(&mut buf[filled..], offset + filled as u64).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => filled += len,
            }
        }
        Ok(())
    }

    /// Writes all of `data` at `offset`; on Linux, at the end if the file was opened to append.
    pub async fn write_all_at(&self, data: impl AsRef<[u8]>, offset: u64) -> io::Result<()> {
        let data = data.as_ref().to_vec();
        self.run(move |file| file.write_all_at(&data, offset)).await
    }

    /// Waits until the contents and the metadata are on the disk.
    pub async fn sync_all(&self) -> io::Result<()> {
        self.run(fs::File::sync_all).await
    }

    /// Waits until the contents, and what is needed to find them, are on the disk.
    pub async fn sync_data(&self) -> io::Result<()> {
        self.run(fs::File::sync_data).await
    }

    /// Truncates the file, or extends it with zeros.
    pub async fn set_len(&self, len: u64) -> io::Result<()> {
        self.run(move |file| file.set_len(len)).await
    }

    /// The file's metadata. This is an [urgent](IoPool::urgent) job.
    pub async fn metadata(&self) -> io::Result<Metadata> {
        let file = self.file.clone();
        self.home.pool().urgent().run(move || file.metadata()).await
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&fs::File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.file.clone();
        self.home.pool().run(move || job(&file)).await
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
