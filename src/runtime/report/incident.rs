//! One stall from its discovery to its end, and the sample that shows where it was.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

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
}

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
    pub(super) cause: StallCause,
    pub(super) since: Instant,
    evidence: Mutex<Evidence>,
    stack: OnceLock<Arc<Stack>>,
    is_counted: AtomicBool,
}

#[derive(Default)]
struct Evidence {
    sample: Option<Sample>,
    pending: Option<Pending>,
}

impl Subject {
    pub(crate) fn current() -> Arc<Self> {
        Arc::new(Self { thread: stacks::Thread::current(), ended: AtomicU64::new(0) })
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
        let (evidence, stack, is_counted) = Default::default();
        Arc::new(Self { sighting, task, host, cause, since, evidence, stack, is_counted })
    }

    pub(super) fn is_over(&self) -> bool {
        !self.sighting.is_current()
    }

    /// Tries once for a sample, and waits for nothing. True if there is one, or never will be.
    pub(super) fn investigate(&self, sampler: Option<&Sampler>, probe: Option<&Probe>) -> bool {
        let Some(sampler) = sampler.filter(|_| !self.collect() && !self.is_over()) else {
            return true;
        };
        // A computing run may sleep for a moment, on the allocator's lock say, and that is not its fault.
        let sleeps = self.cause != StallCause::Running;
        let sample = sleeps.then(|| self.sighting.asleep(sampler, probe)).flatten();
        let mut evidence = self.evidence.lock();
        if sample.is_some() {
            *evidence = Evidence { sample, pending: None };
            return true;
        }
        if evidence.pending.is_none() && !self.is_over() {
            evidence.pending = Pending::request(&self.sighting.subject.thread, COMPUTING);
        }
        !sleeps && evidence.pending.is_none()
    }

    /// Takes the sample that the thread was asked for, if it is there. True if there is any sample.
    pub(super) fn collect(&self) -> bool {
        let mut evidence = self.evidence.lock();
        if let Some(sample) = evidence.pending.as_ref().and_then(Pending::sample) {
            *evidence = Evidence { sample: Some(sample), pending: None };
        }
        evidence.sample.is_some() || self.stack.get().is_some()
    }

    /// Keeps the thread from sampling whatever it does next.
    pub(super) fn close(&self) {
        self.collect();
        self.evidence.lock().pending = None;
    }

    /// Resolves the sample at the first call that finds one. Only one thread may call this.
    pub(super) fn stack(&self) -> Arc<Stack> {
        self.collect();
        let sample = self.evidence.lock().sample.take();
        let resolved = sample.map(|sample| self.stack.get_or_init(|| Arc::new(sample.resolve())));
        resolved.or(self.stack.get()).cloned().unwrap_or_default()
    }

    /// Whether its stack shows that it is no stall. Only the thread that resolves it may call this.
    pub(super) fn is_excused(&self) -> bool {
        self.host.needs_stack() && self.host.excuses(&self.stack(), self.cause)
    }

    /// 1 the first time that it has a stack, and so can be counted for a line. Otherwise 0.
    pub(super) fn count_once(&self) -> u64 {
        (!self.stack().frames.is_empty() && !self.is_counted.swap(true, SeqCst)).into()
    }

    pub(super) fn stall(&self, duration: Duration, over: bool) -> Stall {
        let (task, cause, stack) = (self.task.clone(), self.cause, self.stack());
        Stall { task, cause, duration, over, stack, advises: false, note: self.host.note() }
    }
}
