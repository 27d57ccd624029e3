//! How a task refers to its runtime and its bulkhead, without writing to what other workers count on.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::panic::Location;
use std::sync::{Arc, Weak};

use crate::runtime::bulkhead::{Bulkhead, BulkheadId, Kind};
use crate::runtime::shared::Shared;

/// One worker's references to a runtime and to one of its bulkheads. The tasks that are spawned there
/// count references to this instead.
// Aligned so that spawns do not write the line that every run reads.
#[repr(align(128))]
pub(crate) struct Home {
    pub(crate) shared: Arc<Shared>,
    pub(crate) bulkhead: Arc<Bulkhead>,
}

impl Deref for Home {
    type Target = Bulkhead;

    #[inline]
    fn deref(&self) -> &Bulkhead {
        &self.bulkhead
    }
}

/// One worker's homes. The runtime must drop this as it shuts down, since it refers to the runtime.
#[derive(Default)]
pub(super) struct Homes {
    /// By the address of their `Location`. It spares a spawn the lock on the table of bulkheads.
    sites: BTreeMap<usize, Arc<Home>>,
    /// Weak, since the table forgets these bulkheads once they are unused, and reuses their ids.
    others: BTreeMap<BulkheadId, Weak<Home>>,
}

impl Homes {
    #[inline]
    pub(super) fn site(
        &mut self,
        shared: &Arc<Shared>,
        at: &'static Location<'static>,
    ) -> Arc<Home> {
        let new = || {
            Arc::new(Home {
                shared: shared.clone(),
                bulkhead: shared.bulkheads.site(Kind::Site, at),
            })
        };
        self.sites.entry(std::ptr::from_ref(at).addr()).or_insert_with(new).clone()
    }

    pub(super) fn of(&mut self, shared: &Arc<Shared>, bulkhead: &Arc<Bulkhead>) -> Arc<Home> {
        let known = self.others.entry(bulkhead.id).or_default();
        known.upgrade().filter(|home| Arc::ptr_eq(&home.bulkhead, bulkhead)).unwrap_or_else(|| {
            let home = Arc::new(Home { shared: shared.clone(), bulkhead: bulkhead.clone() });
            *known = Arc::downgrade(&home);
            home
        })
    }
}
