//! The one thread pool: an unbounded queue, and threads that come and go.
//!
//! Threads are woken in a chain. A submitter summons one *searcher*, and a searcher that leaves
//! jobs behind in the queue summons the next. So a burst costs its submitter one wake-up, and the
//! crew grows only as fast as new threads get a CPU and find the old ones still busy.
//!
//! No job is stranded, because `wanted` is true whenever a summons would achieve something. A
//! submitter writes the queue and then reads `wanted`; a thread writes `wanted` and then reads the
//! queue. The queue's lock orders the two, so one of them sees the other.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use slab::Slab;

use super::ThreadOptions;
use super::give_way::give_way;
use super::queue::Queue;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{Condvar, Mutex, MutexGuard, Padded};
use crate::{unwind, wait};

/// Together, about as long as parking and being woken would take.
const LINGERING_LOOKS: usize = 4;
const LINGER_MICROS: u64 = 8;
/// Time for unblocked threads to exit, even when something else has used up a deadline.
pub(crate) const EXIT_GRACE: Duration = Duration::from_millis(20);
/// How often a join looks at threads that are about to exit.
const JOIN_POLL: Duration = Duration::from_micros(20);

pub(crate) type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct CrewOptions {
    pub(crate) name: String,
    pub(crate) threads: ThreadOptions,
    pub(crate) capacity: usize,
    pub(crate) keep_alive: Option<Duration>,
    /// A thread that runs out of work looks again for a moment before it parks. That spares a
    /// submitter of tiny jobs its wake-ups, and is waste when jobs block.
    pub(crate) lingers: bool,
}

pub(crate) struct Crew<J = Job> {
    options: CrewOptions,
    run: Box<dyn Fn(J) + Send + Sync>,
    queue: Queue<J>,
    /// These three are written under the `roster` lock, and read without it.
    capacity: AtomicUsize,
    /// See the module's docs.
    wanted: AtomicBool,
    /// More threads are at work than the capacity allows, since it shrank.
    overstaffed: AtomicBool,
    roster: Padded<Mutex<Roster<J>>>,
    /// Signalled when a thread exits.
    exited: Condvar,
    on_refusal: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct Roster<J> {
    members: Slab<Member<J>>,
    /// Last in, first out, so that a trickle of work leaves the surplus threads to expire.
    idle: VecDeque<usize>,
    searchers: usize,
    /// A new thread is starting, and will search. Until then its hook may hold it up for long, so
    /// idle threads can still be summoned.
    hiring: bool,
    /// A submitter is running jobs, for want of any thread.
    stranded: bool,
    closed: bool,
    /// Threads that have left the crew, and may still be in the user's hook.
    leaving: Vec<JoinHandle<()>>,
}

struct Member<J> {
    handle: JoinHandle<()>,
    order: Option<Order<J>>,
}

enum Order<J> {
    Search,
    /// For a new thread: report in, and then search.
    Arrive,
    Run(J),
}

impl Crew {
    pub(crate) fn new(options: CrewOptions) -> Arc<Self> {
        Self::with(options, |job: Job| unwind::contain(job))
    }
}

impl<J: Send + 'static> Crew<J> {
    /// `run` must not panic.
    pub(super) fn with(options: CrewOptions, run: impl Fn(J) + Send + Sync + 'static) -> Arc<Self> {
        let (members, idle, searchers, hiring, stranded, closed, leaving) = Default::default();
        Arc::new(Self {
            capacity: AtomicUsize::new(options.capacity),
            options,
            run: Box::new(run),
            queue: Queue::new(),
            wanted: AtomicBool::new(true),
            overstaffed: AtomicBool::new(false),
            roster: Padded(Mutex::new(Roster {
                members,
                idle,
                searchers,
                hiring,
                stranded,
                closed,
                leaving,
            })),
            exited: Condvar::default(),
            on_refusal: OnceLock::new(),
        })
    }

    /// Calls `retry` whenever the OS refuses a thread to the queue.
    pub(crate) fn on_refusal(&self, retry: impl Fn() + Send + Sync + 'static) {
        self.on_refusal.get_or_init(|| Box::new(retry));
    }

    /// Queues a job. An error means that the OS refused a thread: the job stays queued until a
    /// busy thread is free or [`summon`](Self::summon) succeeds.
    #[inline]
    pub(crate) fn submit(self: &Arc<Self>, job: J) -> io::Result<()> {
        self.queue.push(job);
        self.summon_if_wanted()
    }

    /// For a job that was promised a free thread, which later jobs must not take from it.
    pub(super) fn submit_ahead(self: &Arc<Self>, job: J) -> io::Result<()> {
        self.queue.push_front(job);
        self.summon_if_wanted()
    }

    #[inline]
    fn summon_if_wanted(self: &Arc<Self>) -> io::Result<()> {
        if self.wanted.load(Ordering::Relaxed) { self.summon() } else { Ok(()) }
    }

