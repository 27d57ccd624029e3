//! A run that is away from the workers, from its start to its end.
//!
//! It holds a permit of its bulkhead meanwhile. Where a function here returns wakers, the permit has
//! gone to a waiter. They may be anyone's code, so the watchdog must have another thread call them.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Rescue;
use super::thread::ThreadRecord;
use crate::runtime::activity::{Activity, Sample, Wait};
use crate::runtime::bulkhead::admission::Permit;
use crate::runtime::bulkhead::{Bulkhead, BulkheadId};
use crate::runtime::report::{Host, Incident, Sighting, StallCause, TaskInfo};
use crate::runtime::tuning::{HEAD_START, HEAVY, SHORTEST_BLOCK};
use crate::stacks::Probe;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::{sync, wait};

/// Whose run it is. A waker's has none of this.
#[derive(Default)]
pub(crate) struct Work {
    /// Its key in the registry, if it is one of our tasks.
    pub(crate) key: Option<u32>,
    pub(crate) task: Option<TaskInfo>,
    pub(crate) bulkhead: Option<Arc<Bulkhead>>,
    /// The route or server whose socket it keeps open.
    pub(crate) socket_of: Option<BulkheadId>,
    pub(crate) host: Host,
}

/// Why a run is away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    /// It was found holding up a worker. It has been scored and reported.
    Stalled,
    /// It gave its worker up because it might block. It is measured, and scored when it ends.
    Diverted,
    /// It said that it would block, which is no fault.
    Announced,
}

pub(super) struct Away {
    /// Its thread's key in the list of those that are away.
    key: usize,
    pub(super) reason: Reason,
    pub(super) work: Work,
    pub(super) permit: Option<Permit>,
    sighting: Sighting,
    pub(super) since: Instant,
    /// The thread's CPU time at `since`. An announced run is not measured.
    cpu: Option<Duration>,
    /// For an announced run: the thread's CPU time when a sweep last found it changed, and when that was.
    pub(super) last_moved: (Option<Duration>, Instant),
    /// No thread could be had to take its worker.
    is_unrescued: bool,
    /// It is in the profile: as a stall, a hang, or a diverted run that blocked.
    pub(super) is_counted: bool,
    /// Set while it is sampled.
    pub(super) followed: Option<Arc<Incident>>,
}

/// A stall, as a look found it.
#[derive(Clone, Copy)]
pub(crate) struct Stall {
    pub(crate) sample: Sample,
    /// When the run was first seen.
    pub(crate) since: Instant,
}

/// A stall that has just been listed. If it is followed, its first sample is still to be taken.
#[must_use]
pub(crate) struct NewStall(Option<Arc<Incident>>);

impl NewStall {
    /// Takes that sample, once the worker's next holder has had a [`HEAD_START`].
    pub(crate) fn sample(self, rescue: &Rescue, probe: Option<&Probe>) {
        let Some(incident) = self.0.filter(|incident| !incident.is_over()) else { return };
        if incident.cause != StallCause::Running && rescue.reporter.takes_samples() {
            std::thread::sleep(HEAD_START);
        }
        rescue.reporter.sample(&incident, probe);
    }
}

impl Away {
    pub(super) fn incident(&self, cause: StallCause) -> Arc<Incident> {
        let Work { task, host, .. } = &self.work;
        Incident::new(self.sighting.clone(), task.clone(), *host, cause, self.since)
    }

    /// The CPU time that it has used, if its thread's is now `cpu`.
    pub(super) fn computed(&self, cpu: Option<Duration>) -> Duration {
        self.cpu.and_then(|before| cpu?.checked_sub(before)).unwrap_or_default()
    }
}

/// This thread's CPU time, to within [`SHORTEST_BLOCK`]. A request's run enters and leaves several
/// bulkheads in less time than that, and each reading is a system call.
fn own_cpu_time(thread: &ThreadRecord, now: Instant) -> Option<Duration> {
    thread_local! {
        static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
    }
    if LAST.get().is_none_or(|(at, _)| now - at >= SHORTEST_BLOCK) {
        LAST.set(thread.id.cpu_time().map(|cpu| (now, cpu)));
    }
    LAST.get().map(|(_, cpu)| cpu)
}

impl Rescue {
    /// For a thread whose run is leaving its worker, or has none. Without a `permit`, it is charged
    /// whatever its bulkhead's share. The thread must call [`end`](Self::end).
    pub(crate) fn begin(
        &self,
        thread: &Arc<ThreadRecord>,
        work: Work,
        reason: Reason,
        permit: Option<Permit>,
    ) {
        // What goes on within an announced call is announced too.
        let last = self.end_part(thread);
        let reason = if last == Some(Reason::Announced) { Reason::Announced } else { reason };
        let may_compute = reason == Reason::Diverted;
        let mut permit = permit.or_else(|| self.charge(&work, may_compute));
        if let Some(permit) = permit.as_mut().filter(|_| !may_compute) {
            wait::wake_all(permit.set_may_compute(false));
        }
        let now = Instant::now();
        let cpu = if reason == Reason::Diverted { own_cpu_time(thread, now) } else { None };
        let mut away = thread.away.lock();
        // A look may have taken the thread for stalled meanwhile.
        let stall = away.take().map(|stall| {
            thread.subject.end_run();
            self.close(stall)
        });
        *away = Some(Away { cpu, ..self.list(thread, work, reason, permit, now) });
        drop(away);
        wait::wake_all(stall.unwrap_or_default());
        if reason != Reason::Diverted {
            sync::stop_noting_sleep();
        } else if last != Some(Reason::Diverted) {
            sync::start_noting_sleep();
        }
    }

