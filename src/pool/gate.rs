//! Admission: a resizable count of places, which every kind of pool puts in front of its work.
//!
//! Places taken and places given back are two counters on separate cache lines, and submitters
//! remember the second, so the two sides touch each other's only when the gate looks full.
//!
//! No waiter is missed. One who leaves counts that and then reads `watched`; one who waits sets
//! `watched` and then reads the count. Each has a `SeqCst` fence in between.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::{io, ptr};

use crate::error::Refused;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use crate::sync::{Mutex, MutexGuard, Padded};
use crate::unwind;
use crate::wait::{Place, Waiters};

/// In `entered`, so that nobody enters after the gate has closed.
const CLOSED: u64 = 1 << 63;

/// The error of a shutdown that timed out.
pub(crate) fn unfinished(tasks: usize) -> io::Error {
    io::Error::new(
        io::ErrorKind::TimedOut,
        format!("shutdown timed out with {tasks} task(s) unfinished"),
    )
}

thread_local! {
    /// The gate whose work this thread is running. Only compared.
    static INSIDE: Cell<*const Gate> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Gate {
    entry: Padded<Entry>,
    /// Release, so that whoever finds the gate idle sees all that its work did.
    left: Padded<AtomicU64>,
    /// Somebody waits for a place or for idleness.
    watched: AtomicBool,
    most_waiting: usize,
    line: Mutex<Line>,
}

struct Entry {
    entered: AtomicU64,
    limit: AtomicU64,
    /// A value that `left` has had. An old one only makes the gate look fuller than it is.
    left_seen: AtomicU64,
}

#[derive(Default)]
struct Line {
    /// By order of arrival. A newcomer who finds a free place does not queue behind them.
    waiting: BTreeMap<u64, Waker>,
    tickets: u64,
    /// Waiters that were woken for a free place, and have not yet come for it.
    called: usize,
    idlers: Waiters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    Closed,
}

impl Refusal {
    pub(crate) fn of<T>(self, work: T) -> Refused<T> {
        if self == Self::Full { Refused::full(work) } else { Refused::closed(work) }
    }
}

impl Gate {
    pub(crate) fn new(limit: usize, most_waiting: usize) -> Self {
        let (entered, left_seen, left, watched, line) = Default::default();
        let entry = Padded(Entry { entered, limit: AtomicU64::new(limit as u64), left_seen });
        Self { entry, left, watched, most_waiting, line }
    }

    /// Takes a place, which [`leave`](Self::leave) gives back.
    #[inline]
    pub(crate) fn try_enter(&self) -> Result<(), Refusal> {
        self.try_enter_below(usize::MAX)
    }

    /// Takes a place only if fewer than `most` are taken.
    #[inline]
    pub(crate) fn try_enter_below(&self, most: usize) -> Result<(), Refusal> {
        let Entry { entered, limit, left_seen } = &*self.entry;
        let limit = limit.load(Ordering::Relaxed).min(most as u64);
        let fits = |count: u64, left: u64| count.saturating_sub(left) < limit;
        let admit = |count: u64| {
            let refreshed = || {
                let left = self.left.load(Ordering::Acquire);
                left_seen.store(left, Ordering::Release);
                left
            };
            let open = count & CLOSED == 0;
            (open && (fits(count, left_seen.load(Ordering::Acquire)) || fits(count, refreshed())))
                .then_some(count + 1)
        };
        match entered.fetch_update(Ordering::AcqRel, Ordering::Acquire, admit) {
            Ok(_) => Ok(()),
            Err(count) => Err(if count & CLOSED == 0 { Refusal::Full } else { Refusal::Closed }),
        }
    }

    /// Waits for a place. The gate's own work is refused instead, as it may be what fills the gate.
    pub(crate) async fn enter(&self) -> Result<(), Refusal> {
        match self.try_enter() {
            Err(Refusal::Full) if !self.is_inside() => {}
            decided => return decided,
        }
        let mut waiter = Waiter { gate: self, ticket: None };
        poll_fn(|cx| waiter.poll(cx)).await
    }

    #[inline]
    pub(crate) fn leave(&self) {
        self.left.fetch_add(1, Ordering::Release);
        fence(Ordering::SeqCst);
        if self.watched.load(Ordering::Relaxed) {
            self.call_waiters();
        }
    }

    /// Waits for a moment at which no place is taken.
    pub(crate) async fn idle(&self) {
        self.refuse_insider().unwrap_or_else(|error| panic!("{error}"));
        let mut place = Place::new(|key| self.line.lock().idlers.leave(key));
        poll_fn(|cx| {
            let mut line = self.line.lock();
            let replaced = line.idlers.enter(&mut place.key, cx.waker().clone());
            self.watch();
            drop((line, replaced));
            if self.taken() == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Follow with [`call_waiters`](Self::call_waiters), once no lock is held.
    pub(crate) fn set_limit(&self, limit: usize) {
        self.entry.limit.store(limit as u64, Ordering::Relaxed);
    }

    pub(crate) fn call_waiters(&self) {
        self.review(self.line.lock());
    }

    /// Refuses everyone from now on, those who wait included.
    pub(crate) fn close(&self) {
        self.entry.entered.fetch_or(CLOSED, Ordering::AcqRel);
        self.call_waiters();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.entry.entered.load(Ordering::Acquire) & CLOSED != 0
    }

    pub(crate) fn allows_waiting(&self) -> bool {
        self.most_waiting > 0
    }

    pub(crate) fn limit(&self) -> usize {
        self.entry.limit.load(Ordering::Relaxed) as usize
    }

    pub(crate) fn taken(&self) -> usize {
        Self::taken_in([self])
    }

    /// Every `left` is read first, so the sum is never too low, even as work moves between gates.
    pub(crate) fn taken_in<const N: usize>(gates: [&Self; N]) -> usize {
        let left: u64 = gates.iter().map(|gate| gate.left.load(Ordering::Acquire)).sum();
        let entered = gates.iter().map(|gate| gate.entry.entered.load(Ordering::Acquire) & !CLOSED);
        (entered.sum::<u64>() - left) as usize
    }

    pub(crate) fn waiting(&self) -> usize {
        let line = self.line.lock();
        line.waiting.len() + line.called
    }

    /// Runs `work` marked as this gate's own.
    #[inline]
    pub(crate) fn inside<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Restore(*const Gate);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                INSIDE.set(self.0);
            }
        }
        let _restore = Restore(INSIDE.replace(self));
        work()
    }

    /// For calls that wait until the gate is idle.
    pub(crate) fn refuse_insider(&self) -> io::Result<()> {
        let message = "a pool's own task cannot wait for the pool to finish";
        if self.is_inside() {
            Err(io::Error::new(io::ErrorKind::Deadlock, message))
        } else {
            Ok(())
        }
    }

    pub(crate) fn is_inside(&self) -> bool {
        ptr::eq(INSIDE.get(), self)
    }

    /// Called under the lock, before looking at the counts.
    fn watch(&self) {
        self.watched.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Wakes a waiter for each free place, and the idlers if all places are free.
    fn review(&self, mut line: MutexGuard<'_, Line>) {
        let taken = self.taken();
        let free = if self.is_closed() { usize::MAX } else { self.limit().saturating_sub(taken) };
        // One is the usual number, and takes no allocation.
        let (mut first, mut due) = (None, Vec::new());
        while line.called < free
            && let Some((_, waker)) = line.waiting.pop_first()
        {
            line.called += 1;
            if first.is_none() { first = Some(waker) } else { due.push(waker) }
        }
        if taken == 0 {
            due.extend(line.idlers.take_all());
        }
        self.watched.store(!line.waiting.is_empty() || !line.idlers.is_empty(), Ordering::Relaxed);
        drop(line);
        first.into_iter().chain(due).for_each(|waker| unwind::contain(|| waker.wake()));
    }
}

/// A submitter's place in the line. Dropping it passes on a call that it did not use.
struct Waiter<'a> {
    gate: &'a Gate,
    ticket: Option<u64>,
}

impl Waiter<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let mut line = self.gate.line.lock();
        let has_room = line.waiting.len() + line.called < self.gate.most_waiting;
        if self.ticket.is_none() && !has_room {
            return Poll::Ready(self.gate.try_enter());
        }
        let replaced = self.step_out(&mut line);
        line.tickets += 1;
        let ticket = *self.ticket.get_or_insert(line.tickets);
        line.waiting.insert(ticket, cx.waker().clone());
        self.gate.watch();
        drop((line, replaced));
        match self.gate.try_enter() {
            Err(Refusal::Full) => Poll::Pending,
            decided => Poll::Ready(decided),
        }
    }

    fn step_out(&self, line: &mut Line) -> Option<Waker> {
        let waker = line.waiting.remove(&self.ticket?);
        line.called -= usize::from(waker.is_none());
        waker
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            let mut line = self.gate.line.lock();
            let _waker = self.step_out(&mut line);
            self.gate.review(line);
        }
    }
}
