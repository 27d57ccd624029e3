//! Every bulkhead of a runtime, by what it stands for.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use slab::Slab;

use super::admission::Admission;
use super::health::Health;
use super::limits::BulkheadLimits;
use super::share::Capacity;
use super::{Bulkhead, BulkheadId, Counts, Kind};
use crate::sync::Mutex;
use crate::sync::atomic::AtomicBool;

/// What `spawn_blocking`'s bulkheads, and its closures in reports, are called.
pub(crate) const CLOSURE: &str = "spawn_blocking";
/// The closures that one call of `spawn_blocking` may run at once: as many as tokio runs in all.
const CLOSURES_PER_SITE: usize = 512;
/// A name may hold a client's text. Work with a longer one stays where it was.
const LONGEST_NAME: usize = 256;

/// What the user has set.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) by_name: BTreeMap<Cow<'static, str>, BulkheadLimits>,
    pub(crate) otherwise: BulkheadLimits,
    /// No task or request is diverted or made to wait.
    pub(crate) is_frozen: bool,
}

/// Where a name comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NameSource {
    /// The program's text: a route, or a name that it spells out.
    Fixed,
    /// `set_label`, and so perhaps a client.
    Label,
    /// A request's path, which a client may make up.
    Path,
}

impl NameSource {
    /// How many such names may have bulkheads at once. Those that can come from clients are few enough
    /// that all could die without using up the reserve of `cap` threads.
    fn most(self, cap: usize) -> usize {
        let labels = (cap / 16).clamp(4, 64);
        match self {
            Self::Fixed => 4096,
            Self::Label => labels,
            Self::Path => 4 * labels,
        }
    }
}

/// Names are unique within a namespace. Labels share this one, and each HTTP router has its own.
pub(crate) const LABELS: u64 = 0;

pub(crate) struct Table {
    settings: Settings,
    /// The cap on temporary threads, at its highest.
    cap: usize,
    /// What shares out the temporary threads, and those of `spawn_blocking`.
    pub(crate) temporary: Arc<Admission>,
    pub(crate) blocking: Arc<Admission>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    all: Slab<(Arc<Bulkhead>, Option<NameSource>)>,
    /// By value, since inlining gives one `Location` several addresses.
    sites: BTreeMap<(Kind, &'static Location<'static>), usize>,
    named: BTreeMap<u64, BTreeMap<Box<str>, usize>>,
    /// The named ones, counted by `NameSource`.
    counts: [usize; 3],
    /// The size at which to look for unused ones next.
    prune_at: usize,
}

impl Table {
    pub(crate) fn new(settings: Settings, temporary: Capacity, blocking: Capacity) -> Self {
        Self {
            settings,
            cap: temporary.threads,
            temporary: Admission::new(temporary),
            blocking: Admission::new(blocking),
            state: Mutex::default(),
        }
    }

    /// The bulkhead of the tasks, or the closures, that are spawned at `location`.
    pub(crate) fn site(&self, kind: Kind, location: &'static Location<'static>) -> Arc<Bulkhead> {
        let mut state = self.state.lock();
        if let Some(&index) = state.sites.get(&(kind, location)) {
            return state.all[index].0.clone();
        }
        let name = if kind == Kind::Closures { CLOSURE } else { "task" };
        let (index, site) = self.insert(&mut state, kind, name.into(), location, None);
        state.sites.insert((kind, location), index);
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
        source: NameSource,
        location: &'static Location<'static>,
    ) -> Option<Arc<Bulkhead>> {
        let mut state = self.state.lock();
        if let Some(&index) = state.named.get(&namespace).and_then(|names| names.get(name)) {
            return Some(state.all[index].0.clone());
        }
        let has_limits = self.settings.by_name.contains_key(name);
        let source =
            if has_limits && source == NameSource::Label { NameSource::Fixed } else { source };
        if name.len() > LONGEST_NAME
            || state.counts[source as usize] >= source.most(self.cap) && !state.evict(source)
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
        source: Option<NameSource>,
    ) -> (usize, Arc<Bulkhead>) {
        if state.all.len() >= state.prune_at {
            let is_site = |it: &Bulkhead| matches!(it.kind, Kind::Site | Kind::Closures);
            state.remove_unused(|bulkhead, source| source.is_none() && !is_site(bulkhead));
            state.prune_at = 2 * state.all.len();
        }
        let (admission, otherwise) = match kind {
            Kind::Closures => {
                (&self.blocking, BulkheadLimits::new().max_threads(CLOSURES_PER_SITE))
            }
            _ => (&self.temporary, self.settings.otherwise),
        };
        let bulkhead = Arc::new(Bulkhead {
            id: BulkheadId(state.all.vacant_key() as u32 + 1),
            kind,
            limits: self.settings.by_name.get(&name).copied().unwrap_or(otherwise),
            name,
            location,
            admission: admission.clone(),
            health: Health::new(self.settings.is_frozen),
            is_cut: AtomicBool::new(false),
            counts: Counts::default(),
        });
        (state.all.insert((bulkhead.clone(), source)), bulkhead)
    }
}

impl Drop for Table {
    /// An account that awaits a sweep keeps its bulkhead, which in turn keeps the accounts.
    fn drop(&mut self) {
        crate::wait::wake_all(self.temporary.sweep(self.cap));
    }
}

impl State {
    /// Makes room among the names from `source`. False if all are in use.
    fn evict(&mut self, source: NameSource) -> bool {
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
    fn remove_unused(&mut self, chosen: impl Fn(&Bulkhead, Option<NameSource>) -> bool) -> usize {
        let before = self.all.len();
        self.all.retain(|_, (it, source)| !chosen(it, *source) || Arc::strong_count(it) > 1);
        before - self.all.len()
    }
}
