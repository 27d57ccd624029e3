//! One worker's timers: an ordered map of buckets, each holding the wakers due in one tick.
//!
//! Timers set at about the same time share a bucket, so the map stays small, and a bucket's memory
//! goes when its last timer does.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::runtime::running;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, Process};

/// Well under the millisecond to which epoll rounds up, so the two roundings hardly add up.
const TICK_NANOS: u64 = 125_000;
const TICKS_PER_SECOND: u64 = 1_000_000_000 / TICK_NANOS;
const CLOSED: u64 = u64::MAX;

// Aligned so that two workers' timers never share a cache line.
#[repr(align(128))]
pub(crate) struct Timers {
    origin: Instant,
    process: Process,
    buckets: Mutex<BTreeMap<u64, Bucket>>,
    /// Every tick up to this one has fired, and never gets a bucket again. Written under the lock.
    /// A reader that sees it too low goes on to take the lock, or is woken later. Release, so that
    /// one who sees a shutdown's value also sees the worker closed.
    fired: AtomicU64,
}

/// Foreign wakers, and then tasks' own, which only queue a task and so are called on the spot.
type Bucket = [Slab<Waker>; 2];

/// A timer's place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    tick: u64,
    /// Its index, above a bit for its half of the bucket. With one field fewer, a key travels in registers.
    place: usize,
}

pub(crate) enum Inserted {
    /// The tick has already fired.
    TooLate,
    /// The worker must be unparked, in case it sleeps past this one.
    Earliest(Key),
    Behind(Key),
}

impl Key {
    #[inline(always)]
    fn insert(bucket: &mut Bucket, tick: u64, half: usize, waker: Waker) -> Self {
        Self { tick, place: bucket[half].insert(waker) << 1 | half }
    }

    #[inline]
    fn half(self) -> usize {
        self.place & 1
    }

    #[inline]
    fn get(self, bucket: &Bucket) -> &Waker {
        &bucket[self.half()][self.place >> 1]
    }

    #[inline]
    fn remove(self, bucket: &mut Bucket) -> Waker {
        bucket[self.half()].remove(self.place >> 1)
    }

    /// Removes the timer, unless it has fired, and its bucket if that is then empty.
    #[inline(always)]
    fn take(self, buckets: &mut BTreeMap<u64, Bucket>) -> Option<Waker> {
        let Entry::Occupied(mut bucket) = buckets.entry(self.tick) else { return None };
        let waker = self.remove(bucket.get_mut());
        if bucket.get().iter().all(Slab::is_empty) {
            bucket.remove();
        }
        Some(waker)
    }
}

impl Timers {
    pub(crate) fn new(origin: Instant) -> Self {
        let process = Process::current();
        Self { origin, process, buckets: Mutex::default(), fired: AtomicU64::new(0) }
    }

    /// The last tick that is not after `time` and `extra_nanos`.
    #[inline]
    fn tick(&self, time: Instant, extra_nanos: u64) -> u64 {
        let since = time.saturating_duration_since(self.origin);
        let whole = since.as_secs().saturating_mul(TICKS_PER_SECOND).min(CLOSED / 2);
        whole + (u64::from(since.subsec_nanos()) + extra_nanos) / TICK_NANOS
    }

    /// Rounded up and no further, so that a paused clock stops exactly on a whole millisecond.
    #[inline]
    fn tick_for(&self, deadline: Instant) -> u64 {
        self.tick(deadline, TICK_NANOS - 1).max(1)
    }

    /// The timer may fire up to `slack` late, which lets far-off timers share a bucket.
    #[inline(always)]
    pub(crate) fn insert(&self, deadline: Instant, slack: Duration, waker: &Waker) -> Inserted {
        let grid = (slack.as_secs().saturating_mul(TICKS_PER_SECOND)).clamp(1, CLOSED / 4);
        let tick = self.tick_for(deadline).next_multiple_of(grid);
        let mut buckets = self.buckets.lock();
        if tick <= self.fired.load(Ordering::Relaxed) {
            return Inserted::TooLate;
        }
        let add = |bucket: &mut Bucket| Key::insert(bucket, tick, half_for(waker), waker.clone());
        // Timers of one duration come in order, so most join the last bucket.
        if let Some(mut last) = buckets.last_entry().filter(|last| *last.key() == tick) {
            return Inserted::Behind(add(last.get_mut()));
        }
        let earliest = buckets.first_key_value().is_none_or(|(&first, _)| tick < first);
        let key = add(buckets.entry(tick).or_default());
        if earliest { Inserted::Earliest(key) } else { Inserted::Behind(key) }
    }

    #[inline]
    pub(crate) fn has_fired(&self, key: Key) -> bool {
        key.tick <= self.fired.load(Ordering::Acquire)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.fired.load(Ordering::Acquire) == CLOSED
    }

    pub(crate) fn waker(&self, key: Key) -> Option<Waker> {
        Some(key.get(self.buckets.lock().get(&key.tick)?).clone())
    }

