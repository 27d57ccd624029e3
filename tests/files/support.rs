//! A service on a folder of its own.

use std::io;
use std::path::PathBuf;

use overspill::Runtime;
use overspill::files::{Client, ClientBuilder, Disk, Service, ServiceBuilder};
use overspill::pool::{IoPool, Pool};
use overspill::server::{Builder, Mode, Server};
use tempfile::TempDir;

pub use crate::common::raw::*;
pub use crate::common::*;

pub struct Store {
    pub server: Server,
    pub service: Service,
    pub runtime: Runtime,
    /// The data directory. Its parent is the test's too.
    pub data: PathBuf,
    _folder: TempDir,
}

impl Store {
    pub fn new() -> Self {
        Self::with(Service::builder(), Server::builder())
    }

    pub fn with(service: ServiceBuilder, server: Builder) -> Self {
        Self::in_folder(folder_on_disk(), service, server)
    }

    /// Stops the service, and starts another on the same files.
    pub fn restart(self, service: ServiceBuilder) -> Self {
        self.server.shutdown(PATIENCE).unwrap();
        self.runtime.shutdown(PATIENCE).unwrap();
        drop(self.service);
        Self::in_folder(self._folder, service, Server::builder())
    }

    pub fn in_folder(_folder: TempDir, service: ServiceBuilder, server: Builder) -> Self {
        let (data, runtime) = (_folder.path().join("data"), runtime(2));
        let service = service.open(&data).unwrap();
        let server = service.serve(&runtime, server.bind("127.0.0.1:0").unwrap()).unwrap();
        Self { server, service, runtime, data, _folder }
    }

    pub fn raw(&self) -> Raw {
        Raw::connect(self.server.local_addr())
    }

    #[track_caller]
    pub fn run<T>(
        &self,
        options: ClientBuilder,
        test: impl AsyncFnOnce(Client) -> io::Result<T>,
    ) -> T {
        let test = async { test(options.build(self.server.local_addr())?).await };
        self.runtime.block_on(overspill::time::timeout(4 * PATIENCE, test)).unwrap().unwrap()
    }
}

/// Not in the system's temporary folder, which may have no disk beneath it.
pub fn folder_on_disk() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Runs `test` in both modes, with each kind of pool and with none.
pub fn in_every_setup(test: impl Fn(ServiceBuilder, Builder)) {
    for mode in [Mode::Reactor, Mode::ThreadPerConnection] {
        let io = IoPool::builder().threads(2).queue_len(1).build().unwrap();
        for disk in [Disk::Io(io), Disk::Pool(Pool::builder().build().unwrap()), Disk::InPlace] {
            println!("{mode:?} {disk:?}");
            test(Service::builder().disk(disk), Server::builder().mode(mode));
        }
    }
}

/// Takes a synced file out of the page cache, from `offset` on.
pub fn evict(path: PathBuf, offset: u64) {
    let file = std::fs::File::open(path).unwrap();
    rustix::fs::fadvise(file, offset, None, rustix::fs::Advice::DontNeed).unwrap();
}
