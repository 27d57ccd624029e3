//! The loop of a worker's threads: the one that holds it, and its standby.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::pair::{Role, Side};
use super::registry::NO_TASK;
use super::seat::Run;
use super::standby::{self, Answer};
use super::task::Runnable;
use super::worker::{Harvest, Job, Worker};
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::shared::Shared;
use crate::runtime::{Handle, context};
use crate::sync::atomic::Ordering;
use crate::unwind;

/// Jobs between polls: enough that polling adds only a hundredth of a system call to a request.
const JOBS_PER_POLL: usize = 100;
/// Panics in the runtime's own code, with no run between them, after which a worker is past saving.
const MOST_PANICS: u32 = 3;

/// The worker that this thread holds. During a run another thread may take it over, so code inside a
/// run may do with it only what any thread may: push to its queue, and set timers.
pub(crate) struct WorkerContext {
    pub(crate) shared: Arc<Shared>,
    pub(crate) worker: Arc<Worker>,
    pub(crate) thread: Arc<ThreadRecord>,
    pub(super) side: Side,
    pub(super) role: Cell<Role>,
    /// The jobs left before the next poll.
    pub(super) jobs_left: Cell<usize>,
    /// Between runs, the tasks that a poll has woken, so that they take the queue's lock together.
    pub(super) woken: RefCell<Vec<Runnable>>,
    pub(super) polling: Cell<bool>,
    /// It found work as it was about to sleep, most likely by stealing.
    pub(super) stole: Cell<bool>,
    /// The run after which its task goes to a spare thread.
    pub(super) leaving: Cell<Option<Run>>,
    run: Cell<Run>,
    lost: Cell<bool>,
}

impl WorkerContext {
    /// Runs user code where the watchdog can see it. Also says whether the run went away.
    #[inline(always)]
    pub(super) fn watched<R>(&self, task: u32, code: impl FnOnce() -> R) -> (R, bool) {
        let run = self.worker.seat.enter(task);
        self.run.set(run);
        let result = code();
        let was_flagged = !self.worker.seat.leave(run);
        if was_flagged {
            self.end_flagged(run);
        }
        (result, was_flagged)
    }

    /// The present run, or the last.
    pub(super) fn run(&self) -> Run {
        self.run.get()
    }

    #[cold]
    fn end_flagged(&self, run: Run) {
        self.lost.set(!self.worker.seat.reclaim(run));
        self.shared.rescue.end(&self.thread);
    }

    /// Puts things in order after a panic in the runtime's own code, wherever that came.
    fn recover(&self, harvest: &mut Harvest) {
        let run = self.run.get();
        if !self.worker.seat.leave(run) && self.thread.is_away() {
            self.end_flagged(run);
        }
        self.polling.set(false);
        self.worker.queue_all(&mut self.woken.borrow_mut(), Job::Run);
        self.worker.queue_all(&mut harvest.due, Job::Wake);
    }
}

/// Serves `worker`, at first in `role`, until it is taken away or the runtime stops. `seated` is called
/// once the watchdog can see this thread.
pub(crate) fn serve(shared: Arc<Shared>, worker: Arc<Worker>, role: Role, seated: impl FnOnce()) {
    let (thread, _hold) = (ThreadRecord::current(), shared.hold_clock());
    thread.runtime.store(shared.rescue.id(), Ordering::Relaxed);
    let side = worker.pair.join(role, thread.clone());
    seated();
    let _runtime = context::enter(Handle { shared: shared.clone() });
    let local = Rc::new(WorkerContext {
        shared,
        worker,
        thread,
        side,
        role: Cell::new(role),
        jobs_left: Cell::new(0),
        woken: RefCell::default(),
        polling: Cell::new(false),
        stole: Cell::new(false),
        leaving: Cell::new(None),
        run: Cell::default(),
        lost: Cell::new(false),
    });
    context::replace_local(Some(local.clone()));
    let (mut panics, mut last_run, mut harvest) = (0, local.worker.seat.look(), Harvest::new());
    while !local.lost.get()
        && let Err(payload) = unwind::catch(|| work(&local, &mut harvest))
    {
        local.recover(&mut harvest);
        local.shared.worker_panics.fetch_add(1, Ordering::Relaxed);
        let message = format!("a worker panicked: {}", unwind::message(&payload));
        let run = local.worker.seat.look();
        panics = if std::mem::replace(&mut last_run, run) == run { panics + 1 } else { 1 };
        if panics == MOST_PANICS {
            // Its sockets would go unserved in a process that looks alive. A dead one gets restarted.
            eprintln!("overspill: aborting, since {message}, and cannot go on");
            std::process::abort();
        }
        local.shared.rescue.reporter.warn(message);
    }
    context::replace_local(None);
}

fn work(local: &WorkerContext, harvest: &mut Harvest) {
    let Some(strict) = &local.shared.strict else {
        return work_with(local, harvest, |task| _ = task.run());
    };
    work_with(local, harvest, |task| {
        let (shared, worker, thread) =
            (local.shared.clone(), local.worker.clone(), local.thread.clone());
        let describe = move || {
            // In this order, since a rescue takes the run from the seat once it is listed as away.
            let seated = worker.seat.look().task();
            shared.rescue.name_of(&thread).or_else(|| shared.describe(seated, &thread).task)
        };
        strict.watch(describe, || _ = task.run());
    });
}

/// Generic, so that the strict mode costs other runtimes nothing.
#[inline(never)]
fn work_with(local: &WorkerContext, harvest: &mut Harvest, run: impl Fn(Runnable)) {
    let WorkerContext { shared, worker, .. } = local;
    loop {
        if local.role.get() == Role::Holder {
            if shared.is_stopped() {
                worker.pair.close();
                if worker.queue.close_if_empty() {
                    return;
                }
            }
            worker.poll(local, harvest);
        }
        while local.role.get() == Role::Standby {
            if shared.is_stopped() {
                return;
            }
            match standby::answer(shared, worker, local.side) {
                Answer::Hold => local.role.set(Role::Holder),
                Answer::Wait(timeout) => worker.wait(local, harvest, timeout),
            }
        }
        if shared.is_stopped() {
            // The standby has to hear too, and this thread may have taken the interrupt that says so.
            worker.interrupt();
        }
        local.jobs_left.set(JOBS_PER_POLL);
        while let Some(left) = local.jobs_left.get().checked_sub(1) {
            local.jobs_left.set(left);
            match worker.queue.pop() {
                Some(Job::Run(task)) => run(task),
                Some(Job::Wake(waker)) => {
                    _ = local.watched(NO_TASK, || unwind::contain(|| waker.wake()))
                }
                None => break,
            }
            if local.lost.get() {
                return;
            }
        }
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_worker_goes_on_after_a_panic_in_the_runtimes_own_code() {
        let runtime = crate::Runtime::builder().workers(1).build().unwrap();
        for panics in 1..=2 * u64::from(MOST_PANICS) {
            let shared = runtime.shared.clone();
            // The runtime then panics as it removes the task a second time.
            let vandal =
                async move { shared.tasks.remove(context::current_task(&shared).unwrap()) };
            runtime.spawn(vandal).join().unwrap();
            while runtime.stats().worker_panics < panics {
                std::thread::yield_now();
            }
            assert_eq!(runtime.spawn(async { 7 }).join().unwrap(), 7);
        }
    }
}
