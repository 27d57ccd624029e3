//! A future that belongs to another bulkhead than the task which polls it, such as an HTTP request.
//!
//! It always stays in its task, so it keeps its task-locals, its stack and its borrows. While its
//! bulkhead is healthy that costs a few stores. While that is marked, the whole task moves to a spare
//! thread, or else the worker does.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::activity::Activity;
use super::bulkhead::admission::{Applicant, Permit};
use super::bulkhead::entrance::{Decision, Entrance, Place};
use super::bulkhead::{Bulkhead, BulkheadId};
use super::context::{self, WorkerContext};
#[cfg(feature = "tokio")]
use super::guard;
use super::rescue::thread::ThreadRecord;
use super::scheduler::spill::divert_rest_of_run;

/// What such a future keeps between polls.
#[derive(Default)]
pub(crate) struct Isolation {
    entrance: Entrance,
    /// It has asked for its task to be moved to a spare thread, for its next poll.
    has_moved_task: bool,
    /// It has called `set_label`, which must not outlast it in a task that goes on.
    is_labelled: bool,
}

/// Its bulkhead's queue was full.
pub(crate) struct QueueFull;

impl Isolation {
    /// For the later part of work that has begun, such as a response's body.
    #[inline]
    pub(crate) fn begun() -> Self {
        let mut isolation = Self::default();
        isolation.entrance.has_begun = true;
        isolation
    }

    /// Calls `poll` as work of `bulkhead`, unless that must wait.
    #[inline(always)]
    pub(crate) fn poll<T>(
        &mut self,
        bulkhead: &Arc<Bulkhead>,
        applicant: Applicant,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, QueueFull>> {
        let Self { entrance, has_moved_task, is_labelled } = self;
        let _span = ThreadRecord::note_span();
        #[cfg(feature = "tokio")]
        if let Some(local) =
            guard::local().filter(|it| it.serves(bulkhead) && it.is_healthy(bulkhead))
            && entrance.pass(bulkhead)
        {
            return local
                .poll_healthy(|thread| Scope::enter(Some(thread), bulkhead), cx, poll)
                .map(Ok);
        }
        ThreadRecord::with(|thread| {
            let thread = thread.filter(|thread| thread.serves(bulkhead));
            #[cfg(feature = "tokio")]
            let is_on_tokio = thread.is_some_and(|thread| is_tokios(thread));
            #[cfg(feature = "tokio")]
            let relay = guard::Relay::new(thread.filter(|_| is_on_tokio), cx.waker());
            #[cfg(feature = "tokio")]
            let cx = &mut Context::from_waker(relay.waker());
            let scope = Scope::enter(thread, bulkhead);
            let mut permit = None;
            if !entrance.pass(bulkhead) {
                // A diverted poll has a budget of its own, so a loop of them must spend the task's.
                #[cfg(feature = "tokio")]
                if is_on_tokio {
                    let Poll::Ready(budget) = tokio::task::coop::poll_proceed(cx) else {
                        relay.note_pending();
                        return Poll::Pending;
                    };
                    budget.made_progress();
                }
                // If a move did not work, the future is under an executor of its task's own.
                let may_move = !std::mem::take(has_moved_task);
                let worker = own_worker(thread).filter(|_| may_move);
                // A request that waits in another bulkhead still keeps its socket open.
                let socket_of = applicant
                    .socket_of
                    .or(scope.outer_route.filter(|_| bulkhead.socket_owner().is_none()));
                let applicant = Applicant { socket_of, ..applicant };
                let place = if worker.is_some() { Place::Worker } else { place_off_worker(thread) };
                match entrance.decide(bulkhead, applicant, place, cx.waker()) {
                    Decision::Move => {
                        worker.expect("it can move").move_task(cx.waker());
                        *has_moved_task = true;
                        return Poll::Pending;
                    }
                    Decision::Run => {}
                    Decision::Divert(granted) => permit = Some(granted),
                    Decision::Wait => return Poll::Pending,
                    Decision::Refuse => return Poll::Ready(Err(QueueFull)),
                }
            }
            let polled = scope.run(bulkhead, permit, || {
                let polled = poll(cx);
                entrance.note_poll(bulkhead, polled.is_pending());
                polled
            });
            #[cfg(feature = "tokio")]
            if polled.is_pending() {
                relay.note_pending();
            }
            *is_labelled |= context::take_scoped_label();
            polled.map(Ok)
        })
    }

    /// Runs the destructors of a future that has not ended. They may block like the rest of it, and
    /// cannot wait.
    pub(crate) fn cancel(&mut self, bulkhead: &Arc<Bulkhead>, drop_future: impl FnOnce()) {
        self.entrance.stop_waiting();
        let is_marked = self.entrance.has_begun && bulkhead.health.get().is_marked();
        ThreadRecord::with(|thread| {
            let thread = thread.filter(|it| it.serves(bulkhead) && !std::thread::panicking());
            let permit = thread.filter(|_| is_marked).map(|_| bulkhead.charge(None, true));
            Scope::enter(thread, bulkhead).run(bulkhead, permit, drop_future);
        });
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.entrance.is_waiting()
    }

    #[inline]
    pub(crate) fn has_begun(&self) -> bool {
        self.entrance.has_begun
    }

    /// Whether it waits at the entrance, and so has done nothing yet.
    #[cfg(feature = "axum")]
    #[inline]
    pub(crate) fn is_at_entrance(&self) -> bool {
        self.entrance.is_waiting() && !self.entrance.has_begun
    }
}

impl Drop for Isolation {
    #[inline]
    fn drop(&mut self) {
        if self.is_labelled {
            context::with_task_runtime(|shared| {
                Some(shared.tasks.set_label(context::current_task(shared)?, None))
            });
        }
    }
}

/// While this lives, a stall of its thread is charged to a bulkhead. A thread that polls no tasks of
/// that bulkhead's runtime has no worker to protect, and is left alone.
struct Scope<'a> {
    thread: Option<&'a Arc<ThreadRecord>>,
    outer: BulkheadId,
    outer_route: Option<BulkheadId>,
}