    /// For a thread that says that it will block. Its run may be away already.
    pub(crate) fn announce(&self, thread: &Arc<ThreadRecord>, work: impl FnOnce() -> Work) {
        let reason = thread.away.lock().as_ref().map(|away| away.reason);
        if matches!(reason, None | Some(Reason::Diverted)) {
            self.begin(thread, work(), Reason::Announced, None);
        }
    }

    /// For whoever has found `thread` stalled. Lists and reports its run, unless `flag` finds it over.
    /// `rescue` finds another thread for its worker, or says that there is none. `None` unless the run
    /// is newly away.
    pub(crate) fn take_away(
        &self,
        thread: &Arc<ThreadRecord>,
        stall: Stall,
        work: impl FnOnce() -> Work,
        flag: impl FnOnce() -> bool,
        rescue: impl FnOnce() -> bool,
    ) -> Option<NewStall> {
        let mut slot = thread.away.lock();
        // Set first, so that a thread which moves on to another bulkhead comes here to say so.
        thread.is_away.store(true, SeqCst);
        // Looked up before the flagging: if the run is still there to flag, these are its own.
        let (work, sighting, is_new) = (work(), thread.subject.sight(), slot.is_none());
        if !flag() {
            thread.is_away.store(!is_new, Relaxed);
            return None;
        }
        let activity = stall.sample.classify();
        let cause =
            if let Activity::Blocked(cause) = activity { cause } else { StallCause::Running };
        // Before the rescue, so that the worker's next run finds the stall scored, charged and counted.
        let away = slot.get_or_insert_with(|| {
            if let Some(bulkhead) = &work.bulkhead {
                bulkhead.health.waits_for_locks.store(stall.sample.wait != Wait::Outside, Relaxed);
                bulkhead.health.note(activity);
            }
            let permit = self.charge(&work, cause == StallCause::Running);
            if !work.host.needs_stack() {
                self.reporter.stalls.fetch_add(1, Relaxed);
            }
            let cpu = thread.id.cpu_time();
            Away { sighting, cpu, ..self.list(thread, work, Reason::Stalled, permit, stall.since) }
        });
        if !rescue() && self.is_on() && !std::mem::replace(&mut away.is_unrescued, true) {
            self.counters.rescues_refused.fetch_add(1, Relaxed);
        }
        is_new.then(|| NewStall(self.report_stall(away, cause)))
    }

    /// Counts a stall that has just been found, and follows it unless its task has had many lately.
    fn report_stall(&self, away: &mut Away, cause: StallCause) -> Option<Arc<Incident>> {
        away.is_counted = true;
        // The profiler counts those that only their stacks can show to be stalls.
        if !away.work.host.needs_stack() && !self.reporter.count(away.work.task.as_ref()) {
            return None;
        }
        let incident = self.follow(away, cause, true);
        if incident.is_none() {
            self.reporter.note_unfollowed();
        }
        incident
    }

    /// Has a run sampled from now on. `None` if the profiler is too far behind.
    pub(super) fn follow(
        &self,
        away: &mut Away,
        cause: StallCause,
        is_reported: bool,
    ) -> Option<Arc<Incident>> {
        let incident = away.followed.clone().unwrap_or_else(|| away.incident(cause));
        if is_reported {
            incident.set_reported();
        }
        if away.followed.is_none() && self.reporter.follow(&incident) {
            away.followed = Some(incident);
        }
        away.followed.clone()
    }

    /// For a thread whose run has ended.
    pub(crate) fn end(&self, thread: &ThreadRecord) {
        self.end_part(thread);
        sync::stop_noting_sleep();
    }

    /// Ends the part of a run that was in one bulkhead. Says why that was away, if it was.
    fn end_part(&self, thread: &ThreadRecord) -> Option<Reason> {
        // Before the lock, so that no sample of what the thread does next is taken for this run.
        thread.subject.end_run();
        let mut slot = thread.away.lock();
        let mut away = slot.take()?;
        thread.is_away.store(false, Relaxed);
        drop(slot);
        let reason = away.reason;
        if let Some(bulkhead) = away.work.bulkhead.clone() {
            match reason {
                Reason::Stalled => {}
                Reason::Announced => bulkhead.health.note(Activity::Clean),
                Reason::Diverted => self.score(thread, &mut away, &bulkhead),
            }
        }
        let is_marked = away.work.bulkhead.as_ref().is_some_and(|it| it.health.get().is_marked());
        thread.is_passing_on.store(is_marked, Relaxed);
        wait::wake_all(self.close(away));
        thread.is_passing_on.store(false, Relaxed);
        Some(reason)
    }

