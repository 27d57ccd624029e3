//! The pool's slow path: who is open, dialling and waiting, and where the credits are. No IO.
//!
//! A caller that is about to wait first takes its destination's credits out of every shard, under
//! the state's lock. A connection returned before that is found by the sweep; one returned after it
//! has no credit, and so comes here and finds the caller. The state is locked before a shard.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::task::Waker;
use std::time::Instant;
use std::{io, mem};

use super::shards::{List, Shards};
use crate::wait::{Ticket, WaitQueue};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) open_each: usize,
    pub(super) idle_each: usize,
    pub(super) idle: usize,
    pub(crate) waiting_each: usize,
}

/// A snapshot of a [`Pool`](super::Pool).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Connections that are lent, idle or being dialled.
    pub open: usize,
    /// Connections that are idle.
    pub idle: usize,
    /// Callers that are waiting.
    pub waiting: usize,
    /// Times that a used connection was handed on, dead ones included.
    pub reused: u64,
    /// Dials begun.
    pub dials: u64,
    /// Dials that failed or timed out.
    pub failed_dials: u64,
    /// Used connections that were found dead.
    pub dead: u64,
    /// Connections closed by a limit on idle ones, or by the idle timeout.
    pub evicted: u64,
    /// Callers that ran out of time.
    pub timeouts: u64,
}

pub(super) struct State<K, T> {
    limits: Limits,
    destinations: HashMap<K, Destination>,
    /// The pool's credits that no shard has.
    credits: usize,
    /// What waiters have been given and have not collected, by ticket.
    served: HashMap<Ticket, io::Result<T>>,
    reaping: bool,
    closed: bool,
    pub(super) counts: Stats,
    pub(super) deferred: Deferred<K, T>,
}

struct Destination {
    /// Those being dialled included.
    open: usize,
    dialling: usize,
    credits: usize,
    waiters: WaitQueue,
}

/// What must be done once the lock is released, since it may run user code.
pub(super) struct Deferred<K, T> {
    pub(super) wake: Vec<Waker>,
    pub(super) discard: Vec<Waker>,
    pub(super) close: Vec<T>,
    /// Each with a ticket that is later than those of all who waited when the dial began.
    pub(super) dial: Vec<(K, Ticket)>,
    pub(super) start_reaping: bool,
}

pub(super) enum Entered<T> {
    Found(T),
    Waiting(Ticket),
    TooMany,
}

impl<K, T> Default for Deferred<K, T> {
    fn default() -> Self {
        let (wake, discard, close, dial, start_reaping) = Default::default();
        Self { wake, discard, close, dial, start_reaping }
    }
}

impl<K: Hash + Eq + Clone, T> State<K, T> {
    pub(super) fn new(limits: Limits) -> Self {
        let (destinations, served, reaping, closed, counts, deferred) = Default::default();
        let credits = limits.idle;
        Self { limits, destinations, credits, served, reaping, closed, counts, deferred }
    }

    /// Joins the queue. A caller that was handed a dead connection keeps its `ticket`, and so its position.
    pub(super) fn enter(
        &mut self,
        shards: &Shards<K, T>,
        key: &K,
        ticket: Option<Ticket>,
        waker: Waker,
    ) -> Entered<T> {
        let credits = self.limits.idle_each;
        let fresh = || Destination { open: 0, dialling: 0, credits, waiters: WaitQueue::default() };
        let destination = self.destinations.entry(key.clone()).or_insert_with(fresh);
        // While anyone waits, the shards have neither connections nor credits for it.
        let unswept = if destination.waiters.is_empty() { shards.len() } else { 0 };
        for mut shard in shards.each(0).take(unswept) {
            if let Some(conn) = shard.take(key) {
                self.deferred.discard.push(waker);
                return Entered::Found(conn);
            }
            destination.credits += shard.yield_credits(key);
        }
        if ticket.is_none() && destination.waiters.len() >= self.limits.waiting_each {
            self.deferred.discard.push(waker);
            return Entered::TooMany;
        }
        let ticket = ticket.unwrap_or_else(Ticket::next);
        self.deferred.discard.extend(destination.waiters.insert(ticket, waker));
        self.dial_or_forget(shards, key);
        Entered::Waiting(ticket)
    }

