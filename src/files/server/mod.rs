//! The service: its options, and what its connections share.

mod handler;
#[cfg(feature = "http")]
pub(super) mod http;
mod operations;
mod receiving;
mod sending;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use self::handler::Connection;
use super::store::{Keeper, Store};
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
    _keeper: Keeper,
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
    max_store_size: Option<u64>,
    max_age: Option<Duration>,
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
    /// Requests for a file's contents, or HTTP's `HEAD`, that found it.
    pub hits: u64,
    /// Those that did not.
    pub misses: u64,
    /// Files removed for the store's [size](ServiceBuilder::max_store_size) or their
    /// [age](ServiceBuilder::max_age).
    pub evictions: u64,
    /// The length of those files.
    pub evicted_bytes: u64,
    /// The length of the files in the store. Only a store with one of those bounds counts them, and
    /// this is `None` until its first scan ends.
    pub stored_bytes: Option<u64>,
    /// The number of those files.
    pub stored_files: Option<u64>,
    /// The bound on their length, if there is one.
    pub max_store_size: Option<u64>,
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

    /// Removes the least recently used files, so that the lengths of all add up to no more than this.
    /// It covers every file in the folder, whoever put it there. By default there is no bound.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// let cache = overspill::files::Service::builder().max_store_size(50 << 30).open(folder.path())?;
    /// assert_eq!(cache.stats().evictions, 0);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn max_store_size(mut self, bytes: u64) -> Self {
        self.max_store_size = Some(bytes);
        self
    }

    /// Removes files that were last written longer ago than this, used or not. It covers every file in
    /// the folder, whoever put it there. By default files stay.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = Some(age);
        self
    }

    /// How long a client may take over a header, or over each 64 KiB of a body. The default is 60 s.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// Opens the folder, and creates it if need be. This blocks.
    ///
    /// A thread then sweeps away what crashes and abandoned uploads have left, and keeps the bound, for
    /// as long as the service or one of its servers lives.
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
        require(self.max_store_size != Some(0), "max_store_size", "above zero")?;
        require(self.max_age != Some(Duration::ZERO), "max_age", "above zero")?;
        let store =
            Store::open(folder.as_ref(), self.sync_writes, self.max_store_size, self.max_age)
                .map(Arc::new)
                .map_err(|error| {
                    context(format_args!("cannot open {:?}", folder.as_ref()), error)
                })?;
        let own = || IoPool::builder().threads(Self::IO_THREADS).build().map(Disk::Io);
        let disk = self.disk.take().map_or_else(own, Ok)?;
        Ok(Service(Arc::new(Shared {
            _keeper: Keeper::start(store.clone())?,
            store,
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
            max_store_size: None,
            max_age: None,
            stall_timeout: Duration::from_secs(60),
        }
    }

    /// Starts serving.
    ///
    /// Uploads, deletes and refusals go to `tracing` at the info level, and failures as warnings.
    ///
    /// # Errors
    /// If the address is beyond loopback and there is no token.
    #[track_caller]
    pub fn serve<A: Clone>(&self, runtime: &Handle, bound: Bound<A>) -> io::Result<Server<A>> {
        if let Some(addr) = bound.beyond_loopback() {
            self.0.require_token(addr)?;
            if !bound.has_tls() {
                tracing::warn!(target: LOG, "{addr} has no TLS: the network sees tokens and files");
            }
        }
        let service = self.0.clone();
        bound.serve(runtime, move || Connection::new(service.clone()))
    }

    /// Where it waits for the disk.
    pub fn disk(&self) -> &Disk {
        &self.0.disk
    }

    /// The service's counters.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl Shared {
    /// For an address that is beyond loopback.
    fn require_token(&self, addr: impl fmt::Display) -> io::Result<()> {
        if self.options.token.is_none() && self.options.read_token.is_none() {
            let why = format!("{addr} is beyond loopback, so the file service needs a token");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        Ok(())
    }

    /// Refuses an upload of this many bytes if it passes a limit.
    fn check_size(&self, size: u64) -> io::Result<()> {
        let why = match (self.options.max_file_size, self.options.max_store_size) {
            (_, Some(limit)) if size > limit => {
                format!("the file has {size} bytes, and the whole store may have {limit}")
            }
            (limit, _) if size > limit => {
                format!("the file has {size} bytes, and may have {limit}")
            }
            _ => return Ok(()),
        };
        Err(io::Error::new(io::ErrorKind::FileTooLarge, why))
    }

    fn stats(&self) -> Stats {
        let [
            requests,
            refused,
            failed,
            uploads,
            downloads,
            deletes,
            uploaded_bytes,
            downloaded_bytes,
        ] = self.counters.sums();
        let [hits, misses, evictions, evicted_bytes] = self.store.counts();
        let (stored_bytes, stored_files) = self.store.usage().unzip();
        Stats {
            requests,
            refused,
            failed,
            uploads,
            downloads,
            deletes,
            uploaded_bytes,
            downloaded_bytes,
            hits,
            misses,
            evictions,
            evicted_bytes,
            stored_bytes,
            stored_files,
            max_store_size: self.options.max_store_size,
        }
    }
}

pub(super) const LOG: &str = "overspill::files";

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
