//! Threads for which no other can stand in, and whose stalls are therefore only reported: one that is in
//! a `block_on`, or one that runs somebody else's event loop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use super::Rescue;
use super::awake::Awake;
use super::away::{Stall, Work};
use super::observation::Observation;
use super::probes::Probes;
use super::thread::ThreadRecord;
use super::watchdog::{Round, Watched};
use crate::runtime::activity::{Activity, Wait};
use crate::runtime::report::{Host, TaskInfo};
use crate::runtime::tuning::{HANG, TICK};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Has an event loop call [`Lone::step`], once it has got through the work that is ready.
pub(crate) type Scout = Box<dyn Fn(Arc<Lone>) + Send + Sync>;

/// A runtime's lone threads.
pub(crate) struct LoneThreads {
    all: Mutex<Slab<Arc<Lone>>>,
    awake: Awake,
}

pub(crate) struct Lone {
    thread: Arc<ThreadRecord>,
    task: TaskInfo,
    host: Host,
    scout: Option<Scout>,
    /// Counts the signs that it has moved on, and is odd while it could stall.
    steps: AtomicU32,
}

/// The lone threads, as the watchdog sees them.
pub(crate) struct Watches {
    rescue: Arc<Rescue>,
    watches: Vec<Watch>,
}

struct Watch {
    lone: Arc<Lone>,
    probes: Option<Probes>,
    last: Look,
    observation: Observation,
    is_stalled: bool,
    /// The steps at which the last scout was sent.
    scouted_at: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Look {
    steps: u32,
    cpu: Option<Duration>,
    is_running: bool,
}

/// Keeps the thread that made it watched.
pub(crate) struct Watching {
    rescue: Arc<Rescue>,
    key: usize,
    lone: Arc<Lone>,
}

impl LoneThreads {
    pub(super) fn new() -> Self {
        Self { all: Mutex::default(), awake: Awake::new(0) }
    }
}

impl Lone {
    pub(crate) fn step(&self) {
        self.steps.fetch_add(2, Relaxed);
    }
}

impl Watching {
    /// Nothing counts as a stall until [`wake`](Self::wake) is called.
    pub(crate) fn start(
        rescue: Arc<Rescue>,
        host: Host,
        task: TaskInfo,
        scout: Option<Scout>,
    ) -> Self {
        let (thread, steps) = (ThreadRecord::current(), AtomicU32::new(0));
        let lone = Arc::new(Lone { thread, task, host, scout, steps });
        let key = rescue.lone.all.lock().insert(lone.clone());
        Self { rescue, key, lone }
    }

    pub(crate) fn wake(&self) {
        self.lone.steps.fetch_add(1, Relaxed);
        if self.rescue.lone.awake.worker_wakes() {
            self.rescue.unpark_watchdog();
        }
    }

    /// Ends the run that [`wake`](Self::wake) began.
    pub(crate) fn rest(&self) {
        self.lone.steps.fetch_add(1, Relaxed);
        self.rescue.lone.awake.worker_sleeps();
        if self.lone.thread.is_away() {
            crate::wait::wake_all(self.rescue.end_stall(&self.lone.thread));
        }
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        if self.lone.steps.load(Relaxed) % 2 == 1 {
            self.rest();
        }
        self.rescue.lone.all.lock().remove(self.key);
    }
}

impl Watches {
    pub(crate) fn new(rescue: Arc<Rescue>) -> Self {
        Self { rescue, watches: Vec::new() }
    }
}

impl Watched for Watches {
    fn look(&mut self, round: &mut Round) {
        for (_, lone) in self.rescue.lone.all.lock().iter() {
            if !self.watches.iter().any(|watch| Arc::ptr_eq(&watch.lone, lone)) {
                self.watches.push(Watch::new(lone.clone(), round.now));
            }
        }
        self.watches.retain_mut(|watch| {
            // One that is no longer listed rests, so this last look ends any stall.
            let is_listed = Arc::strong_count(&watch.lone) > 1;
            watch.look(&self.rescue, round);
            is_listed
        });
    }

    fn awake(&self) -> &Awake {
        &self.rescue.lone.awake
    }
}

impl Watch {
    fn new(lone: Arc<Lone>, now: Instant) -> Self {
        let (last, observation) = (Look::default(), Observation::new(now));
        Self { lone, probes: None, last, observation, is_stalled: false, scouted_at: None }
    }

    fn look(&mut self, rescue: &Rescue, round: &mut Round) {
        let lone = self.lone.clone();
        let (steps, thread) = (lone.steps.load(Relaxed), &lone.thread);
        let is_loop = lone.host == Host::EventLoop;
        round.has_run |= steps != self.last.steps;
        if steps % 2 == 0 || is_loop && thread.is_watched_by_runtime() {
            self.last = Look { steps, ..Look::default() };
            return self.end_run(rescue, round);
        }
        let probes = Probes::of(&mut self.probes, thread);
        let wait = if is_loop { probes.wait_outside_of_poller() } else { Some(probes.wait()) };
        let look =
            Look { steps, cpu: thread.id.cpu_time(), is_running: wait == Some(Wait::Nothing) };
        let last = std::mem::replace(&mut self.last, look);
        // A loop does not say where its tasks end. So a stall is one unbroken sleep, or else computing
        // that keeps a scout waiting.
        let computes = last.is_running && look.is_running && lone.scout.is_some();
        let has_woken = is_loop && look.cpu != last.cpu && !computes;
        if steps != last.steps || has_woken || wait.is_none() {
            self.end_run(rescue, round);
        }
        let Some(wait) = wait.filter(|_| !self.is_stalled) else { return };
        let sample = self.observation.add(wait, look.cpu, rescue.patience(), round.now);
        if let Some(scout) = lone.scout.as_ref().filter(|_| computes)
            && self.scouted_at.replace(steps) != Some(steps)
        {
            scout(lone.clone());
        }
        let is_stalled = match sample.classify() {
            Activity::Blocked(_) => sample.waited >= TICK,
            // A scout waits behind a whole batch of tasks.
            Activity::Long => !is_loop || sample.age >= HANG,
            Activity::Heavy | Activity::Clean => false,
        };
        if is_stalled {
            let stall = Stall { sample, since: self.observation.since };
            let work =
                || Work { task: Some(lone.task.clone()), host: lone.host, ..Work::default() };
            let is_same_run = || lone.steps.load(Relaxed) == steps;
            if let Some(stall) = rescue.take_away(thread, stall, work, is_same_run, || true) {
                self.is_stalled = true;
                stall.sample(rescue, self.probes.as_ref().and_then(Probes::stack));
            }
        }
    }

    fn end_run(&mut self, rescue: &Rescue, round: &mut Round) {
        self.observation = Observation::new(round.now);
        if std::mem::take(&mut self.is_stalled) {
            round.woken.extend(rescue.end_stall(&self.lone.thread));
        }
    }
}
