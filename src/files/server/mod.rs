//! The service, and what its two front ends share: [`native`] for our own protocol, and `http`.

mod access;
mod buffers;
mod builder;
#[cfg(feature = "http")]
pub(super) mod http;
mod native;
mod sending;
mod stats;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use self::access::Access;
use self::buffers::Buffers;
pub use self::builder::ServiceBuilder;
use self::native::Connection;
use self::stats::Counters;
pub use self::stats::Stats;
use super::store::{Found, Keeper, Name, Need, Store};
use super::{Disk, LOG};
use crate::fs::lease::despite_leases;
use crate::runtime::Handle;
use crate::server::{Bound, Server};

/// The stall timeout starts again each time that this much of a body has arrived.
const MIN_PROGRESS: usize = 64 * 1024;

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
    access: Access,
    stall_timeout: Duration,
    max_connections: usize,
    buffers: Buffers,
    counters: Counters,
    _keeper: Keeper,
}

impl Service {
    /// Starts serving.
    ///
    /// Uploads, deletes and refusals go to `tracing` at the info level, and failures as warnings.
    ///
    /// # Errors
    /// If the address is beyond loopback and there is no token.
    #[track_caller]
    pub fn serve<A: Clone>(&self, runtime: &Handle, bound: Bound<A>) -> io::Result<Server<A>> {
        if let Some(addr) = bound.beyond_loopback() {
            self.0.access.require_token(addr)?;
            if !bound.has_tls() {
                tracing::warn!(target: LOG, "{}", access::no_tls(addr));
            }
        }
        let service = self.0.clone();
        bound
            .pause_at(self.0.max_connections)
            .serve(runtime, move || Connection::new(service.clone()))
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
    /// Runs one of the store's operations on the pool.
    fn run<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static, O>(
        &self,
        operation: O,
    ) -> impl Future<Output = io::Result<T>> + use<T, F, O>
    where
        O: FnOnce(Arc<Store>) -> F,
    {
        self.disk.clone().drive(operation(self.store.clone()))
    }

    /// Looks on the pool for what `Store::find_cached` has not found.
    fn find_on_disk(
        &self,
        name: Name,
        need: Need,
    ) -> impl Future<Output = io::Result<Found>> + use<> {
        let disk = if need.contents { self.disk.clone() } else { self.disk.urgent() };
        let store = self.store.clone();
        despite_leases(move || {
            let (store, name) = (store.clone(), name.clone());
            disk.clone().drive(async move { store.find(&name, need).await })
        })
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
