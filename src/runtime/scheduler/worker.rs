//! A worker: a poller, a run queue and timers, held by one thread at a time.

use std::io;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Token};

use super::holder::WorkerContext;
use super::queue::RunQueue;
use super::task::Runnable;
use crate::runtime::Handle;
use crate::runtime::io::readiness::{self, Table};
use crate::runtime::rescue::seat::{Run, Seat};
use crate::runtime::rescue::thread::Holder;
use crate::runtime::shared::Shared;
use crate::runtime::time::timers::Timers;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{Mutex, Process};
use crate::unwind;

/// Events fetched per poll; the kernel keeps the rest for the next.
const EVENTS_PER_POLL: usize = 1024;
/// Queued events that are worth a sibling's waking up: by the time it does, fewer would be done.
const EVENT_BACKLOG: usize = 16;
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
    pub(crate) seat: Seat,
    pub(crate) queue: RunQueue<Job>,
    pub(crate) sockets: Table,
    pub(crate) timers: Arc<Timers>,
    pub(crate) registry: mio::Registry,
    pub(crate) process: Process,
    /// For its sockets, where no runtime is current.
    pub(crate) runtime: Mutex<Weak<Shared>>,
    /// The thread in the seat. Replaced by each new holder before its first run.
    pub(crate) holder: Mutex<Option<Arc<Holder>>>,
    /// Written by the holder, from the seat's count, which wraps.
    pub(crate) runs: AtomicU64,
    /// Locked only by the holder, between runs, so never contended.
    poller: Mutex<Poller>,
    waker: mio::Waker,
    /// Set before the timers close. Release, for the Acquire of a task that their closing woke.
    closed: AtomicBool,
}

struct Poller {
    poll: mio::Poll,
    events: Events,
    due: Vec<Waker>,
    counted: Run,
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
            registry: poll.registry().try_clone()?,
            process: Process::current(),
            runtime: Mutex::default(),
            holder: Mutex::new(None),
            runs: AtomicU64::new(0),
            waker: mio::Waker::new(poll.registry(), UNPARK)?,
            poller: Mutex::new(Poller {
                poll,
                events: Events::with_capacity(EVENTS_PER_POLL),
                due: Vec::new(),
                counted: Run::default(),
            }),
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

    /// Interrupts the worker's poll if it is asleep, and says whether it was.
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
        due.into_iter().for_each(|waker| unwind::contain(|| waker.wake()));
    }

    /// Turns every event and due timer into a job. Sleeps first, if there is nothing to do.
    pub(super) fn poll(&self, local: &WorkerContext) {
        let shared = &*local.shared;
        let Poller { poll, events, due, counted } = &mut *self.poller.lock();
        let run = self.seat.look();
        let runs = run.runs_since(std::mem::replace(counted, run));
        self.runs.store(self.runs.load(Ordering::Relaxed) + u64::from(runs), Ordering::Relaxed);
        let idle = self.queue.len() == 0;
        let mut timeout = Some(Duration::ZERO);
        if idle {
            // Steal after saying so: a backlog that forms later then finds this worker asleep.
            shared.awake.worker_sleeps();
            let (before, after) = shared.workers.split_at(self.index);
            let siblings = after[1..].iter().chain(before).map(|sibling| &sibling.queue);
            if self.queue.prepare_to_sleep(siblings) && !shared.is_stopped() {
                timeout = shared.sleep_time(self, due);
            }
        }
        if let Err(error) = poll.poll(events, timeout) {
            assert!(error.kind() == io::ErrorKind::Interrupted, "polling failed: {error}");
        }
        if let Some(clock) = &shared.clock {
            clock.polled(self.index, due);
        }
        if idle {
            self.queue.woke();
            shared.worker_wakes();
            shared.share_backlog(self);
        }

        local.polling.set(true);
        self.sockets.dispatch(events.iter().map(|event| (event.token().0, bits(event))), due);
        self.timers.fire(|| shared.now(), due);
        local.polling.set(false);
        self.queue_all(&mut local.woken.borrow_mut(), Job::Run);
        self.queue_all(due, Job::Wake);
        if self.queue.len() >= EVENT_BACKLOG {
            shared.unpark_sibling();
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
            let runtime = Handle { shared: runnable.metadata().clone() };
            let _ = runtime.start_thread(move || _ = runnable.run());
        }
        Job::Wake(waker) => unwind::contain(|| waker.wake()),
    }
}

#[inline]
fn bits(event: &Event) -> u8 {
    if event.is_error() | event.is_priority() | event.is_read_closed() | event.is_write_closed() {
        return irregular_bits(event);
    }
    (u8::from(event.is_readable()) * readiness::READABLE)
        | (u8::from(event.is_writable()) * readiness::WRITABLE)
}

/// A hang-up or an error may come with neither direction set, and must wake both.
#[inline(never)]
fn irregular_bits(event: &Event) -> u8 {
    let failed = event.is_write_closed() || event.is_error();
    let flag = |is_set: bool, bit: u8| u8::from(is_set) * bit;
    readiness::READABLE
        | readiness::IRREGULAR
        | flag(failed || event.is_writable(), readiness::WRITABLE)
        | flag(failed, readiness::FAILED)
        | flag(event.is_read_closed(), readiness::ENDED)
}
