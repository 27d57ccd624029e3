//! What a service counts.

use std::io;

use super::Shared;
use crate::files::store::Found;

#[derive(Clone, Copy)]
pub(super) enum Count {
    Requests,
    Refused,
    Failed,
    Uploads,
    Downloads,
    Deletes,
    UploadedBytes,
    DownloadedBytes,
    Hits,
    Misses,
}

pub(super) type Counters = crate::counters::Counters<{ Count::Misses as usize + 1 }>;

/// A snapshot of a [`Service`](super::Service).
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
    /// Files removed for the store's [size](super::ServiceBuilder::max_store_size) or their
    /// [age](super::ServiceBuilder::max_age).
    pub evictions: u64,
    /// The length of those files.
    pub evicted_bytes: u64,
    /// The length of the files in the store. Only a store with one of those bounds counts them, and
    /// this is `None` until its first scan ends.
    pub stored_bytes: Option<u64>,
    /// The number of those files.
    pub stored_files: Option<u64>,
    /// The bound on the space that they take, if there is one.
    pub max_store_size: Option<u64>,
}

impl Shared {
    pub(super) fn count(&self, count: Count, amount: u64) {
        self.counters.add(count as usize, amount);
    }

    pub(super) fn count_upload(&self, size: u64) {
        self.count(Count::Uploads, 1);
        self.count(Count::UploadedBytes, size);
    }

    pub(super) fn count_download(&self, size: u64) {
        self.count(Count::Downloads, 1);
        self.count(Count::DownloadedBytes, size);
    }

    /// Counts a request for a file as a hit or a miss.
    pub(super) fn count_lookup(&self, outcome: &io::Result<Found>) {
        match outcome {
            Ok(found) if !found.description.is_folder => self.count(Count::Hits, 1),
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.count(Count::Misses, 1),
            _ => {}
        }
    }

    pub(super) fn stats(&self) -> Stats {
        let sums = self.counters.sums();
        let sum = |count: Count| sums[count as usize];
        let (evictions, evicted_bytes) = self.store.evictions();
        let (stored_bytes, stored_files) = self.store.usage().unzip();
        Stats {
            requests: sum(Count::Requests),
            refused: sum(Count::Refused),
            failed: sum(Count::Failed),
            uploads: sum(Count::Uploads),
            downloads: sum(Count::Downloads),
            deletes: sum(Count::Deletes),
            uploaded_bytes: sum(Count::UploadedBytes),
            downloaded_bytes: sum(Count::DownloadedBytes),
            hits: sum(Count::Hits),
            misses: sum(Count::Misses),
            evictions,
            evicted_bytes,
            stored_bytes,
            stored_files,
            max_store_size: self.store.max_size(),
        }
    }
}
