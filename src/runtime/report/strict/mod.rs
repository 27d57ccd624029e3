//! The strict mode: code that blocks an async thread unannounced fails the test.
//!
//! A clock cannot tell blocking from a busy machine, and a count of sleeps cannot tell whose fault they
//! are. So one thread looks at every [`run`], far more often than a watchdog would, and copies the stack of
//! each sleep. Another, the [`judge`], names the frames, which takes long enough to miss a sleep.

mod allowed;
mod judge;
mod run;

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};
use std::{env, io};

use slab::Slab;

use self::allowed::Allowed;
use self::judge::{Case, Judge};
use self::run::Run;
pub(crate) use self::run::{Role, Watched, pause, set_parked};
use super::TaskInfo;
use crate::error::require;
use crate::stacks::{self, Sampler};
use crate::sync::{Condvar, Mutex};
use crate::wait::WakerSet;
use crate::{sys, unwind};

const THREAD_NAME: &str = "overspill-judge";
/// The pause between looks.
const LOOK: Duration = Duration::from_micros(10);
/// The samples that may wait for the judge. Past that, the looks wait too.
const MOST_CASES: usize = 256;
/// How long a failure waits for the thread in `block_on`, which may be the one that hangs.
const LONGEST_HANG: Duration = Duration::from_secs(10);
/// That of a Rust program which panics.
const FAILED: i32 = 101;

pub(crate) struct Strict {
    state: Mutex<State>,
    changed: Condvar,
    /// Locked during each round of looks. `None` once it has stopped.
    cases: Mutex<Option<SyncSender<Case>>>,
    failure: OnceLock<String>,
}

#[derive(Default)]
struct State {
    runs: Slab<Arc<Run>>,
    threads: Vec<JoinHandle<()>>,
    is_looking: bool,
    is_stopped: bool,
    /// Those in `block_on`, and the threads that the failure has reached.
    waiting: WakerSet,
    supervised: usize,
    told: Vec<ThreadId>,
}

/// For a thread that a failure must reach: one in `block_on`, or one that drops the runtime. Dropping
/// this waits for the last verdicts, and may panic too.
pub(crate) struct Supervision<'a> {
    strict: &'a Arc<Strict>,
    key: Option<usize>,
}

/// Whether `OVERSPILL_STRICT` is on.
pub(crate) fn is_in_env() -> io::Result<bool> {
    let text = env::var_os("OVERSPILL_STRICT").unwrap_or_default();
    let word = text.to_string_lossy().trim().to_ascii_lowercase();
    let [is_on, is_off] =
        [&["1", "true", "on"][..], &["", "0", "false", "off"]].map(|words| words.contains(&&*word));
    require(is_on || is_off, "OVERSPILL_STRICT", &format!("1 or 0, and not {text:?}"))?;
    Ok(is_on)
}

impl Strict {
    pub(crate) fn start() -> io::Result<Arc<Self>> {
        let needs = |what| {
            io::Error::new(io::ErrorKind::Unsupported, format!("the strict mode needs {what}"))
        };
        let sampler = Sampler::new().ok_or_else(|| needs("the feature `stacks`, on Linux"))?;
        if stacks::Thread::current().probe().is_none() {
            return Err(needs(
                "to read /proc/self/task/*/syscall, which this system does not allow",
            ));
        }
        if !stacks::prepare_for_tests() {
            return Err(needs("the program's symbols: do not strip it"));
        }
        let judge = Judge::new(Allowed::find()?);
        let (cases, docket) = mpsc::sync_channel(MOST_CASES);
        let strict = Arc::new(Self {
            state: Mutex::default(),
            changed: Condvar::default(),
            cases: Mutex::new(Some(cases)),
            failure: OnceLock::new(),
        });
        strict.spawn(move |strict| judge.run(&docket, |failure| strict.fail(failure)))?;
        strict.spawn(move |strict| strict.look(&sampler)).inspect_err(|_| strict.stop())?;
        drop(strict.changed.wait_until(strict.state.lock(), None, |state| state.is_looking));
        Ok(strict)
    }

