//! Where habitual blockers run: on spare threads, which their sites share fairly.

use std::collections::VecDeque;
use std::sync::Arc;

use super::habit::Site;
use crate::runtime::scheduler::task::{self, Runnable};
use crate::runtime::shared::Shared;
use crate::runtime::{Handle, context};
use crate::sync::Mutex;
use crate::sync::atomic::Ordering;

pub(crate) struct Lanes {
    /// One for each site that has a run off the workers. There are few.
    lanes: Mutex<Vec<Lane>>,
    /// Three quarters of the cap: the rest stays free for rescues.
    most: usize,
    /// What each site may have regardless, so that one dead database does not stop another site.
    least_each: usize,
}

struct Lane {
    site: Arc<Site>,
    threads: usize,
    waiting: VecDeque<Runnable>,
}

impl Lanes {
    pub(crate) fn new(cap: usize) -> Self {
        Self { lanes: Mutex::default(), most: cap - cap.div_ceil(4), least_each: cap.div_ceil(64) }
    }

    pub(crate) fn threads(&self) -> usize {
        self.lanes.lock().iter().map(|lane| lane.threads).sum()
    }

    /// Sends the waiting runs back to the workers, where shutdown cancels them.
    pub(crate) fn release_waiting(&self) {
        let waiting: Vec<_> =
            self.lanes.lock().iter_mut().flat_map(|lane| lane.waiting.drain(..)).collect();
        waiting.into_iter().for_each(task::schedule_from_outside);
    }

    /// Gives a thread to the waiting site that has the fewest, if it may have one.
    fn admit(&self, lanes: &mut Vec<Lane>) -> Option<(Arc<Site>, Runnable)> {
        lanes.retain(|lane| lane.threads > 0 || !lane.waiting.is_empty());
        let room = lanes.iter().map(|lane| lane.threads).sum::<usize>() < self.most;
        let waiting = lanes.iter_mut().filter(|lane| !lane.waiting.is_empty());
        let lane = waiting
            .min_by_key(|lane| lane.threads)
            .filter(|lane| room || lane.threads < self.least_each)?;
        lane.threads += 1;
        Some((lane.site.clone(), lane.waiting.pop_front()?))
    }
}

fn lane_of<'a>(lanes: &'a mut Vec<Lane>, site: &Arc<Site>) -> &'a mut Lane {
    let index = lanes.iter().position(|lane| Arc::ptr_eq(&lane.site, site)).unwrap_or_else(|| {
        lanes.push(Lane { site: site.clone(), threads: 0, waiting: VecDeque::new() });
        lanes.len() - 1
    });
    &mut lanes[index]
}

pub(crate) fn are_open(shared: &Shared) -> bool {
    shared.watchdog.get().is_some() && !shared.tasks.is_closed()
}

/// Runs a task on a spare thread, now or when its site's turn comes.
pub(crate) fn divert(site: &Arc<Site>, runnable: Runnable) {
    let shared = runnable.metadata().clone();
    shared.counters.diverted_runs.fetch_add(1, Ordering::Relaxed);
    let mut lanes = shared.lanes.lanes.lock();
    if !are_open(&shared) {
        // Shutdown may already have emptied the lanes.
        drop(lanes);
        return task::schedule_from_outside(runnable);
    }
    lane_of(&mut lanes, site).waiting.push_back(runnable);
    let Some(first) = shared.lanes.admit(&mut lanes) else { return };
    drop(lanes);
    let runtime = Handle { shared: shared.clone() };
    // If the OS refuses a thread, the runtime asks again.
    let _ = shared.spares.submit(Box::new(move || serve(runtime, first)));
}

fn serve(runtime: Handle, first: (Arc<Site>, Runnable)) {
    let (_entered, mut next) = (context::enter(runtime.clone()), Some(first));
    while let Some((site, runnable)) = next {
        runnable.run();
        let mut lanes = runtime.shared.lanes.lanes.lock();
        lane_of(&mut lanes, &site).threads -= 1;
        next = runtime.shared.lanes.admit(&mut lanes);
    }
}
