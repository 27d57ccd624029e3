//! Futures that are all woken together, in no order.

use std::task::Waker;

use slab::Slab;

/// The futures that wait for one socket. With one waiter it takes less memory than a
/// [`WaitQueue`](super::WaitQueue), which counts when every idle connection has one.
///
/// A future keeps its key, through any number of wake-ups, until it [leaves](Self::leave).
#[derive(Debug, Default)]
pub(crate) struct WakerSet(Slab<Option<Waker>>);

impl WakerSet {
    /// Stores `waker` under `key`, which is assigned if need be. Returns the waker that it replaces.
    #[must_use]
    pub(crate) fn enter(&mut self, key: &mut Option<usize>, waker: Waker) -> Option<Waker> {
        let key = *key.get_or_insert_with(|| self.0.insert(None));
        self.0[key].replace(waker)
    }

    #[must_use]
    pub(crate) fn leave(&mut self, key: usize) -> Option<Waker> {
        self.0.remove(key)
    }

    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = Waker> {
        self.0.iter_mut().filter_map(|(_, waker)| waker.take())
    }
}
