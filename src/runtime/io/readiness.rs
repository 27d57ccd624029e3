//! Turns edge-triggered events into "worth trying" flags and wakers.
//!
//! An event sets a *fresh* bit in the worker's [`Table`]. A socket keeps its own *ready* bit per
//! direction, which needs no lock, and only when that is clear does it lock the table, either to
//! move the fresh bit over or to leave a waker. The move comes before the system call and the
//! clearing after it, so an event in between stays in the table for the next look.
//!
//! A thread may fetch an event just before its socket is dropped and the key reused. A hang-up is
//! believed without a system call, so each token also has the socket's generation.

use std::task::{Poll, Waker};

use slab::Slab;

use crate::runtime::running;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU32, Ordering};
use crate::wait::WakerSet;

/// Events. The first two are `1 << Direction`.
pub(crate) const READABLE: u8 = 1;
pub(crate) const WRITABLE: u8 = 2;
/// From now on a short read may leave something behind: the peer closed, say, or sent an urgent byte.
pub(crate) const IRREGULAR: u8 = 4;
pub(crate) const FAILED: u8 = 8;
/// The peer has stopped sending, though its input may not all have been read.
pub(crate) const ENDED: u8 = 16;

/// The bits for a hang-up or an error, which may come with neither direction set, and must wake both.
#[inline(never)]
pub(crate) fn irregular(writable: bool, failed: bool, ended: bool) -> u8 {
    let flag = |is_set: bool, bit: u8| u8::from(is_set) * bit;
    READABLE
        | IRREGULAR
        | flag(failed || writable, WRITABLE)
        | flag(failed, FAILED)
        | flag(ended, ENDED)
}

/// A [`Stamp`] is these two bits below a count of moves.
const READY: u32 = 1;
const DISTRUST_SHORT: u32 = IRREGULAR as u32;
const ONE_MOVE: u32 = 8;
/// A token is a key, below as much of a generation as fits.
const KEY_BITS: u32 = if usize::BITS > 32 { 32 } else { 24 };

#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// What is known of a peer without reading from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hangup {
    None,
    /// It has stopped sending. It may have left, or be waiting for an answer.
    Half,
    Full,
}

/// One worker's sockets, and the generation of the next.
#[derive(Default)]
pub(crate) struct Table(Mutex<Slab<Slot>>, AtomicU32);

#[derive(Default)]
struct Slot {
    generation: u32,
    fresh: u8,
    /// The directions in which somebody waits.
    awaited: u8,
    /// The reader is woken by all input, whether or not it waits.
    follows_input: bool,
    /// The directions in which the sole waiter's waker is a task's own. That only queues the task,
    /// so it is called on the spot, and stays for the task's next wait.
    own: u8,
    /// For `poll_*` methods, whose `&mut` receiver allows one waiter per direction.
    reader: Option<Waker>,
    rare: Option<Box<RareWaiters>>,
}

/// Most sockets never have these.
#[derive(Default)]
struct RareWaiters {
    writer: Option<Waker>,
    /// For futures on `&self`, of which there may be many.
    shared: [WakerSet; 2],
}

/// A socket's side of its slot. A move's Release pairs with the Acquire of a waiter that finds the
/// stamp without the lock, so that its system call comes after the event.
pub(crate) struct Readiness {
    key: u32,
    stamps: [AtomicU32; 2],
}

/// Readiness as it was before a system call. Clearing has no effect if an event was moved since.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp(u32);

impl Stamp {
    /// Whether an [`IRREGULAR`] event had come by then.
    #[inline]
    pub(crate) fn is_irregular(self) -> bool {
        self.0 & DISTRUST_SHORT != 0
    }
}

impl Table {
    /// A new socket counts as ready: trying is cheaper than waiting for its first event.
    pub(crate) fn insert(&self) -> Readiness {
        let generation = self.1.fetch_add(1, Ordering::Relaxed) & (usize::MAX >> KEY_BITS) as u32;
        let key = self.0.lock().insert(Slot { generation, ..Slot::default() }) as u32;
        Readiness { key, stamps: [AtomicU32::new(READY), AtomicU32::new(READY)] }
    }

    /// What the socket's events must carry.
    pub(crate) fn token(&self, readiness: &Readiness) -> usize {
        (self.0.lock()[readiness.key()].generation as usize) << KEY_BITS | readiness.key()
    }

