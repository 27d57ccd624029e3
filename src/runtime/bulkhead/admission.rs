//! Who holds the temporary threads, and who waits for one.
//!
//! One lock guards it all, and only work of an unhealthy bulkhead comes here. Every change ends in
//! [`State::settle`], which hands out threads until no waiter may have one. So a newcomer who may have
//! a thread passes nobody, and no waiter is left beside a thread that it could use.
//!
//! Waiters are served oldest first. One that has *begun* may also *overdraw* its bulkhead's share,
//! since it may hold the lock or the connection that the blocked threads are waiting for. But it may
//! just as well be about to block like them. So only a few runs that have got equally far may
//! overdraw together, which leaves room for one that has got further.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use super::score::{History, Progress};
use super::share::{Capacity, socket_share};
use super::{Bulkhead, BulkheadId, Kind};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::wait::{Ticket, WaitQueue};
use crate::{sys, unwind};

/// How many kinds of progress may be overdrawing at once.
const OVERDRAFT_STEPS: usize = 5;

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

struct Account {
    bulkhead: Arc<Bulkhead>,
    /// Including those given to waiters that have not come for them yet.
    threads: usize,
    /// Of those, the ones known not to be using a CPU.
    asleep: usize,
    /// The sockets that its running and waiting work keeps open.
    sockets: usize,
    queue: WaitQueue<Place>,
    /// The waiters that have begun.
    begun: BTreeSet<(Progress, Reverse<Place>)>,
    /// The runs that hold threads beyond the share.
    overdrawn: Vec<Place>,
}

/// A waiter's position in its queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    born: Ticket,
    ticket: Ticket,
    progress: Progress,
    veteran: bool,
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
        let progress = history.progress();
        let place = Place {
            born: history.born,
            ticket: Ticket::next(),
            progress,
            veteran: history.is_veteran(),
        };
        let (waker, mut state) = (waker.clone(), self.state.lock());
        let free = self.free(&state);
        let account = state.account(bulkhead);
        let has_room = account.has_room(self.capacity, free);
        let admitted = has_room || account.may_overdraw(self.capacity, free, progress);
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
        if !state.account(bulkhead).publish(self.capacity, free) {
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

    fn free(&self, state: &State) -> usize {
        self.capacity.threads.saturating_sub(state.threads)
    }
}

impl State {
    fn account(&mut self, bulkhead: &Arc<Bulkhead>) -> &mut Account {
        self.accounts.entry(bulkhead.id).or_insert_with(|| {
            let (threads, asleep, sockets, queue, begun, overdrawn) = Default::default();
            Account {
                bulkhead: bulkhead.clone(),
                threads,
                asleep,
                sockets,
                queue,
                begun,
                overdrawn,
            }
        })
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
        let mut woken = Vec::new();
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

impl Account {
    fn has_room(&self, capacity: Capacity, free: usize) -> bool {
        self.threads - self.overdrawn.len() < capacity.share(free, self.bulkhead.limits.max_threads)
            && self.has_a_core(capacity)
    }

    /// More threads would not compute any faster, and would take the CPUs from the workers.
    fn has_a_core(&self, capacity: Capacity) -> bool {
        self.threads - self.asleep < capacity.cores
            || self.bulkhead.limits.max_threads.is_some()
            || !self.bulkhead.computes()
    }

    fn may_overdraw(&self, capacity: Capacity, free: usize, progress: Progress) -> bool {
        let step = capacity.overdraft(self.bulkhead.limits.max_threads);
        // The last step is kept for work that has just blocked, and so is the likeliest holder.
        let steps = OVERDRAFT_STEPS - usize::from(!progress.blocked);
        progress.runs > 0
            && !capacity.is_short(free)
            && self.has_a_core(capacity)
            && self.overdrawn.len() < steps * step
            && self.overdrawn.iter().filter(|other| other.progress.is_as_far_as(progress)).count()
                < step
    }

    /// The waiter that may have a thread now, and whether that is within the share.
    fn next_waiter(&self, capacity: Capacity, free: usize) -> Option<(Place, bool)> {
        let oldest = self.queue.oldest()?;
        if self.has_room(capacity, free) {
            return Some((oldest, true));
        }
        // The furthest of those whose last run blocked, and the furthest of the rest.
        let first_blocked = (Progress { blocked: true, runs: 0 }, Reverse(oldest));
        let mut furthest =
            self.begun.last().into_iter().chain(self.begun.range(..first_blocked).next_back());
        furthest.find(|it| self.may_overdraw(capacity, free, it.0)).map(|it| (it.1.0, false))
    }

    fn admit(&mut self, place: Place, within_share: bool) {
        self.take_thread();
        if !within_share {
            self.overdrawn.push(place);
        }
    }

    /// Takes a thread back from the run that had `place`.
    ///
    /// If that run was within the share, one that has overdrawn takes its place there. It may be
    /// blocked by now, and must not keep the next holder out. But a veteran does not, or tasks that
    /// never end would pass every thread among themselves.
    fn release(&mut self, place: Option<Place>) {
        self.threads -= 1;
        let overdrawn = self.overdrawn.iter().enumerate();
        let own = overdrawn.clone().find(|&(_, &other)| Some(other) == place);
        let heir = overdrawn.filter(|(_, it)| !it.veteran).max_by_key(|(_, it)| it.progress);
        if let Some((index, _)) = own.or(heir) {
            self.overdrawn.swap_remove(index);
        }
    }

    fn take_thread(&mut self) {
        self.threads += 1;
        self.bulkhead.charged.fetch_add(1, Relaxed);
    }

    /// Returns the waker that this one replaces.
    fn enqueue(&mut self, place: Place, waker: Waker) -> Option<Waker> {
        if place.progress.runs > 0 {
            self.begun.insert((place.progress, Reverse(place)));
        }
        self.queue.insert(place, waker)
    }

    fn dequeue(&mut self, place: Place) -> Option<Waker> {
        self.begun.remove(&(place.progress, Reverse(place)));
        self.queue.remove(place)
    }

    /// Updates the flags that runs read without the lock. False if the account is no longer needed.
    fn publish(&self, capacity: Capacity, free: usize) -> bool {
        let active = self.threads > 0 || !self.queue.is_empty();
        self.bulkhead.set_load(active, active && !self.has_room(capacity, free));
        active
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
        let account = state.account(&self.bulkhead);
        let replaced = account.queue.contains(place).then(|| account.enqueue(place, waker));
        drop(state);
        self.granted = replaced.is_none();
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
        let woken = state.settle(self.admission.capacity);
        drop(state);
        woken.into_iter().for_each(|waker| unwind::contain(|| waker.wake()));
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use std::panic::Location;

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
            assert!(state.threads <= capacity.threads);
            assert!(state.settle(capacity).is_empty(), "a waiter was left beside a thread");
        }
        permits.clear();
        assert!(admission.state.lock().accounts.is_empty());
        assert!(bulkheads.iter().all(|bulkhead| bulkhead.is_healthy()));
    }
}
