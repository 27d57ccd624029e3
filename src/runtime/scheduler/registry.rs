//! Every live task, so that reports can name one and shutdown can reach those that sleep.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use slab::Slab;

use crate::peer::PackedPeer;
use crate::runtime::report::TaskInfo;
use crate::runtime::rescue::habit::Site;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Condvar, Mutex};

/// The key of a run that calls a waker and no task.
pub(crate) const NO_TASK: u32 = u32::MAX;
/// An emptied shard keeps room for this many tasks, and gives the rest of a burst's memory back.
const KEPT_CAPACITY: usize = 16 * 1024;

/// A key is a task's index in its shard, with the shard's number in the low bits.
pub(crate) struct Registry {
    shards: Box<[Shard]>,
    shard_bits: u32,
    sites: Mutex<Sites>,
    /// Relaxed: set before each shard is locked to wake its tasks, and those publish it.
    closed: AtomicBool,
}

/// A thin pointer, since every task has room for one.
pub(crate) type Label = Arc<Cow<'static, str>>;

/// By the address of their `Location`.
type Sites = BTreeMap<usize, Arc<Site>>;

#[derive(Default)]
#[repr(align(128))]
struct Shard {
    state: Mutex<State>,
    /// Signalled when a task ends during shutdown.
    ended: Condvar,
}

#[derive(Default)]
struct State {
    tasks: Slab<Entry>,
    /// Spares a spawn the lock on the registry's own map.
    sites: Sites,
}

struct Entry {
    waker: Waker,
    site: Arc<Site>,
    peer: PackedPeer,
    label: Option<Label>,
}

/// Where a task comes from.
pub(crate) enum Origin<'a> {
    Code(&'static Location<'static>),
    Connection(&'a Arc<Site>, Option<SocketAddr>),
}

impl Registry {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            shards: (0..shards).map(|_| Shard::default()).collect(),
            shard_bits: shards.next_power_of_two().trailing_zeros(),
            sites: Mutex::default(),
            closed: AtomicBool::new(false),
        }
    }

    fn locate(&self, key: u32) -> (&Shard, usize) {
        let shard = key & ((1 << self.shard_bits) - 1);
        (&self.shards[shard as usize], (key >> self.shard_bits) as usize)
    }

    /// Makes a task from its key and site, and lists it. After `close`, gives `make` back unused.
    #[inline]
    pub(crate) fn insert<T, M: FnOnce(u32, Arc<Site>) -> (T, Waker)>(
        &self,
        shard: usize,
        origin: Origin<'_>,
        make: M,
    ) -> Result<T, M> {
        let mut state = self.shards[shard].state.lock();
        if self.is_closed() {
            return Err(make);
        }
        let (site, peer) = match origin {
            Origin::Code(location) => (self.site(&mut state.sites, location), None),
            Origin::Connection(site, peer) => (site.clone(), peer),
        };
        let key = (state.tasks.vacant_key() << self.shard_bits | shard) as u32;
        let (task, waker) = make(key, site.clone());
        state.tasks.insert(Entry { waker, site, peer: PackedPeer::new(peer, None), label: None });
        Ok(task)
    }

    fn site(&self, cache: &mut Sites, location: &'static Location<'static>) -> Arc<Site> {
        let address = std::ptr::from_ref(location).addr();
        let shared = || {
            self.sites.lock().entry(address).or_insert_with(|| Site::new(location, None)).clone()
        };
        cache.entry(address).or_insert_with(shared).clone()
    }

    pub(crate) fn remove(&self, key: u32) {
        let (shard, index) = self.locate(key);
        let mut state = shard.state.lock();
        let entry = state.tasks.remove(index);
        if state.tasks.is_empty() && state.tasks.capacity() > KEPT_CAPACITY {
            state.tasks = Slab::new();
        }
        drop((state, entry));
        if self.is_closed() {
            shard.ended.notify_all();
        }
    }

    pub(crate) fn set_label(&self, key: u32, label: &Label) {
        let (shard, index) = self.locate(key);
        let place = &mut shard.state.lock().tasks[index].label;
        if place.as_ref().is_none_or(|old| !Arc::ptr_eq(old, label)) {
            *place = Some(label.clone());
        }
    }

    /// `None` for [`NO_TASK`], or for a task that has ended.
    pub(crate) fn describe(&self, key: u32) -> Option<(TaskInfo, Arc<Site>)> {
        let (shard, index) = self.locate(Some(key).filter(|&key| key != NO_TASK)?);
        shard.state.lock().tasks.get(index).map(|entry| (entry.describe(), entry.site.clone()))
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.state.lock().tasks.len()).sum()
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// Refuses new tasks, and makes each live one cancel itself when it next runs.
    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// Wakes the tasks whose site is `chosen`.
    pub(crate) fn wake(&self, chosen: impl Fn(&Arc<Site>) -> bool) {
        for shard in &self.shards {
            let state = shard.state.lock();
            let entries = state.tasks.iter().filter(|(_, entry)| chosen(&entry.site));
            let wakers: Vec<Waker> = entries.map(|(_, entry)| entry.waker.clone()).collect();
            drop(state);
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    /// Waits for every task but the caller's to end, and describes those that miss the deadline.
    pub(crate) fn wait(&self, deadline: Instant, caller: Option<u32>) -> Vec<TaskInfo> {
        let mut left = Vec::new();
        for shard in &self.shards {
            let caller =
                caller.map(|key| self.locate(key)).filter(|(own, _)| std::ptr::eq(*own, shard));
            let caller = caller.map(|(_, index)| index);
            let done = |state: &State| state.tasks.len() == usize::from(caller.is_some());
            let state = shard.ended.wait_until(shard.state.lock(), Some(deadline), done);
            let others = state.tasks.iter().filter(|&(index, _)| Some(index) != caller);
            left.extend(others.map(|(_, entry)| entry.describe()));
        }
        left
    }
}

impl Entry {
    fn describe(&self) -> TaskInfo {
        TaskInfo {
            location: self.site.location,
            handler: self.site.handler,
            peer: self.peer.addr(),
            label: self.label.as_deref().cloned(),
        }
    }
}
