//! The profile of stalled time, and the reports that are views of it.
//!
//! Nothing here knows of a scheduler. Every stall is counted in the [`totals`]. Some are also *followed*:
//! the watchdog samples them, by a [`schedule`], for as long as they last. One thread, the [`profiler`],
//! names those samples and adds them up. Another calls the hook and the [`log`], which may block.

mod blocked;
mod culprits;
mod digest;
#[cfg(feature = "profile")]
mod export;
mod host;
mod incident;
mod log;
mod profiler;
mod schedule;
mod stall;
pub(crate) mod strict;
mod timeline;
mod totals;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use culprits::{Culprit, CulpritLine};
#[cfg(feature = "profile")]
pub use export::Profile;
pub(crate) use host::Host;
pub(crate) use incident::{Incident, NotedSpan, Sighting, Subject};
pub(crate) use log::print;
pub use stall::{Stall, StallCause, TaskInfo};

use self::incident::Look;
use self::profiler::{Event, Inbox, Profiler};
use self::schedule::Schedule;
use self::totals::Totals;
use super::tuning::{LOOKS_PER_SAMPLING, STACKS_PER_SAMPLING};
use crate::pool::ThreadPool;
use crate::stacks::{Probe, Sampler};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use crate::sync::thread::Thread;

/// Reports that may wait for a slow hook or log. Later ones are dropped, and counted.
const MOST_QUEUED: usize = 1024;

type Hook = Arc<dyn Fn(&Stall) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) hook: Option<Hook>,
    /// Whether standard error gets the reports that nobody else takes.
    pub(crate) to_stderr: bool,
    pub(crate) stacks: bool,
}

pub(crate) struct Reporter {
    hook: Option<Hook>,
    to_stderr: bool,
    sampler: Option<Sampler>,
    /// The runs that were found holding up a thread.
    pub(crate) stalls: AtomicU64,
    totals: Totals,
    schedule: Schedule,
    inbox: Mutex<Inbox>,
    /// Locked only by its own thread.
    profiler: Mutex<Profiler>,
    /// The profiler's thread, and the log's. Each exists only while it has work.
    pub(crate) pools: [Arc<ThreadPool>; 2],
    queued: AtomicUsize,
    dropped: AtomicU64,
}

impl Reporter {
    pub(crate) fn new(pools: [Arc<ThreadPool>; 2], options: Options) -> Arc<Self> {
        let Options { hook, to_stderr, stacks } = options;
        let sampler = stacks.then(Sampler::new).flatten();
        Arc::new(Self {
            hook,
            to_stderr,
            profiler: Mutex::new(Profiler::new(sampler.is_some())),
            sampler,
            stalls: AtomicU64::new(0),
            totals: Totals::default(),
            schedule: Schedule::default(),
            inbox: Mutex::default(),
            pools,
            queued: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
        })
    }

    /// Counts a stall. True if it should be followed from its start.
    pub(crate) fn count(&self, task: Option<&TaskInfo>) -> bool {
        self.totals.count(task, Instant::now()) || self.hook.is_some()
    }

    /// Adds the time of a stall that was counted, and not followed.
    pub(crate) fn add_time(&self, task: Option<&TaskInfo>, time: Duration) {
        self.totals.add_unsampled(task, time);
    }

    /// Has a run sampled until [`end`](Self::end) is called. False if the profiler is too far behind.
    pub(crate) fn follow(self: &Arc<Self>, incident: &Arc<Incident>) -> bool {
        let mut inbox = self.inbox.lock();
        if inbox.is_full() {
            return false;
        }
        // Only the log's thread may drop a span, so none is taken while that is stuck.
        let is_log_stuck = self.queued.load(Relaxed) >= MOST_QUEUED;
        inbox.push(incident, Event::Began(if is_log_stuck { None } else { incident.span() }));
        drop(inbox);
        self.schedule.add(incident.clone(), Instant::now());
        true
    }

