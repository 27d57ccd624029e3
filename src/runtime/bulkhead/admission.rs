//! Who holds the temporary threads, and who waits for one.
//!
//! One lock guards it all, and only work of an unhealthy bulkhead comes here. Every change ends in
//! [`State::settle`], which hands out threads until no waiter may have one. So a newcomer who may have
//! a thread passes nobody, and no waiter is left beside a thread that it could use, unless its queue
//! is [draining](super::account).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::account::{Account, Place};
use super::score::History;
use super::share::{Capacity, socket_share};
use super::{Bulkhead, BulkheadId, Kind};
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sync::{Mutex, MutexGuard};
use crate::{sys, unwind};

pub(crate) struct Admission {
    pub(crate) capacity: Capacity,
    /// Runs that found no thread for them, and so waited or were refused.
    pub(crate) delayed: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The sum of the accounts' threads.
    threads: usize,
    /// One for each bulkhead that holds threads or has waiters.
    accounts: BTreeMap<BulkheadId, Account>,
}

/// A thread that is charged to a bulkhead, or a place in the queue for one. Dropping it gives either back.
pub(crate) struct Permit {
    admission: Arc<Admission>,
    bulkhead: Arc<Bulkhead>,
    /// `None` for a thread that was away before it was charged.
    place: Option<Place>,
    /// It is known to have its thread.
    granted: bool,
    asleep: bool,
    holds_socket: bool,
}

impl Admission {
    pub(crate) fn new(capacity: Capacity) -> Arc<Self> {
        Arc::new(Self { capacity, delayed: AtomicU64::new(0), state: Mutex::default() })
    }

    /// Charges a thread that is away already, whatever the bulkhead's share.
    pub(crate) fn charge(self: &Arc<Self>, bulkhead: &Arc<Bulkhead>, asleep: bool) -> Permit {
        let mut state = self.state.lock();
        let free = self.free(&state).saturating_sub(1);
        state.threads += 1;
        let account = state.account(bulkhead);
        account.take_thread();
        account.asleep += usize::from(asleep);
        let holds_socket = matches!(bulkhead.kind, Kind::Server(_) | Kind::Requests);
        account.sockets += usize::from(holds_socket);
        account.publish(self.capacity, free);
        Permit {
            admission: self.clone(),
            bulkhead: bulkhead.clone(),
            place: None,
            granted: true,
            asleep,
            holds_socket,
        }
    }

    /// Asks for a thread. If the permit has none yet, `waker` is called when it does. `None` for a new
    /// request that finds the queue full.
    pub(crate) fn request(
        self: &Arc<Self>,
        bulkhead: &Arc<Bulkhead>,
        history: History,
        waker: &Waker,
    ) -> Option<Permit> {
        let place = Place::new(history);
        let (waker, mut state) = (waker.clone(), self.state.lock());
        let free = self.free(&state);
        let account = state.account(bulkhead);
        let has_room = account.has_room(self.capacity, free);
        let admitted = has_room || account.may_overdraw(self.capacity, free, place.progress);
        let mut refused = false;
        if admitted {
            account.admit(place, has_room);
            state.threads += 1;
        } else {
            self.delayed.fetch_add(1, Relaxed);
            refused = bulkhead.kind == Kind::Requests
                && !history.has_begun()
                && (account.queue.len() >= bulkhead.limits.max_waiting
                    || history.holds_socket() && state.is_crowded(bulkhead));
            let counter = if refused { &bulkhead.refused } else { &bulkhead.waited };
            counter.fetch_add(1, Relaxed);
            if !refused {
                state.account(bulkhead).enqueue(place, waker);
            }
        }
        let (free, holds_socket) = (self.free(&state), history.holds_socket());
        state.account(bulkhead).sockets += usize::from(holds_socket && !refused);
        if !admitted && state.account(bulkhead).stop_draining() {
            self.settle(state);
        } else if !state.account(bulkhead).publish(self.capacity, free) {
            state.accounts.remove(&bulkhead.id);
        }
        (!refused).then(|| Permit {
            admission: self.clone(),
            bulkhead: bulkhead.clone(),
            place: Some(place),
            granted: admitted,
            asleep: false,
            holds_socket,
        })
    }