    /// Ends a stall whose thread cannot say so itself.
    #[must_use]
    pub(crate) fn end_stall(&self, thread: &ThreadRecord) -> Vec<Waker> {
        let mut slot = thread.away.lock();
        let Some(away) = slot.take_if(|it| it.reason == Reason::Stalled) else { return Vec::new() };
        thread.is_away.store(false, Relaxed);
        thread.subject.end_run();
        self.close(away)
    }

    /// Changes what this thread's run is called, if it is away.
    pub(crate) fn rename(&self, thread: &ThreadRecord, task: Option<TaskInfo>) {
        if let Some(away) = &mut *thread.away.lock() {
            away.work.task = task;
        }
    }

    /// The name of a thread's run, if it is away.
    pub(crate) fn name_of(&self, thread: &ThreadRecord) -> Option<TaskInfo> {
        thread.away.lock().as_ref()?.work.task.clone()
    }

    /// The key and the name of each task that is away.
    pub(crate) fn away_tasks(&self) -> Vec<(u32, TaskInfo)> {
        self.map_away(|away| away.work.key.zip(away.work.task.clone()))
    }

    /// A new incident for each run that is away.
    pub(crate) fn incidents(&self) -> Vec<Arc<Incident>> {
        self.map_away(|away| Some(away.incident(StallCause::Unknown)))
    }

    /// A new incident for this thread's run, if that is away.
    pub(crate) fn incident(&self, thread: &ThreadRecord) -> Option<Arc<Incident>> {
        Some(thread.away.lock().as_ref()?.incident(StallCause::Unknown))
    }

    /// It leaves out the calling thread.
    fn map_away<T>(&self, f: impl Fn(&Away) -> Option<T>) -> Vec<T> {
        let own = ThreadRecord::with(|thread| thread.map(Arc::as_ptr));
        let mut threads = self.away.lock().threads();
        threads.retain(|thread| Some(Arc::as_ptr(thread)) != own);
        threads.iter().filter_map(|thread| thread.away.lock().as_ref().and_then(&f)).collect()
    }

    fn charge(&self, work: &Work, may_compute: bool) -> Option<Permit> {
        let bulkhead = work.bulkhead.as_ref().filter(|_| self.is_on())?;
        Some(bulkhead.charge(work.socket_of, may_compute))
    }

    /// The caller holds the thread's lock, and must put the result there.
    fn list(
        &self,
        thread: &Arc<ThreadRecord>,
        work: Work,
        reason: Reason,
        permit: Option<Permit>,
        since: Instant,
    ) -> Away {
        thread.is_away.store(true, Relaxed);
        thread.is_settled.store(false, Relaxed);
        let (key, needs_sweep) = self.away.lock().insert(thread.clone(), reason);
        if needs_sweep {
            self.unpark_watchdog();
        }
        Away {
            key,
            reason,
            work,
            permit,
            sighting: thread.subject.sight(),
            since,
            cpu: None,
            last_moved: (None, since),
            is_unrescued: false,
            is_counted: false,
            followed: None,
        }
    }

    /// Scores a diverted run that has ended, and counts it if it blocked.
    fn score(&self, thread: &ThreadRecord, away: &mut Away, bulkhead: &Bulkhead) {
        let now = Instant::now();
        let age = now - away.since;
        // Each of these takes a system call, which a shorter run can do without.
        let slept = age >= SHORTEST_BLOCK && sync::has_slept();
        let cpu = if age >= HEAVY { own_cpu_time(thread, now) } else { None };
        let computed = away.computed(cpu);
        let waits_for_locks = bulkhead.health.waits_for_locks.load(Relaxed);
        let sample = Sample {
            age,
            computed,
            wait: if slept { Wait::Past } else { Wait::Nothing },
            waited: age.saturating_sub(computed),
            patience: if waits_for_locks { self.patience() } else { Duration::ZERO },
        };
        let activity = sample.classify();
        bulkhead.health.note(activity);
        if matches!(activity, Activity::Heavy | Activity::Long) {
            bulkhead.health.note_computed(computed);
        }
        if matches!(activity, Activity::Blocked(_) | Activity::Long) && !away.is_counted {
            away.is_counted = true;
            self.reporter.count(away.work.task.as_ref());
        }
    }

    #[must_use]
    fn close(&self, away: Away) -> Vec<Waker> {
        self.away.lock().remove(away.key);
        match &away.followed {
            Some(incident) => self.reporter.end(incident, away.is_counted),
            None if away.is_counted && !away.work.host.needs_stack() => {
                self.reporter.add_time(away.work.task.as_ref(), away.since.elapsed());
            }
            None => {}
        }
        away.permit.map(|mut permit| permit.release()).unwrap_or_default()
    }
}