    pub(crate) fn remove(&self, readiness: &Readiness) {
        let slot = self.0.lock().remove(readiness.key());
        drop(slot);
    }

    /// Keeps only the events that have not been seen. Nobody may be waiting.
    #[cfg(feature = "tls")]
    pub(crate) fn forget_wakers(&self, readiness: &Readiness) {
        let mut table = self.0.lock();
        let slot = &mut table[readiness.key()];
        let Slot { generation, fresh, .. } = *slot;
        let old = std::mem::replace(slot, Slot { generation, fresh, ..Slot::default() });
        drop(table);
        drop(old);
    }

    /// Records `(token, event bits)` pairs, and collects the foreign wakers that wait for them.
    #[inline]
    pub(crate) fn dispatch(&self, events: impl Iterator<Item = (usize, u8)>, due: &mut Vec<Waker>) {
        let mut table = self.0.lock();
        for (token, event) in events {
            if let Some(slot) = table.get_mut(token & ((1 << KEY_BITS) - 1))
                && slot.generation == (token >> KEY_BITS) as u32
            {
                slot.signal(event, due);
            }
        }
    }

    /// Makes every socket look ready, so that its owner comes to find the runtime gone.
    pub(crate) fn signal_all(&self, due: &mut Vec<Waker>) {
        self.0.lock().iter_mut().for_each(|(_, slot)| slot.signal(READABLE | WRITABLE, due));
    }

    /// From now on, all input wakes `task`. So one look at the table is enough for each of its runs:
    /// an event that comes after that look causes another run.
    pub(crate) fn follow_input(&self, readiness: &Readiness, task: &Waker) {
        let slot = &mut self.0.lock()[readiness.key()];
        (slot.follows_input, slot.reader) = (true, Some(task.clone()));
        slot.own |= READABLE;
    }

    /// `place` is a shared waiter's; it must [`leave`](Self::leave) if it was given one.
    #[inline(always)]
    pub(crate) fn poll_ready(
        &self,
        readiness: &Readiness,
        direction: Direction,
        waker: &Waker,
        place: Option<&mut Option<usize>>,
    ) -> Poll<Stamp> {
        match readiness.current(direction) {
            stamp if stamp.0 & READY != 0 => Poll::Ready(stamp),
            _ => self.refresh(readiness, direction, waker, place),
        }
    }

    /// Moves a fresh bit into the stamp. If that leaves it not ready, the waker has been stored.
    #[inline(always)]
    fn refresh(
        &self,
        readiness: &Readiness,
        direction: Direction,
        waker: &Waker,
        place: Option<&mut Option<usize>>,
    ) -> Poll<Stamp> {
        let mut table = self.0.lock();
        let (slot, stamp) = (&mut table[readiness.key()], readiness.stamp(direction));
        // Read again: another waiter may have moved the bit.
        let mut seen = stamp.load(Ordering::Relaxed);
        if slot.take(1 << direction as u8) {
            seen = seen.wrapping_add(ONE_MOVE) | READY | u32::from(slot.fresh & IRREGULAR);
            stamp.store(seen, Ordering::Release);
        } else if seen & READY == 0 {
            let replaced = slot.wait(direction, waker, place);
            drop(table);
            drop(replaced);
            return Poll::Pending;
        }
        Poll::Ready(Stamp(seen))
    }

    /// Ready once for each event that reported an error. Waits as the sole writer.
    pub(crate) fn poll_failed(&self, readiness: &Readiness, waker: &Waker) -> Poll<()> {
        let mut table = self.0.lock();
        let slot = &mut table[readiness.key()];
        if slot.take(FAILED) {
            return Poll::Ready(());
        }
        let replaced = slot.wait(Direction::Write, waker, None);
        drop(table);
        drop(replaced);
        Poll::Pending
    }

    /// Waits as the sole reader for whatever comes next, even with input unread.
    pub(crate) fn watch_hangup(&self, readiness: &Readiness, waker: &Waker) -> Hangup {
        let mut table = self.0.lock();
        let slot = &mut table[readiness.key()];
        let (events, replaced) = (slot.fresh, slot.wait(Direction::Read, waker, None));
        drop(table);
        drop(replaced);
        match (events & FAILED, events & ENDED) {
            (0, 0) => Hangup::None,
            (0, _) => Hangup::Half,
            _ => Hangup::Full,
        }
    }

