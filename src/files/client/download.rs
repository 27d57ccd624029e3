use std::io::{self, Write};
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::{Client, Progress, failed};
use crate::error::context;
use crate::files::disk::{BlockingDrop, DropOnPool};
use crate::files::wire::Request;
use crate::files::{CHUNK, Disk};
use crate::fs::Replacement;
use crate::runtime::Handle;

const LONGEST_IN_MEMORY: u64 = 1 << 30;

/// A download that has its name, and waits for its destination. From [`Client::download`].
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let runtime = overspill::Runtime::new()?;
/// # let service = overspill::files::Service::builder().open(folder.path())?;
/// # let server = service.serve(&runtime, overspill::server::Server::builder().bind("127.0.0.1:0")?)?;
/// # overspill::block_on(async {
/// # let client = overspill::files::Client::builder().build(server.local_addr())?;
/// client.upload("digits").bytes("0123456789").await?;
/// let version = client.stat("digits").await?.version();
/// assert_eq!(client.download("digits").range(2..5).if_version(version).bytes().await?, b"234");
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[must_use = "call `bytes` or `file`"]
pub struct Download<'a> {
    client: &'a Client,
    request: Request,
    version: Option<u64>,
    progress: Progress<'a>,
}

/// Where a download is written. Its methods block.
enum Sink {
    File(Replacement),
    /// A device or a pipe, which cannot be replaced.
    Stream(fs::File),
}

impl<'a> Download<'a> {
    pub(super) fn new(client: &'a Client, request: Request) -> Self {
        Self { client, request, version: None, progress: Box::new(|_, _| ()) }
    }

    /// Fetches only these bytes, or as many of them as the file has.
    pub fn range(mut self, range: impl RangeBounds<u64>) -> Self {
        let past = |bound: Bound<&u64>, includes: bool| match bound {
            Bound::Included(at) => Some(at.saturating_add(includes.into())),
            Bound::Excluded(at) => Some(at.saturating_add((!includes).into())),
            Bound::Unbounded => None,
        };
        let start = past(range.start_bound(), false).unwrap_or(0);
        self.request.offset = start;
        self.request.length = past(range.end_bound(), true).map(|end| end.saturating_sub(start));
        self
    }

    /// Fails with `StaleNetworkFileHandle` unless the file still has this
    /// [version](super::Metadata::version), so that ranges of two files are never spliced.
    pub fn if_version(mut self, version: u64) -> Self {
        self.version = Some(version);
        self
    }

    /// Calls `report` as it goes, with the bytes received so far and their total.
    pub fn on_progress(mut self, report: impl FnMut(u64, u64) + Send + 'a) -> Self {
        self.progress = Box::new(report);
        self
    }

    /// Fetches into memory. More than 1 GiB is refused, as `FileTooLarge`.
    pub async fn bytes(mut self) -> io::Result<Vec<u8>> {
        let fetch = async {
            let (size, mut conn) = self.begin().await?;
            if size > LONGEST_IN_MEMORY {
                let why = "it has more than 1 GiB, so fetch it in ranges or into a file";
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
            }
            let mut contents = Vec::new();
            while let (done, len @ 1..) =
                (contents.len(), CHUNK.min(size as usize - contents.len()))
            {
                contents.resize(done + len, 0);
                conn.read_exact(&mut contents[done..]).await?;
                (self.progress)(contents.len() as u64, size);
            }
            conn.release();
            Ok(contents)
        };
        fetch.await.map_err(|error| failed(&self.request, error))
    }

    /// Fetches into a local file, in bounded memory. The file is replaced only once it is whole and
    /// synced, as by [`fs::write_atomic`](crate::fs::write_atomic). A device or a pipe is written to.
    /// Gives the number of bytes.
    pub async fn file(mut self, path: impl AsRef<Path>) -> io::Result<u64> {
        let (path, pool) = (path.as_ref(), Handle::try_current()?.io_pool()?);
        let local = |error| context(format_args!("cannot write {path:?}"), error);
        let fetch = async {
            let (size, mut conn) = self.begin().await?;
            let owned = path.to_owned();
            let disk = Disk::Io(pool.clone());
            let mut sink =
                pool.run(|| Ok(DropOnPool::new(Sink::open(owned)?, disk))).await.map_err(local)?;
            let (mut chunk, mut done) = (Vec::new(), 0);
            while done < size {
                chunk.resize((size - done).min(CHUNK as u64) as usize, 0);
                conn.read_exact(&mut chunk).await?;
                let write = move || sink.write(&chunk).map(|()| (sink, chunk));
                (sink, chunk) = pool.run(write).await.map_err(local)?;
                done += chunk.len() as u64;
                (self.progress)(done, size);
            }
            conn.release();
            pool.run(|| sink.into_inner().finish()).await.map_err(local).map(|()| size)
        };
        fetch.await.map_err(|error| failed(&self.request, error))
    }

    async fn begin(&mut self) -> io::Result<(u64, crate::client::Lease<super::Dialler>)> {
        let (response, conn) = self.client.exchange(&self.request).await?;
        if self.version.is_some_and(|wanted| wanted != response.version) {
            return Err(io::Error::new(
                io::ErrorKind::StaleNetworkFileHandle,
                "it has been replaced",
            ));
        }
        Ok((response.size, conn))
    }
}

impl BlockingDrop for Sink {
    fn drop_would_block(&self) -> bool {
        matches!(self, Self::File(_))
    }
}

impl Sink {
    fn open(path: PathBuf) -> io::Result<Self> {
        if fs::metadata(&path).is_ok_and(|there| !there.is_file()) {
            return fs::File::options().write(true).open(path).map(Self::Stream);
        }
        // Follows symbolic links, as `cp` does.
        Replacement::at_path(&fs::canonicalize(&path).unwrap_or(path)).map(Self::File)
    }

    fn write(&self, chunk: &[u8]) -> io::Result<()> {
        let mut file = match self {
            Self::File(replacement) => replacement.file(),
            Self::Stream(stream) => stream,
        };
        file.write_all(chunk)
    }

    fn finish(self) -> io::Result<()> {
        if let Self::File(replacement) = self { replacement.commit() } else { Ok(()) }
    }
}

impl fmt::Debug for Download<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("name", &self.request.name).finish_non_exhaustive()
    }
}
