//! The watchdog's look at tokio's threads.
//!
//! A future that has a bulkhead says where its polls begin and end. For other work tokio does not, so
//! a thread counts as in one run until there is a sign that it has moved on: it parks, it wakes from a
//! sleep, it takes a scout, or tokio's own figures advance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pool::Pool;
use super::shortage::Shortage;
use super::{Guard, Holder, Size, relay};
use crate::runtime::activity::{Activity, Sample, Wait};
use crate::runtime::bulkhead::{Bulkhead, BulkheadId};
use crate::runtime::report::Host;
use crate::runtime::rescue::awake::Awake;
use crate::runtime::rescue::away::{Stall, Work};
use crate::runtime::rescue::observation::Observation;
use crate::runtime::rescue::probes::Probes;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::rescue::watchdog::{Round, Watched};
use crate::runtime::shared::Shared;
use crate::runtime::shutdown::NOTICE_PERIOD;
use crate::runtime::tuning::{ALERT, BRIEF_WAIT, CONFIRMATION, LONG, TICK};
use crate::sync::atomic::Ordering::Relaxed;

/// tokio's workers and its blocking pool, as the watchdog sees them.
pub(crate) struct Workers {
    shared: Arc<Shared>,
    guard: Arc<Guard>,
    watches: Vec<Watch>,
    /// How many of those are stalled.
    stalled: usize,
    last_stall: Option<Instant>,
    shortage: Shortage,
    pool: Pool,
}

struct Watch {
    probes: Option<Probes>,
    last: Look,
    observation: Observation,
    was_heavy: bool,
    is_stalled: bool,
    /// The bulkhead that is kept marked for as long as the stall lasts.
    hangs_in: Option<Arc<Bulkhead>>,
}

#[derive(Clone, Copy, Default)]
struct Look {
    steps: u32,
    /// Its worker's time at work, which tokio adds to when that parks, and after every 61 tasks.
    busy: Duration,
    is_asleep: bool,
    cpu: Option<Duration>,
}

impl Workers {
    pub(crate) fn new(shared: Arc<Shared>, guard: Arc<Guard>) -> Self {
        let now = Instant::now();
        let watch = |_| Watch {
            probes: None,
            last: Look::default(),
            observation: Observation::new(now),
            was_heavy: false,
            is_stalled: false,
            hangs_in: None,
        };
        let watches = guard.holders.iter().map(watch).collect();
        let (shortage, pool) = (Shortage::default(), Pool::new(shared.clone(), guard.clone()));
        Self { shared, guard, watches, stalled: 0, last_stall: None, shortage, pool }
    }

    /// Starts afresh with a worker that has moved on.
    fn end_run(&mut self, worker: usize, round: &mut Round) {
        let watch = &mut self.watches[worker];
        (watch.observation, watch.was_heavy) = (Observation::new(round.now), false);
        if let Some(bulkhead) = watch.hangs_in.take() {
            bulkhead.health.add_hung_workers(-1);
        }
        if std::mem::take(&mut watch.is_stalled) {
            if let Some(probes) = &watch.probes {
                round.woken.extend(self.shared.rescue.end_stall(&probes.thread));
            }
            self.stalled -= 1;
            self.guard.set_stalled(self.stalled);
        }
    }

    /// True if the worker is awake and uses no CPU.
    fn look_at(&mut self, worker: usize, round: &mut Round) -> bool {
        let holder = self.guard.holders[worker].lock().clone();
        let thread = match &holder {
            Holder::Thread(thread) if !thread.tokio.is_held.load(Relaxed) => Some(thread),
            _ => None,
        };
        let watched = self.watches[worker].probes.as_ref().map(|probes| &probes.thread);
        if watched.map(Arc::as_ptr) != thread.map(Arc::as_ptr) {
            self.end_run(worker, round);
            self.watches[worker].probes = None;
            round.has_run = true;
        }
        match (thread, &holder) {
            (Some(thread), _) => self.look_at_thread(worker, thread, round),
            (None, &Holder::Unknown(since)) => self.look_for_thread(worker, since, round),
            _ => false,
        }
    }

