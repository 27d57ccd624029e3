//! The runs that are away from the workers: rescued, announced or diverted.
//!
//! Each holds a permit of its bulkhead until it ends. The watchdog [sweeps](sweep) them, to report
//! those that hang, and to tell those that compute from those that sleep.

use std::ptr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use super::thread::{AwayKey, WatchedThread};
use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::bulkhead::admission::Permit;
use crate::runtime::bulkhead::score::{HEAVY, LONG, Outcome};
use crate::runtime::report::{Incident, Sighting, StallCause};
use crate::runtime::shared::Shared;
use crate::sync::Mutex;
use crate::sys::ThreadState;

/// The time between sweeps, and the age at which a run is first looked at.
pub(crate) const SWEEP: Duration = Duration::from_millis(10);
/// A diverted run holds nobody up, so it is reported only once it has taken this long.
const HANG: Duration = Duration::from_millis(250);
/// One diverted run is sampled this often, so that those which end unreported get a line too.
const GLANCE: Duration = Duration::from_millis(50);
/// Sweeps go on this many times after a run has begun, so that the next need not wake the watchdog.
const LINGERING_SWEEPS: u8 = 4;
/// Bounds the time that a sweep takes from the watching of the workers.
const LOOKS_PER_SWEEP: usize = 64;

#[derive(Default)]
pub(crate) struct AwayRuns(Mutex<State>);

#[derive(Default)]
struct State {
    runs: Slab<Away>,
    /// Where the next sweep begins.
    cursor: usize,
    /// The last sweep found a run to look at again, or one has begun lately.
    needs_sweep: bool,
    /// The sweeps to come even if they find nothing.
    lingering: u8,
    /// When the last glance was, and how many there have been.
    last_glance: Option<Instant>,
    glances: usize,
}

pub(crate) struct Away {
    thread: Arc<WatchedThread>,
    sighting: Sighting,
    task: u32,
    /// `None` for a waker, which belongs to no bulkhead.
    permit: Option<Permit>,
    since: Instant,
    /// The thread's CPU time at `since`.
    cpu: Option<Duration>,
    /// What it was last seen doing. `Clean` if it has not been seen.
    outcome: Outcome,
    /// The task said that it would block, so this is no stall.
    pub(crate) announced: bool,
    /// No thread could be had to take its worker.
    pub(crate) unrescued: bool,
    report: Option<Arc<Incident>>,
    glance: Option<Arc<Incident>>,
}

impl Away {
    pub(crate) fn new(
        thread: &Arc<WatchedThread>,
        sighting: Sighting,
        task: u32,
        permit: Option<Permit>,
        since: Instant,
    ) -> Self {
        let (thread, cpu, outcome) = (thread.clone(), thread.id.cpu_time(), Outcome::Clean);
        let (announced, unrescued, report, glance) = Default::default();
        Self {
            thread,
            sighting,
            task,
            permit,
            since,
            cpu,
            outcome,
            announced,
            unrescued,
            report,
            glance,
        }
    }

    /// Counts and reports the stall, and keeps it to report again at its end.
    pub(crate) fn report(&mut self, shared: &Shared, incident: Arc<Incident>) {
        shared.reporter.begin(self.report.insert(incident));
    }

    /// The run must still be listed, or be this thread's own, so that its task's key has not been reused.
    fn incident(&self, shared: &Shared, cause: StallCause) -> Arc<Incident> {
        let task = shared.describe(self.task, &self.thread).map(|(task, _)| task);
        Incident::new(self.sighting.clone(), task, cause, self.since)
    }

    /// Counts a diverted run that has blocked or computed, unless it was reported and so counted.
    pub(crate) fn count(&mut self, shared: &Shared, age: Duration) {
        if !self.is_reported() {
            let task = shared.describe(self.task, &self.thread).map(|(task, _)| task);
            shared.reporter.count(task.as_ref(), age, self.glance.take());
        }
    }

    /// Scores the run in its bulkhead.
    pub(crate) fn note(&mut self, outcome: Outcome) {
        self.outcome = outcome;
        self.permit.iter().for_each(|permit| permit.bulkhead().note(outcome));
    }

    /// The CPU time that the run has used.
    pub(crate) fn cpu_used(&self) -> Option<Duration> {
        Some(self.thread.id.cpu_time()?.saturating_sub(self.cpu?))
    }