    pub(crate) fn leave(
        &self,
        readiness: &Readiness,
        direction: Direction,
        place: usize,
    ) -> Option<Waker> {
        self.0.lock()[readiness.key()].rare.as_mut()?.shared[direction as usize].leave(place)
    }
}

impl Slot {
    #[inline(always)]
    fn signal(&mut self, event: u8, due: &mut Vec<Waker>) {
        self.fresh |= event;
        let mut awaited = self.awaited & event;
        if let (true, Some(task)) = (self.follows_input, &self.reader) {
            awaited &= !READABLE;
            if event & READABLE != 0 {
                task.wake_by_ref();
            }
        }
        if awaited == 0 {
            return;
        }
        self.awaited &= !event;
        if awaited & READABLE != 0 {
            self.wake(Direction::Read, due);
        }
        if awaited & WRITABLE != 0 {
            self.wake(Direction::Write, due);
        }
    }

    #[inline(always)]
    fn wake(&mut self, direction: Direction, due: &mut Vec<Waker>) {
        let index = direction as usize;
        if let Some(rare) = &mut self.rare {
            due.extend(rare.shared[index].take_all());
        }
        let own = self.own & 1 << index != 0;
        match self.sole(direction) {
            Some(waker) if own => waker.wake_by_ref(),
            waker => due.extend(waker.take()),
        }
    }

    #[inline(always)]
    fn sole(&mut self, direction: Direction) -> &mut Option<Waker> {
        match direction {
            Direction::Read => &mut self.reader,
            Direction::Write => &mut self.rare.get_or_insert_default().writer,
        }
    }

    #[inline]
    fn take(&mut self, bit: u8) -> bool {
        let set = self.fresh & bit != 0;
        self.fresh &= !bit;
        set
    }

    /// Returns the waker that this one replaces.
    #[inline(always)]
    fn wait(
        &mut self,
        direction: Direction,
        waker: &Waker,
        place: Option<&mut Option<usize>>,
    ) -> Option<Waker> {
        self.awaited |= 1 << direction as u8;
        match (place, self.sole(direction)) {
            (None, Some(stored)) if stored.will_wake(waker) => None,
            (place, _) => self.store(direction, waker.clone(), place),
        }
    }

    #[inline(never)]
    fn store(
        &mut self,
        direction: Direction,
        waker: Waker,
        place: Option<&mut Option<usize>>,
    ) -> Option<Waker> {
        let index = direction as usize;
        let Some(place) = place else {
            self.own = self.own & !(1 << index) | u8::from(running::is_own_waker(&waker)) << index;
            return self.sole(direction).replace(waker);
        };
        self.rare.get_or_insert_default().shared[index].enter(place, waker)
    }
}

impl Readiness {
    #[inline]
    fn key(&self) -> usize {
        self.key as usize
    }

    #[inline]
    fn stamp(&self, direction: Direction) -> &AtomicU32 {
        &self.stamps[direction as usize]
    }

    #[inline]
    pub(crate) fn current(&self, direction: Direction) -> Stamp {
        Stamp(self.stamp(direction).load(Ordering::Acquire))
    }

    /// Whether a call is worth trying, as far as is known without a look at the table.
    #[inline]
    pub(crate) fn is_ready(&self, direction: Direction) -> bool {
        self.current(direction).0 & READY != 0
    }

    /// After `WouldBlock`.
    #[inline]
    pub(crate) fn clear(&self, direction: Direction, Stamp(seen): Stamp) {
        let stamp = self.stamp(direction);
        let _ = stamp.compare_exchange(seen, seen & !READY, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// After a stream moved fewer bytes than it was offered. epoll and kqueue then promise another
    /// event, which saves the call that would only say `WouldBlock`.
    #[inline]
    pub(crate) fn clear_after_short(&self, direction: Direction, stamp: Stamp) {
        if !stamp.is_irregular() {
            self.clear(direction, stamp);
        }
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_hang_up_of_a_socket_that_has_gone_does_not_reach_the_next_with_its_key() {
        let table = Table::default();
        let old = table.insert();
        let stale = table.token(&old);
        table.remove(&old);
        let new = table.insert();
        assert_eq!(new.key(), old.key());
        for (token, expected) in [(stale, Hangup::None), (table.token(&new), Hangup::Full)] {
            table.dispatch([(token, irregular(true, true, true))].into_iter(), &mut Vec::new());
            assert_eq!(table.watch_hangup(&new, Waker::noop()), expected);
        }
    }
}
