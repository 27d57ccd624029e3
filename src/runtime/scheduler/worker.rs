//! A worker: a poller, a run queue and timers, held by one thread at a time.

use std::io;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use mio::Token;

use super::holder::WorkerContext;
use super::pair::{Pair, Role};
use super::queue::RunQueue;
use super::seat::Seat;
use super::task::Runnable;
use super::watch::Watch;
use crate::runtime::Handle;
use crate::runtime::io::poller::{Events, Poller};
use crate::runtime::io::readiness::Table;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::shared::Shared;
use crate::runtime::time::timers::Timers;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{Mutex, Process};
use crate::unwind;

/// Events fetched per poll; the kernel keeps the rest for the next.
const EVENTS_PER_POLL: usize = 1024;
/// Queued events that are worth a sibling's waking up: by the time it does, fewer would be done.
const EVENT_BACKLOG: usize = 16;
/// How long a thief that has run out lets more work gather. If it slept, the spawner that it is
/// keeping up with would pay a system call for every few tasks.
const LINGER: Duration = Duration::from_micros(10);
const UNPARK: Token = Token(usize::MAX);

pub(crate) enum Job {
    Run(Runnable),
    /// A waker that may be anyone's code is called as a task is: watched, with no lock held, and
    /// with the other events where the next holder can find them.
    Wake(Waker),
}

// Aligned so that two workers never share a cache line.
#[repr(align(128))]
pub(crate) struct Worker {
    pub(crate) index: usize,
    pub(super) seat: Seat,
    pub(crate) queue: RunQueue<Job>,
    pub(crate) sockets: Table,
    pub(crate) timers: Arc<Timers>,
    pub(crate) poller: Poller,
    pub(crate) process: Process,
    /// For its sockets, where no runtime is current.
    pub(crate) runtime: Mutex<Weak<Shared>>,
    pub(crate) pair: Pair<Arc<ThreadRecord>>,
    pub(crate) watch: Mutex<Watch>,
    /// Written by the holder, from the seat's count, which wraps.
    pub(crate) runs: AtomicU64,
    /// It has no thread yet, and gets one when it is first given work.
    pub(crate) is_dormant: AtomicBool,
    waker: mio::Waker,
    /// Set before the timers close. Release, for the Acquire of a task that their closing woke.
    closed: AtomicBool,
}

/// What a thread's poll has found, before it is queued.
pub(super) struct Harvest {
    events: Events,
    pub(super) due: Vec<Waker>,
}

impl Harvest {
    pub(super) fn new() -> Self {
        Self { events: Events::with_capacity(EVENTS_PER_POLL), due: Vec::new() }
    }
}