impl<'a> Scope<'a> {
    #[inline(always)]
    fn enter(thread: Option<&'a Arc<ThreadRecord>>, bulkhead: &Bulkhead) -> Self {
        let Some(record) = thread else {
            return Self { thread, outer: BulkheadId::NONE, outer_route: None };
        };
        let (outer, outer_route) = (record.scope(), record.route());
        record.set_scope(bulkhead.id);
        record.set_route(bulkhead.socket_owner().or(outer_route));
        Self { thread, outer, outer_route }
    }

    /// With a `permit`, the run is diverted.
    #[inline(always)]
    fn run<R>(self, bulkhead: &Bulkhead, permit: Option<Permit>, code: impl FnOnce() -> R) -> R {
        let Some(thread) = self.thread else {
            drop(permit);
            return code();
        };
        #[cfg(feature = "tokio")]
        let result = match is_tokios(thread) {
            true => guard::run(permit, code),
            false => run_on_ours(thread, permit, code),
        };
        #[cfg(not(feature = "tokio"))]
        let result = run_on_ours(thread, permit, code);
        // A run that is away is scored when it ends.
        if !bulkhead.health.is_perfect() && !thread.is_away() {
            bulkhead.health.note(Activity::Clean);
        }
        result
    }
}

impl Drop for Scope<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(thread) = self.thread else { return };
        thread.set_scope(self.outer);
        thread.set_route(self.outer_route);
        #[cfg(feature = "tokio")]
        if is_tokios(thread) {
            return guard::leave_scope(thread);
        }
        // A run that is away is charged to the bulkhead that it is in, and so anew at each end of a scope.
        if thread.is_away() {
            divert_rest_of_run(None);
        }
    }
}

#[cfg(feature = "tokio")]
#[inline(always)]
fn is_tokios(thread: &ThreadRecord) -> bool {
    thread.tokio.is_attached.load(std::sync::atomic::Ordering::Relaxed)
}

#[inline(always)]
fn run_on_ours<R>(thread: &ThreadRecord, permit: Option<Permit>, code: impl FnOnce() -> R) -> R {
    if permit.is_some() || thread.is_away() {
        divert_rest_of_run(permit);
    }
    code()
}

/// Set if the thread holds one of our workers.
#[cold]
fn own_worker(thread: Option<&Arc<ThreadRecord>>) -> Option<Rc<WorkerContext>> {
    context::local().filter(|_| thread.is_some_and(|thread| !thread.is_away()))
}

fn place_off_worker(thread: Option<&Arc<ThreadRecord>>) -> Place {
    match thread {
        #[cfg(feature = "tokio")]
        Some(thread) if is_tokios(thread) => Place::Other,
        Some(thread) if thread.is_away() => Place::Spare,
        _ => Place::Other,
    }
}

/// The bulkhead for the requests of this name. `None` off a runtime's threads, or if there is no room
/// for another.
#[cfg(feature = "axum")]
pub(crate) fn route(name: (u64, &str), source: super::NameSource) -> Option<Arc<Bulkhead>> {
    context::with_runtime(|runtime| {
        let shared = &runtime.shared;
        let home = context::current_task(shared).and_then(|task| shared.tasks.home(task));
        #[cfg(feature = "tokio")]
        let home = home.or_else(|| Some(shared.guard.as_ref()?.bulkhead.clone()));
        let location = home.map_or(std::panic::Location::caller(), |home| home.location);
        shared.bulkheads.named(name, super::bulkhead::Kind::Requests, source, location)
    })?
}

/// Whether the caller is being polled in a bulkhead of this name.
#[cfg(feature = "axum")]
pub(crate) fn is_within(name: &str) -> bool {
    let scope = ThreadRecord::with(|thread| thread.map_or(BulkheadId::NONE, |it| it.scope()));
    let find = |runtime: &super::Handle| runtime.shared.bulkheads.get(scope);
    scope != BulkheadId::NONE
        && context::with_runtime(find).flatten().is_some_and(|it| it.name == name)
}