    /// Samples a followed run now, since it may be over before the next look. It only copies.
    pub(crate) fn sample(self: &Arc<Self>, incident: &Arc<Incident>, probe: Option<&Probe>) {
        self.look(incident, probe);
        if self.hook.is_some() {
            self.call_profiler();
        }
    }

    /// For a followed run, after [`Subject::end_run`]. One that was not counted has not blocked after all.
    pub(crate) fn end(self: &Arc<Self>, incident: &Arc<Incident>, is_counted: bool) {
        let last_sample = incident.close();
        self.inbox.lock().push(incident, Event::Ended { last_sample, is_counted });
        self.call_profiler();
    }

    /// Names the thread that calls [`tick`](Self::tick). It is unparked when it must do so sooner.
    pub(crate) fn set_clock(&self, clock: Thread) {
        self.schedule.set_clock(clock);
    }

    /// Samples the followed runs that are due. Says when to call again.
    pub(crate) fn tick(self: &Arc<Self>, now: Instant) -> Option<Instant> {
        if self.schedule.begin_round(now) {
            let mut stacks = 0;
            for _ in 0..LOOKS_PER_SAMPLING {
                let Some(incident) = self.schedule.take_due(now) else { break };
                stacks += usize::from(self.look(&incident, None));
                self.schedule.add(incident, now);
                if stacks == STACKS_PER_SAMPLING {
                    break;
                }
            }
            self.call_profiler();
        }
        self.schedule.next_round()
    }

    /// True if it copied a stack.
    fn look(&self, incident: &Arc<Incident>, probe: Option<&Probe>) -> bool {
        let may_copy = self.inbox.lock().has_room_for_stack();
        incident.look(self.sampler.as_ref(), probe, may_copy, |look| {
            let has_copied = matches!(look, Look::Sampled(_));
            let mut inbox = self.inbox.lock();
            match look {
                Look::Sampled(sample) => inbox.push(incident, Event::Seen(Some(sample))),
                Look::Unchanged if !inbox.is_full() => inbox.push(incident, Event::Seen(None)),
                Look::Unchanged | Look::PutOff => {}
            }
            has_copied
        })
    }

    /// Sends the profiler's thread to its inbox. If the OS refuses one, the next call asks again.
    fn call_profiler(self: &Arc<Self>) {
        let ([pool, _], reporter) = (&self.pools, self.clone());
        let was_called = std::mem::replace(&mut self.inbox.lock().is_called, true);
        let _ = match was_called {
            true => pool.notify(),
            false => pool.submit(Box::new(move || reporter.profiler.lock().run(&reporter))),
        };
    }

    /// Runs `job` on the log's thread, after those before it; or drops it, if too many wait.
    pub(crate) fn tell(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        if self.queued.load(Relaxed) < MOST_QUEUED {
            self.queue(job);
        } else {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// For a stall that the hook will not hear of.
    pub(crate) fn note_unfollowed(&self) {
        self.dropped.fetch_add(self.hook.is_some().into(), Relaxed);
    }

    fn queue(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        self.queued.fetch_add(1, Relaxed);
        let ([_, pool], reporter) = (&self.pools, self.clone());
        let _ = pool.submit(Box::new(move || {
            reporter.queued.fetch_sub(1, Relaxed);
            // A hook or a subscriber may panic.
            crate::unwind::contain(|| job(&reporter));
        }));
    }

    /// Whether a thread is one of a pool's that has no work. False if there is no telling. It loads symbols.
    #[cfg(feature = "tokio")]
    pub(crate) fn looks_idle(self: &Arc<Self>, subject: &Arc<Subject>) -> bool {
        let sample = self.sampler.as_ref().and_then(|it| subject.sight().asleep(it, None));
        let stack = sample.map(|sample| sample.resolve());
        // It frees the symbols.
        self.call_profiler();
        stack.is_some_and(|stack| !stack.frames.is_empty() && stack.is_idle())
    }

    pub(crate) fn takes_samples(&self) -> bool {
        self.sampler.is_some()
    }

    pub(crate) fn culprits(&self) -> Vec<Culprit> {
        culprits::of(&self.totals.snapshot())
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}