    /// What the waiter has been given. If nothing, `waker` replaces its waker; with none, it leaves.
    pub(super) fn collect(
        &mut self,
        shards: &Shards<K, T>,
        key: &K,
        ticket: Ticket,
        waker: Option<Waker>,
    ) -> Option<io::Result<T>> {
        let served = self.served.remove(&ticket);
        let waiters = self.destinations.get_mut(key).map(|destination| &mut destination.waiters);
        self.deferred.discard.extend(match (waiters.filter(|_| served.is_none()), waker) {
            (Some(waiters), Some(waker)) => waiters.insert(ticket, waker),
            (Some(waiters), None) => waiters.remove(ticket),
            (None, waker) => waker,
        });
        self.dial_or_forget(shards, key);
        served
    }

    /// A dial has succeeded. Its connection comes back as any other does.
    pub(super) fn dialled(&mut self, key: &K) {
        self.destination(key).dialling -= 1;
    }

    /// Gives the error to the first waiter. It is dropped instead if other dials are enough for all who
    /// wait, or if that waiter came after the dial began: the server may have recovered since.
    pub(super) fn dial_failed(
        &mut self,
        shards: &Shards<K, T>,
        key: &K,
        began: Ticket,
        error: io::Error,
    ) {
        self.counts.failed_dials += 1;
        let destination = self.destination(key);
        (destination.dialling, destination.open) = (destination.dialling - 1, destination.open - 1);
        let oldest = destination.waiters.oldest();
        if destination.waiters.len() > destination.dialling && oldest < Some(began) {
            self.serve(key, Err(error));
        }
        self.dial_or_forget(shards, key);
    }

    pub(super) fn closed(&mut self, shards: &Shards<K, T>, key: &K) {
        self.destination(key).open -= 1;
        self.dial_or_forget(shards, key);
    }

    /// Gives a connection to the first in line, or stores it as idle in the shard `home`. True if it went to a caller.
    pub(super) fn put(
        &mut self,
        shards: &Shards<K, T>,
        home: usize,
        key: &K,
        conn: T,
        now: Instant,
    ) -> bool {
        if !self.destination(key).waiters.is_empty() {
            self.serve(key, Ok(conn));
            return true;
        }
        if self.closed || self.limits.idle == 0 || !self.find_credits(shards, key) {
            self.counts.evicted += 1;
            self.deferred.close.push(conn);
            return false;
        }
        self.credits -= 1;
        self.destination(key).credits -= 1;
        let fresh = || List { idle: VecDeque::new(), spare: 0 };
        shards
            .lock(home)
            .lists
            .entry(key.clone())
            .or_insert_with(fresh)
            .idle
            .push_back((now, conn));
        self.deferred.start_reaping |= !mem::replace(&mut self.reaping, true);
        false
    }

    /// Closes what was returned by `cutoff`. False if nothing is left idle: the shards then have no
    /// credits, so the next return comes here and starts the reaper again.
    pub(super) fn reap(&mut self, shards: &Shards<K, T>, cutoff: Option<Instant>) -> bool {
        self.evict(shards, |since| Some(since) <= cutoff);
        self.reaping = self.credits < self.limits.idle;
        self.reaping
    }

    /// Closes the idle connections, so that the next return starts another reaper.
    pub(super) fn reap_all(&mut self, shards: &Shards<K, T>) {
        self.evict(shards, |_| true);
        self.reaping = false;
    }

    /// Closes the idle connections, and all that come back.
    pub(super) fn close(&mut self, shards: &Shards<K, T>) {
        self.closed = true;
        self.evict(shards, |_| true);
    }