    fn spawn(self: &Arc<Self>, body: impl FnOnce(&Self) + Send + 'static) -> io::Result<()> {
        let (strict, builder) = (self.clone(), thread::Builder::new().name(THREAD_NAME.into()));
        let run = move || {
            if let Err(panic) = unwind::catch(|| body(&strict)) {
                strict.fail(format!("the strict mode has failed: {}", unwind::message(&panic)));
            }
        };
        let thread = sys::without_signals(|| builder.spawn(run))?;
        self.state.lock().threads.push(thread);
        Ok(())
    }

    /// Runs `code` as one run. `describe` names its task, and is called on another thread.
    pub(crate) fn watch<R>(
        self: &Arc<Self>,
        describe: impl Fn() -> Option<TaskInfo> + Send + Sync + 'static,
        code: impl FnOnce() -> R,
    ) -> R {
        let _watched = Watched::start(self, Role::Task, describe);
        code()
    }

    pub(crate) fn supervise(self: &Arc<Self>) -> Supervision<'_> {
        self.state.lock().supervised += 1;
        Supervision { strict: self, key: None }
    }

    /// Panics if a run has blocked, unless this thread has been told so before.
    ///
    /// Only a `thorough` check waits for the verdicts on the samples that have been taken.
    fn check(&self, thorough: bool) {
        if thorough {
            let _paused = pause();
            let (mark, passed) = mpsc::channel();
            let _ = self.cases.lock().as_ref().map(|cases| cases.send(Case::Mark(mark)));
            let _ = passed.recv();
        }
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

    /// Waits for the last verdicts.
    pub(crate) fn stop(&self) {
        *self.cases.lock() = None;
        let mut state = self.state.lock();
        state.is_stopped = true;
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        self.changed.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }

    fn look(&self, sampler: &Sampler) {
        sys::sharpen_sleeps();
        sys::shorten_time_slice();
        self.state.lock().is_looking = true;
        self.changed.notify_all();
        while !self.has_failed() {
            let runs = Vec::from_iter(self.state.lock().runs.iter().map(|(_, run)| run.clone()));
            let cases = self.cases.lock();
            let Some(sender) = &*cases else { return };
            for sleep in runs.iter().filter_map(|run| run.look(sampler)) {
                // Closures may sleep all the time, and must not keep the looks from the tasks.
                if sleep.circumstances.has_run_tasks {
                    let _ = sender.send(Case::Sleep(sleep.into()));
                } else {
                    let _ = sender.try_send(Case::Sleep(sleep.into()));
                }
            }
            drop((cases, runs));
            thread::sleep(LOOK);
        }
        self.await_delivery();
    }

    fn fail(&self, failure: String) {
        self.failure.get_or_init(|| failure);
        let waiting = Vec::from_iter(self.state.lock().waiting.take_all());
        waiting.into_iter().for_each(Waker::wake);
    }

    /// Nothing can make a blocked thread panic, so a test whose own thread hangs ends its process.
    fn await_delivery(&self) {
        let deadline = Some(Instant::now() + LONGEST_HANG);
        let state = self.changed.wait_until(self.state.lock(), deadline, |state| state.is_stopped);
        if !state.is_stopped && state.supervised > 0 && state.told.is_empty() {
            let failure = self.failure.get().expect("it has failed");
            super::print(&format!(
                "{failure}\noverspill: the test's own thread has not come back, so the process ends\n"
            ));
            std::process::exit(FAILED);
        }
    }
}

impl Supervision<'_> {
    /// Watches one poll of a future, and panics as soon as any run has blocked.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let _replaced = self.strict.state.lock().waiting.enter(&mut self.key, cx.waker().clone());
        self.strict.check(false);
        self.strict.watch(|| None, || poll(cx))
    }
}

impl Drop for Supervision<'_> {
    fn drop(&mut self) {
        let mut state = self.strict.state.lock();
        state.supervised -= 1;
        let waker = self.key.and_then(|key| state.waiting.leave(key));
        drop(state);
        drop(waker);
        self.strict.check(!thread::panicking());
    }
}
