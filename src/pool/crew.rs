//! The one thread pool: an unbounded queue, and threads that come and go.
//!
//! Threads are woken in a chain. A submitter summons one *searcher*, and a searcher that leaves
//! jobs behind in the queue summons the next. So a burst costs its submitter one wake-up, and the
//! crew grows only as fast as new threads get a CPU and find the old ones still busy.
//!
//! No job is stranded, because `wanted` is true whenever a summons would achieve something. A
//! submitter writes the queue and then reads `wanted`; a thread writes `wanted` and then reads the
//! queue. Each has a `SeqCst` fence in between, so one of them sees the other.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use slab::Slab;

use super::ThreadOptions;
use crate::sync::atomic::{AtomicBool, Ordering, fence};
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::{unwind, wait};

/// How often a join looks at threads that are about to exit.
const JOIN_POLL: Duration = Duration::from_micros(20);

pub(crate) type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Crew {
    name: &'static str,
    options: ThreadOptions,
    keep_alive: Duration,
    sender: Sender<Job>,
    queue: Receiver<Job>,
    /// Written under the `roster` lock; see the module's docs.
    wanted: AtomicBool,
    roster: Mutex<Roster>,
    /// Signalled when a thread exits.
    exited: Condvar,
    on_refusal: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct Roster {
    capacity: usize,
    members: Slab<Member>,
    /// Last in, first out, so that a trickle of work leaves the surplus threads to expire.
    idle: VecDeque<usize>,
    searching: bool,
    closed: bool,
    /// Threads that have left the crew, and may still be in the user's hook.
    leaving: Vec<JoinHandle<()>>,
}

struct Member {
    handle: JoinHandle<()>,
    order: Option<Order>,
}

enum Order {
    Search,
    Run(Job),
}

impl Crew {
    pub(crate) fn new(
        name: &'static str,
        options: ThreadOptions,
        capacity: usize,
        keep_alive: Duration,
    ) -> Arc<Self> {
        let (sender, queue) = crossbeam_channel::unbounded();
        let roster = Roster {
            capacity,
            members: Slab::new(),
            idle: VecDeque::new(),
            searching: false,
            closed: false,
            leaving: Vec::new(),
        };
        Arc::new(Self {
            name,
            options,
            keep_alive,
            sender,
            queue,
            wanted: AtomicBool::new(true),
            roster: Mutex::new(roster),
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
    pub(crate) fn submit(self: &Arc<Self>, job: Job) -> io::Result<()> {
        self.sender.send(job).expect("the crew holds the receiver");
        fence(Ordering::SeqCst);
        if self.wanted.load(Ordering::Relaxed) { self.summon() } else { Ok(()) }
    }

    /// Sends a thread to the queue, unless there is no need or no room.
    pub(crate) fn summon(self: &Arc<Self>) -> io::Result<()> {
        let mut roster = self.roster.lock();
        if !roster.wants_summons() || self.queue.is_empty() {
            return Ok(());
        }
        let key = match self.recruit(&mut roster) {
            Ok(key) => key,
            Err(error) => {
                drop(roster);
                self.on_refusal.get().into_iter().for_each(|retry| retry());
                return Err(error);
            }
        };
        roster.searching = true;
        self.give(roster, key, Order::Search);
        Ok(())
    }

    /// Starts a job now, ahead of the queue, on an idle thread or else on a new one if the crew
    /// has fewer than `most` threads. The job is made, under the lock, only once it has a thread.
    pub(crate) fn start(
        self: &Arc<Self>,
        most: usize,
        job: impl FnOnce() -> Job,
    ) -> io::Result<()> {
        let mut roster = self.roster.lock();
        if roster.idle.is_empty() && roster.members.len() >= roster.capacity.min(most) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let key = self.recruit(&mut roster)?;
        self.give(roster, key, Order::Run(job()));
        Ok(())
    }

    pub(crate) fn threads(&self) -> usize {
        self.roster.lock().members.len()
    }

    /// Makes threads exit as soon as they find the queue empty.
    pub(crate) fn close(&self) {
        let mut roster = self.roster.lock();
        roster.closed = true;
        for &key in &roster.idle {
            roster.members[key].handle.thread().unpark();
        }
    }

    /// Joins a closed crew's threads, other than the caller. Returns how many missed the deadline.
    pub(crate) fn join(&self, deadline: Option<Instant>) -> usize {
        let me = thread::current().id();
        let roster = self.roster.lock();
        let inside = roster.members.iter().any(|(_, member)| member.handle.thread().id() == me);
        let others = |roster: &Roster| roster.members.len() - usize::from(inside);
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
        left + leaving.iter().filter(|handle| !handle.is_finished()).count()
    }

    /// Takes an idle thread, or starts one. It waits for the lock, and then finds its order.
    fn recruit(self: &Arc<Self>, roster: &mut Roster) -> io::Result<usize> {
        if let Some(key) = roster.idle.pop_back() {
            return Ok(key);
        }
        let (crew, key) = (self.clone(), roster.members.vacant_key());
        let handle = self.options.spawn(self.name, move || crew.serve(key))?;
        Ok(roster.members.insert(Member { handle, order: None }))
    }

    fn give(&self, mut roster: MutexGuard<'_, Roster>, key: usize, order: Order) {
        let member = &mut roster.members[key];
        member.order = Some(order);
        let thread: Thread = member.handle.thread().clone();
        self.release(roster);
        thread.unpark();
    }

    /// Unlocks the roster after a change.
    fn release(&self, roster: MutexGuard<'_, Roster>) {
        self.wanted.store(roster.wants_summons(), Ordering::Relaxed);
    }

    /// Unlocks the roster, and summons a thread if a submitter saw the old `wanted`.
    fn release_and_summon(self: &Arc<Self>, roster: MutexGuard<'_, Roster>) {
        self.release(roster);
        fence(Ordering::SeqCst);
        if !self.queue.is_empty() {
            let _ = self.summon();
        }
    }

    fn serve(self: Arc<Self>, key: usize) {
        while let Some(order) = self.await_order(key) {
            let mut searching = matches!(order, Order::Search);
            if let Order::Run(job) = order {
                unwind::contain(job);
            }
            while let Ok(job) = self.queue.try_recv() {
                if std::mem::take(&mut searching) {
                    let mut roster = self.roster.lock();
                    roster.searching = false;
                    self.release_and_summon(roster);
                }
                unwind::contain(job);
            }
            let mut roster = self.roster.lock();
            roster.searching &= !searching;
            roster.idle.push_back(key);
            self.release_and_summon(roster);
        }
    }

    /// Parks until this thread has an order. `None` means that it has left the crew.
    fn await_order(&self, key: usize) -> Option<Order> {
        let expiry = wait::deadline_in(self.keep_alive);
        loop {
            let mut roster = self.roster.lock();
            if let Some(order) = roster.members[key].order.take() {
                return Some(order);
            }
            let left = expiry.saturating_duration_since(Instant::now());
            if roster.closed || left.is_zero() {
                self.retire(roster, key);
                return None;
            }
            drop(roster);
            thread::park_timeout(left);
        }
    }

    fn retire(&self, mut roster: MutexGuard<'_, Roster>, key: usize) {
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

impl Roster {
    fn wants_summons(&self) -> bool {
        !self.searching && (!self.idle.is_empty() || self.members.len() < self.capacity)
    }
}