    /// The worker's next thread may have hung in its first task, or not have started at all.
    fn look_for_thread(&mut self, worker: usize, since: Instant, round: &mut Round) -> bool {
        let busy = self.guard.tokio().metrics().worker_total_busy_duration(worker);
        let watch = &mut self.watches[worker];
        if std::mem::replace(&mut watch.last.busy, busy) != busy || since > watch.observation.since
        {
            self.end_run(worker, round);
        } else if !watch.is_stalled && round.now - watch.observation.since >= LONG {
            watch.is_stalled = true;
            self.stalled += 1;
            self.guard.rescue(&self.shared, self.stalled);
        }
        self.watches[worker].is_stalled
    }

    fn look_at_thread(
        &mut self,
        worker: usize,
        thread: &Arc<ThreadRecord>,
        round: &mut Round,
    ) -> bool {
        let (steps, scope, now) = (thread.tokio.steps.load(Relaxed), thread.scope(), round.now);
        let watch = &mut self.watches[worker];
        let probes = Probes::of(&mut watch.probes, thread);
        round.has_run |= steps != watch.last.steps;
        if steps % 2 == 0 {
            watch.last = Look { steps, ..Look::default() };
            self.end_run(worker, round);
            return false;
        }
        let (mut wait, mut patience) = (probes.wait(), self.shared.rescue.patience());
        let look = Look {
            steps,
            busy: self.guard.tokio().metrics().worker_total_busy_duration(worker),
            is_asleep: !matches!(wait, Wait::Nothing | Wait::Unknown),
            cpu: thread.id.cpu_time(),
        };
        let last = std::mem::replace(&mut watch.last, look);
        let mut has_moved = (look.steps, look.busy) != (last.steps, last.busy);
        if scope == BulkheadId::NONE {
            let woke = last.is_asleep && look.cpu != last.cpu;
            has_moved |= match watch.is_stalled {
                // A call that wakes and sleeps again just after stalling is still in the same stall.
                true => woke && now - watch.observation.since >= TICK,
                // A sleep counts only if the next look finds the same one.
                false => woke || look.is_asleep && !last.is_asleep,
            };
            // It may be in `block_in_place`, and the worker's next thread needs time to show itself.
            patience = patience.max(BRIEF_WAIT);
            if wait == Wait::Outside {
                wait = Wait::Lock;
            }
        }
        if has_moved {
            self.end_run(worker, round);
        } else {
            relay::wake_stranded(thread);
        }
        let sample = self.watches[worker].observation.add(wait, look.cpu, patience, now);
        self.judge(worker, thread, sample, round);
        wait != Wait::Nothing
    }

