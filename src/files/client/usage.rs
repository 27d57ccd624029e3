use std::io;

use super::Client;
use crate::files::wire::{self, Operation};

/// How full a store is, and how well it serves as a cache. From [`Client::usage`].
///
/// The fields are those of the server's [`Stats`](crate::files::Stats), and count from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The length of all files. Only a server that has a bound knows it, once it has counted them.
    pub stored_bytes: Option<u64>,
    /// The number of those files.
    pub stored_files: Option<u64>,
    /// The bound on `stored_bytes`.
    pub max_store_size: Option<u64>,
    /// Downloads of files that were there.
    pub hits: u64,
    /// Downloads of files that were not.
    pub misses: u64,
    /// Files removed to keep the bound.
    pub evictions: u64,
    /// The length of those files.
    pub evicted_bytes: u64,
}

impl Client {
    /// Asks for the store's use, hits, misses and evictions.
    pub async fn usage(&self) -> io::Result<Usage> {
        let response = self.ask(self.request(Operation::Usage, "")).await?;
        let wire::Usage {
            stored_bytes,
            stored_files,
            max_store_size,
            hits,
            misses,
            evictions,
            evicted_bytes,
        } = response.usage.unwrap_or_default();
        Ok(Usage {
            stored_bytes,
            stored_files,
            max_store_size,
            hits,
            misses,
            evictions,
            evicted_bytes,
        })
    }
}
