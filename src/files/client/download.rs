use std::fmt;
use std::io::{self, Write};
use std::ops::{Bound, RangeBounds};
use std::path::Path;

use super::compare::{Prefix, Remote, SHORTEST_RESUMED};
use super::sink::{Sink, Start};
use super::{Client, Dialler, Progress, failed};
use crate::client::Lease;
use crate::error::context;
use crate::files::disk::DropOnPool;
use crate::files::wire::{Request, Response};
use crate::files::{CHUNK, Disk, mode};
use crate::fs::Temporary;
use crate::pool::IoPool;

const LONGEST_IN_MEMORY: u64 = 1 << 30;

/// A download that has its name, and waits for its destination. From [`Client::download`].
///
/// A whole file is checked against the checksum of its upload, if the server has kept that. A
/// mismatch is `InvalidData`.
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
#[must_use = "call `bytes`, `file` or `writer`"]
pub struct Download<'a> {
    client: &'a Client,
    request: Request,
    version: Option<u64>,
    resume: bool,
    progress: Progress<'a>,
}

/// A response whose body is on its way.
struct Body {
    response: Response,
    conn: Lease<Dialler>,
    /// These count what a resumed download had before.
    done: u64,
    total: u64,
    /// The checksum of the upload and that of the bytes so far, if the whole file is fetched.
    crc32: Option<(u32, crc32fast::Hasher)>,
}

impl<'a> Download<'a> {
    pub(super) fn new(client: &'a Client, request: Request) -> Self {
        Self { client, request, version: None, resume: false, progress: Box::new(|_, _| ()) }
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

    /// Makes the download of 1 MiB or more into a [`file`](Self::file) resumable, unless it has a
    /// range. If it is cut, what has arrived stays beside the file, as `.overspill-tmp-part-*`. The next such
    /// download fetches only the rest, having checked that those bytes are the start of the stored file.
    pub fn resume(mut self) -> Self {
        self.resume = true;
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
            let mut body = self.begin(Prefix::default()).await?;
            if body.total > LONGEST_IN_MEMORY {
                let why = "it has more than 1 GiB, so fetch it in ranges or into a file";
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
            }
            let mut contents = Vec::new();
            while body.done < body.total {
                body.append_chunk(&mut contents).await?;
                (self.progress)(body.done, body.total);
            }
            body.check()?;
            body.conn.release();
            Ok(contents)
        };
        fetch.await.map_err(|error| failed("download", &self.request.name, error))
    }

    /// Fetches into a local file, in bounded memory. The file is replaced only once it is whole and
    /// synced, as by [`fs::write_atomic`](crate::fs::write_atomic). A device or a pipe is written to.
    /// Gives the number of bytes.
    ///
    /// A new file gets the stored file's permissions, under the umask. One that is replaced keeps its
    /// own, and becomes executable if the stored file is.
    pub async fn file(mut self, path: impl AsRef<Path>) -> io::Result<u64> {
        let path = path.as_ref();
        let local = |error| context(format_args!("cannot write {path:?}"), error);
        let fetch = async {
            let (pool, (body, start)) = (self.client.io_pool()?, self.begin_file(path).await?);
            let mode = body.response.mode.map_or(mode::DEFAULT, mode::of_copy);
            let (path, disk) = (path.to_owned(), Disk::Io(pool.clone()));
            let open = move || Ok(DropOnPool::new(Sink::open(&path, start, mode)?, disk));
            self.copy(body, pool.run(open).await.map_err(local)?, local).await
        };
        fetch.await.map_err(|error| failed("download", &self.request.name, error))
    }

    /// Fetches into `writer`, which may block, and flushes it. Gives the number of bytes.
    ///
    /// Damage is found only at the end, when all but the last chunk of a large file has been written.
    pub async fn writer(mut self, writer: impl Write + Send + 'static) -> io::Result<u64> {
        let fetch = async {
            let disk = Disk::Io(self.client.io_pool()?);
            let sink = DropOnPool::new(Sink::Stream(Box::new(writer)), disk);
            let body = self.begin(Prefix::default()).await?;
            self.copy(body, sink, |error| context("cannot write", error)).await
        };
        fetch.await.map_err(|error| failed("download", &self.request.name, error))
    }

    fn has_range(&self) -> bool {
        self.request.offset > 0 || self.request.length.is_some()
    }

