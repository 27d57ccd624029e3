//! The watchdog's round of the runs that are away. It reports those that hang, tells those that
//! compute from those that sleep, and picks some for the profile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use super::Rescue;
use super::away::{Away, Reason};
use super::probes::wait_of;
use super::thread::ThreadRecord;
use crate::runtime::activity::{Activity, Sample, Wait};
use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::report::StallCause;
use crate::runtime::tuning::*;
use crate::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub(super) struct AwayList {
    threads: Slab<(Arc<ThreadRecord>, Reason)>,
    /// The time between sweeps. `None` while there are none, so that an idle process never wakes.
    period: Option<Duration>,
    /// The shortest period that a run which began since the last sweep has asked for. It keeps the
    /// sweeps going, so that a series of short runs need not wake the watchdog each time.
    wanted: Option<Duration>,
}

/// The watchdog's own state.
pub(super) struct Sweeper {
    last_sweep: Instant,
    /// When each bulkhead last had a run picked, if that was lately.
    picks: BTreeMap<Option<BulkheadId>, Instant>,
    /// The key at which the next sweep begins.
    cursor: usize,
}

/// Announced work is only watched for a hang, which takes few looks.
fn period_for(reason: Reason) -> Duration {
    if reason == Reason::Announced { HANG } else { SWEEP }
}

impl AwayList {
    /// Returns the thread's key, and whether the watchdog must be unparked to sweep sooner.
    pub(super) fn insert(&mut self, thread: Arc<ThreadRecord>, reason: Reason) -> (usize, bool) {
        let period = period_for(reason);
        let is_sooner = self.period.is_none_or(|present| period < present);
        if is_sooner {
            self.period = Some(period);
        }
        self.wanted = Some(self.wanted.map_or(period, |wanted| wanted.min(period)));
        (self.threads.insert((thread, reason)), is_sooner)
    }

    pub(super) fn remove(&mut self, key: usize) {
        self.threads.remove(key);
    }

    pub(super) fn threads(&self) -> Vec<Arc<ThreadRecord>> {
        self.threads.iter().map(|(_, (thread, _))| thread.clone()).collect()
    }

    /// The next few runs that are not settled, from `cursor` on. Also sets the period.
    fn choose(&mut self, cursor: &mut usize) -> Vec<Arc<ThreadRecord>> {
        let unsettled = self.threads.iter().filter(|(_, it)| !it.0.is_settled.load(Relaxed));
        let periods = unsettled.clone().map(|(_, &(_, reason))| period_for(reason));
        self.period = periods.chain(self.wanted.take()).min();
        let mut chosen = Vec::new();
        let mut later = unsettled.filter(|&(key, _)| key >= *cursor);
        chosen.extend(later.by_ref().take(LOOKS_PER_SWEEP).map(|(_, it)| it.0.clone()));
        *cursor = later.next().map_or(0, |(key, _)| key);
        if *cursor > 0 {
            self.period = Some(SWEEP);
        }
        chosen
    }
}

