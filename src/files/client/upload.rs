use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use super::compare::{Remote, SHORTEST_RESUMED};
use super::connection::Sent;
use super::source::Source;
use super::{Client, Progress, failed};
use crate::error::context;
use crate::files::CHUNK;
use crate::files::mode;
use crate::files::wire::Request;
use crate::fs::File;

/// How often, and how far apart, it asks for a part that is busy. The server may still be writing
/// what the interrupted upload had sent.
const PART_ATTEMPTS: usize = 50;
const PART_PAUSE: Duration = Duration::from_millis(100);

/// An upload that has its name, and waits for its contents. From [`Client::upload`].
///
/// It carries a checksum, and the server stores nothing unless that matches.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let runtime = overspill::Runtime::new()?;
/// # let service = overspill::files::Service::builder().open(folder.path())?;
/// # let server = service.serve(&runtime, overspill::server::Server::builder().bind("127.0.0.1:0")?)?;
/// # overspill::block_on(async {
/// # let client = overspill::files::Client::builder().build(server.local_addr())?;
/// client.upload("lock").if_absent().bytes("mine").await?;
/// let second = client.upload("lock").if_absent().bytes("no, mine").await;
/// assert_eq!(second.unwrap_err().kind(), std::io::ErrorKind::AlreadyExists);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[must_use = "call `bytes` or `file`"]
pub struct Upload<'a> {
    client: &'a Client,
    request: Request,
    resume: bool,
    progress: Progress<'a>,
}

enum Body<'a> {
    Memory(&'a [u8]),
    File(File, &'a Path, Vec<u8>),
}

impl<'a> Upload<'a> {
    pub(super) fn new(client: &'a Client, request: Request) -> Self {
        Self { client, request, resume: false, progress: Box::new(|_, _| ()) }
    }

    /// Fails with `AlreadyExists` rather than replace a file.
    pub fn if_absent(mut self) -> Self {
        self.request.if_absent = true;
        self
    }

    /// Makes the upload of a [`file`](Self::file) of 1 MiB or more resumable. If it is cut, the server
    /// keeps what has arrived for a day, across restarts too. The next such upload to the name sends
    /// only the rest, having checked that those bytes are the start of its own file.
    pub fn resume(mut self) -> Self {
        self.resume = true;
        self
    }

    /// Calls `report` as it goes, with the bytes sent so far and their total.
    pub fn on_progress(mut self, report: impl FnMut(u64, u64) + Send + 'a) -> Self {
        self.progress = Box::new(report);
        self
    }

    /// Stores `contents`.
    pub async fn bytes(mut self, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let sent = self.send_bytes(contents.as_ref()).await;
        sent.map_err(|error| failed("upload", &self.request.name, error))
    }

    /// Stores a local file, in bounded memory. It is read twice: first for the checksum.
    ///
    /// The stored file is executable if this one is, and is never more readable.
    pub async fn file(mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let sent = self.send_file(path.as_ref()).await;
        sent.map_err(|error| failed("upload", &self.request.name, error))
    }

    async fn send_bytes(&mut self, contents: &[u8]) -> io::Result<()> {
        let (mut body, size) = (Body::Memory(contents), contents.len() as u64);
        self.request.crc32 = Some(body.crc32(size).await?);
        self.send(&mut body, size).await
    }

    async fn send_file(&mut self, path: &Path) -> io::Result<()> {
        let (pool, owned) = (self.client.io_pool()?, path.to_owned());
        // A small file takes this one trip to the pool.
        let open = move || {
            let source = Source::open(&owned)?;
            let contents = (source.len <= CHUNK as u64).then(|| source.read_all());
            Ok((source, contents.transpose().map_err(|error| unreadable(&owned, error))?))
        };
        let (source, contents) = pool.run(open).await?;
        self.request.mode = Some(mode::of_copy(source.mode));
        if let Some(contents) = contents {
            return self.send_bytes(&contents).await;
        }

        let mut body =
            Body::File(File::from_std(source.file.try_clone()?, &pool), path, Vec::new());
        self.request.crc32 = Some(body.crc32(source.len).await?);
        if self.resume && source.len >= SHORTEST_RESUMED {
            self.request.part = true;
            self.find_part(&source).await?;
        }
        match self.send(&mut body, source.len).await {
            // The part went after it was compared, and nothing was stored.
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.request.offset > 0 => {
                self.request.offset = 0;
                self.send(&mut body, source.len).await
            }
            sent => sent,
        }
    }

    /// Has the request start after what the server's part shares with `source`.
    async fn find_part(&mut self, source: &Source) -> io::Result<()> {
        for _ in 0..PART_ATTEMPTS {
            let (name, file) = (&self.request.name, source.file.clone());
            match self.client.common_prefix(name, Remote::Part, file, source.len).await {
                Ok(Some(prefix)) => {
                    (self.request.offset, self.request.part_version) = (prefix.len, prefix.version);
                    self.request.part_crc32 = prefix.crc32.finalize();
                    break;
                }
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    crate::time::sleep(PART_PAUSE).await;
                }
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
                // If the cause lasts, the upload itself will meet it.
                Ok(None) | Err(_) => break,
            }
        }
        Ok(())
    }

    /// Sends `body`, which has `size` bytes, from the request's offset on.
    async fn send(&mut self, body: &mut Body<'_>, size: u64) -> io::Result<()> {
        let start = self.request.offset;
        self.request.size = size - start;
        let (mut conn, mut sent, mut unsent) =
            (self.client.connection().await?, Sent::Whole, size - start);
        let mut head = self.client.0.encoding.frame(&self.request);
        // An empty body is one empty chunk.
        for offset in (start..size.max(start + 1)).step_by(CHUNK) {
            let chunk = body.chunk(offset, size).await?;
            sent = conn.send(&std::mem::take(&mut head), chunk).await?;
            unsent -= chunk.len() as u64;
            if sent == Sent::Interrupted {
                break;
            }
            (self.progress)(size - unsent, size);
        }
        conn.response().await?.into_result()?;
        if unsent > 0 {
            return Err(io::Error::other("the server said OK before it had the whole file"));
        }
        if sent == Sent::Whole {
            conn.release();
        }
        Ok(())
    }
}

impl Body<'_> {
    async fn crc32(&mut self, size: u64) -> io::Result<u32> {
        let mut crc32 = crc32fast::Hasher::new();
        for offset in (0..size).step_by(CHUNK) {
            crc32.update(self.chunk(offset, size).await?);
        }
        Ok(crc32.finalize())
    }

    async fn chunk(&mut self, offset: u64, size: u64) -> io::Result<&[u8]> {
        let len = (size - offset).min(CHUNK as u64) as usize;
        match self {
            Self::Memory(contents) => {
                crate::runtime::budget::cooperate().await;
                Ok(&contents[offset as usize..][..len])
            }
            Self::File(file, path, buffer) => {
                buffer.resize(len, 0);
                let read = file.read_exact_at(buffer, offset).await;
                read.map_err(|error| unreadable(path, error))?;
                Ok(buffer)
            }
        }
    }
}

fn unreadable(path: &Path, error: io::Error) -> io::Error {
    context(format_args!("cannot read all of {path:?}"), Source::explain(error))
}

impl fmt::Debug for Upload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").field("name", &self.request.name).finish_non_exhaustive()
    }
}