    /// Asks for what follows `prefix`.
    async fn begin(&mut self, prefix: Prefix) -> io::Result<Body> {
        let request = Request { offset: self.request.offset + prefix.len, ..self.request.clone() };
        let (response, conn) = self.client.exchange(&request).await?;
        if self.version.is_some_and(|wanted| wanted != response.version) {
            return Err(io::Error::new(
                io::ErrorKind::StaleNetworkFileHandle,
                "it has been replaced",
            ));
        }
        let is_whole =
            self.request.offset == 0 && request.length.is_none_or(|length| response.size < length);
        let crc32 = response.crc32.filter(|_| is_whole).map(|uploaded| (uploaded, prefix.crc32));
        let (done, total) = (prefix.len, prefix.len.saturating_add(response.size));
        Ok(Body { response, conn, done, total, crc32 })
    }

    async fn begin_file(&mut self, path: &Path) -> io::Result<(Body, Start)> {
        let resumes = self.resume && !self.has_range();
        let (pool, path) = (self.client.io_pool()?, path.to_owned());
        if resumes && let Some(mut part) = pool.run(move || Ok(Sink::find_part(&path))).await? {
            if let Some(body) = self.begin_after(&part).await? {
                let start = Start::Resume(part, body.done);
                return Ok((body, start));
            }
            part.discard();
            close(&pool, part).await?;
        }
        let body = self.begin(Prefix::default()).await?;
        let keeps = resumes && body.total >= SHORTEST_RESUMED;
        Ok((body, if keeps { Start::Part } else { Start::Temporary }))
    }

    /// `None` if `part` is of no use.
    async fn begin_after(&mut self, part: &Temporary) -> io::Result<Option<Body>> {
        let (name, file) = (&self.request.name, part.file().try_clone()?);
        let len = file.metadata()?.len();
        let Some(prefix) = self.client.common_prefix(name, Remote::File, file.into(), len).await?
        else {
            return Ok(None);
        };
        let (compared, body) = (prefix.version, self.begin(prefix).await?);
        Ok((body.response.version == compared).then_some(body))
    }

    /// `local` explains the sink's errors.
    async fn copy(
        &mut self,
        mut body: Body,
        mut sink: DropOnPool<Sink>,
        local: impl Fn(io::Error) -> io::Error,
    ) -> io::Result<u64> {
        let (pool, mut chunk) = (self.client.io_pool()?, Vec::new());
        loop {
            chunk.clear();
            body.append_chunk(&mut chunk).await?;
            if body.done == body.total {
                break;
            }
            let write = move || sink.write(&chunk).map(|()| (sink, chunk));
            (sink, chunk) = pool.run(write).await.map_err(&local)?;
            (self.progress)(body.done, body.total);
        }
        let checked = body.check();
        body.conn.release();
        if let Err(error) = checked {
            sink.discard();
            return close(&pool, sink.into_inner()).await.and(Err(error));
        }
        let finish = move || sink.write(&chunk).and_then(|()| sink.into_inner().finish());
        pool.run(finish).await.map_err(local)?;
        (self.progress)(body.total, body.total);
        Ok(body.total)
    }
}

impl Body {
    async fn append_chunk(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (start, len) = (buffer.len(), (self.total - self.done).min(CHUNK as u64));
        buffer.resize(start + len as usize, 0);
        self.conn.read_exact(&mut buffer[start..]).await?;
        if let Some((_, hasher)) = &mut self.crc32 {
            hasher.update(&buffer[start..]);
        }
        self.done += len;
        Ok(())
    }

    fn check(&mut self) -> io::Result<()> {
        match self.crc32.take().map(|(uploaded, hasher)| (uploaded, hasher.finalize())) {
            Some((uploaded, found)) if found != uploaded => {
                let why = format!(
                    "it is damaged, or was changed on the server's disk: its CRC-32 is {found:08x}, \
                    and was {uploaded:08x} at its upload"
                );
                Err(io::Error::new(io::ErrorKind::InvalidData, why))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Download<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("name", &self.request.name).finish_non_exhaustive()
    }
}

/// Returns once a discarded file is gone from the disk.
async fn close(pool: &IoPool, file: impl Send + 'static) -> io::Result<()> {
    let close = || {
        drop(file);
        Ok(())
    };
    pool.run(close).await
}
