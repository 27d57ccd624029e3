//! The strict mode: a run that blocks unannounced fails the test.
//!
//! A clock cannot tell blocking from a busy machine, and a count of sleeps cannot tell whose fault
//! they are. So a thread of its own looks at every run, far more often than a watchdog would, and
//! judges each sleep by its stack.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use slab::Slab;

use super::stall::{HOW_TO_GET_LINES, short_name};
use super::{Sighting, Subject, TaskInfo};
use crate::stacks::{self, Probe, Sampler, Stack, Wait};
use crate::sync::{Condvar, Mutex};
use crate::sys::{self, ThreadState};
use crate::wait::{WaitGuard, WakerSet};

const THREAD_NAME: &str = "overspill-judge";
/// The pause between looks, and how long they go on after the last run.
const LOOK: Duration = Duration::from_micros(10);
const LINGER: Duration = Duration::from_millis(2);
/// The kernel may let a run's timed waits go on for this much longer, so that the briefest are seen.
const SLACK: Duration = Duration::from_micros(500);
/// A wait for a lock is blocking once this many looks in a row have found that its holder cannot be
/// merely waiting for a CPU, or once it has gone on for this long.
const QUIET_LOOKS: u32 = 3;
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(2);

thread_local! {
    static SUBJECT: Arc<Subject> = Subject::current();
    static RUN: RefCell<Option<Arc<Run>>> = const { RefCell::new(None) };
}

type Describe = Box<dyn Fn() -> Option<TaskInfo> + Send + Sync>;

pub(crate) struct Strict {
    state: Mutex<State>,
    changed: Condvar,
    /// Held from a sample to the verdict on it.
    judging: Mutex<()>,
    failure: OnceLock<String>,
}

#[derive(Default)]
struct State {
    runs: Slab<Arc<Run>>,
    is_looking: bool,
    is_stopped: bool,
    judge: Option<JoinHandle<()>>,
    /// Those in `block_on`, and the threads that the failure has reached.
    waiting: WakerSet,
    told: Vec<ThreadId>,
}

struct Run {
    sighting: Sighting,
    describe: Describe,
    is_announced: AtomicBool,
    /// Only the judge uses these.
    probe: OnceLock<Option<Probe>>,
    sleep: Mutex<Option<Sleep>>,
}

/// A sleep that may be innocent.
struct Sleep {
    /// The thread's CPU time, which stands still for as long as it is the same sleep.
    clock: Duration,
    since: Instant,
    stack: Stack,
    wait: Wait,
    task: Option<TaskInfo>,
    quiet_looks: u32,
}

/// The rest of this thread's run may block.
pub(crate) fn announce() {
    let _ = RUN.try_with(|run| {
        if run.borrow().as_ref().is_some_and(|run| !run.is_announced.swap(true, SeqCst)) {
            sys::set_timer_slack(None);
        }
    });
}

