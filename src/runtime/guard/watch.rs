//! The watchdog's look at tokio's threads.
//!
//! The policy is that for our own workers, but tokio does not say where one run ends and the next
//! begins. So a thread counts as in one run until there is a sign that it has moved on: it parks, it
//! wakes from a sleep, it takes a task that was sent to see, or tokio's own figures advance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::RuntimeMetrics;

use super::{Guard, TOKIO_TASK, Turns, with_guard};
use crate::runtime::bulkhead::BulkheadId;
use crate::runtime::rescue::away::Away;
use crate::runtime::rescue::policy::{Observation, Pace, Verdict};
use crate::runtime::rescue::probes::Holder;
use crate::runtime::rescue::seat::Run;
use crate::runtime::rescue::spill::{self, Found};
use crate::runtime::shared::Shared;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sys::ThreadState;

/// The longest time between looks, and so about the longest that a first stall goes unseen.
const LONGEST_TICK: Duration = Duration::from_millis(5);
/// A call that wakes and sleeps again within this time of stalling is still in the same stall.
const SHORTEST_STALL: Duration = Duration::from_millis(5);

pub(super) struct Watched {
    holder: Holder,
    turns: Arc<Turns>,
    observation: Observation,
    /// Counts the signs that it has moved on.
    runs: u32,
    last: Look,
    stalled: bool,
}

#[derive(Clone, Copy, Default)]
struct Look {
    turns: u32,
    scope: BulkheadId,
    /// Its worker's time at work, which tokio adds to when that parks, and after every 61 tasks.
    busy: Duration,
    state: Option<ThreadState>,
    cpu: Option<Duration>,
}

impl Look {
    fn is_awake(self) -> bool {
        self.turns % 2 == 1
    }

    fn is_asleep(self) -> bool {
        matches!(self.state, Some(ThreadState::Sleeping | ThreadState::DiskWait))
    }
}

impl Watched {
    pub(super) fn new(holder: Holder, turns: Arc<Turns>) -> Self {
        let (observation, last) = (Observation::new(Instant::now()), Look::default());
        Self { holder, turns, observation, runs: 0, last, stalled: false }
    }

    pub(super) fn is(&self, turns: &Arc<Turns>) -> bool {
        Arc::ptr_eq(&self.turns, turns)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// Stops watching it.
    pub(super) fn end(mut self, shared: &Shared) {
        self.end_stall(shared).into_iter().for_each(|away| _ = away.end(shared));
    }

    /// The caller must end the run.
    fn end_stall(&mut self, shared: &Shared) -> Option<Away> {
        std::mem::take(&mut self.stalled).then(|| shared.away.remove(&self.holder.thread))?
    }

    /// Takes a look, and says whether the thread has moved on since the last.
    fn look(&mut self, tokio: &RuntimeMetrics, pace: &mut Pace, now: Instant) -> bool {
        let (turns, thread) = (self.turns.count.load(Relaxed), &self.holder.thread);
        let busy = tokio.worker_total_busy_duration(self.turns.worker);
        let mut look = Look { turns, scope: thread.scope(), busy, state: None, cpu: None };
        if look.is_awake() {
            (look.state, look.cpu) = (self.holder.state(), thread.id.cpu_time());
        }
        let last = std::mem::replace(&mut self.last, look);
        let woke = last.is_asleep() && look.cpu != last.cpu;
        let moved = (look.turns, look.scope, look.busy) != (last.turns, last.scope, last.busy)
            || match self.stalled {
                true => woke && now - self.observation.since() >= SHORTEST_STALL,
                // A sleep counts only if the next look finds the same one.
                false => woke || look.is_asleep() && !last.is_asleep(),
            };
        self.runs = self.runs.wrapping_add(moved.into());
        self.observation.observe(Run::numbered(self.runs), now);
        pace.count_runs(look.turns.wrapping_sub(last.turns) / 2, now);
        moved
    }
}

impl Guard {
    pub(in crate::runtime) fn look(&self, shared: &Arc<Shared>, pace: &mut Pace, now: Instant) {
        if self.retired.load(Relaxed) {
            return;
        }
        pace.look_again_in(LONGEST_TICK);
        let (tokio, mut all) = (self.tokio().metrics(), self.watched.lock());
        let mut stalled = all.iter().flatten().filter(|it| it.stalled).count();
        for it in all.iter_mut().flatten() {
            if it.look(&tokio, pace, now)
                && let Some(away) = it.end_stall(shared)
            {
                stalled -= 1;
                shared.defer(move |shared| _ = away.end(shared));
            }
            if it.stalled || !it.last.is_awake() {
                continue;
            }
            let since = it.observation.since();
            match it.observation.judge(it.last.state, it.last.cpu, || false, now) {
                Verdict::Suspect => pace.confirm(),
                Verdict::Stalled(cause) => {
                    (it.stalled, stalled) = (true, stalled + 1);
                    let found = Found { cause, since, probe: it.holder.stack_probe.as_ref() };
                    self.rescue(shared, &it.holder, found, stalled);
                    self.alert.lock().note_stall(cause, now);
                }
                // A worker whose tasks are slow takes this after a few, well before its figures advance.
                _ if now - since >= LONGEST_TICK / 2 => {
                    self.tokio()
                        .spawn(async { with_guard(|guard, shared| guard.advance(shared, true)) });
                }
                _ => {}
            }
        }
        pace.look_again_in(self.alert.lock().tick(shared.alert_tick, now));
        // With few spares left, no route may risk one: each request starts on a temporary thread.
        let is_short = self.spares > 0 && stalled >= self.spares.div_ceil(2);
        all.iter().flatten().for_each(|it| it.holder.thread.set_keeps_clear(is_short));
    }

    fn rescue(&self, shared: &Shared, holder: &Holder, found: Found<'_>, stalled: usize) {
        let stand_in = || {
            let found = self.stand_in(stalled);
            shared.counters.rescues.fetch_add(found.into(), Relaxed);
            found
        };
        spill::take_away(shared, &holder.thread, TOKIO_TASK, Some(found), || true, stand_in);
    }
}
