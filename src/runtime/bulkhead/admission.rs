//! Who holds the threads, and who waits for one.
//!
//! One lock guards it all, and only work of an unhealthy bulkhead comes here. Every change ends in
//! [`State::settle`], which *calls* waiters until each free thread has one, from the bulkheads that
//! hold fewest first. No step takes longer with more bulkheads than a look-up in a tree does.
//!
//! A waiter that is called must come and claim its thread. Its task may not poll it for a long time,
//! as `select!` and `buffered` do not, so the watchdog's next sweep forgets the call and makes another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use super::account::{Account, Bound};
use super::share::Capacity;
use super::sockets::Sockets;
use super::{Bulkhead, BulkheadId};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::sync::thread::Thread;
use crate::sync::{Mutex, MutexGuard};
use crate::wait::{self, Ticket};

pub(crate) struct Admission {
    /// Runs that found no thread for them, and so waited or were refused.
    pub(crate) delayed: AtomicU64,
    /// It is unparked when there is something to [`sweep`](Self::sweep). Unset with spill-over off.
    pub(crate) watchdog: OnceLock<Thread>,
    /// So many sockets are held that some bulkhead may be crowded. Only a hint.
    pub(super) may_be_crowded: AtomicBool,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    capacity: Capacity,
    /// The sums of the accounts' threads, and of their calls.
    threads: usize,
    calls: usize,
    /// One for each bulkhead that holds threads or has waiters.
    accounts: BTreeMap<BulkheadId, Account>,
    /// The accounts whose next waiter needs only that threads come back to the runtime.
    line: BTreeSet<(Bound, usize, BulkheadId)>,
    /// The accounts that have something for a sweep to forget.
    unswept: BTreeSet<BulkheadId>,
    pub(super) sockets: Sockets,
}

/// The work that asks for a thread.
#[derive(Clone, Copy, Default)]
pub(crate) struct Applicant {
    pub(crate) has_begun: bool,
    /// The route or server whose socket it keeps open, if it has one of its own.
    pub(crate) socket_of: Option<BulkheadId>,
    /// It is new, and has somebody to tell if the queue is full.
    pub(crate) may_be_refused: bool,
}

pub(crate) enum Answer {
    Granted(Permit),
    Queued(Waiter),
    Refused,
}

/// A thread that is charged to a bulkhead. Dropping this gives it back.
pub(crate) struct Permit {
    /// `None` once it has been given back.
    bulkhead: Option<Arc<Bulkhead>>,
    socket_of: Option<BulkheadId>,
    may_compute: bool,
}

/// A place in a bulkhead's queue. Dropping this gives it up.
pub(crate) struct Waiter {
    bulkhead: Arc<Bulkhead>,
    applicant: Applicant,
    /// `None` once it has its thread.
    ticket: Option<Ticket>,
}

impl Admission {
    pub(crate) fn new(capacity: Capacity) -> Arc<Self> {
        Arc::new(Self {
            delayed: AtomicU64::new(0),
            watchdog: OnceLock::new(),
            may_be_crowded: AtomicBool::new(false),
            state: Mutex::new(State {
                capacity,
                threads: 0,
                calls: 0,
                accounts: BTreeMap::new(),
                line: BTreeSet::new(),
                unswept: BTreeSet::new(),
                sockets: Sockets::default(),
            }),
        })
    }

    /// For each of the watchdog's sweeps, with the present cap on threads. The caller must wake the
    /// waiters that this calls.
    #[must_use]
    pub(crate) fn sweep(&self, cap: usize) -> Vec<Waker> {
        let mut state = self.state.lock();
        state.capacity.threads = cap;
        for id in std::mem::take(&mut state.unswept) {
            let account = state.accounts.get_mut(&id).expect("it is kept meanwhile");
            account.expected = Duration::ZERO;
            state.calls -= std::mem::take(&mut account.called).len();
            state.review(id);
        }
        state.settle()
    }

    /// Calls every waiter, whether there is a thread for it or not. The caller must wake them.
    #[must_use]
    pub(crate) fn call_all(&self) -> Vec<Waker> {
        let (mut state, mut woken) = (self.state.lock(), Vec::new());
        for id in Vec::from_iter(state.accounts.keys().copied()) {
            let account = state.accounts.get_mut(&id).expect("it has just been listed");
            let uncalled = account.waiting() - account.called.len();
            woken.extend((0..uncalled).map(|_| account.call_next()));
            state.calls += uncalled;
            state.review(id);
        }
        woken
    }