    /// Whether a bulkhead's running and waiting work holds its share of the process's descriptors.
    pub(crate) fn is_crowded(&self, bulkhead: &Bulkhead) -> bool {
        self.state.lock().is_crowded(bulkhead)
    }

    /// A bulkhead's threads and waiters.
    pub(crate) fn load(&self, bulkhead: &Bulkhead) -> (usize, usize) {
        let state = self.state.lock();
        state.accounts.get(&bulkhead.id).map_or((0, 0), |it| (it.threads, it.queue.len()))
    }

    fn settle(&self, mut state: MutexGuard<'_, State>) {
        let woken = state.settle(self.capacity);
        drop(state);
        woken.into_iter().for_each(|waker| unwind::contain(|| waker.wake()));
    }

    fn free(&self, state: &State) -> usize {
        self.capacity.threads.saturating_sub(state.threads)
    }
}

impl State {
    fn account(&mut self, bulkhead: &Arc<Bulkhead>) -> &mut Account {
        self.accounts.entry(bulkhead.id).or_insert_with(|| Account::new(bulkhead.clone()))
    }

    fn is_crowded(&self, bulkhead: &Bulkhead) -> bool {
        // A server answers for those of its connections that have taken labels, too.
        let is_server = matches!(bulkhead.kind, Kind::Server(_));
        let is_own = |it: &Bulkhead| {
            it.id == bulkhead.id
                || is_server && it.kind == Kind::Named && it.location == bulkhead.location
        };
        let own = self.accounts.values().filter(|it| is_own(&it.bulkhead)).map(|it| it.sockets);
        let (own, all) = (own.sum::<usize>(), self.accounts.values().map(|it| it.sockets).sum());
        own > 0 && own >= socket_share(sys::descriptor_limit(), all)
    }

    /// Gives threads to every waiter that may have one, the bulkheads that hold fewest first. The
    /// caller must wake those waiters once it has let go of the lock.
    #[must_use]
    fn settle(&mut self, capacity: Capacity) -> Vec<Waker> {
        let (mut woken, free) = (Vec::new(), capacity.threads.saturating_sub(self.threads));
        self.accounts.values_mut().for_each(|account| account.drain(capacity, free, &mut woken));
        loop {
            let free = capacity.threads.saturating_sub(self.threads);
            let ready = |account: &Account| account.next_waiter(capacity, free);
            let candidates = self.accounts.values_mut().filter_map(|it| Some((ready(it)?, it)));
            let Some(((place, has_room), account)) = candidates.min_by_key(|(_, it)| it.threads)
            else {
                self.accounts.retain(|_, account| account.publish(capacity, free));
                return woken;
            };
            woken.extend(account.dequeue(place));
            account.admit(place, has_room);
            self.threads += 1;
        }
    }
}

impl Permit {
    pub(crate) fn bulkhead(&self) -> &Arc<Bulkhead> {
        &self.bulkhead
    }

    /// Whether it is known to have its thread, without a look at the queue.
    pub(crate) fn is_granted(&self) -> bool {
        self.granted
    }

    /// True once it has its thread. Until then, `waker` replaces the one to call.
    pub(crate) fn poll(&mut self, waker: &Waker) -> bool {
        let Some(place) = self.place.filter(|_| !self.granted) else { return true };
        let (waker, mut state) = (waker.clone(), self.admission.state.lock());
        let free = self.admission.free(&state);
        let account = state.account(&self.bulkhead);
        let replaced = account.queue.contains(place).then(|| account.enqueue(place, waker));
        self.granted = replaced.is_none();
        if !self.granted && account.is_draining() {
            // It cannot go on where it is, so it takes the thread that it was waiting for.
            if account.has_room(self.admission.capacity, free) {
                self.granted = account.dequeue(place).is_some();
                account.admit(place, true);
                state.threads += 1;
            } else {
                account.stop_draining();
            }
            self.admission.settle(state);
        } else {
            drop(state);
        }
        self.granted
    }