    pub(crate) fn age(&self) -> Duration {
        self.since.elapsed()
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.report.is_some()
    }

    /// Ends the run, and gives its permit back. Says what it did, and whom that was charged to.
    pub(crate) fn end(self, shared: &Shared) -> (Outcome, BulkheadId) {
        self.report.into_iter().for_each(|incident| shared.reporter.end(incident));
        (self.outcome, self.permit.map(|permit| permit.bulkhead().id).unwrap_or_default())
    }

    /// Nothing is left to find out, however long it hangs. An idle process then has no sweeps.
    fn is_settled(&self, now: Instant) -> bool {
        self.outcome == Outcome::Blocked
            && (self.announced || self.is_reported())
            && now.saturating_duration_since(self.since) >= HANG
            && !self.is_misplaced()
    }

    /// It was caught in a brief wait, and then went on into a request of another bulkhead.
    fn is_misplaced(&self) -> bool {
        let scope = self.thread.scope();
        let charged = self.permit.as_ref().map(|permit| permit.bulkhead().id);
        scope != BulkheadId::default() && charged.is_some_and(|charged| charged != scope)
    }

    /// Charges it to that request's bulkhead, under whose name it can then be reported.
    fn recharge(&mut self, shared: &Arc<Shared>) -> Option<()> {
        let bulkhead = shared.bulkheads.get(self.thread.scope())?;
        let permit = shared.admission.charge(&bulkhead, self.outcome == Outcome::Blocked);
        let old = self.permit.replace(permit);
        shared.defer(move |_| drop(old));
        self.report.take().map(|incident| shared.reporter.end(incident))
    }

    /// Whether to pay for reading its thread's state. Most runs of a bulkhead that blocks end unseen.
    fn is_worth_a_look(&self, now: Instant) -> bool {
        let bulkhead = self.permit.as_ref().map(Permit::bulkhead);
        // Its bulkhead seems to have stopped blocking, and may be holding work back until this run ends.
        let is_awaited = bulkhead.is_some_and(|it| it.is_clean() && !it.is_open());
        now - self.since >= HANG
            || is_awaited && self.outcome != Outcome::Blocked
            || bulkhead.is_some_and(|it| it.computes())
            || self.cpu_used().is_some_and(|used| used >= HEAVY)
    }
}

impl AwayRuns {
    /// Lists the run that `key`'s thread is in.
    pub(crate) fn insert(&self, shared: &Shared, key: &mut AwayKey<'_>, run: Away) {
        let mut state = self.0.lock();
        key.replace(Some(state.runs.insert(run)));
        state.lingering = LINGERING_SWEEPS;
        let wakes_watchdog = !std::mem::replace(&mut state.needs_sweep, true);
        drop(state);
        if wakes_watchdog {
            shared.unpark_watchdog();
        }
    }

    /// Changes the run that `key`'s thread is in, if that is away.
    pub(crate) fn update<R>(&self, key: &AwayKey<'_>, f: impl FnOnce(&mut Away) -> R) -> Option<R> {
        key.get().map(|key| f(&mut self.0.lock().runs[key]))
    }

    /// Takes `thread`'s run off the list. The caller must [`end`](Away::end) it.
    pub(crate) fn remove(&self, thread: &WatchedThread) -> Option<Away> {
        thread.subject.end_run();
        thread.lock_away().replace(None).map(|key| self.0.lock().runs.remove(key))
    }

    /// If this is false, the next run to begin unparks the watchdog.
    pub(crate) fn needs_sweep(&self) -> bool {
        self.0.lock().needs_sweep
    }

    /// A new incident for each run, but for the calling thread's.
    pub(crate) fn incidents(&self, shared: &Shared) -> Vec<Arc<Incident>> {
        let is_own =
            |run: &Away| WatchedThread::with(|it| it.is_some_and(|it| ptr::eq(it, &*run.thread)));
        let state = self.0.lock();
        let others = state.runs.iter().map(|(_, run)| run).filter(|run| !is_own(run));
        others.map(|run| run.incident(shared, StallCause::Unknown)).collect()
    }

    /// The task that a thread runs, if it is away.
    pub(crate) fn task_of(&self, thread: &WatchedThread) -> Option<u32> {
        self.update(&thread.lock_away(), |run| run.task)
    }

