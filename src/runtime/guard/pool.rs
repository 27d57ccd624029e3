//! Finds the closures that hang in tokio's blocking pool, of those that were not spawned through us.
//!
//! tokio does not say which of its threads run one. But an idle thread exits before it has stood still
//! for as long as a hang takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Guard;
use crate::runtime::activity::{Sample, Wait};
use crate::runtime::bulkhead::table::CLOSURE;
use crate::runtime::report::TaskInfo;
use crate::runtime::rescue::away::{Stall, Work};
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::rescue::watchdog::Round;
use crate::runtime::shared::Shared;
use crate::runtime::tuning::{HANG, LONG, STANDSTILL};
use crate::sync::atomic::Ordering::Relaxed;

/// tokio's blocking pool, as the watchdog sees it.
pub(super) struct Pool {
    shared: Arc<Shared>,
    guard: Arc<Guard>,
    /// By its key, each thread at the last scan.
    threads: BTreeMap<usize, PoolThread>,
    next_scan: Instant,
}

struct PoolThread {
    cpu: Option<Duration>,
    /// When its CPU time last changed. `None` once it has been checked for a hang.
    moved_at: Option<Instant>,
}

impl Pool {
    pub(super) fn new(shared: Arc<Shared>, guard: Arc<Guard>) -> Self {
        Self { shared, guard, threads: BTreeMap::new(), next_scan: Instant::now() }
    }

    pub(super) fn look(&mut self, round: &mut Round) {
        if round.now >= self.next_scan {
            self.next_scan = round.now + 2 * HANG;
            self.scan(round);
        }
        let is_running = self.guard.size.is_multi_thread && !self.guard.is_retired.load(Relaxed);
        let workers = if is_running { self.guard.holders.len() } else { 0 };
        if self.guard.threads.lock().len() > workers {
            round.alarm = Some(self.next_scan);
        }
    }

    fn scan(&mut self, round: &mut Round) {
        let is_retired = self.guard.is_retired.load(Relaxed);
        let threads = self.guard.threads.lock().clone();
        let mut last_scan = std::mem::take(&mut self.threads);
        for (key, thread) in threads {
            let cpu = thread.id.cpu_time();
            let mut seen = match last_scan.remove(&key) {
                Some(seen) if seen.cpu == cpu => seen,
                last => {
                    if last.is_some_and(|last| last.moved_at.is_none()) {
                        round.woken.extend(self.shared.rescue.end_stall(&thread));
                    }
                    PoolThread { cpu, moved_at: Some(round.now) }
                }
            };
            // A worker may be parked for any time. At shutdown it has been told to end.
            if thread.tokio.worker.load(Relaxed) != 0 && !is_retired {
                continue;
            }
            if cpu.is_some()
                && !thread.is_away()
                && let Some(since) = seen.moved_at.take_if(|at| round.now - *at >= STANDSTILL)
            {
                self.report_closure(thread, cpu, since);
            }
            self.threads.insert(key, seen);
        }
    }

    /// The user may have told idle threads to stay longer, so the log's thread checks the stack.
    fn report_closure(&self, thread: Arc<ThreadRecord>, cpu: Option<Duration>, since: Instant) {
        let (shared, location) = (self.shared.clone(), self.guard.bulkhead.location);
        self.shared.rescue.reporter.tell(move |reporter| {
            if reporter.looks_idle(&thread.subject) {
                return;
            }
            let task = Some(TaskInfo { location, label: None, handler: Some(CLOSURE), peer: None });
            let (age, computed) = (STANDSTILL, Duration::ZERO);
            let sample = Sample { age, computed, wait: Wait::Lock, waited: age, patience: LONG };
            let stall = Stall { sample, since };
            let work = || Work { task, ..Work::default() };
            let is_still = || thread.id.cpu_time() == cpu;
            if let Some(stall) = shared.rescue.take_away(&thread, stall, work, is_still, || true) {
                stall.sample(&shared.rescue, None);
            }
        });
    }
}
