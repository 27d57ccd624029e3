//! Admission: a semaphore that can be resized and closed, which every pool puts in front of its work.
//!
//! Permits taken and permits given back are two counters on separate cache lines, and submitters
//! remember the second, so the two sides touch each other's only when the gate looks full.
//!
//! No waiter is missed. Whoever gives a permit back counts that and then reads `has_waiters`; whoever
//! waits sets `has_waiters` and then reads the count. Each has a `SeqCst` fence in between.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{io, ptr};

use crate::error::Refused;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use crate::sync::{Mutex, MutexGuard, Padded};
use crate::unwind;
use crate::wait::{Ticket, WaitGuard, WaitQueue};

/// A bit of `entered`, so that taking a permit and seeing that the gate is open are one atomic step.
const CLOSED: u64 = 1 << 63;

/// The error of a shutdown that timed out.
pub(crate) fn unfinished(tasks: usize) -> io::Error {
    io::Error::new(
        io::ErrorKind::TimedOut,
        format!("shutdown timed out with {tasks} task(s) unfinished"),
    )
}

thread_local! {
    /// The gate whose work this thread is running. It is only compared, never dereferenced.
    static INSIDE: Cell<*const Gate> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Gate {
    entry: Padded<Entry>,
    /// Permits given back. Release, so that whoever finds the gate idle sees all that its work did.
    left: Padded<AtomicU64>,
    /// Somebody waits for a permit or for idleness.
    has_waiters: AtomicBool,
    max_waiting: usize,
    waiters: Mutex<Waiters>,
    /// A second gate of the same pool. This one is idle only while that one is too.
    partner: Option<Arc<Gate>>,
}

/// What submitters read and write, on one cache line.
struct Entry {
    /// Permits taken.
    entered: AtomicU64,
    limit: AtomicU64,
    /// A value that `left` has had. An old one only makes the gate look fuller than it is.
    left_seen: AtomicU64,
}

#[derive(Default)]
struct Waiters {
    /// Those who wait for a permit. A newcomer who finds a free one does not queue behind them.
    queue: WaitQueue,
    /// Waiters that were woken for a free permit, and have not yet tried to take it.
    woken: usize,
    /// Those who wait for every permit to come back.
    idle: WaitQueue,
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
    pub(crate) fn new(limit: usize, max_waiting: usize) -> Self {
        let (entered, left_seen, left, has_waiters, waiters) = Default::default();
        let entry = Padded(Entry { entered, limit: AtomicU64::new(limit as u64), left_seen });
        Self { entry, left, has_waiters, max_waiting, waiters, partner: None }
    }

    /// Whoever leaves `partner` must then call this gate's [`notify`](Self::notify).
    pub(crate) fn with_partner(self, partner: &Arc<Self>) -> Self {
        Self { partner: Some(partner.clone()), ..self }
    }

    /// Takes a permit, which [`leave`](Self::leave) gives back.
    #[inline]
    pub(crate) fn try_enter(&self) -> Result<(), Refusal> {
        self.try_enter_below(usize::MAX)
    }

    /// Takes a permit only if fewer than `most` are taken.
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

    /// Waits for a permit. Work that this gate admitted is refused instead: it holds a permit itself, so
    /// it might wait for ever.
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
        self.notify();
    }

    /// Wakes whoever is due, after a [`leave`](Self::leave).
    #[inline]
    pub(crate) fn notify(&self) {
        if self.has_waiters.load(Ordering::Relaxed) {
            self.wake_waiters();
        }
    }

    /// Waits for a moment at which no permit is taken. Whoever sees one releases all who wait, so none
    /// misses it because another has gone on to take a permit.
    pub(crate) async fn idle(&self) {
        self.refuse_insider().unwrap_or_else(|error| panic!("{error}"));
        let mut guard = WaitGuard::new(|ticket| self.waiters.lock().idle.remove(ticket));
        poll_fn(|cx| {
            let mut waiters = self.waiters.lock();
            if guard.key.is_some_and(|ticket| !waiters.idle.contains(ticket)) {
                return Poll::Ready(());
            }
            let ticket = *guard.key.get_or_insert_with(Ticket::next);
            let replaced = waiters.idle.insert(ticket, cx.waker().clone());
            self.announce_waiter();
            if self.unfinished() > 0 {
                drop((waiters, replaced));
                return Poll::Pending;
            }
            let own = waiters.idle.remove(ticket);
            let others = Vec::from_iter(waiters.idle.pop_all());
            drop((waiters, replaced, own));
            wake_all(others);
            Poll::Ready(())
        })
        .await;
    }

    /// Follow with [`wake_waiters`](Self::wake_waiters), once no lock is held.
    pub(crate) fn set_limit(&self, limit: usize) {
        self.entry.limit.store(limit as u64, Ordering::Relaxed);
    }

    pub(crate) fn wake_waiters(&self) {
        self.wake_due(self.waiters.lock());
    }

    /// Refuses everyone from now on, those who wait included.
    pub(crate) fn close(&self) {
        self.entry.entered.fetch_or(CLOSED, Ordering::AcqRel);
        self.wake_waiters();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.entry.entered.load(Ordering::Acquire) & CLOSED != 0
    }

    pub(crate) fn allows_waiting(&self) -> bool {
        self.max_waiting > 0
    }

    pub(crate) fn limit(&self) -> usize {
        self.entry.limit.load(Ordering::Relaxed) as usize
    }

    pub(crate) fn taken(&self) -> usize {
        Self::taken_in([self])
    }

    /// The permits that are taken here and at the partner.
    pub(crate) fn unfinished(&self) -> usize {
        self.partner.as_ref().map_or_else(|| self.taken(), |other| Self::taken_in([self, other]))
    }

    /// Every `left` is read first, so the sum is never too low, even as work moves between gates.
    fn taken_in<const N: usize>(gates: [&Self; N]) -> usize {
        let left: u64 = gates.iter().map(|gate| gate.left.load(Ordering::Acquire)).sum();
        let entered = gates.iter().map(|gate| gate.entry.entered.load(Ordering::Acquire) & !CLOSED);
        (entered.sum::<u64>() - left) as usize
    }

    pub(crate) fn waiting(&self) -> usize {
        let waiters = self.waiters.lock();
        waiters.queue.len() + waiters.woken
    }

    /// Runs `work`, marking this thread as running work that this gate admitted.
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

    /// Fails inside work that this gate admitted, where waiting for the gate to be idle would deadlock.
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

    /// Call it with `waiters` locked, before reading the counts.
    fn announce_waiter(&self) {
        self.has_waiters.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Wakes a waiter for each free permit, and those in `idle` if all permits are free.
    fn wake_due(&self, mut waiters: MutexGuard<'_, Waiters>) {
        let taken = self.taken();
        let free = if self.is_closed() { usize::MAX } else { self.limit().saturating_sub(taken) };
        // Usually one waiter is due, and `first` holds that one without allocating.
        let (mut first, mut due) = (None, Vec::new());
        while waiters.woken < free
            && let Some((_, waker)) = waiters.queue.pop()
        {
            waiters.woken += 1;
            if first.is_none() { first = Some(waker) } else { due.push(waker) }
        }
        if taken == 0 && (self.partner.is_none() || self.unfinished() == 0) {
            due.extend(waiters.idle.pop_all());
        }
        self.has_waiters
            .store(!waiters.queue.is_empty() || !waiters.idle.is_empty(), Ordering::Relaxed);
        drop(waiters);
        wake_all(first.into_iter().chain(due));
    }
}

fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    wakers.into_iter().for_each(|waker| unwind::contain(|| waker.wake()));
}

