//! A worker: a poller, a run queue and timers, held by one thread at a time.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Token};

use super::queue::RunQueue;
use super::registry::NO_TASK;
use super::task::Runnable;
use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::bulkhead::score::Outcome;
use crate::runtime::io::readiness::{self, Table};
use crate::runtime::rescue::seat::{Run, Seat};
use crate::runtime::rescue::spill;
use crate::runtime::rescue::thread::{Holder, WatchedThread};
use crate::runtime::shared::Shared;
use crate::runtime::time::timers::Timers;
use crate::runtime::{Handle, context};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::unwind;

/// Events fetched per poll; the kernel keeps the rest for the next.
const EVENTS_PER_POLL: usize = 1024;
/// Jobs between polls: enough that polling adds only a hundredth of a system call to a request.
const JOBS_PER_POLL: usize = 100;
/// Queued events that are worth a sibling's waking up: by the time it does, fewer would be done.
const EVENT_BACKLOG: usize = 16;
/// Panics in the runtime's own code, with no run between them, after which a worker is past saving.
const MOST_PANICS: u32 = 3;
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
    pub(crate) timers: Timers,
    pub(crate) registry: mio::Registry,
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
            timers: Timers::new(start),
            registry: poll.registry().try_clone()?,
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
    fn poll(&self, local: &WorkerContext) {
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
            assert_eq!(error.kind(), io::ErrorKind::Interrupted, "polling failed: {error}");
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

    fn queue_all<T>(&self, found: &mut Vec<T>, job: impl Fn(T) -> Job) {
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

/// The worker that this thread holds. During a run another thread may take it over, so code inside a
/// run may do with it only what any thread may: push to its queue, and set timers.
pub(crate) struct WorkerContext {
    pub(crate) shared: Arc<Shared>,
    pub(crate) worker: Arc<Worker>,
    pub(crate) thread: Arc<WatchedThread>,
    /// The jobs left before the next poll.
    pub(super) jobs_left: Cell<usize>,
    /// Between runs, the tasks that a poll has woken, so that they take the queue's lock together.
    pub(super) woken: RefCell<Vec<Runnable>>,
    pub(super) polling: Cell<bool>,
    run: Cell<Run>,
    lost: Cell<bool>,
}

impl WorkerContext {
    /// Runs user code where the watchdog can see it. If the run was flagged, also says what it was
    /// caught doing, and whom that was charged to.
    #[inline(always)]
    pub(crate) fn watched<R>(
        &self,
        task: u32,
        code: impl FnOnce() -> R,
    ) -> (R, Option<(Outcome, BulkheadId)>) {
        let run = self.worker.seat.enter(task);
        self.run.set(run);
        let result = code();
        (result, (!self.worker.seat.leave(run)).then(|| self.end_flagged(run)))
    }

    /// The present run, or the last.
    pub(crate) fn run(&self) -> Run {
        self.run.get()
    }

    #[cold]
    fn end_flagged(&self, run: Run) -> (Outcome, BulkheadId) {
        self.lost.set(!self.worker.seat.reclaim(run));
        spill::end_flagged(&self.shared, &self.thread)
    }

    /// Puts things in order after a panic in the runtime's own code, wherever that came.
    fn recover(&self) {
        let run = self.run.get();
        if !self.worker.seat.leave(run) && self.thread.lock_away().get().is_some() {
            self.end_flagged(run);
        }
        self.polling.set(false);
        self.worker.queue_all(&mut self.woken.borrow_mut(), Job::Run);
    }
}

/// Holds `worker` until it is taken away or the runtime stops. `seated` is called once the watchdog can
/// see this thread.
pub(crate) fn hold(shared: Arc<Shared>, worker: Arc<Worker>, seated: impl FnOnce()) {
    let (thread, _hold) = (WatchedThread::current(), shared.hold_clock());
    // The last holder's descriptor is closed first, in case the process has none to spare.
    drop(worker.holder.lock().take());
    *worker.holder.lock() = Some(Arc::new(Holder::current(&shared)));
    seated();
    let _runtime = context::enter(Handle { shared: shared.clone() });
    let (jobs_left, woken, polling, run, lost) = Default::default();
    let local =
        Rc::new(WorkerContext { shared, worker, thread, jobs_left, woken, polling, run, lost });
    context::replace_local(Some(local.clone()));
    let (mut panics, mut last_run) = (0, local.run());
    while !local.lost.get()
        && let Err(payload) = unwind::catch(|| work(&local))
    {
        local.recover();
        local.shared.counters.worker_panics.fetch_add(1, Ordering::Relaxed);
        let message = format!("a worker panicked: {}", unwind::message(&payload));
        panics =
            if std::mem::replace(&mut last_run, local.run()) == last_run { panics + 1 } else { 1 };
        if panics == MOST_PANICS {
            // Its sockets would go unserved in a process that looks alive. A dead one gets restarted.
            eprintln!("overspill: aborting, since {message}, and cannot go on");
            std::process::abort();
        }
        local.shared.reporter.warn(message);
    }
    context::replace_local(None);
}

fn work(local: &WorkerContext) {
    let Some(strict) = &local.shared.strict else {
        return work_with(local, |task| _ = task.run());
    };
    work_with(local, |task| {
        let (shared, worker, thread) =
            (local.shared.clone(), local.worker.clone(), local.thread.clone());
        let describe = move || {
            // In this order, since a rescue takes the run from the seat once it is listed as away.
            let seated = worker.seat.look().task();
            Some(shared.describe(shared.away.task_of(&thread).unwrap_or(seated), &thread)?.0)
        };
        strict.watch(describe, || _ = task.run());
    });
}

/// Generic, so that the strict mode costs other runtimes nothing.
#[inline(never)]
fn work_with(local: &WorkerContext, run: impl Fn(Runnable)) {
    let WorkerContext { shared, worker, .. } = local;
    loop {
        if shared.is_stopped() && worker.queue.close_if_empty() {
            return;
        }
        worker.poll(local);
        local.jobs_left.set(JOBS_PER_POLL);
        while let Some(left) = local.jobs_left.get().checked_sub(1) {
            local.jobs_left.set(left);
            match worker.queue.pop() {
                Some(Job::Run(task)) => run(task),
                Some(Job::Wake(waker)) => {
                    _ = local.watched(NO_TASK, || unwind::contain(|| waker.wake()))
                }
                None => break,
            }
            if local.lost.get() {
                return;
            }
        }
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

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_worker_goes_on_after_a_panic_in_the_runtimes_own_code() {
        let runtime = crate::Runtime::builder().workers(1).build().unwrap();
        for panics in 1..=2 * u64::from(MOST_PANICS) {
            let shared = runtime.shared.clone();
            // The runtime then panics as it removes the task a second time.
            let vandal =
                async move { shared.tasks.remove(context::current_task(&shared).unwrap()) };
            runtime.spawn(vandal).join().unwrap();
            while runtime.stats().worker_panics < panics {
                std::thread::yield_now();
            }
            assert_eq!(runtime.spawn(async { 7 }).join().unwrap(), 7);
        }
    }
}
