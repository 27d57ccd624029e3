//! The service: its options, and what its connections share.

mod handler;
#[cfg(feature = "http")]
pub(super) mod http;
mod operations;
mod sending;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use self::handler::Connection;
use super::store::Store;
use super::{Disk, Token};
use crate::counters::Counters;
use crate::error::{context, require};
use crate::pool::IoPool;
use crate::runtime::Handle;
use crate::server::{Bound, Server};

/// A folder, ready to be served. Clones share it.
///
/// ```
/// use overspill::{files::Service, server::Server};
///
/// # let folder = tempfile::tempdir()?;
/// # let runtime = overspill::Runtime::new()?;
/// let service = Service::builder().token("secret").max_file_size(1 << 30).open(folder.path())?;
/// let server = service.serve(&runtime, Server::builder().bind("127.0.0.1:0")?)?;
/// # runtime.block_on(async {
/// # let client = overspill::files::Client::builder().build(server.local_addr())?;
///
/// // From a client that has no token:
/// assert!(client.ping().await.is_err());
/// assert_eq!(service.stats().refused, 1);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    store: Arc<Store>,
    disk: Disk,
    options: ServiceBuilder,
    counters: Counters<{ Count::SentBytes as usize + 1 }>,
}

/// Options for a [`Service`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServiceBuilder {
    disk: Option<Disk>,
    token: Option<Token>,
    read_token: Option<Token>,
    sync_writes: bool,
    max_file_size: u64,
    stall_timeout: Duration,
}

#[derive(Clone, Copy)]
enum Count {
    Requests,
    Refused,
    Failed,
    Uploads,
    Downloads,
    Deletes,
    StoredBytes,
    SentBytes,
}

/// A snapshot of a [`Service`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Requests answered, of every kind.
    pub requests: u64,
    /// Those refused for the client's own reasons, such as a missing file or a wrong token.
    pub refused: u64,
    /// Those that the server could not carry out: `FAILED`, `NO_SPACE` or `BUSY`.
    pub failed: u64,
    /// Uploads acknowledged.
    pub uploads: u64,
    /// Downloads begun.
    pub downloads: u64,
    /// Deletes acknowledged.
    pub deletes: u64,
    /// The length of those uploads.
    pub uploaded_bytes: u64,
    /// The length of those downloads.
    pub downloaded_bytes: u64,
}

impl ServiceBuilder {
    /// Enough that syncs overlap, and share the file system's commits.
    pub(crate) const IO_THREADS: usize = 16;
    pub(crate) const MAX_FILE_SIZE: u64 = 64 << 30;

    /// Where it waits for the disk. The default is an [`IoPool`] of its own, with 16 threads.
    pub fn disk(mut self, disk: Disk) -> Self {
        self.disk = Some(disk);
        self
    }

    /// Every request must carry this, or the [read token](Self::read_token).
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(Token(token.into()));
        self
    }

    /// A token that cannot upload or delete. If it is the only one, the service is read-only.
    pub fn read_token(mut self, token: impl Into<String>) -> Self {
        self.read_token = Some(Token(token.into()));
        self
    }

    /// Whether an upload or a delete is on the disk before it is acknowledged. On by default.
    ///
    /// Without it, a killed server still loses nothing, but a power cut can leave a file short.
    pub fn sync_writes(mut self, on: bool) -> Self {
        self.sync_writes = on;
        self
    }

    /// The longest upload. The default is 64 GiB.
    pub fn max_file_size(mut self, bytes: u64) -> Self {
        self.max_file_size = bytes;
        self
    }

    /// How long a client may take over a header, or over each 64 KiB of a body. The default is 60 s.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// Opens the folder, and creates it if need be. This blocks.
    ///
    /// # Errors
    /// If an option is out of range, or the folder cannot be opened.
    pub fn open(mut self, folder: impl AsRef<Path>) -> io::Result<Service> {
        let empty = Some(Token(String::new()));
        require(self.token != empty, "token", "at least one character")?;
        require(self.read_token != empty, "read_token", "at least one character")?;
        let distinct = self.token.is_none() || self.token != self.read_token;
        require(distinct, "read_token", "different from `token`")?;
        require(!self.stall_timeout.is_zero(), "stall_timeout", "above zero")?;
        let store = Store::open(folder.as_ref(), self.sync_writes)
            .map_err(|error| context(format_args!("cannot open {:?}", folder.as_ref()), error))?;
        let own = || IoPool::builder().threads(Self::IO_THREADS).build().map(Disk::Io);
        let disk = self.disk.take().map_or_else(own, Ok)?;
        Ok(Service(Arc::new(Shared {
            store: store.into(),
            disk,
            options: self,
            counters: Counters::new(),
        })))
    }
}

impl Service {
    /// Options for a service.
    pub fn builder() -> ServiceBuilder {
        ServiceBuilder {
            disk: None,
            token: None,
            read_token: None,
            sync_writes: true,
            max_file_size: ServiceBuilder::MAX_FILE_SIZE,
            stall_timeout: Duration::from_secs(60),
        }
    }

    /// Starts serving, and sweeping away in the background what a crash has left.
    ///
    /// Uploads, deletes and refusals go to `tracing` at the info level, and failures as warnings.
    ///
    /// # Errors
    /// If the address is beyond loopback and there is no token.
    #[track_caller]
    pub fn serve<A: Clone>(&self, runtime: &Handle, bound: Bound<A>) -> io::Result<Server<A>> {
        if let Some(addr) = bound.beyond_loopback() {
            let ServiceBuilder { token, read_token, .. } = &self.0.options;
            if token.is_none() && read_token.is_none() {
                let why = format!("{addr} is beyond loopback, so the file service needs a token");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
            }
            if !bound.has_tls() {
                tracing::warn!(target: LOG, "{addr} has no TLS: the network sees tokens and files");
            }
        }
        let (service, Shared { store, disk, .. }) = (self.0.clone(), &*self.0);
        let server = bound.serve(runtime, move || Connection::new(service.clone()))?;
        runtime.spawn(sweep(store.clone(), disk.clone()));
        Ok(server)
    }

    /// Where it waits for the disk.
    pub fn disk(&self) -> &Disk {
        &self.0.disk
    }

    /// The service's counters.
    pub fn stats(&self) -> Stats {
        let [
            requests,
            refused,
            failed,
            uploads,
            downloads,
            deletes,
            uploaded_bytes,
            downloaded_bytes,
        ] = self.0.counters.sums();
        Stats {
            requests,
            refused,
            failed,
            uploads,
            downloads,
            deletes,
            uploaded_bytes,
            downloaded_bytes,
        }
    }
}

const LOG: &str = "overspill::files";

/// Removes abandoned temporary files. Each directory is a job of its own, so that requests can run
/// in between.
async fn sweep(store: Arc<Store>, disk: Disk) {
    crate::task::set_label("sweep of temporary files");
    let mut unswept = vec![PathBuf::from(".")];
    while let Some(path) = unswept.pop() {
        let store = store.clone();
        let beneath = disk.clone().run(move || store.sweep(&path)).await;
        unswept.extend(beneath.into_iter().flatten().flatten());
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
