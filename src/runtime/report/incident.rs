//! A run that is sampled, and the thread that it is on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tracing::Span;
use tracing::level_filters::LevelFilter;

use super::{Host, Stall, StallCause, TaskInfo};
use crate::stacks::{self, Pending, Probe, Sample, Sampler, Stack};
use crate::sync::Mutex;

/// The CPU time after which a running thread samples itself. One that only waits for a CPU, in a
/// short run, never gets that far.
const COMPUTING: Duration = Duration::from_millis(4);

/// A thread that may stall, as reports know it. It holds no descriptor.
pub(crate) struct Subject {
    pub(super) thread: stacks::Thread,
    /// Its reported runs that have ended. SeqCst: a sample is checked against this, and the kernel
    /// orders the sample after whatever the thread did before it slept.
    ended: AtomicU64,
    /// The span that its run is known to be in. Cloning a bare `Span` would call the subscriber.
    span: Mutex<Option<Arc<Span>>>,
}

/// Puts back a thread's outer span when it is dropped.
pub(crate) struct NotedSpan(Arc<Subject>, Option<Arc<Span>>);

/// One run on one thread. It tells a sample of that run from one of whatever came next.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub(super) subject: Arc<Subject>,
    run: u64,
}

pub(crate) struct Incident {
    sighting: Sighting,
    pub(super) task: Option<TaskInfo>,
    pub(super) host: Host,
    /// As the run was found.
    pub(crate) cause: StallCause,
    pub(super) since: Instant,
    /// It is a stall or a hang, of which the hook hears. Otherwise it was picked to stand for the runs
    /// that are not sampled.
    is_reported: AtomicBool,
    sampling: Mutex<Sampling>,
}

#[derive(Default)]
struct Sampling {
    has_looked: bool,
    /// The thread's CPU time in the sleep that was last sampled.
    clock: Option<Duration>,
    pending: Option<Pending>,
}

pub(super) enum Look {
    Sampled(Sample),
    /// It is in the same sleep, or has not sampled itself yet, or cannot be sampled.
    Unchanged,
    /// It is over, or it would take a copy.
    PutOff,
}

impl Subject {
    pub(crate) fn current() -> Arc<Self> {
        Arc::new(Self {
            thread: stacks::Thread::current(),
            ended: AtomicU64::new(0),
            span: Mutex::new(None),
        })
    }

    /// A descriptor through which to see what the thread waits for, and to sample it.
    pub(crate) fn probe(&self) -> Option<Probe> {
        self.thread.probe()
    }

    /// The present run. The caller must find out *afterwards* that it is still the one that it means.
    pub(crate) fn sight(self: &Arc<Self>) -> Sighting {
        Sighting { subject: self.clone(), run: self.ended.load(SeqCst) }
    }

    /// The thread calls this as a run that may have been sighted ends, before it takes any lock.
    pub(crate) fn end_run(&self) {
        self.ended.fetch_add(1, SeqCst);
    }

    /// Puts this thread's stalls in its current span, which no other thread can ask for, until the result
    /// is dropped. `own` gives this thread's subject.
    #[inline]
    pub(crate) fn note_span(own: impl FnOnce() -> Option<Arc<Self>>) -> Option<NotedSpan> {
        if LevelFilter::current() == LevelFilter::OFF {
            return None;
        }
        let span = Some(Span::current()).filter(|span| !span.is_disabled())?;
        let own = own()?;
        let outer = own.span.lock().replace(Arc::new(span));
        Some(NotedSpan(own, outer))
    }
}

impl Drop for NotedSpan {
    fn drop(&mut self) {
        let _inner = std::mem::replace(&mut *self.0.span.lock(), self.1.take());
    }
}

impl Sighting {
    pub(super) fn is_current(&self) -> bool {
        self.subject.ended.load(SeqCst) == self.run
    }

    pub(super) fn asleep(&self, sampler: &Sampler, probe: Option<&Probe>) -> Option<Sample> {
        sampler.asleep(&self.subject.thread, probe).filter(|_| self.is_current())
    }
}

impl Incident {
    pub(crate) fn new(
        sighting: Sighting,
        task: Option<TaskInfo>,
        host: Host,
        cause: StallCause,
        since: Instant,
    ) -> Arc<Self> {
        let (is_reported, sampling) = (AtomicBool::new(false), Mutex::default());
        Arc::new(Self { sighting, task, host, cause, since, is_reported, sampling })
    }

    /// Unique among those that exist.
    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(crate) fn set_reported(&self) {
        self.is_reported.store(true, SeqCst);
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.is_reported.load(SeqCst)
    }

    pub(crate) fn is_over(&self) -> bool {
        !self.sighting.is_current()
    }

    pub(super) fn has_been_looked_at(&self) -> bool {
        self.sampling.lock().has_looked
    }

    pub(super) fn span(&self) -> Option<Arc<Span>> {
        self.sighting.subject.span.lock().as_ref().filter(|_| !self.is_over()).cloned()
    }

    /// Tries once for a sample, and waits for nothing. The run is not [closed](Self::close) until `deliver`
    /// has returned, so that the profiler hears of the sample before the end.
    pub(super) fn look<R>(
        &self,
        sampler: Option<&Sampler>,
        probe: Option<&Probe>,
        may_copy: bool,
        deliver: impl FnOnce(Look) -> R,
    ) -> R {
        let mut sampling = self.sampling.lock();
        deliver(self.try_sample(&mut sampling, sampler, probe, may_copy))
    }

    fn try_sample(
        &self,
        sampling: &mut Sampling,
        sampler: Option<&Sampler>,
        probe: Option<&Probe>,
        may_copy: bool,
    ) -> Look {
        let thread = &self.sighting.subject.thread;
        if self.is_over() {
            return Look::PutOff;
        }
        let is_same_sleep = sampling.clock.is_some_and(|it| thread.id.cpu_time() == Some(it));
        let Some(sampler) = sampler.filter(|_| !is_same_sleep) else {
            sampling.has_looked = true;
            return Look::Unchanged;
        };
        if !may_copy {
            return Look::PutOff;
        }
        // A run that was found computing may be asleep for a moment, on the allocator's lock say.
        let has_looked = std::mem::replace(&mut sampling.has_looked, true);
        if (has_looked || self.cause != StallCause::Running)
            && let Some(sample) = self.sighting.asleep(sampler, probe)
        {
            (sampling.clock, sampling.pending) = (sample.clock(), None);
            return Look::Sampled(sample);
        }
        let sample = sampling.pending.as_ref().and_then(Pending::sample);
        if sample.is_some() || sampling.pending.is_none() {
            sampling.pending = None;
            sampling.pending = Pending::request(thread, COMPUTING);
        }
        sample.map_or(Look::Unchanged, Look::Sampled)
    }

    /// Keeps the thread from sampling whatever it does next. Gives any sample that it has taken.
    pub(super) fn close(&self) -> Option<Sample> {
        self.sampling.lock().pending.take()?.sample()
    }

    pub(super) fn stall(
        &self,
        stack: Arc<Stack>,
        cause: StallCause,
        duration: Duration,
        over: bool,
    ) -> Stall {
        let (task, note) = (self.task.clone(), self.host.note());
        Stall { task, cause, duration, over, stack, advises: false, note }
    }
}