    fn judge(
        &mut self,
        worker: usize,
        thread: &Arc<ThreadRecord>,
        sample: Sample,
        round: &mut Round,
    ) {
        let Self { shared, guard, watches, stalled, .. } = self;
        let watch = &mut watches[worker];
        let scope = || shared.bulkheads.get(thread.scope());
        if watch.is_stalled {
            if watch.hangs_in.is_none() && sample.age >= LONG {
                watch.hangs_in = scope().inspect(|bulkhead| bulkhead.health.add_hung_workers(1));
            }
            return;
        }
        match sample.classify() {
            Activity::Blocked(_) | Activity::Long => {
                let stall = Stall { sample, since: watch.observation.since };
                let host =
                    if guard.size.is_multi_thread { Host::TokioWorker } else { Host::Worker };
                let work = || Work { host, ..guard.describe(shared, thread) };
                let flag = || thread.tokio.steps.load(Relaxed) == watch.last.steps;
                let rescue = || {
                    watch.is_stalled = true;
                    *stalled += 1;
                    guard.rescue(shared, *stalled)
                };
                if let Some(stall) = shared.rescue.take_away(thread, stall, work, flag, rescue) {
                    stall.sample(&shared.rescue, watch.probes.as_ref().and_then(Probes::stack));
                    if sample.wait != Wait::Nothing {
                        self.last_stall = Some(round.now);
                    }
                }
                relay::wake_stranded(thread);
                return;
            }
            Activity::Heavy if !std::mem::replace(&mut watch.was_heavy, true) => {
                if let Some(bulkhead) = scope() {
                    bulkhead.health.note(Activity::Heavy);
                }
            }
            Activity::Heavy | Activity::Clean => {}
        }
        if sample.wait != Wait::Nothing {
            let is_first_look = sample.waited.is_zero();
            round.look_again_in(if is_first_look { CONFIRMATION } else { sample.until_blocked() });
        }
        // A parked worker may as well take over. And one whose tasks are slow takes the scout after a
        // few, well before its figures advance.
        let is_long = sample.age >= TICK / 2;
        // Where there is no rescue, a scout is only for a run whose end cannot be seen. It must wake no worker.
        let is_unbounded =
            thread.scope() == BulkheadId::NONE && !thread.is_in_block_on.load(Relaxed);
        let needs_scout = match guard.can_rescue() {
            true => is_long || !sample.waited.is_zero(),
            false => is_long && is_unbounded && guard.awake.count() == watches.len(),
        };
        if needs_scout {
            guard.send_scout();
        }
    }

    /// Logs an error while the spares are running out.
    fn check_spares(&mut self, now: Instant) {
        let (Size { workers, spares, .. }, rescue) = (self.guard.size, &self.shared.rescue);
        if let Some(message) = self.shortage.check(self.stalled, workers, spares, now) {
            let stalled = self.watches.iter().filter(|watch| watch.is_stalled);
            let threads = stalled.filter_map(|watch| Some(&watch.probes.as_ref()?.thread));
            rescue.reporter.alert(message, threads.filter_map(|it| rescue.incident(it)).collect());
        }
    }

    /// Says what the thread that drops tokio is waiting for, if that takes long.
    fn check_exit(&self, round: &mut Round) {
        let mut notice = self.guard.next_notice.lock();
        let Some(next) = &mut *notice else { return };
        if round.now >= *next {
            *next = round.now + NOTICE_PERIOD;
            let rescue = self.shared.rescue.clone();
            self.shared.rescue.reporter.tell(move |it| it.tell_of_long_exit(rescue.incidents()));
        }
        round.alarm = Some(round.alarm.map_or(*next, |alarm| alarm.min(*next)));
    }
}

impl Watched for Workers {
    fn look(&mut self, round: &mut Round) {
        self.pool.look(round);
        if self.guard.is_retired.load(Relaxed) {
            for holder in &self.guard.holders {
                if let Holder::Thread(thread) = holder.lock().clone() {
                    relay::wake_stranded(&thread);
                }
            }
            return self.check_exit(round);
        }
        let waiting = (0..self.watches.len()).filter(|&it| self.look_at(it, round)).count();
        round.busy += self.guard.awake.count().saturating_sub(waiting);
        if self.guard.can_rescue() {
            self.check_spares(round.now);
            if self.last_stall.is_some_and(|stall| round.now < stall + ALERT) {
                round.look_again_in(self.shared.rescue.quick_tick);
            }
        }
    }

    fn awake(&self) -> &Awake {
        &self.guard.awake
    }
}

impl Guard {
    /// For a worker that has just made `stalled` stalled ones.
    fn rescue(&self, shared: &Shared, stalled: usize) -> bool {
        // First, or the spare might take a queued request, and hang in it too.
        self.set_stalled(stalled);
        let found = self.stand_in(stalled);
        shared.rescue.counters.rescues.fetch_add(found.into(), Relaxed);
        found
    }
}