    /// False if the timer has fired.
    pub(crate) fn update(&self, key: &mut Key, waker: &Waker) -> bool {
        let mut buckets = self.buckets.lock();
        let Some(bucket) = buckets.get_mut(&key.tick) else { return false };
        let replaced = (!key.get(bucket).will_wake(waker)).then(|| {
            let new = Key::insert(bucket, key.tick, half_for(waker), waker.clone());
            std::mem::replace(key, new).remove(bucket)
        });
        drop(buckets);
        drop(replaced);
        true
    }

    /// False if the timer has fired, or the deadline is earlier than its own. So nobody need be
    /// unparked: a worker that sleeps until the old deadline then sees the new one.
    pub(crate) fn postpone(&self, key: &mut Key, deadline: Instant) -> bool {
        let tick = self.tick_for(deadline);
        if tick <= key.tick {
            return tick == key.tick;
        }
        let mut buckets = self.buckets.lock();
        let Some(waker) = key.take(&mut buckets) else { return false };
        *key = Key::insert(buckets.entry(tick).or_default(), tick, key.half(), waker);
        true
    }

    #[inline]
    pub(crate) fn remove(&self, key: Key) {
        if !self.has_fired(key) && !self.process.is_inherited() {
            let waker = key.take(&mut self.buckets.lock());
            drop(waker);
        }
    }

    /// How long the worker may sleep. `now` is called only if there is a timer.
    pub(crate) fn next_in(&self, now: impl FnOnce() -> Instant) -> Option<Duration> {
        let tick = *self.buckets.lock().first_key_value()?.0;
        let nanos = tick % TICKS_PER_SECOND * TICK_NANOS;
        let due = Duration::new(tick / TICKS_PER_SECOND, nanos as u32);
        Some(due.saturating_sub(now().saturating_duration_since(self.origin)))
    }

    /// Whether a timer is due by `time`. It takes no wait for the lock, and then says that one may be.
    pub(crate) fn may_be_due(&self, time: Instant) -> bool {
        let tick = self.tick(time, 0);
        self.buckets.try_lock().is_none_or(|buckets| buckets.range(..=tick).next().is_some())
    }

    /// Wakes the tasks that are due, and collects the foreign wakers. `now` is called only if there is a timer.
    pub(crate) fn fire(&self, now: impl FnOnce() -> Instant, due: &mut Vec<Waker>) {
        let mut buckets = self.buckets.lock();
        if !buckets.is_empty() {
            self.fire_through(self.tick(now(), 0), &mut buckets, due);
        }
    }

    /// Fires every timer, present and future, so that its owner finds the runtime gone.
    pub(crate) fn close(&self, due: &mut Vec<Waker>) {
        let mut buckets = self.buckets.lock();
        self.fired.store(CLOSED, Ordering::Release);
        std::mem::take(&mut *buckets).into_values().for_each(|bucket| wake(bucket, due));
    }

    fn fire_through(&self, tick: u64, buckets: &mut BTreeMap<u64, Bucket>, due: &mut Vec<Waker>) {
        while let Some(bucket) = buckets.first_entry().filter(|bucket| *bucket.key() <= tick) {
            self.fired.store(*bucket.key(), Ordering::Release);
            wake(bucket.remove(), due);
        }
    }
}

#[inline]
fn half_for(waker: &Waker) -> usize {
    running::is_own_waker(waker).into()
}

#[inline]
fn wake([mut foreign, mut own]: Bucket, due: &mut Vec<Waker>) {
    due.extend(foreign.drain());
    own.drain().for_each(Waker::wake);
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_within_a_tick_after_their_deadline_and_leave_nothing_behind() {
        let mut rng = fastrand::Rng::with_seed(1);
        let origin = Instant::now();
        let timers = Timers::new(origin);
        let (mut now, mut live) = (origin, Vec::new());
        for _ in 0..20_000 {
            match rng.u8(..4) {
                0 | 1 => {
                    let deadline = now + Duration::from_micros(rng.u64(1..5_000));
                    match timers.insert(deadline, Duration::ZERO, Waker::noop()) {
                        Inserted::Earliest(key) | Inserted::Behind(key) => {
                            live.push((deadline, key))
                        }
                        Inserted::TooLate => panic!("a deadline in the future was too late"),
                    }
                }
                2 if !live.is_empty() => timers.remove(live.swap_remove(rng.usize(..live.len())).1),
                _ => {
                    now += Duration::from_micros(rng.u64(..400));
                    let (mut due, before) = (Vec::new(), live.len());
                    timers.fire(|| now, &mut due);
                    live.retain(|&(deadline, key)| {
                        let fired = timers.has_fired(key);
                        assert!(!fired || deadline <= now, "fired early");
                        assert!(fired || now < deadline + Duration::from_nanos(TICK_NANOS), "late");
                        !fired
                    });
                    assert_eq!(due.len(), before - live.len());
                }
            }
        }
        live.into_iter().for_each(|(_, key)| timers.remove(key));
        assert_eq!(timers.next_in(|| now), None);
    }
}