    /// Sends a thread to the queue, unless there is no need or no room.
    pub(crate) fn summon(self: &Arc<Self>) -> io::Result<()> {
        let mut roster = self.roster.lock();
        if !self.wants_summons(&roster) || self.queue.len() == 0 {
            return Ok(());
        }
        let hires = roster.idle.is_empty();
        let key = match self.recruit(&mut roster) {
            Ok(key) => key,
            Err(error) => {
                drop(roster);
                self.on_refusal.get().into_iter().for_each(|retry| retry());
                return Err(error);
            }
        };
        roster.hiring |= hires;
        roster.searchers += usize::from(!hires);
        self.give(roster, key, if hires { Order::Arrive } else { Order::Search });
        Ok(())
    }

    /// Starts a job now, ahead of the queue, on an idle thread or a new one, if fewer than `most`
    /// are at work. The job is made, under the lock, only once it has a thread.
    pub(crate) fn start(self: &Arc<Self>, most: usize, job: impl FnOnce() -> J) -> io::Result<()> {
        let mut roster = self.roster.lock();
        if roster.at_work() >= self.capacity().min(most) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let key = self.recruit(&mut roster)?;
        self.give(roster, key, Order::Run(job()));
        Ok(())
    }

    /// Starts idle threads.
    pub(super) fn prestart(self: &Arc<Self>, threads: usize) -> io::Result<()> {
        let mut roster = self.roster.lock();
        for _ in 0..threads {
            let key = self.hire(&mut roster)?;
            roster.idle.push_back(key);
        }
        Ok(())
    }

    /// The last resort when the OS refuses a crew its only thread: one caller does the work.
    pub(super) fn run_stranded(&self) {
        let mut roster = self.roster.lock();
        while roster.members.is_empty()
            && !roster.stranded
            && let Some(job) = self.queue.pop()
        {
            roster.stranded = true;
            drop(roster);
            (self.run)(job);
            roster = self.roster.lock();
            roster.stranded = false;
        }
    }

    /// For a job that one of the crew's own will wait for. If the OS refuses a thread, the caller runs it.
    pub(super) fn start_or_run(self: &Arc<Self>, job: J) -> io::Result<()> {
        let mut job = Some(job);
        let started = self.start(usize::MAX, || job.take().expect("it is asked for once"));
        match (job, started) {
            (Some(job), Err(error)) if error.raw_os_error().is_some() => (self.run)(job),
            // The thread that it was promised is about to look for work.
            (Some(job), _) => return self.submit_ahead(job),
            (None, _) => {}
        }
        Ok(())
    }

    /// Drops the queued jobs, if there is no thread to do them.
    pub(crate) fn abandon_stranded(&self) {
        while self.threads() == 0
            && let Some(job) = self.queue.pop()
        {
            unwind::contain(|| drop(job));
        }
    }

    pub(super) fn resize(self: &Arc<Self>, capacity: usize) {
        let roster = self.roster.lock();
        self.capacity.store(capacity, Ordering::Relaxed);
        roster.unpark_idle(roster.members.len().saturating_sub(capacity));
        self.release_and_summon(roster);
    }

    pub(super) fn give_way(&self, micros: u64) -> bool {
        give_way(micros, || self.queue.passed())
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn idle(&self) -> usize {
        self.roster.lock().idle.len()
    }

    pub(crate) fn threads(&self) -> usize {
        self.roster.lock().members.len()
    }

    /// Makes threads exit as soon as they find the queue empty.
    pub(crate) fn close(&self) {
        let mut roster = self.roster.lock();
        roster.closed = true;
        roster.unpark_idle(usize::MAX);
    }

    /// Joins a closed crew's threads, other than the caller. Returns how many missed the deadline.
    pub(crate) fn join(&self, deadline: Option<Instant>) -> usize {
        let me = thread::current().id();
        let roster = self.roster.lock();
        let inside = roster.members.iter().any(|(_, member)| member.handle.thread().id() == me);
        let others = |roster: &Roster<J>| roster.members.len() - usize::from(inside);
        let mut roster = self.exited.wait_until(roster, deadline, |roster| others(roster) == 0);
        let (left, mut leaving) = (others(&roster), std::mem::take(&mut roster.leaving));
        drop(roster);
        leaving.retain(|handle| handle.thread().id() != me);
        // std has no join with a deadline.
        while !leaving.is_empty() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            thread::sleep(JOIN_POLL);
            leaving
                .extract_if(.., |handle| handle.is_finished())
                .for_each(|handle| drop(handle.join()));
        }
        let late = leaving.iter().filter(|handle| !handle.is_finished()).count();
        self.roster.lock().leaving.extend(leaving);
        left + late
    }

    fn recruit(self: &Arc<Self>, roster: &mut Roster<J>) -> io::Result<usize> {
        roster.idle.pop_back().map_or_else(|| self.hire(roster), Ok)
    }

