//! Looks at our own workers, by the watchdog or by a standby.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pair::Side;
use super::seat::Run;
use super::spill::{send_spare, send_standby, take_over};
use super::standby::FalseAlarms;
use super::worker::Worker;
use crate::runtime::activity::{Activity, Wait};
use crate::runtime::rescue::awake::Awake;
use crate::runtime::rescue::away::{NewStall, Stall};
use crate::runtime::rescue::observation::Observation;
use crate::runtime::rescue::probes::Probes;
use crate::runtime::rescue::watchdog::{Round, Watched};
use crate::runtime::shared::Shared;
use crate::runtime::tuning::{ALERT, CONFIRMATION, HEAVY, TICK};

/// What the watchdog and the standby have seen of a worker, between them.
pub(crate) struct Watch {
    /// For each thread of its pair.
    probes: [Option<Probes>; 2],
    run: Run,
    observation: Observation,
    /// The run has been scored as heavy.
    was_heavy: bool,
    last_stall: Option<Instant>,
    /// The last stall held up work, and woke no standby.
    pub(super) was_missed: bool,
    quick_until: Instant,
    pub(super) is_standby_resting: bool,
    pub(super) false_alarms: FalseAlarms,
    takeover: Option<Takeover>,
}

/// What a standby that has taken its worker over leaves to the watchdog: a sample, and a new standby.
struct Takeover {
    stall: Option<NewStall>,
    /// The stalled thread's.
    side: Side,
}

pub(super) enum Seen {
    /// It is between runs, or its run uses a CPU.
    Working,
    /// Its run waits, and will count as blocked if that lasts this much longer.
    Waiting(Duration),
    /// A stall that had not been found before.
    Stall { held_up_work: bool },
    /// A stall, from which the standby that looked has taken the worker.
    Taken,
}

/// A runtime's workers, as the watchdog sees them.
pub(crate) struct Workers {
    shared: Arc<Shared>,
    /// Each one's run at the last round.
    last_runs: Vec<Run>,
}

