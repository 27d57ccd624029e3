use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fmt, fs, io};

use super::connection::Sent;
use super::{Client, Progress, failed};
use crate::error::context;
use crate::files::CHUNK;
use crate::files::wire::Request;
use crate::fs::File;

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
    progress: Progress<'a>,
}

enum Body<'a> {
    Memory(&'a [u8]),
    File(File, &'a Path, Vec<u8>),
}

impl<'a> Upload<'a> {
    pub(super) fn new(client: &'a Client, request: Request) -> Self {
        Self { client, request, progress: Box::new(|_, _| ()) }
    }

    /// Fails with `AlreadyExists` rather than replace a file.
    pub fn if_absent(mut self) -> Self {
        self.request.if_absent = true;
        self
    }

    /// Calls `report` as it goes, with the bytes sent so far and their total.
    pub fn on_progress(mut self, report: impl FnMut(u64, u64) + Send + 'a) -> Self {
        self.progress = Box::new(report);
        self
    }

    /// Stores `contents`.
    pub async fn bytes(mut self, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let contents = contents.as_ref();
        let sent = self.send(Body::Memory(contents), contents.len() as u64).await;
        sent.map_err(|error| failed(&self.request, error))
    }

    /// Stores a local file, in bounded memory. It is read twice: first for the checksum.
    pub async fn file(mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let (path, mut options) = (path.as_ref(), fs::OpenOptions::new());
        // Opening a FIFO must not wait for a writer.
        options.read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32);
        let file = File::open_with(path, &options).await?;
        let metadata = file.metadata().await?;
        if !metadata.is_file() {
            let why = format!("cannot upload {path:?}: it is not a regular file");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let sent = self.send(Body::File(file, path, Vec::new()), metadata.len()).await;
        sent.map_err(|error| failed(&self.request, error))
    }

    async fn send(&mut self, mut body: Body<'_>, size: u64) -> io::Result<()> {
        // An empty body is one empty chunk.
        let offsets = || (0..size.max(1)).step_by(CHUNK);
        let mut crc32 = crc32fast::Hasher::new();
        for offset in offsets() {
            crc32.update(body.chunk(offset, size).await?);
        }
        (self.request.size, self.request.crc32) = (size, Some(crc32.finalize()));

        let (mut conn, mut sent, mut unsent) = (self.client.connection().await?, Sent::Whole, size);
        let mut head = self.client.0.encoding.frame(&self.request);
        for offset in offsets() {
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
                read.map_err(|error| context(format_args!("cannot read all of {path:?}"), error))?;
                Ok(buffer)
            }
        }
    }
}

impl fmt::Debug for Upload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").field("name", &self.request.name).finish_non_exhaustive()
    }
}
