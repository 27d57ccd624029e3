//! What a runtime does for its [paused clock](crate::clock).

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Handle;
use super::scheduler::worker::Worker;
use super::shared::Shared;
use crate::clock::{Clock, Hold};
use crate::sync::atomic::Ordering;
use crate::wait::wake_all;

/// A clock that stands at `start`, from which the workers' timers must count too.
pub(crate) fn clock(start: Instant, workers: &[Arc<Worker>]) -> Arc<Clock> {
    let workers = Vec::from_iter(workers.iter().map(Arc::downgrade));
    Arc::new(Clock::new(start, workers.len(), move |index| {
        workers[index].upgrade().map(|worker| worker.interrupt());
    }))
}

impl Shared {
    /// The time that this runtime's timers go by.
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.clock.as_ref().map_or_else(Instant::now, |clock| clock.now())
    }

    /// Keeps the clock still, if it is paused.
    #[inline]
    pub(crate) fn hold_clock(&self) -> Option<Hold> {
        self.clock.as_ref().map(Clock::hold)
    }

    /// How long an idle worker may sleep. Wakers for it to call go in `due`.
    #[inline]
    pub(crate) fn sleep_time(&self, worker: &Worker, due: &mut Vec<Waker>) -> Option<Duration> {
        match &self.clock {
            None => worker.timers.next_in(Instant::now),
            Some(clock) => (!self.may_sleep(clock, worker, due)).then_some(Duration::ZERO),
        }
    }

    #[cold]
    fn may_sleep(&self, clock: &Clock, worker: &Worker, due: &mut Vec<Waker>) -> bool {
        let next_on = |worker: &Worker| match worker.queue.len() {
            0 => worker.timers.next_in(|| clock.now()),
            _ => Some(Duration::ZERO),
        };
        let next = || self.workers.iter().filter_map(|worker| next_on(worker)).min();
        next_on(worker) != Some(Duration::ZERO)
            && clock.may_sleep(worker.index, worker.runs.load(Ordering::Relaxed), next, due)
    }

    /// Wakes whoever waits in [`Handle::advance`] for workers that have stopped.
    pub(crate) fn close_clock(&self) {
        let mut due = Vec::new();
        if let Some(clock) = &self.clock {
            clock.close(&mut due);
        }
        wake_all(due);
    }
}

impl Handle {
    /// The time that this runtime's timers go by.
    pub(crate) fn now(&self) -> Instant {
        self.shared.now()
    }

    /// See [`time::advance`](crate::time::advance).
    pub(crate) async fn advance(&self, duration: Duration) {
        let clock = self.shared.clock.as_ref();
        let clock = clock.expect("the clock is not paused: build the runtime with `start_paused`");
        // First too, or a task that has just been spawned might set its timer before or after.
        clock.settled(|| self.shared.is_stopped()).await;
        clock.advance(duration);
        let mut due = Vec::new();
        for worker in &self.shared.workers {
            worker.timers.fire(|| clock.now(), &mut due);
        }
        wake_all(due);
        clock.settled(|| self.shared.is_stopped()).await;
    }
}
