//! The rest of each listing that is under way, so that its pages together read and sort the
//! directory once.
//!
//! All listings share one budget. Past it, the one with the most *bytes × idle time* forgets the later
//! half of its names, and reads the directory again if it gets that far. So idle clients give way to
//! busy ones, and busy ones share evenly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use super::Name;
use crate::sync::Mutex;

/// Added to each idle time, so that size decides between listings that are all busy.
const BUSY: Duration = Duration::from_millis(100);
/// Follows each name. No name can hold it.
const END: char = '/';

/// A client's claim on the rest of its listing.
pub(in crate::files) struct Cursor {
    cursors: Arc<Cursors>,
    key: usize,
    directory: Name,
    after: String,
}

pub(super) struct Cursors {
    budget: usize,
    /// Each listing's names, and when its last page was read.
    kept: Mutex<Slab<(Names, Instant)>>,
}

/// Names in order, packed. The default is a directory that has yet to be read.
#[derive(Default)]
pub(super) struct Names {
    text: String,
    /// Where in `text` the next one starts.
    next: usize,
    /// Whether the directory has none after these.
    reach_end: bool,
}

impl Cursors {
    pub(super) fn new(budget: usize) -> Arc<Self> {
        Arc::new(Self { budget, kept: Mutex::default() })
    }

    /// Keeps the `names` that follow `after` in `directory`.
    pub(super) fn keep(
        self: &Arc<Self>,
        directory: Name,
        after: String,
        names: Names,
        now: Instant,
    ) -> Box<Cursor> {
        let mut kept = self.kept.lock();
        let key = kept.insert((names, now));
        let mut total: usize = kept.iter().map(|(_, (names, _))| names.memory()).sum();
        let cost = |(names, since): &(Names, Instant)| {
            names.memory() as u128 * (now.saturating_duration_since(*since) + BUSY).as_millis()
        };
        while total > self.budget
            && let Some((_, (names, _))) = kept.iter_mut().max_by_key(|(_, it)| cost(it))
        {
            total -= names.memory();
            names.halve();
            total += names.memory();
        }
        Box::new(Cursor { cursors: self.clone(), key, directory, after })
    }
}

impl Cursor {
    /// What is left of its names, if it stopped where this page starts.
    pub(super) fn resume(&self, directory: &Name, after: &str) -> Option<Names> {
        (self.directory == *directory && self.after == after)
            .then(|| std::mem::take(&mut self.cursors.kept.lock()[self.key].0))
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        let _freed_once_unlocked = self.cursors.kept.lock().remove(self.key);
    }
}

impl Names {
    /// All that a directory has left.
    pub(super) fn new(mut names: Vec<Box<str>>) -> Self {
        names.sort_unstable();
        let mut text = String::with_capacity(names.iter().map(|name| name.len() + 1).sum());
        for name in names {
            text.push_str(&name);
            text.push(END);
        }
        Self { text, next: 0, reach_end: true }
    }

    pub(super) fn peek(&self) -> Option<&str> {
        Some(self.text[self.next..].split_once(END)?.0)
    }

    pub(super) fn advance(&mut self) {
        self.next += self.peek().map_or(0, |name| name.len() + 1);
    }

    pub(super) fn is_finished(&self) -> bool {
        self.reach_end && self.next == self.text.len()
    }

    fn memory(&self) -> usize {
        self.text.capacity()
    }

    /// Frees at least half of its memory.
    fn halve(&mut self) {
        let rest = &self.text[self.next..];
        let room = &rest.as_bytes()[..rest.len().min(self.memory() / 2)];
        let len = memchr::memrchr(END as u8, room).map_or(0, |end| end + 1);
        let reach_end = self.reach_end && len == rest.len();
        *self = Self { text: rest[..len].into(), next: 0, reach_end };
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    /// A cursor on 1,000 names, which take 5,000 bytes.
    fn keep(cursors: &Arc<Cursors>, now: Instant) -> Box<Cursor> {
        let names = Names::new((0..1000).map(|number| format!("{number:04}").into()).collect());
        cursors.keep(Name::parse("").unwrap(), String::new(), names, now)
    }

    /// How many names it still has. They must be the first ones.
    fn left(cursor: &Cursor) -> usize {
        let (mut names, mut count) = (cursor.resume(&Name::parse("").unwrap(), "").unwrap(), 0);
        while let Some(name) = names.peek() {
            assert_eq!(name, format!("{count:04}"));
            names.advance();
            count += 1;
        }
        assert_eq!(names.is_finished(), count == 1000);
        count
    }

    #[test]
    fn idle_listings_give_way_to_a_busy_one() {
        let (cursors, start) = (Cursors::new(20_000), Instant::now());
        let idle = Vec::from_iter((0..100).map(|_| keep(&cursors, start)));
        let busy = keep(&cursors, start + Duration::from_secs(10));
        assert_eq!(left(&busy), 1000);
        assert!(idle.iter().map(|it| left(it)).sum::<usize>() <= 3000);
    }

    #[test]
    fn busy_listings_share_evenly() {
        let (cursors, now) = (Cursors::new(20_000), Instant::now());
        let busy = Vec::from_iter((0..16).map(|_| keep(&cursors, now)));
        assert!(busy.iter().all(|it| left(it) == 250));
        drop(busy);
        assert!(cursors.kept.lock().is_empty());
    }

    #[test]
    fn a_listing_past_the_whole_budget_keeps_what_fits() {
        assert_eq!(left(&keep(&Cursors::new(3000), Instant::now())), 500);
        assert_eq!(left(&keep(&Cursors::new(0), Instant::now())), 0);
    }
}
