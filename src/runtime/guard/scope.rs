//! A poll, on one of tokio's threads, of a future that has a bulkhead.
//!
//! A diverted poll takes place inside tokio's `block_in_place`, which sends the worker to a thread of
//! the blocking pool. The future stays in its task.
//!
//! tokio does not say whether a thread still has its worker. But it keeps the waker of a `yield_now`
//! for as long as that is so, and calls it before the worker is given up, or else between tasks. Such a
//! *tripwire* therefore also tells when the future itself calls `block_in_place`.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use tokio::runtime::RuntimeMetrics;

use super::{Guard, Holder, Local, Relay, relay, with_local};
use crate::runtime::Mode;
use crate::runtime::bulkhead::admission::Permit;
use crate::runtime::bulkhead::{Bulkhead, BulkheadId};
use crate::runtime::rescue::away::Reason;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::tuning::STANDSTILL;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};

thread_local! {
    static WIRE: Cell<Wire> = const { Cell::new(Wire::Tripped) };
    /// See [`Local::note_driver_poll`].
    static MAY_HAVE_PASSED: Cell<bool> = const { Cell::new(false) };
    static TRIPWIRE: Waker = Waker::from(Arc::new(Tripwire));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wire {
    Tripped,
    /// It is being given to tokio, which calls it at once if the thread has no worker.
    Setting,
    Set,
    /// The future has called `block_in_place`, after which the thread may have its worker again.
    Announced,
}

struct Tripwire;

/// Counts a poll as diverted, for as long as it lives.
struct Diverted(Arc<Guard>);

/// For a thread whose scope has just been set. With a `permit`, the poll is diverted.
#[inline(always)]
pub(crate) fn run<R>(permit: Option<Permit>, code: impl FnOnce() -> R) -> R {
    let Some(diverted) = with_local(|local| local.enter_scope(permit)).flatten() else {
        return code();
    };
    let mut code = Some(code);
    let mut result = None;
    diverted.run(&mut || result = code.take().map(|code| code()));
    result.expect("it has run")
}

/// For a thread that has just gone back to its outer scope, or to none.
#[inline(always)]
pub(crate) fn leave_scope(thread: &ThreadRecord) {
    step(thread);
    if thread.is_away() {
        come_back();
    }
    if thread.scope() == BulkheadId::NONE {
        relay::release_own(thread);
    }
}

#[cold]
fn come_back() {
    with_local(Local::come_back);
}

/// Shows the watchdog that this thread has moved on.
#[inline(always)]
fn step(thread: &ThreadRecord) {
    let steps = &thread.tokio.steps;
    steps.store(steps.load(Relaxed).wrapping_add(2), Relaxed);
}

/// For our own `block_in_place`. True if this thread is in a task of a multi-threaded tokio that is
/// guarded, where the caller must use tokio's.
pub(crate) fn prepare_to_block() -> bool {
    let prepare = |local: &Local| {
        let is_in_task = local.guard.size.is_multi_thread
            && tokio::runtime::worker_index().is_some()
            && local.is_in_own_tokio();
        // In a scope, the tripwire does this.
        if is_in_task && local.thread.scope() == BulkheadId::NONE {
            local.lose_worker();
        }
        is_in_task
    };
    with_local(prepare) == Some(true)
}

/// Whether this thread is known to run a worker of a multi-threaded tokio.
#[inline]
pub(super) fn is_on_worker() -> bool {
    WIRE.get() == Wire::Set
}

/// Whether this thread has given its worker up, and may have taken it back unseen.
pub(super) fn may_be_on_worker_again() -> bool {
    WIRE.get() == Wire::Announced
}

impl Local {
    /// Whether a poll in one of this runtime's bulkheads can do without its entrance and the checks of
    /// [`run`]. Nearly all can.
    #[inline(always)]
    pub(crate) fn is_healthy(&self, bulkhead: &Bulkhead) -> bool {
        bulkhead.health.is_perfect()
            && !self.thread.is_away()
            && self.runs_worker()
            && !self.must_divert()
    }

    /// For a poll that [is healthy](Self::is_healthy). `scope` enters its bulkhead, until that is dropped.
    #[inline(always)]
    pub(crate) fn poll_healthy<'a, S, T>(
        &'a self,
        scope: impl FnOnce(&'a Arc<ThreadRecord>) -> S,
        cx: &Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let relay = Relay::new(Some(&self.thread), cx.waker());
        step(&self.thread);
        let _scope = scope(&self.thread);
        let polled = poll(&mut Context::from_waker(relay.waker()));
        if polled.is_pending() {
            relay.note_pending();
        }
        polled
    }

    #[inline]
    fn enter_scope(&self, permit: Option<Permit>) -> Option<Diverted> {
        let has_worker = self.has_worker();
        if has_worker && permit.is_none() && !self.thread.is_away() && !self.must_divert() {
            return None;
        }
        self.enter_unhealthy_scope(has_worker, permit)
    }

    #[cold]
    fn enter_unhealthy_scope(&self, has_worker: bool, permit: Option<Permit>) -> Option<Diverted> {
        let (rescue, thread) = (&self.shared.rescue, &self.thread);
        let mut diverted = None;
        if has_worker {
            rescue.end(thread);
            if permit.is_none() && !self.must_divert() {
                return None;
            }
            // If tokio's pool has no room, the poll stays on the worker, and the spares guard it.
            diverted = Some(Diverted::new(&self.guard)?);
            rescue.counters.diverted_runs.fetch_add(1, Relaxed);
            self.lose_worker();
        }
        let work = self.guard.describe(&self.shared, thread);
        // Inside our `block_in_place` the future's own cannot be seen, and would keep its bulkhead marked
        // for good. So one that makes such calls gets another try on the workers.
        if let Some(bulkhead) = &work.bulkhead
            && bulkhead
                .health
                .announced_at
                .lock()
                .take_if(|at| at.elapsed() >= STANDSTILL)
                .is_some()
        {
            bulkhead.health.forget_scores();
        }
        // A thread that had no worker to begin with may block.
        let is_announced = !has_worker && !thread.is_away();
        let reason = if is_announced { Reason::Announced } else { Reason::Diverted };
        rescue.begin(thread, work, reason, permit);
        diverted
    }

    /// Whether no bulkhead may risk this worker: half of the spares stand in, or it is the last spare. The second
    /// needs no watchdog, so it holds however many polls hang at the same moment.
    #[inline(always)]
    fn must_divert(&self) -> bool {
        self.guard.is_short.load(Relaxed)
            || self.guard.last_spare.load(Relaxed) == self.thread.tokio.worker.load(Relaxed)
    }

    /// False too if nothing is watched. Also sets the tripwire.
    #[inline(always)]
    pub(super) fn runs_worker(&self) -> bool {
        if is_on_worker() {
            return true;
        }
        match self.guard.size.is_multi_thread {
            true => self.guard.size.mode != Mode::Off && self.set_tripwire(),
            false => self.thread.tokio.worker.load(Relaxed) != 0,
        }
    }

    /// Also shows the watchdog that the thread has moved on.
    #[inline]
    fn has_worker(&self) -> bool {
        let has_worker = self.runs_worker();
        if has_worker {
            step(&self.thread);
        }
        has_worker
    }

    /// The thread may be inside another tokio runtime, which a closure has started.
    fn is_in_own_tokio(&self) -> bool {
        let own = self.guard.tokio.get().map(tokio::runtime::Handle::id);
        tokio::runtime::Handle::try_current().is_ok_and(|it| Some(it.id()) == own)
    }

    #[cold]
    fn set_tripwire(&self) -> bool {
        if !self.is_in_own_tokio() {
            return false;
        }
        WIRE.set(Wire::Setting);
        let _ =
            TRIPWIRE.with(|it| pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(it)));
        if WIRE.get() == Wire::Setting {
            WIRE.set(Wire::Set);
            self.check_in(true);
            if MAY_HAVE_PASSED.take() {
                self.guard.send_scout();
            }
        }
        is_on_worker()
    }

    /// For a worker that has just polled tokio's driver, which leaves the last task that it woke in the LIFO
    /// slot. A task from another thread may pass that one, and then hang. So if there is such a task, the
    /// next scope begins by spawning one that empties the slot.
    pub(super) fn note_driver_poll(&self) {
        let metrics = self.guard.metrics.get().filter(|_| self.guard.can_rescue());
        let has_both = |it: &RuntimeMetrics| {
            let remote = it.global_queue_depth();
            remote > 0 && it.num_alive_tasks() > remote
        };
        MAY_HAVE_PASSED.set(metrics.is_some_and(has_both));
    }

    /// For a thread whose worker is about to go to another.
    fn lose_worker(&self) {
        WIRE.set(Wire::Tripped);
        self.check_out(Holder::Unknown(Instant::now()));
        // `block_in_place` goes on to empty the LIFO slot.
        relay::release_own(&self.thread);
    }

    /// Ends the run of the scope that was left. Without a worker, that of the outer scope begins.
    #[cold]
    fn come_back(&self) {
        let (rescue, thread) = (&self.shared.rescue, &self.thread);
        if self.has_worker() || thread.scope() == BulkheadId::NONE {
            rescue.end(thread);
        } else {
            rescue.begin(thread, self.guard.describe(&self.shared, thread), Reason::Diverted, None);
        }
    }

    /// The future that is being polled has called `block_in_place`.
    fn announce(&self) {
        self.lose_worker();
        WIRE.set(Wire::Announced);
        let work = self.guard.describe(&self.shared, &self.thread);
        if let Some(bulkhead) = &work.bulkhead {
            *bulkhead.health.announced_at.lock() = Some(Instant::now());
        }
        self.shared.rescue.begin(&self.thread, work, Reason::Announced, None);
    }
}

