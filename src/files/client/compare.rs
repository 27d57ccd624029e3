//! Finding how much of a local file the server has too. Skipping and resuming both rest on this, so
//! neither trusts a time, a length or a CRC.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::source::Source;
use super::{Client, failed};
use crate::error::context;
use crate::files::digest;
use crate::files::wire::{Operation, Request};

/// A shorter transfer is as quickly done again as resumed.
pub(super) const SHORTEST_RESUMED: u64 = 1 << 20;

/// The start of a local file, which is also the start of one version of a remote file.
#[derive(Default)]
pub(super) struct Prefix {
    pub(super) len: u64,
    pub(super) crc32: crc32fast::Hasher,
    pub(super) version: u64,
}

/// What a local file is compared with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remote {
    /// The stored file, but only if it has the same length.
    WholeFile,
    File,
    /// What an interrupted upload left.
    Part,
}

impl Client {
    /// Whether the file `name` is there, with the same bytes as a local file. Both sides read their
    /// file, and only hashes travel.
    pub async fn holds(&self, name: &str, path: impl AsRef<Path>) -> io::Result<bool> {
        let compare = async {
            let path = path.as_ref().to_owned();
            let Source { file, len, .. } = self.io_pool()?.run(move || Source::open(&path)).await?;
            let prefix = self.common_prefix(name, Remote::WholeFile, file, len).await?;
            Ok(prefix.is_some_and(|prefix| prefix.len == len))
        };
        compare.await.map_err(|error| failed("compare", name, error))
    }

    /// Compares a block at a time, up to the first that differs. `None` if there is no such remote
    /// file, or it changes meanwhile.
    pub(super) async fn common_prefix(
        &self,
        name: &str,
        remote: Remote,
        local: Arc<File>,
        local_len: u64,
    ) -> io::Result<Option<Prefix>> {
        let (pool, key, mut prefix) =
            (self.io_pool()?, RandomState::new().hash_one(()), Prefix::default());
        loop {
            let (offset, length) = (prefix.len, (local_len - prefix.len).min(digest::LONGEST));
            let part = remote == Remote::Part;
            let request = self.request(Operation::Digest, name);
            let request = Request { offset, length: Some(length), key, part, ..request };
            let theirs = match self.exchange(&request).await {
                Ok((response, conn)) => {
                    conn.release();
                    response
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) => return Err(error),
            };
            let changed = offset > 0 && (theirs.version != prefix.version || theirs.size < offset);
            if changed || (remote == Remote::WholeFile && theirs.size != local_len) {
                return Ok(None);
            }
            prefix.version = theirs.version;

            let (end, local, mut crc32) =
                (theirs.size.min(offset + length), local.clone(), prefix.crc32.clone());
            let hash = move || {
                digest::of_range(&local, offset..end, key, |chunk| crc32.update(chunk))
                    .map(|ours| (ours, crc32))
                    .map_err(|error| context("cannot read the local file", Source::explain(error)))
            };
            let (ours, crc32) = pool.run(hash).await?;
            if ours != theirs.digest {
                return Ok(Some(prefix));
            }
            (prefix.len, prefix.crc32) = (end, crc32);
            if end == local_len.min(theirs.size) {
                return Ok(Some(prefix));
            }
        }
    }
}
