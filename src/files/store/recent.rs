//! Facts that are dear to find out, remembered until the end of the second.

use std::collections::HashMap;
use std::hash::Hash;

use super::dates::{self, Seconds};
use crate::sync::Mutex;

/// Past this many in one second, facts are found out each time.
const MOST: usize = 16_384;

pub(super) struct Recent<K, V>(Mutex<(Seconds, HashMap<K, V>)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Copy> Recent<K, V> {
    pub(super) fn get(&self, key: &K) -> Option<V> {
        let now = dates::now();
        let (second, facts) = &mut *self.0.lock();
        if *second != now {
            *second = now;
            facts.clear();
        }
        facts.get(key).copied()
    }

    pub(super) fn insert(&self, key: K, value: V) {
        let (_, facts) = &mut *self.0.lock();
        if facts.len() < MOST {
            facts.insert(key, value);
        }
    }

    pub(super) fn clear(&self) {
        self.0.lock().1.clear();
    }
}
