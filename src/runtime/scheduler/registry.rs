//! Every live task, so that reports can name one and shutdown can reach those that sleep.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use slab::Slab;

use super::home::{Home, Homes};
use crate::peer::PackedPeer;
use crate::runtime::bulkhead::{Bulkhead, Kind};
use crate::runtime::report::TaskInfo;
use crate::runtime::rescue::away::Work;
use crate::runtime::shared::Shared;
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
    /// Relaxed: set before each shard is locked to wake its tasks, and those publish it.
    closed: AtomicBool,
}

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
    homes: Homes,
}

struct Entry {
    waker: Waker,
    /// The bulkhead of its spawn site or its server.
    home: Arc<Home>,
    peer: PackedPeer,
    extra: Option<Box<Extra>>,
}

/// What most tasks never have.
#[derive(Default)]
struct Extra {
    label: Option<Cow<'static, str>>,
    /// Its bulkhead, if that is not its home.
    bulkhead: Option<Arc<Bulkhead>>,
    /// What `bulkhead` becomes when the present run ends. That run stays charged to the bulkhead that
    /// let it start, since only that one can keep more such runs from starting.
    next: Option<Arc<Bulkhead>>,
    /// It was put in its bulkhead on purpose, and a label does not move it.
    pinned: bool,
}

