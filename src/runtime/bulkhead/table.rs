//! Every bulkhead of a runtime, by what it stands for.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use slab::Slab;

use super::limits::BulkheadLimits;
use super::share::Capacity;
use super::{Bulkhead, BulkheadId, Kind};
use crate::sync::Mutex;

/// The most bulkheads for the names that a program spells out: routes, and `spawn_in`'s.
const MOST_FIXED: usize = 4096;
/// A name may hold a client's text. Work with a longer one stays where it was.
const LONGEST_NAME: usize = 256;

/// The limits that the user has set.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) by_name: BTreeMap<Cow<'static, str>, BulkheadLimits>,
    pub(crate) otherwise: BulkheadLimits,
}

/// Where a name comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// The program's text, which has only so many.
    Fixed,
    /// `set_label`, and so perhaps a client.
    Label,
    /// A gRPC request's path, which a client may make up.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    Method,
}

/// Names are unique within a namespace. Labels share this one, and each HTTP router has its own.
pub(crate) const LABELS: u64 = 0;

pub(crate) struct Table {
    settings: Settings,
    most_labels: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    all: Slab<(Arc<Bulkhead>, Option<Source>)>,
    /// By value, since inlining gives one `Location` several addresses.
    sites: BTreeMap<&'static Location<'static>, usize>,
    named: BTreeMap<u64, BTreeMap<Box<str>, usize>>,
    /// The named ones, counted by `Source`.
    counts: [usize; 3],
    /// The size at which to look for unused ones next.
    prune_at: usize,
}

impl Table {
    pub(crate) fn new(settings: Settings, capacity: Capacity) -> Self {
        Self { settings, most_labels: capacity.labels(), state: Mutex::default() }
    }

    /// The bulkhead of the tasks that are spawned at `location`.
    pub(crate) fn site(&self, location: &'static Location<'static>) -> Arc<Bulkhead> {
        let mut state = self.state.lock();
        if let Some(&index) = state.sites.get(location) {
            return state.all[index].0.clone();
        }
        let (index, site) = self.insert(&mut state, Kind::Site, "task".into(), location, None);
        state.sites.insert(location, index);
        site
    }

    /// A new bulkhead, for a server's connections or its requests.
    pub(crate) fn server(
        &self,
        kind: Kind,
        handler: &'static str,
        location: &'static Location<'static>,
    ) -> Arc<Bulkhead> {
        self.insert(&mut self.state.lock(), kind, handler.into(), location, None).1
    }

    /// The bulkhead with this name. `None` if there is no room for another.
    pub(crate) fn named(
        &self,
        (namespace, name): (u64, &str),
        kind: Kind,
        source: Source,
        location: &'static Location<'static>,
    ) -> Option<Arc<Bulkhead>> {
        let mut state = self.state.lock();
        if let Some(&index) = state.named.get(&namespace).and_then(|names| names.get(name)) {
            return Some(state.all[index].0.clone());
        }
        let source = if self.settings.by_name.contains_key(name) { Source::Fixed } else { source };
        let most = match source {
            Source::Fixed => MOST_FIXED,
            Source::Label => self.most_labels,
            Source::Method => 4 * self.most_labels,
        };
        if name.len() > LONGEST_NAME
            || state.counts[source as usize] >= most && !state.evict(source)
        {
            return None;
        }
        let (index, bulkhead) =
            self.insert(&mut state, kind, name.to_owned().into(), location, Some(source));
        state.named.entry(namespace).or_default().insert(name.into(), index);
        state.counts[source as usize] += 1;
        Some(bulkhead)
    }

    pub(crate) fn get(&self, id: BulkheadId) -> Option<Arc<Bulkhead>> {
        let index = id.0.checked_sub(1)?;
        self.state.lock().all.get(index as usize).map(|(bulkhead, _)| bulkhead.clone())
    }

    pub(crate) fn list(&self) -> Vec<Arc<Bulkhead>> {
        self.state.lock().all.iter().map(|(_, (bulkhead, _))| bulkhead.clone()).collect()
    }

    fn insert(
        &self,
        state: &mut State,
        kind: Kind,
        name: Cow<'static, str>,
        location: &'static Location<'static>,
        source: Option<Source>,
    ) -> (usize, Arc<Bulkhead>) {
        if state.all.len() >= state.prune_at {
            state.remove_unused(|bulkhead, source| source.is_none() && bulkhead.kind != Kind::Site);
            state.prune_at = 2 * state.all.len();
        }
        let limits = *self.settings.by_name.get(&name).unwrap_or(&self.settings.otherwise);
        let id = BulkheadId(state.all.vacant_key() as u32 + 1);
        let bulkhead = Arc::new(Bulkhead::new(id, kind, name, location, limits));
        (state.all.insert((bulkhead.clone(), source)), bulkhead)
    }
}

impl State {
    /// Makes room among the names from `source`. False if all are in use.
    fn evict(&mut self, source: Source) -> bool {
        let removed = self.remove_unused(|_, from| from == Some(source));
        if removed > 0 {
            self.counts[source as usize] -= removed;
            self.named.retain(|_, names| {
                names.retain(|_, index| self.all.contains(*index));
                !names.is_empty()
            });
        }
        removed > 0
    }

    /// A count of one is final, since a new reference can only come from the table, under its lock.
    fn remove_unused(&mut self, chosen: impl Fn(&Bulkhead, Option<Source>) -> bool) -> usize {
        let before = self.all.len();
        self.all.retain(|_, (it, source)| !chosen(it, *source) || Arc::strong_count(it) > 1);
        before - self.all.len()
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn copies_of_a_location_are_one_site() {
        let table = Table::new(Settings::default(), Capacity { threads: 8, cores: 1 });
        let (here, elsewhere) = (Location::caller(), Location::caller());
        assert_eq!(table.site(here).id, table.site(Box::leak(Box::new(*here))).id);
        assert_ne!(table.site(here).id, table.site(elsewhere).id);
    }
}
