//! A remote file store: a [`Service`] and its [`Client`]. Needs the feature `files`, a default.
//!
//! An upload replaces a file atomically, and is on the disk before it is acknowledged. Files are
//! stored as themselves, so any folder can be served. `docs/files/` in the repository has the
//! promises, the protocol and the limits. With the feature `http`, `Service::http` serves the same store to curl,
//! build caches and WebDAV clients.
//!
//! ```
//! use overspill::files::{Client, Service};
//! use overspill::server::Server;
//!
//! # let folder = tempfile::tempdir()?;
//! let runtime = overspill::Runtime::new()?;
//! let service = Service::builder().open(folder.path())?;
//! let server = service.serve(&runtime, Server::builder().bind("127.0.0.1:0")?)?;
//!
//! runtime.block_on(async {
//!     let client = Client::builder().build(server.local_addr())?;
//!     client.upload("notes/today").bytes(b"hello").await?;
//!     assert_eq!(client.download("notes/today").bytes().await?, b"hello");
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```

mod client;
mod digest;
mod disk;
mod job;
#[cfg(feature = "metrics")]
mod metrics;
mod mode;
mod server;
mod store;
mod wire;

pub use client::*;
pub use disk::Disk;
#[cfg(feature = "http")]
pub use server::http::{HttpBody, HttpService};
pub use server::{Service, ServiceBuilder, Stats};
pub use wire::Encoding;

use crate::secret::Token;

/// The target of the service's log.
pub(crate) const LOG: &str = "overspill::files";

/// The most of a body that is held in memory, or given to the disk, at a time.
const CHUNK: usize = 256 * 1024;