    /// Says whether its thread is asleep. The caller must wake the waiters that this admits.
    #[must_use]
    pub(crate) fn set_asleep(&mut self, asleep: bool) -> Vec<Waker> {
        let was = std::mem::replace(&mut self.asleep, asleep);
        let mut state = self.admission.state.lock();
        let account = state.account(&self.bulkhead);
        account.asleep = account.asleep + usize::from(asleep) - usize::from(was);
        state.settle(self.admission.capacity)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.admission.state.lock();
        let account = state.account(&self.bulkhead);
        account.sockets -= usize::from(self.holds_socket);
        // A waiter that is no longer in the queue was given a thread, which it must pass on.
        let waker = self.place.and_then(|place| account.dequeue(place));
        if waker.is_none() {
            account.release(self.place);
            account.asleep -= usize::from(self.asleep);
            state.threads -= 1;
        }
        self.admission.settle(state);
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use std::panic::Location;

    use super::super::account::RUNS_BEFORE_DRAIN;
    use super::super::score::Outcome;
    use super::super::table::{Settings, Table};
    use super::*;

    struct Fixture(Arc<Admission>, Arc<Bulkhead>, Vec<Permit>);

    /// A bulkhead that holds its whole share.
    fn full() -> Fixture {
        let capacity = Capacity { threads: 64, cores: 2 };
        let bulkhead = Table::new(Settings::default(), capacity).site(Location::caller());
        let mut fixture = Fixture(Admission::new(capacity), bulkhead, Vec::new());
        while fixture.1.is_open() {
            fixture.2.push(fixture.request(History::new()));
        }
        fixture
    }

    impl Fixture {
        fn request(&self, history: History) -> Permit {
            self.0.request(&self.1, history, Waker::noop()).unwrap()
        }
    }

    fn after(runs: usize) -> History {
        let mut history = History::new();
        (0..runs).for_each(|_| history.count_run());
        history
    }

    fn granted(permits: &mut [Permit]) -> Vec<bool> {
        permits.iter_mut().map(|permit| permit.poll(Waker::noop())).collect()
    }

    #[test]
    fn a_freed_thread_goes_to_the_oldest_waiter_whenever_that_came() {
        let (old, mut fixture) = (History::new(), full());
        let mut waiters = [History::new(), old].map(|history| fixture.request(history));
        assert_eq!(granted(&mut waiters), [false, false]);
        fixture.2.pop();
        assert_eq!(granted(&mut waiters), [false, true]);
    }

    #[test]
    fn work_that_has_got_further_overdraws_past_any_number_that_got_less_far() {
        let fixture = full();
        let mut equals = Vec::from_iter((0..100).map(|_| fixture.request(after(1))));
        assert_eq!(granted(&mut equals).iter().filter(|&&granted| granted).count(), 1);
        assert!(fixture.request(after(2)).is_granted());

        let mut rising = Vec::from_iter((2..100).map(|runs| fixture.request(after(runs))));
        assert_eq!(granted(&mut rising).iter().filter(|&&granted| granted).count(), 3);
        let mut holder = after(1);
        holder.note(Outcome::Blocked);
        assert!(fixture.request(holder).is_granted());
    }

    #[test]
    fn a_waiter_that_blocked_by_chance_does_not_keep_out_one_that_has_done_more() {
        let (fixture, mut unlucky) = (full(), after(1));
        unlucky.note(Outcome::Blocked);
        let mut waiters = [unlucky, unlucky, after(2), after(2)].map(|it| fixture.request(it));
        assert_eq!(granted(&mut waiters), [true, false, true, false]);
        let [_hung, _, holder, mut next] = waiters;
        drop(holder);
        assert!(next.poll(Waker::noop()));
    }

    #[test]
    fn only_threads_that_may_be_computing_count_against_the_cores() {
        let mut fixture = full();
        fixture.2.truncate(2);
        fixture.1.note(Outcome::Long);
        let mut waiters = [after(0), after(1)].map(|history| fixture.request(history));
        assert_eq!(granted(&mut waiters), [false, false]);
        assert_eq!(fixture.2[0].set_asleep(true).len(), 1);
        assert_eq!(granted(&mut waiters), [true, false]);
    }

    #[test]
    fn a_queue_drains_after_many_runs_unless_they_block() {
        for outcome in [Outcome::Clean, Outcome::Blocked] {
            let mut fixture = full();
            let waiters = Vec::from_iter((0..1000).map(|_| fixture.request(History::new())));
            fixture.2.extend(waiters);
            for _ in 0..RUNS_BEFORE_DRAIN {
                assert!(!fixture.1.is_open());
                fixture.1.note(outcome);
                fixture.2.remove(0);
            }
            assert_eq!(fixture.1.is_open(), outcome == Outcome::Clean);

            // A waiter that still wants the free thread gets it, and the rest wait as before.
            let threads = fixture.0.load(&fixture.1).0 + usize::from(fixture.1.is_open());
            let served = granted(&mut fixture.2).into_iter().filter(|&granted| granted).count();
            assert_eq!((served, fixture.1.is_open()), (threads, false));
        }
    }

    #[test]
    fn overdrafts_pause_for_a_queue_to_drain_until_the_share_is_found_to_hang() {
        for hangs in [false, true] {
            let mut fixture = full();
            let mut hung = if hangs { std::mem::take(&mut fixture.2) } else { Vec::new() };
            let waiters = Vec::from_iter((0..1000).map(|_| fixture.request(after(1))));
            fixture.2.extend(waiters);
            let mut end_a_run = || {
                let next = fixture.2.iter_mut().position(|it| it.poll(Waker::noop()));
                next.map(|index| fixture.2.remove(index)).is_some()
            };
            let bulkhead = &fixture.1;
            assert!((0..200).take_while(|_| !bulkhead.is_open() && end_a_run()).count() < 100);
            assert_eq!(bulkhead.is_open(), !hangs);

            hung.iter_mut().for_each(|permit| drop(permit.set_asleep(true)));
            assert!((0..200).all(|_| end_a_run()));
        }
    }

    #[test]
    fn any_series_of_requests_and_departures_keeps_the_cap_and_leaves_nothing_behind() {
        let (mut rng, capacity) = (fastrand::Rng::with_seed(1), Capacity { threads: 24, cores: 2 });
        let (table, admission) =
            (Table::new(Settings::default(), capacity), Admission::new(capacity));
        let bulkheads = [(); 4].map(|()| table.server(Kind::Server(""), "", Location::caller()));
        let mut permits = Vec::new();
        for _ in 0..20_000 {
            if rng.usize(..200) < permits.len() {
                permits.swap_remove(rng.usize(..permits.len()));
            } else {
                let (bulkhead, history) = (&bulkheads[rng.usize(..4)], after(rng.usize(..4)));
                permits.extend(admission.request(bulkhead, history, Waker::noop()));
            }
            let mut state = admission.state.lock();
            let threads = state.threads;
            assert!(threads <= capacity.threads);
            // A draining queue has woken a waiter, who will settle.
            let is_draining = state.accounts.values().any(Account::is_draining);
            drop(state.settle(capacity));
            assert!(is_draining || state.threads == threads, "a waiter was left beside a thread");
        }
        permits.clear();
        assert!(admission.state.lock().accounts.is_empty());
        assert!(bulkheads.iter().all(|bulkhead| bulkhead.is_healthy()));
    }
}