impl Strict {
    pub(crate) fn start() -> io::Result<Arc<Self>> {
        let sampler = Sampler::new().filter(|_| stacks::Thread::current().probe().is_some());
        let needs = "the strict mode needs the feature `stacks`, on Linux with /proc";
        let sampler = sampler.ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, needs))?;
        let (state, changed, judging, failure) = Default::default();
        let strict = Arc::new(Self { state, changed, judging, failure });
        let judge = strict.clone();
        let builder = thread::Builder::new().name(THREAD_NAME.into());
        let judge = crate::sys::without_signals(|| builder.spawn(move || judge.judge(&sampler)))?;
        strict.state.lock().judge = Some(judge);
        Ok(strict)
    }

    /// Runs `code` as one run. `describe` names its task, and is called on another thread.
    pub(crate) fn watch<R>(
        &self,
        describe: impl Fn() -> Option<TaskInfo> + Send + Sync + 'static,
        code: impl FnOnce() -> R,
    ) -> R {
        struct Watched<'a>(&'a Strict, usize);
        impl Drop for Watched<'_> {
            fn drop(&mut self) {
                RUN.take().inspect(|run| run.sighting.subject.end_run());
                sys::set_timer_slack(None);
                let _run = self.0.state.lock().runs.remove(self.1);
            }
        }
        // A nested run is part of the outer one.
        if RUN.with_borrow(Option::is_some) {
            return code();
        }
        let (sighting, describe) = (SUBJECT.with(Subject::sight), Box::new(describe));
        let (probe, sleep, is_announced) =
            (OnceLock::new(), Mutex::new(None), AtomicBool::new(true));
        let run = Arc::new(Run { sighting, describe, is_announced, probe, sleep });
        let mut state = self.state.lock();
        let _watched = Watched(self, state.runs.insert(run.clone()));
        self.changed.notify_all();
        drop(self.changed.wait_until(state, None, |state| state.is_looking || state.is_stopped));
        sys::set_timer_slack(Some(SLACK));
        run.is_announced.store(false, SeqCst);
        RUN.set(Some(run));
        code()
    }

    /// For `block_on`: watches each poll of a future, and panics as soon as any run has blocked.
    pub(crate) async fn supervise<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        let mut guard = WaitGuard::new(|key| self.state.lock().waiting.leave(key));
        poll_fn(|cx| {
            let _replaced = self.state.lock().waiting.enter(&mut guard.key, cx.waker().clone());
            let poll = self.watch(|| None, || future.as_mut().poll(cx));
            self.check(poll.is_ready());
            poll
        })
        .await
    }

    /// Panics if a run has blocked, unless this thread has been told so before.
    ///
    /// Only a `thorough` check waits for the verdict on a sample that has just been taken.
    pub(crate) fn check(&self, thorough: bool) {
        drop(thorough.then(|| self.judging.lock()));
        let Some(failure) = self.failure.get().filter(|_| !thread::panicking()) else { return };
        let (mut state, thread) = (self.state.lock(), thread::current().id());
        if !state.told.contains(&thread) {
            state.told.push(thread);
            drop(state);
            panic!("{failure}");
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub(crate) fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        let judge = state.judge.take();
        drop(state);
        self.changed.notify_all();
        judge.into_iter().for_each(|judge| _ = judge.join());
    }

    fn judge(&self, sampler: &Sampler) {
        sys::sharpen_sleeps();
        let mut last_run = Instant::now();
        while self.failure.get().is_none() {
            let is_watched = |run: &&Arc<Run>| !run.is_announced.load(SeqCst);
            let mut state = self.state.lock();
            if state.runs.is_empty() && last_run.elapsed() > LINGER {
                state.is_looking = false;
                state =
                    self.changed.wait_until(state, None, |it| !it.runs.is_empty() || it.is_stopped);
            }
            if state.is_stopped {
                return;
            }
            if !std::mem::replace(&mut state.is_looking, true) {
                self.changed.notify_all();
            }
            let runs =
                Vec::from_iter(state.runs.iter().map(|(_, run)| run).filter(is_watched).cloned());
            drop(state);
            for run in runs {
                let _judging = self.judging.lock();
                run.look(sampler).into_iter().for_each(|failure| _ = self.failure.set(failure));
                last_run = Instant::now();
            }
            thread::sleep(LOOK);
        }
        let mut state = self.state.lock();
        state.is_stopped = true;
        let waiting = Vec::from_iter(state.waiting.take_all());
        drop(state);
        self.changed.notify_all();
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl Run {
    /// The failure, if the run is blocking.
    fn look(&self, sampler: &Sampler) -> Option<String> {
        let thread = &self.sighting.subject.thread;
        let id = thread.id;
        let (clock, mut sleep) = (id.cpu_time()?, self.sleep.lock());
        let is_still_asleep =
            || id.probe().state() == Some(ThreadState::Sleeping) && id.cpu_time() == Some(clock);
        if sleep.as_ref().is_none_or(|sleep| sleep.clock != clock) {
            *sleep = None;
            let probe = self.probe.get_or_init(|| thread.probe()).as_ref();
            let sample = self.sighting.asleep(sampler, probe)?;
            if self.is_announced.load(SeqCst) {
                return None;
            }
            let task = (self.describe)().filter(|_| self.sighting.is_current());
            let (is_interruptible, since) = (is_still_asleep(), Instant::now());
            let stack = sample.resolve();
            let wait = stack.wait(is_interruptible);
            *sleep = Some(Sleep { clock, since, stack, wait, task, quiet_looks: 0 });
        }
        let sleep = sleep.as_mut()?;
        let blocks = match sleep.wait {
            Wait::Deliberate => true,
            Wait::Incidental => false,
            Wait::ForLock => {
                let is_quiet = !sys::is_any_thread_busy(THREAD_NAME);
                sleep.quiet_looks = if is_quiet { sleep.quiet_looks + 1 } else { 0 };
                (sleep.quiet_looks >= QUIET_LOOKS || sleep.since.elapsed() >= LONGEST_LOCK_WAIT)
                    && is_still_asleep()
            }
        };
        blocks.then(|| sleep.failure())
    }
}

impl Sleep {
    fn failure(&self) -> String {
        let Self { stack, task, .. } = self;
        let name = task.as_ref().map_or("a run".to_owned(), |task| short_name(Some(task)));
        let activity = stack.activity().unwrap_or_default();
        let mut text =
            format!("strict mode: {name} blocked its thread unannounced, {activity}{stack}");
        text.extend(task.iter().map(|task| format!("\n  in {task}")));
        text.extend(stack.lacks_lines().then(|| format!("\n  ({HOW_TO_GET_LINES})")));
        text + "\nawait it, or move it into `block_in_place` or `spawn_blocking`"
    }
}
