//! Idle connections, behind a lock for each few threads.
//!
//! A *credit* is the right to keep one connection idle. Storing a connection in a shard takes two: one
//! from its destination's limit, and one from the whole pool's. Taking the connection leaves both in
//! the shard for the next return. So the limits on idle connections hold exactly,
//! and a thread that takes and returns touches nothing but its own shard.

use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::mem;
use std::time::Instant;

use crate::sync::{Mutex, MutexGuard, Padded};

pub(super) struct Shards<K, T>(Vec<Padded<Mutex<Shard<K, T>>>>);

pub(super) struct Shard<K, T> {
    pub(super) lists: HashMap<K, List<T>>,
    /// The pool's credits that no connection here uses.
    pub(super) spare: usize,
    pub(super) reused: u64,
}

pub(super) struct List<T> {
    /// With the time of return, oldest first. The newest is lent first, so that a surplus expires.
    pub(super) idle: VecDeque<(Instant, T)>,
    /// The destination's credits that no connection here uses.
    pub(super) spare: usize,
}

impl<K: Hash + Eq, T> Shards<K, T> {
    pub(super) fn new(count: usize) -> Self {
        let shard = |_| Padded(Mutex::new(Shard { lists: HashMap::new(), spare: 0, reused: 0 }));
        Self((0..count).map(shard).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn lock(&self, index: usize) -> MutexGuard<'_, Shard<K, T>> {
        self.0[index].lock()
    }

    /// Locks each in turn, starting at `first` and wrapping around.
    #[inline]
    pub(super) fn each(&self, first: usize) -> impl Iterator<Item = MutexGuard<'_, Shard<K, T>>> {
        let (before, after) = self.0.split_at(first);
        after.iter().chain(before).map(|shard| shard.lock())
    }

    /// An idle connection from the `home` shard, or else from any.
    #[inline]
    pub(super) fn take<Q: Hash + Eq + ?Sized>(&self, home: usize, key: &Q) -> Option<T>
    where
        K: Borrow<Q>,
    {
        self.each(home).find_map(|mut shard| shard.take(key))
    }
}

impl<K: Hash + Eq, T> Shard<K, T> {
    #[inline]
    pub(super) fn take<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<T>
    where
        K: Borrow<Q>,
    {
        let list = self.lists.get_mut(key)?;
        let (_, conn) = list.idle.pop_back()?;
        (list.spare, self.spare, self.reused) = (list.spare + 1, self.spare + 1, self.reused + 1);
        Some(conn)
    }

    /// Gives `conn` back if this shard lacks the credits for it.
    #[inline]
    pub(super) fn put(&mut self, key: &K, conn: T, now: Instant) -> Result<(), T> {
        match self.lists.get_mut(key) {
            Some(list) if list.spare > 0 && self.spare > 0 => {
                (list.spare, self.spare) = (list.spare - 1, self.spare - 1);
                list.idle.push_back((now, conn));
                Ok(())
            }
            _ => Err(conn),
        }
    }

    /// Gives up the spare credits of one destination.
    pub(super) fn yield_credits(&mut self, key: &K) -> usize {
        let Some(list) = self.lists.get_mut(key) else { return 0 };
        let spare = mem::take(&mut list.spare);
        if list.idle.is_empty() {
            self.lists.remove(key);
        }
        spare
    }
}
