//! Stall reports, and the thread that delivers them.
//!
//! Nothing here knows of a scheduler. A watchdog names a [`Sighting`] and the task in it, and the
//! [`Reporter`] does the rest. Its callers never wait for a listener or for symbols.

mod blocked;
mod culprits;
mod delivery;
mod host;
mod incident;
mod stall;
mod stderr;
mod strict;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
pub use culprits::{Culprit, CulpritLine};
pub(crate) use host::Host;
pub(crate) use incident::{Incident, Sighting, Subject};
pub use stall::{Stall, StallCause, TaskInfo};
pub(crate) use stderr::print;
pub(crate) use strict::{Strict, announce};
use tracing::level_filters::LevelFilter;

use crate::pool::ThreadPool;
use crate::stacks::{Probe, Sampler};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::thread::Thread;
use culprits::Culprits;
use delivery::Delivery;

/// Reports that may wait for a slow hook or log. Later ones are dropped, and counted.
const MOST_QUEUED: usize = 1024;
/// Behind this many, a stall is not sampled until its turn comes. That bounds the copies of stacks.
const MOST_SAMPLED: usize = 64;
/// With no hook and no subscriber, reports are handled together this often, to save wake-ups.
const BATCH: Duration = Duration::from_millis(100);

type Hook = Arc<dyn Fn(&Stall) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) hook: Option<Hook>,
    /// Whether standard error gets the reports that nobody else takes.
    pub(crate) to_stderr: bool,
    pub(crate) stacks: bool,
}

pub(crate) struct Reporter {
    /// One thread, which exists only while there are reports.
    pub(crate) pool: Arc<ThreadPool>,
    hook: Option<Hook>,
    to_stderr: bool,
    sampler: Option<Sampler>,
    culprits: Culprits,
    queue: (Sender<Event>, Receiver<Event>),
    dropped: AtomicU64,
    /// The stalls that only their stacks showed to be such. Those are counted when they are delivered.
    pub(crate) confirmed: AtomicU64,
    /// The pool has a job that has yet to read the queue. AcqRel, so that the job sees each event
    /// whose sender found this set.
    is_called: AtomicBool,
    /// Locked only by the pool's thread.
    delivery: Mutex<Delivery>,
    /// When that thread next has work, even if no report comes.
    alarm: Mutex<Option<Instant>>,
    /// The thread that [rings](Self::ring) the alarm, so that the pool's need not stay for it.
    clock: OnceLock<Thread>,
}

enum Event {
    /// With its age when it was found.
    Began(Arc<Incident>, Duration),
    Ended(Arc<Incident>, Duration),
    /// A run that is not reported is to be sampled all the same.
    Glance(Arc<Incident>),
    /// That run has ended, and had blocked.
    Counted(Arc<Incident>, Duration),
    Warning(Box<str>),
    /// What is wrong, and the runs that cause it.
    Alert(Box<str>, Vec<Arc<Incident>>),
}

impl Reporter {
    pub(crate) fn new(pool: Arc<ThreadPool>, options: Options) -> Arc<Self> {
        let Options { hook, to_stderr, stacks } = options;
        Arc::new(Self {
            pool,
            hook,
            to_stderr,
            sampler: stacks.then(Sampler::new).flatten(),
            culprits: Culprits::default(),
            queue: crossbeam_channel::bounded(MOST_QUEUED),
            dropped: AtomicU64::new(0),
            confirmed: AtomicU64::new(0),
            is_called: AtomicBool::new(false),
            delivery: Mutex::default(),
            alarm: Mutex::new(None),
            clock: OnceLock::new(),
        })
    }

    /// Samples a stall now, since it may be over before the reporter's thread wakes. It only copies.
    pub(crate) fn sample(&self, incident: &Incident, probe: Option<&Probe>) {
        if self.queue.0.len() < MOST_SAMPLED {
            incident.investigate(self.sampler.as_ref(), probe);
        }
    }

    /// Counts a stall and reports it. It is sampled later if it has not been.
    pub(crate) fn begin(self: &Arc<Self>, incident: &Arc<Incident>) {
        if !incident.host.needs_stack() {
            self.culprits.add(incident.task.as_ref(), 1, Duration::ZERO);
        }
        let is_urgent = self.sampler.is_some() && !incident.collect();
        self.send(Event::Began(incident.clone(), incident.since.elapsed()), is_urgent);
    }

    /// For the stalled thread, after [`Subject::end_run`].
    pub(crate) fn end(self: &Arc<Self>, incident: Arc<Incident>) {
        let duration = incident.since.elapsed();
        incident.close();
        if !incident.host.needs_stack() {
            self.culprits.add(incident.task.as_ref(), 0, duration);
        }
        self.send(Event::Ended(incident, duration), false);
    }

