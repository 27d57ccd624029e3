//! Spill-over: the two ways to part a run that blocks from its worker.
//!
//! Once a run is under way, the *worker* moves. Whoever finds the stall, or the run itself, only *flags*
//! the run and sends for a spare thread, which takes the worker when it arrives. So a worker is never
//! without a thread: if none can be had, or the run ends first, it stays where it is. A standby that
//! finds the stall is there already, so it takes the worker itself, and the spare is the next standby.
//!
//! Before a run, the whole *task* moves to a spare thread. That costs its worker next to nothing.

use std::sync::Arc;
use std::task::Waker;

use super::holder::{self, WorkerContext};
use super::pair::{Role, Side};
use super::seat::Run;
use super::task::Runnable;
use super::worker::Worker;
use crate::runtime::bulkhead::admission::Permit;
use crate::runtime::rescue::away::Reason;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::shared::Shared;
use crate::runtime::{Handle, context};
use crate::sync::atomic::Ordering::Relaxed;

/// Lets a spare take this thread's worker, if it has one, because the thread is about to block.
pub(crate) fn give_worker_away() {
    leave_worker(|shared, task, thread| {
        shared.rescue.announce(thread, || shared.describe(task, thread));
    });
}

/// Makes the rest of this thread's run a diverted one, of the bulkhead that the thread is now in.
#[cold]
pub(crate) fn divert_rest_of_run(permit: Option<Permit>) {
    leave_worker(|shared, task, thread| {
        shared.rescue.counters.diverted_runs.fetch_add(permit.is_some().into(), Relaxed);
        shared.rescue.begin(thread, shared.describe(task, thread), Reason::Diverted, permit);
    });
}

/// `list` makes the run of a task on a thread one that is away. It is not called outside a run.
fn leave_worker(list: impl FnOnce(&Shared, u32, &Arc<ThreadRecord>)) {
    match context::local() {
        // A child that was forked in a task must not poll its parent's sockets.
        Some(local) if local.worker.process.is_inherited() => {}
        Some(local) => {
            list(&local.shared, local.run().task(), &local.thread);
            // The flagging fails if a spare has taken the worker earlier in this run.
            if local.worker.seat.flag(local.run()) {
                // Starting a thread may sleep, which is not the run's doing.
                crate::sync::excusing_sleep(|| send_spare(&local.shared, &local.worker));
            }
        }
        None => {
            context::with_task_runtime(|shared| {
                let thread = ThreadRecord::current();
                if thread.is_away() && !shared.workers[0].process.is_inherited() {
                    list(shared, context::current_task(shared).expect("it runs one"), &thread);
                }
            });
        }
    }
}

impl WorkerContext {
    /// Has the present task run next on a spare thread. `waker` must lead to it, and it must yield.
    pub(crate) fn move_task(&self, waker: &Waker) {
        self.leaving.set(Some(self.run()));
        waker.wake_by_ref();
    }
}

pub(super) fn run_on_spare(runnable: Runnable) {
    let runtime = Handle { shared: runnable.metadata().shared.clone() };
    let (spares, hold) = (runtime.shared.threads.spares.clone(), runtime.shared.hold_clock());
    let job = move || {
        runtime.within(|| _ = runnable.run());
        drop(hold);
    };
    // If the OS refuses a thread, the runtime asks again.
    let _ = spares.submit(Box::new(job));
}

/// For a standby that has flagged `run`. True if it now holds the worker. It does not try at the cap on
/// threads, where nobody could follow it as the standby.
pub(super) fn take_over(shared: &Shared, worker: &Worker, side: Side, run: Run) -> bool {
    let has_taken = shared.threads.spares.has_room() && worker.seat.reclaim(run);
    if has_taken {
        worker.pair.take_over(side);
        shared.rescue.counters.rescues.fetch_add(1, Relaxed);
    }
    has_taken
}

/// For a worker whose standby has taken it over. False if no thread can be had.
pub(super) fn send_standby(shared: &Arc<Shared>, worker: &Arc<Worker>) -> bool {
    let (runtime, worker) = (shared.clone(), worker.clone());
    let standby = move || holder::serve(runtime, worker, Role::Standby, || ());
    shared.threads.spares.start(|| Box::new(standby)).is_ok()
}

/// For whoever has flagged a run. False if no thread can be had.
pub(super) fn send_spare(shared: &Arc<Shared>, worker: &Arc<Worker>) -> bool {
    if !worker.seat.call_spare() {
        return true;
    }
    let (runtime, wanted) = (shared.clone(), worker.clone());
    let spare = move || {
        if wanted.seat.take() {
            runtime.rescue.counters.rescues.fetch_add(1, Relaxed);
            holder::serve(runtime, wanted, Role::Holder, || ());
        }
    };
    if !shared.rescue.is_on() {
        // Nobody would ask again, so the request waits in the queue for a thread.
        return shared.threads.spares.submit(Box::new(spare)).is_ok();
    }
    let sent = shared.threads.spares.start(|| Box::new(spare)).is_ok();
    if !sent {
        worker.seat.recall();
    }
    sent
}