impl Wake for Tripwire {
    fn wake(self: Arc<Self>) {
        if WIRE.replace(Wire::Tripped) == Wire::Set {
            with_local(|local| {
                relay::forget_pending(&local.thread);
                if local.thread.scope() != BulkheadId::NONE {
                    local.announce();
                } else {
                    local.note_driver_poll();
                }
            });
        }
    }
}

impl Diverted {
    /// `None` if the worker might be left in the pool's queue, behind closures, or tokio is shutting down.
    fn new(guard: &Arc<Guard>) -> Option<Self> {
        let size = guard.size;
        let has_room = guard.threads.lock().len() < guard.most_threads();
        if !guard.can_rescue() || !has_room {
            return None;
        }
        let (before, diverted) = (guard.diverted.fetch_add(1, SeqCst), Self(guard.clone()));
        (before < size.most_diverted && !guard.is_retired.load(SeqCst)).then_some(diverted)
    }

    /// `block_in_place` leaves tokio's context, and turns its budget off. `block_on` brings both back,
    /// so that the future behaves as it would on a worker.
    fn run(self, code: &mut dyn FnMut()) {
        tokio::task::block_in_place(|| {
            // Starting a thread may have slept, which is not the future's doing.
            crate::sync::start_noting_sleep();
            self.0.tokio().block_on(poll_fn(|_| poll_diverted(code)));
        });
    }
}

/// Stacks tell our `block_in_place` from the program's by this frame.
#[inline(never)]
fn poll_diverted(code: &mut dyn FnMut()) -> Poll<()> {
    code();
    std::hint::black_box(Poll::Ready(()))
}

impl Drop for Diverted {
    fn drop(&mut self) {
        self.0.diverted.fetch_sub(1, Relaxed);
    }
}