    pub(crate) fn needs_sweep(&self) -> bool {
        !self.state.lock().unswept.is_empty()
    }

    /// Ends a change to an account. The caller must wake the waiters that this calls.
    #[must_use]
    fn finish(&self, mut state: MutexGuard<'_, State>, changed: BulkheadId) -> Vec<Waker> {
        let was_swept = state.unswept.is_empty();
        state.review(changed);
        let woken = state.settle();
        let may_be_crowded = 4 * state.sockets.total() > state.capacity.threads;
        if self.may_be_crowded.load(Relaxed) != may_be_crowded {
            self.may_be_crowded.store(may_be_crowded, Relaxed);
        }
        if let Some(watchdog) =
            self.watchdog.get().filter(|_| was_swept && !state.unswept.is_empty())
        {
            watchdog.unpark();
        }
        woken
    }
}

impl Bulkhead {
    /// Charges a thread that is away already, whatever the share. It calls no waker.
    pub(crate) fn charge(
        self: &Arc<Self>,
        socket_of: Option<BulkheadId>,
        may_compute: bool,
    ) -> Permit {
        let mut state = self.admission.state.lock();
        let permit = state.admit(self, socket_of, may_compute);
        state.review(self.id);
        permit
    }

    /// Asks for a thread. If there is none, `waker` is called when the waiter may claim one.
    pub(crate) fn request(self: &Arc<Self>, applicant: Applicant, waker: &Waker) -> Answer {
        let mut state = self.admission.state.lock();
        let (capacity, used) = (state.capacity, state.threads + state.calls);
        let account = state.account(self);
        let answer = if account.lets_in(applicant.has_begun, capacity, used) {
            Answer::Granted(state.admit_applicant(self, applicant))
        } else if applicant.may_be_refused && account.waiting() >= self.limits.max_waiting {
            self.admission.delayed.fetch_add(1, Relaxed);
            self.counts.refused.fetch_add(1, Relaxed);
            Answer::Refused
        } else {
            self.admission.delayed.fetch_add(1, Relaxed);
            self.counts.waited.fetch_add(1, Relaxed);
            let ticket = Ticket::next();
            drop(account.queue(applicant.has_begun).insert(ticket, waker.clone()));
            state.sockets.add(applicant.socket_of);
            Answer::Queued(Waiter { bulkhead: self.clone(), applicant, ticket: Some(ticket) })
        };
        wait::wake_all(self.admission.finish(state, self.id));
        answer
    }

    /// For work that has entered and then awaited. It holds no thread meanwhile, so a whole queue could
    /// follow it in, and then compute at once.
    pub(super) fn expect_computing(self: &Arc<Self>) {
        let mut state = self.admission.state.lock();
        state.account(self).expected += self.health.usual_computation();
        wait::wake_all(self.admission.finish(state, self.id));
    }

    /// Its threads and its waiters.
    pub(crate) fn load(&self) -> (usize, usize) {
        let state = self.admission.state.lock();
        state.accounts.get(&self.id).map_or((0, 0), |it| (it.threads, it.waiting()))
    }
}

impl State {
    fn account(&mut self, bulkhead: &Arc<Bulkhead>) -> &mut Account {
        self.accounts.entry(bulkhead.id).or_insert_with(|| Account::new(bulkhead.clone()))
    }

    fn admit_applicant(&mut self, bulkhead: &Arc<Bulkhead>, applicant: Applicant) -> Permit {
        if !applicant.has_begun {
            self.account(bulkhead).note_entry();
        }
        self.admit(bulkhead, applicant.socket_of, true)
    }

    fn admit(
        &mut self,
        bulkhead: &Arc<Bulkhead>,
        socket_of: Option<BulkheadId>,
        may_compute: bool,
    ) -> Permit {
        let account = self.account(bulkhead);
        account.threads += 1;
        account.computing += usize::from(may_compute);
        self.threads += 1;
        self.sockets.add(socket_of);
        self.sockets.note_progress(socket_of);
        bulkhead.counts.charged.fetch_add(1, Relaxed);
        Permit { bulkhead: Some(bulkhead.clone()), socket_of, may_compute }
    }

    /// After a change to an account: updates the lists that it is in, and what its runs read.
    fn review(&mut self, id: BulkheadId) {
        let account = self.accounts.get_mut(&id).expect("it has just changed");
        if let Some(place) = account.place.take() {
            self.line.remove(&place);
        }
        account.place =
            account.next_bound(self.capacity).map(|bound| (bound, account.claims(), id));
        self.line.extend(account.place);
        if account.called.is_empty() && account.expected.is_zero() {
            self.unswept.remove(&id);
        } else {
            self.unswept.insert(id);
        }
        if !account.publish(self.capacity, self.threads + self.calls) {
            self.accounts.remove(&id);
        }
    }

