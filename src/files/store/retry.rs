//! Which failures of a write are worth another try, and what is done before it.

use std::io::{self, ErrorKind};

use super::Store;
use crate::files::CHUNK;

/// Tries that may fail with nothing done in between. Another program may have just freed some space, or removed a folder.
const BLIND_TRIES: u32 = 3;
/// A write that still fails after this much has been evicted for it lacks something else than that.
const MOST_EVICTED: u64 = 64 << 20;

/// The tries of one write. Use it with no change being published.
pub(super) struct Retry<'a> {
    store: &'a Store,
    /// How much the request has yet to write, as far as is known.
    wanted: u64,
    evicted: u64,
    blind_tries: u32,
}

impl<'a> Retry<'a> {
    pub(super) fn new(store: &'a Store, wanted: u64) -> Self {
        Self { store, wanted, evicted: 0, blind_tries: 0 }
    }

    /// Gives `error` back, unless the write should be tried again. A full disk makes room first: it clears
    /// the trash and then, if the store's size is bounded, evicts.
    pub(super) async fn after(&mut self, error: io::Error) -> io::Result<()> {
        match error.kind() {
            ErrorKind::NotFound => {}
            // A failed sync is never repeated, since the second could hide the loss.
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded if error.raw_os_error().is_some() => {
                if Box::pin(self.make_room()).await {
                    return Ok(());
                }
            }
            _ => return Err(error),
        }
        self.blind_tries += 1;
        if self.blind_tries < BLIND_TRIES { Ok(()) } else { Err(error) }
    }

    async fn make_room(&mut self) -> bool {
        if self.store.clear_trash().await {
            return true;
        }
        if self.evicted >= MOST_EVICTED || !self.store.could_free(self.wanted) {
            return false;
        }
        let freed = self.store.evict_for_the_disk(self.wanted.clamp(1, CHUNK as u64)).await;
        self.evicted += freed;
        freed > 0
    }
}

impl Store {
    /// Tries `write` for as long as a [`Retry`] allows.
    pub(super) async fn with_room<T>(
        &self,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut retry = Retry::new(self, 0);
        loop {
            let error = match write() {
                Ok(written) => return Ok(written),
                Err(error) => error,
            };
            retry.after(error).await?;
        }
    }
}