    /// Starts a thread. It waits for the lock, and then finds its order.
    fn hire(self: &Arc<Self>, roster: &mut Roster<J>) -> io::Result<usize> {
        let (crew, key) = (self.clone(), roster.members.vacant_key());
        let handle = self.options.threads.spawn(&self.options.name, move || crew.serve(key))?;
        Ok(roster.members.insert(Member { handle, order: None }))
    }

    fn give(&self, mut roster: MutexGuard<'_, Roster<J>>, key: usize, order: Order<J>) {
        let member = &mut roster.members[key];
        member.order = Some(order);
        let thread = member.handle.thread().clone();
        self.release(roster);
        thread.unpark();
    }

    fn wants_summons(&self, roster: &Roster<J>) -> bool {
        let available = !roster.hiring || !roster.idle.is_empty();
        roster.searchers == 0 && available && roster.at_work() < self.capacity()
    }

    /// Unlocks the roster after a change.
    fn release(&self, roster: MutexGuard<'_, Roster<J>>) {
        self.wanted.store(self.wants_summons(&roster), Ordering::Relaxed);
        self.overstaffed.store(roster.at_work() > self.capacity(), Ordering::Relaxed);
    }

    /// Unlocks the roster, and summons a thread if a submitter saw the old `wanted`.
    fn release_and_summon(self: &Arc<Self>, roster: MutexGuard<'_, Roster<J>>) {
        self.release(roster);
        if self.wanted.load(Ordering::Relaxed) && self.queue.len() > 0 {
            let _ = self.summon();
        }
    }

    fn serve(self: Arc<Self>, key: usize) {
        while let Some(order) = self.await_order(key) {
            let mut searching = !matches!(order, Order::Run(_));
            if let Order::Run(job) = order {
                (self.run)(job);
            }
            while let Some(job) = self.next_job(&mut searching) {
                (self.run)(job);
            }
            self.queue.trim();
            let mut roster = self.roster.lock();
            roster.searchers -= usize::from(searching);
            roster.idle.push_back(key);
            self.release_and_summon(roster);
        }
    }

    /// `searching` says whether this thread is the searcher.
    #[inline]
    fn next_job(self: &Arc<Self>, searching: &mut bool) -> Option<J> {
        let take =
            || if self.overstaffed.load(Ordering::Relaxed) { None } else { self.queue.pop() };
        let job = take().or_else(|| {
            let looks = if self.options.lingers && self.become_searcher(searching) {
                LINGERING_LOOKS
            } else {
                0
            };
            // Between looks, jobs pile up while the queue's cache lines stay with the submitter.
            (0..looks).take_while(|_| self.give_way(LINGER_MICROS)).find_map(|_| take())
        })?;
        if std::mem::take(searching) {
            let mut roster = self.roster.lock();
            roster.searchers -= 1;
            self.release_and_summon(roster);
        }
        Some(job)
    }

    /// While a thread lingers as the searcher, submitters wake nobody.
    fn become_searcher(&self, searching: &mut bool) -> bool {
        if !*searching {
            let mut roster = self.roster.lock();
            *searching = roster.searchers == 0;
            roster.searchers += usize::from(*searching);
            self.release(roster);
        }
        *searching
    }

    /// Parks until this thread has an order. `None` means that it has left the crew.
    fn await_order(&self, key: usize) -> Option<Order<J>> {
        let expiry = wait::deadline_in(self.options.keep_alive.unwrap_or(Duration::MAX));
        loop {
            let mut roster = self.roster.lock();
            if let Some(order) = roster.members[key].order.take() {
                if matches!(order, Order::Arrive) {
                    roster.hiring = false;
                    roster.searchers += 1;
                    self.release(roster);
                }
                return Some(order);
            }
            let left = expiry.saturating_duration_since(Instant::now());
            if roster.closed || left.is_zero() || roster.members.len() > self.capacity() {
                self.retire(roster, key);
                return None;
            }
            drop(roster);
            thread::park_timeout(left);
        }
    }

    fn retire(&self, mut roster: MutexGuard<'_, Roster<J>>, key: usize) {
        let place = roster.idle.iter().position(|&idle| idle == key);
        roster.idle.remove(place.expect("a thread without an order is idle"));
        let handle = roster.members.remove(key).handle;
        if !roster.closed {
            // Frees the stacks of earlier leavers. A closed crew keeps them, to be joined.
            roster.leaving.retain(|handle| !handle.is_finished());
        }
        roster.leaving.push(handle);
        self.release(roster);
        self.exited.notify_all();
    }
}

impl<J> Roster<J> {
    fn at_work(&self) -> usize {
        self.members.len() - self.idle.len()
    }

    /// Makes the threads that have been idle longest look at whether they should exit.
    fn unpark_idle(&self, most: usize) {
        self.idle.iter().take(most).for_each(|&key| self.members[key].handle.thread().unpark());
    }
}