/// A submitter that waits for a permit. Dropping it passes on a wake-up that it did not use.
struct Waiter<'a> {
    gate: &'a Gate,
    ticket: Option<Ticket>,
}

impl Waiter<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let mut waiters = self.gate.waiters.lock();
        let has_room = waiters.queue.len() + waiters.woken < self.gate.max_waiting;
        if self.ticket.is_none() && !has_room {
            return Poll::Ready(self.gate.try_enter());
        }
        let replaced = self.dequeue(&mut waiters);
        let ticket = *self.ticket.get_or_insert_with(Ticket::next);
        let replaced = replaced.or(waiters.queue.insert(ticket, cx.waker().clone()));
        self.gate.announce_waiter();
        drop((waiters, replaced));
        match self.gate.try_enter() {
            Err(Refusal::Full) => Poll::Pending,
            decided => Poll::Ready(decided),
        }
    }

    /// Stops counting this waiter, whether it is still queued or has been woken.
    fn dequeue(&self, waiters: &mut Waiters) -> Option<Waker> {
        let waker = waiters.queue.remove(self.ticket?);
        waiters.woken -= usize::from(waker.is_none());
        waker
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            let mut waiters = self.gate.waiters.lock();
            let _waker = self.dequeue(&mut waiters);
            self.gate.wake_due(waiters);
        }
    }
}