/// Where a task comes from.
pub(crate) enum Origin<'a> {
    Code(&'static Location<'static>),
    /// A server's new connection, with its peer.
    Connection(&'a Arc<Bulkhead>, Option<SocketAddr>),
    /// An HTTP/2 stream of such a connection.
    Stream(&'a Arc<Bulkhead>, Option<SocketAddr>),
    /// It goes in this bulkhead, and not in that of its spawn site.
    Pinned(&'a Arc<Bulkhead>, &'static Location<'static>),
}

impl Registry {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            shards: (0..shards).map(|_| Shard::default()).collect(),
            shard_bits: shards.next_power_of_two().trailing_zeros(),
            closed: AtomicBool::new(false),
        }
    }

    fn locate(&self, key: u32) -> (&Shard, usize) {
        let shard = key & ((1 << self.shard_bits) - 1);
        (&self.shards[shard as usize], (key >> self.shard_bits) as usize)
    }

    /// Makes a task from its key, its home and its bulkhead, and lists it. After `close`, gives `make`
    /// back unused.
    #[inline]
    pub(crate) fn insert<T, M: FnOnce(u32, Arc<Home>, Arc<Home>) -> (T, Waker)>(
        &self,
        shard: usize,
        shared: &Arc<Shared>,
        origin: Origin<'_>,
        make: M,
    ) -> Result<T, M> {
        let mut state = self.shards[shard].state.lock();
        if self.is_closed() {
            return Err(make);
        }
        let (home, peer, pinned) = state.resolve(shared, &origin);
        let key = (state.tasks.vacant_key() << self.shard_bits | shard) as u32;
        let bulkhead = pinned.map_or_else(|| home.clone(), |it| state.homes.of(shared, it));
        let (task, waker) = make(key, home.clone(), bulkhead);
        let extra =
            pinned.map(|it| Extra { bulkhead: Some(it.clone()), pinned: true, ..Extra::default() });
        let (peer, extra) = (PackedPeer::new(peer), extra.map(Box::new));
        state.tasks.insert(Entry { waker, home, peer, extra });
        Ok(task)
    }

    pub(crate) fn remove(&self, key: u32) {
        let (shard, index) = self.locate(key);
        let mut state = shard.state.lock();
        let entry = state.tasks.remove(index);
        if state.tasks.is_empty() && state.tasks.capacity() > KEPT_CAPACITY {
            state.tasks = Slab::new();
        }
        drop(state);
        drop(entry);
        if self.is_closed() {
            shard.ended.notify_all();
        }
    }

    /// `None` for [`NO_TASK`], or for a task that has ended.
    fn with<R>(&self, key: u32, f: impl FnOnce(&mut Entry) -> R) -> Option<R> {
        let (shard, index) = self.locate(Some(key).filter(|&key| key != NO_TASK)?);
        shard.state.lock().tasks.get_mut(index).map(f)
    }

    /// True if that changes the label.
    pub(crate) fn set_label(&self, key: u32, label: Option<Cow<'static, str>>) -> bool {
        self.with(key, |entry| {
            let old = &mut entry.extra.get_or_insert_default().label;
            std::mem::replace(old, label) != *old
        }) == Some(true)
    }

    /// Sends a task to its label's bulkhead, or home if that has none, unless it is pinned. True if the
    /// task must call [`complete_move`](Self::complete_move) when its run ends.
    pub(crate) fn begin_move(&self, key: u32, to: Option<Arc<Bulkhead>>) -> bool {
        self.with(key, |entry| {
            let extra = entry.extra.get_or_insert_default();
            if !extra.pinned {
                extra.next = to;
            }
            !extra.pinned
        }) == Some(true)
    }

    /// Returns the task's new bulkhead.
    pub(crate) fn complete_move(&self, key: u32) -> Arc<Home> {
        let (shard, index) = self.locate(key);
        let State { tasks, homes } = &mut *shard.state.lock();
        let Entry { home, extra, .. } = &mut tasks[index];
        let extra = extra.get_or_insert_default();
        extra.bulkhead = extra.next.take();
        extra.bulkhead.as_ref().map_or_else(|| home.clone(), |it| homes.of(&home.shared, it))
    }

    /// The bulkhead of a task's spawn site or server.
    pub(crate) fn home(&self, key: u32) -> Option<Arc<Bulkhead>> {
        self.with(key, |entry| entry.home.bulkhead.clone())
    }

    /// Whether the task's server has cut its connections.
    pub(crate) fn is_cut(&self, key: u32) -> bool {
        self.with(key, |entry| entry.home.is_cut.load(Ordering::Relaxed)) == Some(true)
    }

    /// Says whose a task's present run is. `scope` is the bulkhead of the future that it is polling, if
    /// that has its own.
    pub(crate) fn describe(&self, key: u32, scope: Option<Arc<Bulkhead>>) -> Option<Work> {
        self.with(key, |entry| {
            let bulkhead = scope.unwrap_or_else(|| entry.bulkhead().clone());
            let socket_of = entry.home.socket_owner();
            let task = Some(entry.describe(&bulkhead));
            Work { key: Some(key), task, bulkhead: Some(bulkhead), socket_of, ..Work::default() }
        })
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
        for shard in &self.shards {
            shard.state.lock().homes = Homes::default();
        }
    }

    /// Wakes the tasks whose spawn site or server is `chosen`.
    pub(crate) fn wake(&self, chosen: impl Fn(&Arc<Bulkhead>) -> bool) {
        for shard in &self.shards {
            let state = shard.state.lock();
            let entries = state.tasks.iter().filter(|(_, entry)| chosen(&entry.home.bulkhead));
            let wakers: Vec<Waker> = entries.map(|(_, entry)| entry.waker.clone()).collect();
            drop(state);
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    /// Waits for every task but the caller's to end, and gives the keys of those that miss the deadline.
    pub(crate) fn wait(&self, deadline: Instant, caller: Option<u32>) -> Vec<u32> {
        let mut left = Vec::new();
        for (number, shard) in self.shards.iter().enumerate() {
            let caller =
                caller.map(|key| self.locate(key)).filter(|(own, _)| std::ptr::eq(*own, shard));
            let caller = caller.map(|(_, index)| index);
            let done = |state: &State| state.tasks.len() == usize::from(caller.is_some());
            let state = shard.ended.wait_until(shard.state.lock(), Some(deadline), done);
            let others = state.tasks.iter().filter(|&(index, _)| Some(index) != caller);
            left.extend(others.map(|(index, _)| (index << self.shard_bits | number) as u32));
        }
        left
    }
}

impl State {
    /// A new task's home, its peer, and the bulkhead that it is pinned in.
    #[inline]
    fn resolve<'a>(
        &mut self,
        shared: &Arc<Shared>,
        origin: &Origin<'a>,
    ) -> (Arc<Home>, Option<SocketAddr>, Option<&'a Arc<Bulkhead>>) {
        match *origin {
            Origin::Code(location) => (self.homes.site(shared, location), None, None),
            Origin::Connection(server, peer) | Origin::Stream(server, peer) => {
                (self.homes.of(shared, server), peer, None)
            }
            Origin::Pinned(bulkhead, at) => (self.homes.site(shared, at), None, Some(bulkhead)),
        }
    }
}

impl Entry {
    fn bulkhead(&self) -> &Arc<Bulkhead> {
        self.extra.as_ref().and_then(|extra| extra.bulkhead.as_ref()).unwrap_or(&self.home.bulkhead)
    }

    /// Without a label of its own, it is named for its route, or for the bulkhead that it was put in.
    fn describe(&self, bulkhead: &Bulkhead) -> TaskInfo {
        let label = self.extra.as_ref().and_then(|extra| extra.label.clone());
        let is_named = bulkhead.name != self.home.name;
        TaskInfo {
            location: self.home.location,
            handler: if let Kind::Server(handler) = self.home.kind { Some(handler) } else { None },
            peer: self.peer.addr(),
            label: label.or_else(|| is_named.then(|| bulkhead.name.clone())),
        }
    }
}