impl Worker {
    /// Its timers count from `start`.
    pub(crate) fn new(index: usize, start: Instant) -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        Ok(Self {
            index,
            seat: Seat::default(),
            queue: RunQueue::new(),
            sockets: Table::default(),
            timers: Arc::new(Timers::new(start)),
            process: Process::current(),
            runtime: Mutex::default(),
            pair: Pair::new(),
            watch: Mutex::new(Watch::new(start)),
            runs: AtomicU64::new(0),
            is_dormant: AtomicBool::new(false),
            waker: mio::Waker::new(poll.registry(), UNPARK)?,
            poller: Poller::new(poll)?,
            closed: AtomicBool::new(false),
        })
    }

    /// Queues a job, from any thread.
    #[inline]
    pub(crate) fn submit(&self, job: Job) {
        match self.queue.push(job) {
            Ok(()) => drop(self.unpark()),
            Err(job) => run_late(job),
        }
    }

    /// As [`submit`](Self::submit), ahead of every other job.
    pub(crate) fn submit_first(&self, job: Job) {
        match self.queue.push_front(job) {
            Ok(()) => drop(self.unpark()),
            Err(job) => run_late(job),
        }
    }

    /// Says that there is a new job or timer. Interrupts the worker's poll if it is asleep, and says
    /// whether it was.
    #[inline]
    pub(crate) fn unpark(&self) -> bool {
        self.queue.take_asleep() && self.interrupt()
    }

    /// Makes the worker's present or next poll return.
    pub(crate) fn interrupt(&self) -> bool {
        self.waker.wake().is_ok()
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    /// Fails the sockets and timers that outlive the runtime, and wakes whoever waits on them.
    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::Release);
        let mut due = Vec::new();
        self.sockets.signal_all(&mut due);
        self.timers.close(&mut due);
        self.pair.close();
        // The watchdog may be sending a standby, which must be there for the shutdown to join.
        drop(self.watch.lock());
        crate::wait::wake_all(due);
    }

    /// For the holder. Turns every event and due timer into a job. If there is nothing to do it sleeps
    /// first, and may wake as the standby.
    pub(super) fn poll(&self, local: &WorkerContext, harvest: &mut Harvest) {
        let shared = &*local.shared;
        let runs = self.seat.look().total(self.runs.load(Ordering::Relaxed));
        self.runs.store(runs, Ordering::Relaxed);
        if self.queue.len() == 0 && local.stole.take() {
            let start = Instant::now();
            while start.elapsed() < LINGER {
                std::hint::spin_loop();
            }
        }
        let mut timeout = Some(Duration::ZERO);
        let is_idle = || {
            // Steal after saying so: a backlog that forms later then finds this worker asleep.
            shared.awake.worker_sleeps();
            let (before, after) = shared.workers.split_at(self.index);
            let siblings = after[1..].iter().chain(before).map(|sibling| &sibling.queue);
            if self.queue.prepare_to_sleep(siblings) && !shared.is_stopped() {
                timeout = shared.sleep_time(self, &mut harvest.due);
            }
            let sleeps = timeout != Some(Duration::ZERO);
            if !sleeps {
                local.stole.set(self.queue.len() > 0);
                self.wake_up(shared);
            }
            sleeps
        };
        if self.queue.len() == 0 && self.pair.vacate_if(is_idle) {
            return self.wait(local, harvest, timeout);
        }
        self.fetch(shared, harvest, timeout);
        self.deliver(local, harvest);
    }

    /// As [`poll`](Self::poll), for a thread that does not hold the worker, and may wake to do so.
    #[inline]
    pub(super) fn wait(
        &self,
        local: &WorkerContext,
        harvest: &mut Harvest,
        timeout: Option<Duration>,
    ) {
        local.role.set(Role::Standby);
        self.fetch(&local.shared, harvest, timeout);
        self.pair.arrive(local.side, |role| {
            local.role.set(role);
            if role == Role::Holder {
                self.wake_up(&local.shared);
            }
            self.deliver(local, harvest);
        })
    }

    #[inline]
    fn wake_up(&self, shared: &Shared) {
        self.queue.woke();
        shared.worker_wakes();
        shared.share_backlog(self);
    }

    #[inline]
    fn fetch(&self, shared: &Shared, harvest: &mut Harvest, timeout: Option<Duration>) {
        if let Err(error) = self.poller.wait(&mut harvest.events, timeout) {
            assert!(error.kind() == io::ErrorKind::Interrupted, "polling failed: {error}");
        }
        if let Some(clock) = &shared.clock {
            clock.polled(self.index, &mut harvest.due);
        }
    }

    fn deliver(&self, local: &WorkerContext, Harvest { events, due }: &mut Harvest) {
        local.polling.set(true);
        self.sockets.dispatch(events.iter(), due);
        self.timers.fire(|| local.shared.now(), due);
        local.polling.set(false);
        self.queue_all(&mut local.woken.borrow_mut(), Job::Run);
        self.queue_all(due, Job::Wake);
        if self.queue.len() >= EVENT_BACKLOG {
            local.shared.unpark_sibling();
        }
    }

    pub(super) fn queue_all<T>(&self, found: &mut Vec<T>, job: impl Fn(T) -> Job) {
        if !found.is_empty() {
            self.queue.extend(found.drain(..).map(job));
            found.shrink_to(EVENTS_PER_POLL);
        }
    }
}

/// Finishes a job that missed its runtime's shutdown. A task is only dropped by its run, and that
/// not on this thread, since its waker's caller may hold a lock.
#[cold]
fn run_late(job: Job) {
    match job {
        Job::Run(runnable) => {
            let runtime = Handle { shared: runnable.metadata().shared.clone() };
            let _ = runtime.start_thread(move || _ = runnable.run());
        }
        Job::Wake(waker) => unwind::contain(|| waker.wake()),
    }
}