impl Watch {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            probes: [None, None],
            run: Run::default(),
            observation: Observation::new(now),
            was_heavy: false,
            last_stall: None,
            was_missed: false,
            quick_until: now,
            is_standby_resting: false,
            false_alarms: FalseAlarms::default(),
            takeover: None,
        }
    }

    /// Opens the descriptors of any thread that has joined the worker since the last call.
    pub(crate) fn follow_threads(&mut self, worker: &Worker) {
        for (kept, thread) in self.probes.iter_mut().zip(worker.pair.threads()) {
            if let Some(thread) = thread {
                Probes::of(kept, &thread);
            }
        }
    }

    /// Judges the worker's run, and rescues the worker if that has stalled. A `standby` gives its side.
    pub(super) fn look(
        &mut self,
        shared: &Arc<Shared>,
        worker: &Arc<Worker>,
        standby: Option<Side>,
    ) -> Seen {
        let (run, now) = (worker.seat.look(), Instant::now());
        if std::mem::replace(&mut self.run, run) != run {
            self.observation = Observation::new(now);
            self.was_heavy = false;
        }
        // If the worker has changed hands since the look, the run is over and cannot be flagged.
        let Some((side, thread)) = run.is_running().then(|| worker.pair.holder()).flatten() else {
            return Seen::Working;
        };
        let probes = Probes::of(&mut self.probes[side.index()], &thread);
        let (wait, cpu) = (probes.wait(), thread.id.cpu_time());
        let mut sample = self.observation.add(wait, cpu, shared.rescue.patience(), now);
        if cfg!(overspill_eager) {
            // For the soak test, every run that is seen counts as stalled.
            (sample.wait, sample.waited) = (Wait::Unknown, TICK);
        }
        let has_backlog = worker.queue.len() > 0;
        let has_timers = worker.timers.may_be_due(now);
        let work = || shared.describe(run.task(), &thread);
        // A lone task is no backlog, unless the run ahead of it is long.
        if has_backlog && sample.age >= CONFIRMATION && shared.rescue.is_on() {
            shared.unpark_sibling();
        }
        match sample.classify() {
            Activity::Blocked(_) | Activity::Long => {
                let (stall, mut is_taken) =
                    (Stall { sample, since: self.observation.since }, false);
                let flag = || worker.seat.flag(run);
                let rescue = || {
                    is_taken = standby.is_some_and(|own| take_over(shared, worker, own, run));
                    is_taken || shared.rescue.is_on() && send_spare(shared, worker)
                };
                let stall = shared.rescue.take_away(&thread, stall, work, flag, rescue);
                // Quicker looks find the next blocked run sooner. They do not help with computing.
                if stall.is_some() && wait != Wait::Nothing {
                    self.last_stall = Some(now);
                }
                if is_taken {
                    self.takeover = Some(Takeover { stall, side });
                    self.was_missed = false;
                    return Seen::Taken;
                }
                if let Some(stall) = stall {
                    stall.sample(&shared.rescue, probes.stack());
                    return Seen::Stall { held_up_work: has_backlog || has_timers };
                }
                if has_timers && shared.has_standbys {
                    // No spare has come. The standby can fire the timers, for a sibling to run their tasks.
                    worker.interrupt();
                }
                return Seen::Waiting(TICK);
            }
            Activity::Heavy if has_backlog && !self.was_heavy && !thread.is_away() => {
                self.was_heavy = true;
                if let Some(bulkhead) = work().bulkhead.filter(|_| worker.seat.look() == run) {
                    bulkhead.health.note(Activity::Heavy);
                }
            }
            Activity::Heavy | Activity::Clean => {}
        }
        if wait == Wait::Nothing { Seen::Working } else { Seen::Waiting(sample.until_blocked()) }
    }

    /// If no thread can be had, the next round tries again.
    fn finish_takeover(&mut self, shared: &Arc<Shared>, worker: &Arc<Worker>) {
        let Some(Takeover { stall, side }) = &mut self.takeover else { return };
        if let Some(stall) = stall.take() {
            stall
                .sample(&shared.rescue, self.probes[side.index()].as_ref().and_then(Probes::stack));
        }
        // A shutdown takes this watch's lock after it has stopped the runtime, and before it joins the threads.
        if shared.is_stopped() || send_standby(shared, worker) {
            self.takeover = None;
        }
    }

    /// Whether a run has blocked within the last [`ALERT`].
    pub(super) fn is_alert(&self, now: Instant) -> bool {
        self.last_stall.is_some_and(|stall| now < stall + ALERT)
    }

    /// If clients all wait for an answer, no event comes to wake the standby. So two misses in a row
    /// bring quick ticks. Those must stop now and then, since they always come before the standby.
    fn note_miss(&mut self, now: Instant) {
        if std::mem::replace(&mut self.was_missed, true) && now >= self.quick_until {
            self.quick_until = now + ALERT;
        }
    }
}

impl Workers {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { last_runs: vec![Run::default(); shared.workers.len()], shared }
    }
}

impl Watched for Workers {
    fn look(&mut self, round: &mut Round) {
        let shared = &self.shared;
        let mut waiting = 0;
        for (worker, last_run) in shared.workers.iter().zip(&mut self.last_runs) {
            let (run, mut watch) = (worker.seat.look(), worker.watch.lock());
            let runs = run.runs_since(std::mem::replace(last_run, run));
            round.has_run |= runs > 0;
            watch.finish_takeover(shared, worker);
            if runs == 0 {
                watch.follow_threads(worker);
            }
            match watch.look(shared, worker, None) {
                // So few runs in a tick may be heavy ones, which a tick is too long to catch.
                Seen::Working if (1..=2).contains(&runs) && worker.queue.len() > 0 => {
                    round.look_again_in(HEAVY + HEAVY / 8);
                }
                Seen::Working | Seen::Taken => {}
                Seen::Waiting(left) => {
                    waiting += 1;
                    round.look_again_in(left);
                }
                Seen::Stall { held_up_work } => {
                    waiting += 1;
                    if held_up_work {
                        watch.note_miss(round.now);
                    }
                }
            }
            let has_standby =
                shared.has_standbys && !watch.is_standby_resting && watch.takeover.is_none();
            if watch.is_alert(round.now) && (!has_standby || round.now < watch.quick_until) {
                round.look_again_in(shared.rescue.quick_tick);
            }
        }
        round.busy += shared.awake.count().saturating_sub(waiting);
    }

    fn awake(&self) -> &Awake {
        &self.shared.awake
    }
}