    /// Calls every waiter that may have a thread. The caller must wake them once it has let go of the lock.
    #[must_use]
    fn settle(&mut self) -> Vec<Waker> {
        let mut woken = Vec::new();
        while let Some(id) = self.next_in_line() {
            woken.push(self.accounts.get_mut(&id).expect("it is in the line").call_next());
            self.calls += 1;
            self.review(id);
        }
        woken
    }

    /// Under each bound, only the account with the fewest claims need be asked.
    fn next_in_line(&self) -> Option<BulkheadId> {
        let firsts = [Bound::Ceiling, Bound::Share].into_iter().filter_map(|from| {
            let &(bound, claims, id) = self.line.range((from, 0, BulkheadId::NONE)..).next()?;
            (claims < bound.threads(self.capacity, self.threads + self.calls))
                .then_some((claims, id))
        });
        firsts.min().map(|(_, id)| id)
    }

    /// Takes a waiter out of its queue, or forgets its call. Returns the waker that it had left.
    fn withdraw(&mut self, waiter: &Waiter, ticket: Ticket) -> Option<Waker> {
        let account = self.account(&waiter.bulkhead);
        let waker = account.queue(waiter.applicant.has_begun).remove(ticket);
        self.calls -= usize::from(account.called.remove(&ticket));
        waker
    }
}

impl Waiter {
    /// Until it has been called, `waker` replaces the one to call.
    pub(crate) fn is_called(&mut self, waker: &Waker) -> bool {
        let ticket = self.ticket.expect("it has no thread yet");
        let mut state = self.bulkhead.admission.state.lock();
        let account = state.accounts.get_mut(&self.bulkhead.id);
        let queue = account.map(|it| it.queue(self.applicant.has_begun));
        let replaced =
            queue.filter(|it| it.contains(ticket)).and_then(|it| it.insert(ticket, waker.clone()));
        drop(state);
        replaced.is_none()
    }

    /// Takes its thread, if it has been called and there still is one. Otherwise it keeps its place.
    pub(crate) fn claim(&mut self, waker: &Waker) -> Option<Permit> {
        if !self.is_called(waker) {
            return None;
        }
        let Applicant { has_begun, socket_of, .. } = self.applicant;
        let (ticket, admission) = (self.ticket?, &self.bulkhead.admission);
        let mut state = admission.state.lock();
        state.withdraw(self, ticket);
        let (capacity, used) = (state.capacity, state.threads);
        let account = state.account(&self.bulkhead);
        let mut permit = None;
        if account.has_room(has_begun, 0, capacity, used) {
            permit = Some(state.admit_applicant(&self.bulkhead, self.applicant));
            state.sockets.remove(socket_of);
            self.ticket = None;
        } else {
            drop(account.queue(has_begun).insert(ticket, waker.clone()));
        }
        wait::wake_all(admission.finish(state, self.bulkhead.id));
        permit
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut state = self.bulkhead.admission.state.lock();
        let _own_waker = state.withdraw(self, ticket);
        state.sockets.remove(self.applicant.socket_of);
        wait::wake_all(self.bulkhead.admission.finish(state, self.bulkhead.id));
    }
}

impl Permit {
    /// Says whether its thread counts against the cores. The caller must wake the waiters that this calls.
    #[must_use]
    pub(crate) fn set_may_compute(&mut self, may_compute: bool) -> Vec<Waker> {
        let did = std::mem::replace(&mut self.may_compute, may_compute);
        let Some(bulkhead) = self.bulkhead.as_ref().filter(|_| did != may_compute) else {
            return Vec::new();
        };
        let mut state = bulkhead.admission.state.lock();
        let account = state.account(bulkhead);
        account.computing = account.computing + usize::from(may_compute) - usize::from(did);
        bulkhead.admission.finish(state, bulkhead.id)
    }

    /// As dropping it, but the caller must wake the waiters that this calls.
    #[must_use]
    pub(crate) fn release(&mut self) -> Vec<Waker> {
        let Some(bulkhead) = self.bulkhead.take() else { return Vec::new() };
        let mut state = bulkhead.admission.state.lock();
        state.account(&bulkhead).take_thread_back(self.may_compute);
        state.threads -= 1;
        state.sockets.remove(self.socket_of);
        bulkhead.admission.finish(state, bulkhead.id)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        wait::wake_all(self.release());
    }
}
