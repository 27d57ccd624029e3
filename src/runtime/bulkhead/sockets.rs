//! The sockets that blocked and waiting work keeps open. A dead route or server must not take all of
//! the process's descriptors.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Bulkhead, BulkheadId};
use crate::runtime::tuning::RESERVE_PARTS;

#[derive(Default)]
pub(super) struct Sockets {
    /// By their route or server: how many, and when the work of one was last given a thread.
    held: BTreeMap<BulkheadId, (usize, Instant)>,
    total: usize,
}

impl Sockets {
    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn add(&mut self, owner: Option<BulkheadId>) {
        let Some(owner) = owner else { return };
        self.held.entry(owner).or_insert_with(|| (0, Instant::now())).0 += 1;
        self.total += 1;
    }

    pub(super) fn remove(&mut self, owner: Option<BulkheadId>) {
        let Some(owner) = owner else { return };
        let (count, _) = self.held.get_mut(&owner).expect("it was added");
        *count -= 1;
        if *count == 0 {
            self.held.remove(&owner);
        }
        self.total -= 1;
    }

    pub(super) fn note_progress(&mut self, owner: Option<BulkheadId>) {
        if let Some((_, last)) = owner.and_then(|owner| self.held.get_mut(&owner)) {
            *last = Instant::now();
        }
    }
}

impl Bulkhead {
    /// Its own id, if its work keeps clients' sockets open.
    pub(crate) fn socket_owner(&self) -> Option<BulkheadId> {
        matches!(self.kind, super::Kind::Server(_) | super::Kind::Requests).then_some(self.id)
    }

    /// If it holds more than its share of the descriptors, when its work was last given a thread. That
    /// share is what is left of three quarters of them, so the first to die takes three eighths.
    ///
    /// A queue for the CPUs does not count, since that moves as fast as it would on any runtime.
    #[inline]
    pub(crate) fn crowded_since(&self) -> Option<Instant> {
        if !self.admission.may_be_crowded.load(crate::sync::atomic::Ordering::Relaxed) {
            return None;
        }
        let descriptors = crate::sys::descriptor_limit();
        let sockets = &self.admission.state.lock().sockets;
        let &(own, last_progress) = sockets.held.get(&self.id)?;
        let left = (descriptors / 4 * 3).saturating_sub(sockets.total);
        let share = left.max(descriptors.div_ceil(RESERVE_PARTS));
        (own > share && !self.health.get().computes()).then_some(last_progress)
    }
}