impl Sweeper {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_sweep: now, picks: BTreeMap::new(), cursor: 0 }
    }

    /// Sweeps, if that is due. Says when it next is.
    pub(super) fn run(
        &mut self,
        rescue: &Rescue,
        now: Instant,
        woken: &mut Vec<Waker>,
    ) -> Option<Instant> {
        let must_go_on = rescue.admission.needs_sweep();
        let mut list = rescue.away.lock();
        if must_go_on {
            list.period = Some(SWEEP);
        }
        let due = self.last_sweep + list.period?;
        if now < due {
            return Some(due);
        }
        self.last_sweep = now;
        let (chosen, period) = (list.choose(&mut self.cursor), list.period);
        drop(list);
        woken.extend(rescue.admission.sweep(rescue.cap()));
        self.picks.retain(|_, at| now - *at < PICK_PERIOD);
        for thread in chosen {
            // A thread whose lock is taken is beginning or ending its run.
            if let Some(mut slot) = thread.away.try_lock()
                && let Some(away) = &mut *slot
            {
                match away.reason {
                    Reason::Announced => look_at_announced(rescue, &thread, away, now),
                    _ => woken.extend(look(rescue, &thread, away, now)),
                }
                self.pick(rescue, away, now);
            }
        }
        // The waiters that were called just now may never come either.
        let period = if rescue.admission.needs_sweep() { Some(SWEEP) } else { period };
        period.map(|period| now + period)
    }

    /// Has a run followed, if it is time for one of its bulkhead's. A sweep meets runs in proportion to
    /// their length, and at any point of it.
    fn pick(&mut self, rescue: &Rescue, away: &mut Away, now: Instant) {
        let bulkhead = away.work.bulkhead.as_ref().map(|bulkhead| bulkhead.id);
        let is_unseen = away.reason != Reason::Announced && away.followed.is_none();
        if !is_unseen || self.picks.contains_key(&bulkhead) {
            return;
        }
        self.picks.insert(bulkhead, now);
        let cause = if computes(away) { StallCause::Running } else { StallCause::Sleeping };
        if let Some(incident) = rescue.follow(away, cause, false) {
            rescue.reporter.sample(&incident, None);
        }
    }
}

fn computes(away: &Away) -> bool {
    away.work.bulkhead.as_ref().is_some_and(|bulkhead| bulkhead.health.get().computes())
}

#[must_use]
fn look(rescue: &Rescue, thread: &ThreadRecord, away: &mut Away, now: Instant) -> Vec<Waker> {
    let age = now.saturating_duration_since(away.since);
    if age < SWEEP {
        return Vec::new();
    }
    let (hangs, computed) = (age >= HANG, away.computed(thread.id.cpu_time()));
    // Reading a thread's state is dear, so most runs of a bulkhead that blocks end unseen.
    if !hangs && computed < HEAVY && !computes(away) {
        return Vec::new();
    }
    let wait = wait_of(thread);
    let activity = Sample { age, computed, wait, waited: age, patience: LONG }.classify();
    let (cause, is_blocked) = match activity {
        Activity::Blocked(cause) => (cause, true),
        Activity::Heavy | Activity::Long => (StallCause::Running, false),
        Activity::Clean => return Vec::new(),
    };
    // Computing is scored at every look, so that the mark outlasts the bulkhead's short runs.
    let is_new_hang = hangs && !away.is_counted;
    if let Some(bulkhead) = away.work.bulkhead.as_ref().filter(|_| !is_blocked || is_new_hang) {
        bulkhead.health.note(activity);
    }
    let is_followed = hangs && report_hang(rescue, away, cause);
    let may_compute = !is_blocked && computed < ENDLESS;
    thread.is_settled.store(is_followed && !may_compute, Relaxed);
    away.permit.as_mut().map(|permit| permit.set_may_compute(may_compute)).unwrap_or_default()
}

fn look_at_announced(rescue: &Rescue, thread: &ThreadRecord, away: &mut Away, now: Instant) {
    let cpu = thread.id.cpu_time();
    let (last_cpu, moved_at) = away.last_moved;
    if cpu != last_cpu {
        away.last_moved = (cpu, now);
    } else if now.saturating_duration_since(moved_at) >= STANDSTILL {
        let is_settled = match wait_of(thread) {
            Wait::Nothing => false,
            Wait::Disk => report_hang(rescue, away, StallCause::Disk),
            // Without its state, a hang cannot be told from a long computation.
            Wait::Unknown => true,
            _ => report_hang(rescue, away, StallCause::Sleeping),
        };
        thread.is_settled.store(is_settled, Relaxed);
    }
}

/// Every hang is followed. False if that must be tried again.
fn report_hang(rescue: &Rescue, away: &mut Away, cause: StallCause) -> bool {
    if !std::mem::replace(&mut away.is_counted, true) {
        rescue.reporter.count(away.work.task.as_ref());
    }
    rescue.follow(away, cause, true).is_some()
}
