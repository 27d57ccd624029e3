//! The thread that looks at the workers by the clock.
//!
//! It never logs and runs no user code, because the culprit may hold the log's lock.

use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use super::Rescue;
use super::awake::Awake;
use super::sweep::Sweeper;
use crate::runtime::tuning::{CONFIRMATION, HANG, LONG, TICK};
use crate::sync::atomic::Ordering::{Acquire, Relaxed};

/// A set of workers: ours, or those of a tokio that is guarded.
pub(crate) trait Watched {
    /// Looks at each worker, and rescues those that have stalled.
    fn look(&mut self, round: &mut Round);

    fn awake(&self) -> &Awake;
}

/// What one round of looks has found.
pub(crate) struct Round {
    pub(crate) now: Instant,
    /// The workers that are using a CPU, or waiting for one.
    pub(crate) busy: usize,
    /// Some worker has run something since the last round.
    pub(crate) has_run: bool,
    /// For another thread to call.
    pub(crate) woken: Vec<Waker>,
    /// When the next round is due, even if every worker sleeps.
    pub(crate) alarm: Option<Instant>,
    pause: Duration,
}

impl Round {
    pub(crate) fn look_again_in(&mut self, pause: Duration) {
        self.pause = self.pause.min(pause.max(CONFIRMATION));
    }
}

/// `cores` is the number of CPUs that the workers can use. `wake` has another thread call wakers.
pub(crate) fn run(
    rescue: &Rescue,
    mut watched: Vec<Box<dyn Watched + Send>>,
    cores: usize,
    wake: impl Fn(Vec<Waker>),
) {
    crate::sys::sharpen_sleeps();
    let start = Instant::now();
    let (mut sweeper, mut last_round, mut last_run) = (Sweeper::new(start), start, start);
    let mut is_busy = false;
    while !rescue.is_stopped.load(Relaxed) {
        rescue.is_called.swap(false, Acquire);
        let now = Instant::now();
        // For the soak test, the looks never slow down.
        let pause = if cfg!(overspill_eager) { CONFIRMATION } else { TICK };
        let mut round =
            Round { now, busy: 0, has_run: false, woken: Vec::new(), alarm: None, pause };
        let gap = now.saturating_duration_since(last_round);
        rescue.set_patience(next_patience(rescue.patience(), gap, is_busy));
        for workers in &mut watched {
            workers.look(&mut round);
        }
        is_busy = 2 * round.busy >= cores;
        let next_sweep = sweeper.run(rescue, now, &mut round.woken);
        wake(round.woken);
        last_round = now;
        if round.has_run {
            last_run = now;
        }

        // Parking costs the next request a wake-up, so it is not worth it for a short lull.
        let is_idle = now - last_run >= 2 * TICK;
        let alarms = [round.alarm, next_sweep, rescue.reporter.tick(now)];
        let parks = is_idle && watched.iter().all(|workers| workers.awake().watchdog_parks());
        if parks {
            match alarms.into_iter().flatten().min() {
                Some(at) => thread::park_timeout(at.saturating_duration_since(now)),
                None => thread::park(),
            }
            rescue.set_patience(Duration::ZERO);
            last_round = Instant::now();
        }
        if is_idle {
            for workers in &watched {
                workers.awake().watchdog_wakes();
            }
        }
        let ticks = !parks || watched.iter().any(|workers| workers.awake().count() > 0);
        if ticks && !rescue.is_called.load(Relaxed) {
            thread::park_timeout(round.pause);
        }
    }
}

/// The patience moves with the clock towards what a lock's holder may need to get a CPU. That is longest
/// if the watchdog could not get one either, for the `gap` since its last look, as under a quota.
fn next_patience(patience: Duration, gap: Duration, is_busy: bool) -> Duration {
    let needed = if gap > LONG {
        HANG
    } else if is_busy {
        LONG
    } else {
        Duration::ZERO
    };
    needed.clamp(patience.saturating_sub(gap), patience + gap)
}

impl Rescue {
    fn set_patience(&self, patience: Duration) {
        self.patience.store(patience.as_micros() as u32, Relaxed);
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    /// The patience after looks at these gaps, in milliseconds, over and over.
    fn settled(gaps: &[u64], is_busy: bool, from: Duration) -> Duration {
        let gaps = gaps.iter().cycle().take(100 * gaps.len());
        gaps.fold(from, |patience, &gap| {
            next_patience(patience, Duration::from_millis(gap), is_busy)
        })
    }

    #[test]
    fn patience_follows_how_hard_it_is_to_get_a_cpu() {
        assert_eq!(settled(&[5], true, Duration::ZERO), LONG);
        assert_eq!(settled(&[5, 5, 90], true, Duration::ZERO), HANG);
        assert_eq!(settled(&[5], true, HANG), LONG);
        assert_eq!(settled(&[5], false, HANG), Duration::ZERO);
    }
}