    /// The thread that runs a task, if it is away.
    pub(crate) fn thread_of(&self, task: u32) -> Option<Arc<WatchedThread>> {
        let state = self.0.lock();
        state.runs.iter().find(|(_, run)| run.task == task).map(|(_, run)| run.thread.clone())
    }
}

/// Looks at the next few runs that are not settled.
pub(crate) fn sweep(shared: &Arc<Shared>, now: Instant, is_idle: bool) {
    let mut state = shared.away.0.lock();
    glance(shared, &mut state, now);
    let State { runs, cursor, needs_sweep, lingering, .. } = &mut *state;
    let unsettled = runs.iter().filter(|(_, run)| !run.is_settled(now));
    *needs_sweep = *lingering > 0 && !is_idle || unsettled.clone().next().is_some();
    *lingering = lingering.saturating_sub(1);
    let due = unsettled.filter(|(_, run)| now.saturating_duration_since(run.since) >= SWEEP);
    let (later, earlier) =
        (due.clone().filter(|it| it.0 >= *cursor), due.filter(|it| it.0 < *cursor));
    let chosen = Vec::from_iter(
        later.chain(earlier).take(LOOKS_PER_SWEEP).map(|(key, run)| (key, run.since)),
    );
    *cursor = chosen.last().map_or(0, |&(key, _)| key + 1);
    drop(state);
    chosen.into_iter().for_each(|(key, since)| _ = look(shared, key, since, now));
}

/// Has one of the diverted runs sampled, if it is time. They take turns.
fn glance(shared: &Shared, state: &mut State, now: Instant) -> Option<()> {
    state.last_glance.is_none_or(|last| now - last >= GLANCE).then_some(())?;
    let is_unseen = |run: &Away| !run.announced && !run.is_reported() && run.glance.is_none();
    let mut unseen = Vec::from_iter(state.runs.iter_mut().filter(|(_, run)| is_unseen(run)));
    let turn = state.glances.checked_rem(unseen.len())?;
    let (_, run) = unseen.swap_remove(turn);
    let computes = run.permit.as_ref().is_some_and(|permit| permit.bulkhead().computes());
    let incident =
        run.incident(shared, if computes { StallCause::Running } else { StallCause::Sleeping });
    shared.reporter.glance(run.glance.insert(incident));
    (state.last_glance, state.glances) = (Some(now), state.glances + 1);
    Some(())
}

/// `since` tells the run from a later one that has the same key.
fn look(shared: &Arc<Shared>, key: usize, since: Instant, now: Instant) -> Option<()> {
    let is_it = |run: &Away| run.since == since;
    let state = shared.away.0.lock();
    let thread =
        state.runs.get(key).filter(|run| is_it(run) && run.is_worth_a_look(now))?.thread.clone();
    drop(state);
    let thread_state = thread.state(&thread.id.probe());

    let mut state = shared.away.0.lock();
    let run = state.runs.get_mut(key).filter(|run| is_it(run))?;
    let hangs = now - since >= HANG;
    if hangs && run.is_misplaced() {
        run.recharge(shared);
    }
    let (outcome, cause) = match (thread_state, run.cpu_used().unwrap_or_default()) {
        (Some(ThreadState::Sleeping), _) => (Outcome::Blocked, StallCause::Sleeping),
        (Some(ThreadState::DiskWait), _) => (Outcome::Blocked, StallCause::Disk),
        (Some(ThreadState::Runnable), used) if used >= LONG => (Outcome::Long, StallCause::Running),
        (Some(ThreadState::Runnable), used) if used >= HEAVY => {
            (Outcome::Heavy, StallCause::Running)
        }
        (None, _) if hangs => (Outcome::Blocked, StallCause::Unknown),
        // It may only be waiting for a CPU.
        _ => return None,
    };
    let (asleep, was_asleep) = (outcome == Outcome::Blocked, run.outcome == Outcome::Blocked);
    // Computing is scored at every look, so that the mark outlasts the bulkhead's short runs.
    let is_scored = !(asleep && was_asleep);
    if is_scored {
        run.note(outcome);
    }
    if hangs && !run.announced && !run.is_reported() {
        run.glance = None;
        run.report(shared, run.incident(shared, cause));
    }
    let woken = run.permit.as_mut().filter(|_| is_scored)?.set_asleep(asleep);
    if !woken.is_empty() {
        shared.defer(move |_| woken.into_iter().for_each(Waker::wake));
    }
    Some(())
}
