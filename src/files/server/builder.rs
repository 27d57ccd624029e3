//! A service's options.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::access::Access;
use super::buffers::Buffers;
use super::stats::Counters;
use super::{Service, Shared};
use crate::error::{context, require};
use crate::files::store::{Keeper, Options, Store};
use crate::files::{Disk, Token};
use crate::pool::IoPool;
use crate::sys;

/// The most memory for the rest of all listings that are under way.
const MOST_FOR_LISTINGS: usize = 128 << 20;

/// Options for a [`Service`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServiceBuilder {
    disk: Option<Disk>,
    access: Access,
    store: Options,
    stall_timeout: Duration,
    max_connections: usize,
    max_buffer_memory: Option<usize>,
}

impl Service {
    /// Options for a service.
    pub fn builder() -> ServiceBuilder {
        let store = Options {
            sync_writes: true,
            max_file_size: ServiceBuilder::MAX_FILE_SIZE,
            max_store_size: None,
            max_age: None,
            hidden: Vec::new(),
        };
        ServiceBuilder {
            disk: None,
            access: Access::default(),
            store,
            stall_timeout: Duration::from_secs(60),
            max_connections: usize::MAX,
            max_buffer_memory: None,
        }
    }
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
        self.access.token = Some(Token(token.into()));
        self
    }

    /// A token that cannot upload or delete. If it is the only one, the service is read-only.
    pub fn read_token(mut self, token: impl Into<String>) -> Self {
        self.access.read_token = Some(Token(token.into()));
        self
    }

    /// With no token, serves whoever can reach it. By default it then serves only programs of its own user
    /// or of root, and nobody if it is mounted in another server.
    ///
    /// Use it where something else decides who gets in, such as the app that it is mounted in.
    pub fn allow_anyone(mut self, on: bool) -> Self {
        self.access.allows_anyone = on;
        self
    }

    /// Keeps a file, such as the server's config or key, out of the store though it may lie in the folder.
    /// It is then never served, listed, changed or evicted.
    pub fn secret_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.store.hidden.push(path.into());
        self
    }

    /// Whether an upload or a delete is on the disk before it is acknowledged. On by default.
    ///
    /// Without it, a killed server still loses nothing, but a power cut can leave a file short.
    pub fn sync_writes(mut self, on: bool) -> Self {
        self.store.sync_writes = on;
        self
    }

    /// The longest upload. The default is 64 GiB.
    pub fn max_file_size(mut self, bytes: u64) -> Self {
        self.store.max_file_size = bytes;
        self
    }

    /// Removes the least recently used files, so that the rest take no more of the disk than this, in blocks
    /// of 4 KiB; and also if the disk fills up. It covers every file in the folder, whoever put it there. By
    /// default there is no bound.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// let cache = overspill::files::Service::builder().max_store_size(50 << 30).open(folder.path())?;
    /// assert_eq!(cache.stats().evictions, 0);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn max_store_size(mut self, bytes: u64) -> Self {
        self.store.max_store_size = Some(bytes);
        self
    }

    /// Removes files that were last written longer ago than this, used or not. It covers every file in
    /// the folder, whoever put it there. By default files stay.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.store.max_age = Some(age);
        self
    }

    /// How long a client may take over a header, or over each 64 KiB of a body. The default is 60 s.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// While one of its servers has this many connections, further clients wait to be accepted. By default
    /// only the server's own limit applies.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_connections = limit;
        self
    }

    /// The memory for all transfers under way, each of which takes up to 1 MiB. Past it, a transfer is refused
    /// as busy. The default is a quarter of what the process may have.
    pub fn max_buffer_memory(mut self, bytes: usize) -> Self {
        self.max_buffer_memory = Some(bytes);
        self
    }

    /// Opens the folder, and creates it if need be. This blocks.
    ///
    /// A thread then sweeps away what crashes and abandoned uploads have left, and keeps the bound, for
    /// as long as the service or one of its servers lives.
    ///
    /// # Errors
    /// If an option is out of range, or the folder cannot be opened.
    pub fn open(self, folder: impl AsRef<Path>) -> io::Result<Service> {
        self.check()?;
        let (folder, memory) = (folder.as_ref(), sys::memory_limit());
        let store = Store::open(folder, &self.store, MOST_FOR_LISTINGS.min(memory / 32))
            .map(Arc::new)
            .map_err(|error| context(format_args!("cannot open {folder:?}"), error))?;
        let own = || IoPool::builder().threads(Self::IO_THREADS).build().map(Disk::Io);
        Ok(Service(Arc::new(Shared {
            disk: self.disk.map_or_else(own, Ok)?,
            access: self.access,
            stall_timeout: self.stall_timeout,
            max_connections: self.max_connections,
            buffers: Buffers::new(self.max_buffer_memory.unwrap_or(memory / 4)),
            counters: Counters::new(),
            _keeper: Keeper::start(store.clone())?,
            store,
        })))
    }

    fn check(&self) -> io::Result<()> {
        let (Access { token, read_token, .. }, empty) = (&self.access, Some(Token(String::new())));
        require(*token != empty, "token", "at least one character")?;
        require(*read_token != empty, "read_token", "at least one character")?;
        require(token.is_none() || token != read_token, "read_token", "different from `token`")?;
        require(!self.stall_timeout.is_zero(), "stall_timeout", "above zero")?;
        require(self.store.max_store_size != Some(0), "max_store_size", "above zero")?;
        require(self.store.max_age != Some(Duration::ZERO), "max_age", "above zero")?;
        require(self.max_connections > 0, "max_connections", "at least 1")?;
        let has_room = self.max_buffer_memory.is_none_or(|it| it >= Buffers::LARGEST_SHARE);
        require(has_room, "max_buffer_memory", "at least 1 MiB")
    }
}