    /// Has a run sampled that holds nobody up, so that [`count`](Self::count) can give it a line.
    pub(crate) fn glance(self: &Arc<Self>, incident: &Arc<Incident>) {
        if self.sampler.is_some() {
            self.send(Event::Glance(incident.clone()), true);
        }
    }

    /// Counts a run that blocked and was not reported. It is after all, if a glance found a new line.
    pub(crate) fn count(
        self: &Arc<Self>,
        task: Option<&TaskInfo>,
        duration: Duration,
        glance: Option<Arc<Incident>>,
    ) {
        self.culprits.add(task, 1, duration);
        match glance.inspect(|glance| glance.close()).filter(|glance| glance.collect()) {
            Some(glance) => self.send(Event::Counted(glance, duration), false),
            None => self.culprits.add_to_last_line(task, duration),
        }
    }

    pub(crate) fn warn(self: &Arc<Self>, message: String) {
        if is_logging() {
            self.send(Event::Warning(message.into()), true);
        }
    }

    /// Logs an error, with the stacks of the `blocked` runs. If nothing logs, it goes to standard error.
    pub(crate) fn alert(self: &Arc<Self>, message: String, blocked: Vec<Arc<Incident>>) {
        self.send(Event::Alert(message.into(), blocked), true);
    }

    fn send(self: &Arc<Self>, event: Event, is_urgent: bool) {
        if self.queue.0.try_send(event).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        let is_awaited = self.hook.is_some() || is_logging();
        if is_urgent || is_awaited || self.queue.0.len() >= MOST_SAMPLED / 2 {
            self.call();
        } else {
            self.set_alarm(Instant::now() + BATCH);
        }
    }

    /// Sends the reporter's thread to the queue. If the OS refuses one, the next report asks again.
    fn call(self: &Arc<Self>) {
        if self.is_called.swap(true, Ordering::AcqRel) {
            let _ = self.pool.notify();
            return;
        }
        let reporter = self.clone();
        let _ = self.pool.submit(Box::new(move || {
            reporter.is_called.swap(false, Ordering::AcqRel);
            reporter.delivery.lock().run(&reporter);
        }));
    }

    fn set_alarm(&self, at: Instant) {
        let mut alarm = self.alarm.lock();
        if alarm.is_none_or(|set| at < set) {
            *alarm = Some(at);
            drop(alarm);
            self.clock.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Names the thread that calls [`ring`](Self::ring). It is unparked when it must do so sooner.
    pub(crate) fn set_clock(&self, clock: Thread) {
        self.clock.get_or_init(|| clock);
    }

    /// Starts the work that is due. Says when to call again.
    pub(crate) fn ring(self: &Arc<Self>, now: Instant) -> Option<Instant> {
        if self.alarm.lock().take_if(|at| *at <= now).is_some() {
            self.call();
        }
        *self.alarm.lock()
    }

    /// Starts on the reports that wait for their batch. For shutdown, before the pool is closed.
    pub(crate) fn flush(self: &Arc<Self>) {
        if !self.queue.0.is_empty() && self.to_stderr {
            self.call();
        }
    }

    /// Whether a thread sleeps on a futex with none of the user's code in its stack, as an idle thread
    /// of a pool does. False if there is no telling. It loads symbols.
    #[cfg(feature = "tokio")]
    pub(crate) fn looks_idle(&self, subject: &Arc<Subject>) -> bool {
        let sample = self.sampler.as_ref().and_then(|it| subject.sight().asleep(it, None));
        sample.map(|sample| sample.resolve()).is_some_and(|stack| {
            stack.call == Some("futex")
                && !stack.frames.is_empty()
                && !stack.frames.iter().any(crate::stacks::Frame::is_user_code)
        })
    }

    /// Says what a shutdown is waiting for. It waits for no log, since the culprit may hold that.
    pub(crate) fn tell_of_long_exit(&self, blocked: Vec<Arc<Incident>>) {
        if self.to_stderr {
            let page = self.describe_blocked(blocked);
            stderr::print(&format!("overspill: the runtime is waiting to shut down, with {page}"));
        }
    }

    pub(crate) fn takes_samples(&self) -> bool {
        self.sampler.is_some()
    }

    pub(crate) fn culprits(&self) -> Vec<Culprit> {
        self.culprits.list()
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

/// Unlike `tracing::enabled!`, this does not call the subscriber.
fn is_logging() -> bool {
    LevelFilter::current() >= LevelFilter::WARN
}