    pub(super) fn stats(&self, shards: &Shards<K, T>) -> Stats {
        let mut stats = self.counts.clone();
        for destination in self.destinations.values() {
            stats.open += destination.open;
            stats.waiting += destination.waiters.len();
        }
        for shard in shards.each(0) {
            stats.idle += shard.lists.values().map(|list| list.idle.len()).sum::<usize>();
            stats.reused += shard.reused;
        }
        stats
    }

    #[cfg(feature = "http")]
    pub(super) fn is_open_to(&self, key: &K) -> bool {
        self.destinations.contains_key(key)
    }

    fn destination(&mut self, key: &K) -> &mut Destination {
        self.destinations.get_mut(key).expect("kept while it has a connection or a waiter")
    }

    fn serve(&mut self, key: &K, result: io::Result<T>) {
        let (ticket, waker) = self.destination(key).waiters.pop().expect("someone waits");
        self.served.insert(ticket, result);
        self.deferred.wake.push(waker);
    }

    /// Dials until there is one dial for each waiter, within the limit, and forgets a destination that is unused.
    fn dial_or_forget(&mut self, shards: &Shards<K, T>, key: &K) {
        let Some(it) = self.destinations.get_mut(key) else { return };
        while it.dialling < it.waiters.len() && it.open < self.limits.open_each {
            (it.dialling, it.open) = (it.dialling + 1, it.open + 1);
            self.counts.dials += 1;
            self.deferred.dial.push((key.clone(), Ticket::next()));
        }
        if it.open == 0 {
            shards.each(0).for_each(|mut shard| _ = shard.yield_credits(key));
            self.destinations.remove(key);
        }
    }

    /// Gets one credit of each kind into the state: from shards that are not using them, or else
    /// by closing what has been idle longest.
    fn find_credits(&mut self, shards: &Shards<K, T>, key: &K) -> bool {
        if self.destination(key).credits == 0 {
            self.destination(key).credits =
                shards.each(0).map(|mut shard| shard.yield_credits(key)).sum();
        }
        if self.destination(key).credits == 0 {
            self.evict_oldest(shards, key);
        }
        if self.credits == 0 {
            self.credits = shards.each(0).map(|mut shard| mem::take(&mut shard.spare)).sum();
        }
        if self.credits == 0 {
            // Finding the oldest takes a pass over all, so the oldest 32nd are closed together.
            let mut times = Vec::new();
            for shard in shards.each(0) {
                times.extend(shard.lists.values().flat_map(|list| &list.idle).map(|idle| idle.0));
            }
            let nth = (times.len() / 32).saturating_sub(1);
            let cutoff = (!times.is_empty()).then(|| *times.select_nth_unstable(nth).1);
            self.evict(shards, |since| Some(since) <= cutoff);
        }
        self.credits > 0 && self.destination(key).credits > 0
    }

    fn evict_oldest(&mut self, shards: &Shards<K, T>, key: &K) {
        let oldest = |index| Some((shards.lock(index).lists.get(key)?.idle.front()?.0, index));
        let Some((_, index)) = (0..shards.len()).filter_map(oldest).min() else { return };
        let evicted = shards.lock(index).lists.get_mut(key).and_then(|list| list.idle.pop_front());
        if let Some((_, conn)) = evicted {
            self.destination(key).credits += 1;
            (self.credits, self.counts.evicted) = (self.credits + 1, self.counts.evicted + 1);
            self.deferred.close.push(conn);
        }
    }

    /// Closes the `due` connections, and takes back every spare credit.
    fn evict(&mut self, shards: &Shards<K, T>, due: impl Fn(Instant) -> bool) {
        for mut shard in shards.each(0) {
            self.credits += mem::take(&mut shard.spare);
            shard.lists.retain(|key, list| {
                let count = list.idle.iter().take_while(|idle| due(idle.0)).count();
                self.deferred.close.extend(list.idle.drain(..count).map(|idle| idle.1));
                self.destination(key).credits += count + mem::take(&mut list.spare);
                self.credits += count;
                self.counts.evicted += count as u64;
                !list.idle.is_empty()
            });
        }
    }
}
