//! A stretch of one thread's time in which it must not block.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::Strict;
use crate::runtime::report::TaskInfo;
use crate::stacks::{self, Probe, Sample, Sampler};
use crate::sync::Mutex;
use crate::sys::{self, ThreadId, ThreadState};

/// The kernel may let a run's timed waits go on for this much longer, so that the briefest are seen.
const SLACK: Duration = Duration::from_micros(500);

thread_local! {
    static THREAD: stacks::Thread = stacks::Thread::current();
    static RUN: RefCell<Option<Arc<Run>>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// All of it is async code.
    Task,
    /// A whole thread of tokio's, which does not say whether that runs a worker or a closure.
    TokioThread,
}

pub(super) struct Run {
    thread: stacks::Thread,
    role: Role,
    describe: Box<dyn Fn() -> Option<TaskInfo> + Send + Sync>,
    /// It is known to have run tasks, which a thread of tokio's shows by parking.
    has_run_tasks: AtomicBool,
    /// How many reasons it has to be left alone for now. Only its thread writes these two.
    pauses: AtomicUsize,
    /// Counts the changes of that. SeqCst: a sample counts only if this is the same before and after.
    changes: AtomicU64,
    /// Its probe, and its CPU time in the sleep that was last sampled.
    seen: Mutex<(Option<Probe>, Option<Duration>)>,
}

/// One sleep of a run.
pub(super) struct Sleep {
    pub(super) sample: Sample,
    pub(super) circumstances: Circumstances,
}

pub(super) struct Circumstances {
    thread: ThreadId,
    clock: Option<Duration>,
    pub(super) role: Role,
    pub(super) has_run_tasks: bool,
    pub(super) task: Option<TaskInfo>,
    /// It waited for input or for room, and not for a disk or a lock of the kernel's.
    pub(super) is_interruptible: bool,
}

/// Keeps the thread that made it in a run.
pub(crate) struct Watched {
    strict: Arc<Strict>,
    key: usize,
    outer: Option<Arc<Run>>,
}

/// The thread that made it may block, until it is dropped.
pub(crate) struct Paused(Arc<Run>);

impl Watched {
    /// `None` inside another task's run, of which this one is then a part.
    pub(crate) fn start(
        strict: &Arc<Strict>,
        role: Role,
        describe: impl Fn() -> Option<TaskInfo> + Send + Sync + 'static,
    ) -> Option<Self> {
        let outer = RUN.try_with(|run| run.borrow().clone()).ok()?;
        if outer.as_ref().is_some_and(|it| it.role == Role::Task && it.pauses.load(SeqCst) == 0) {
            return None;
        }
        let run = Arc::new(Run {
            thread: THREAD.with(|thread| *thread),
            role,
            describe: Box::new(describe),
            has_run_tasks: AtomicBool::new(role == Role::Task),
            pauses: AtomicUsize::new(1),
            changes: AtomicU64::new(0),
            seen: Mutex::default(),
        });
        let key = strict.state.lock().runs.insert(run.clone());
        run.set_paused(false);
        RUN.set(Some(run));
        Some(Self { strict: strict.clone(), key, outer })
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Ok(Some(run)) = RUN.try_with(|run| run.replace(self.outer.take())) {
            run.set_paused(true);
        }
        let _run = self.strict.state.lock().runs.remove(self.key);
    }
}

fn current() -> Option<Arc<Run>> {
    RUN.try_with(|run| run.borrow().clone()).ok()?
}

/// `None` if this thread is in no run.
pub(crate) fn pause() -> Option<Paused> {
    current().inspect(|run| run.set_paused(true)).map(Paused)
}

/// As [`pause`], for tokio's park hooks.
pub(crate) fn set_parked(is_parked: bool) {
    if let Some(run) = current() {
        run.has_run_tasks.store(true, SeqCst);
        run.set_paused(is_parked);
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.set_paused(false);
    }
}

impl Run {
    fn set_paused(&self, is_paused: bool) {
        let before = self.pauses.load(SeqCst);
        let pauses = if is_paused { before + 1 } else { before.saturating_sub(1) };
        self.pauses.store(pauses, SeqCst);
        self.changes.fetch_add(1, SeqCst);
        sys::set_timer_slack((pauses == 0).then_some(SLACK));
    }

    /// A sample, if the thread is in a sleep that has not been seen before.
    pub(super) fn look(&self, sampler: &Sampler) -> Option<Sleep> {
        let changes = self.changes.load(SeqCst);
        let (probe, clock) = &mut *self.seen.lock();
        if self.pauses.load(SeqCst) > 0 || self.thread.id.cpu_time() == *clock {
            return None;
        }
        if probe.is_none() {
            *probe = self.thread.probe();
        }
        let sample = sampler.asleep(&self.thread, probe.as_ref())?;
        if self.changes.load(SeqCst) != changes {
            return None;
        }
        *clock = sample.clock();
        let (thread, role, task) = (self.thread.id, self.role, (self.describe)());
        let has_run_tasks = self.has_run_tasks.load(SeqCst);
        let mut circumstances = Circumstances {
            thread,
            clock: *clock,
            role,
            has_run_tasks,
            task,
            is_interruptible: false,
        };
        circumstances.is_interruptible = circumstances.goes_on();
        // Otherwise the name may be the next task's.
        circumstances.task.take_if(|_| thread.cpu_time() != *clock);
        Some(Sleep { sample, circumstances })
    }
}

impl Circumstances {
    /// Whether the thread is still in this sleep, and that is an interruptible one.
    pub(super) fn goes_on(&self) -> bool {
        self.thread.probe().and_then(|probe| probe.state()) == Some(ThreadState::Sleeping)
            && self.thread.cpu_time() == self.clock
    }
}
