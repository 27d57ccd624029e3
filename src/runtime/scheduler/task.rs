//! A task: how it is made, where it goes when woken, and what surrounds each of its runs.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_task::{ScheduleInfo, WithInfo};

use super::budget;
use super::registry::Origin;
use super::worker::{Job, Worker};
use crate::join::{Joinable, Promise};
use crate::runtime::context::{self, WorkerContext};
use crate::runtime::rescue::habit::{self, Habit, Site};
use crate::runtime::shared::Shared;
use crate::runtime::{Handle, rescue::lanes};

pub(crate) type Runnable = async_task::Runnable<Arc<Shared>>;

thread_local! {
    /// Left by a task that declined to run on a worker, for `schedule` to find straight after.
    static LEAVING: Cell<Option<Arc<Site>>> = const { Cell::new(None) };
}

/// Starts a task, and returns its waker. After shutdown the future is cancelled instead.
pub(crate) fn spawn<F>(
    shared: &Arc<Shared>,
    origin: Origin<'_>,
    future: F,
    promise: Promise<F::Output>,
) -> Option<Waker>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    let future = Joinable::new(future, promise);
    let worker = context::worker_in(shared);
    let make = |key, site| {
        let ticket = Ticket { shared: shared.clone(), site, key, habit: Habit::default() };
        let builder = async_task::Builder::new().metadata(shared.clone());
        let (runnable, task) = builder.spawn(|_| Task { future, ticket }, WithInfo(schedule));
        task.detach();
        let waker = runnable.waker();
        (runnable, waker)
    };
    let runnable = shared.tasks.insert(worker.index, origin, make).ok()?;
    let waker = runnable.waker();
    push(worker, runnable);
    shared.share_backlog(worker);
    Some(waker)
}

/// Queues a woken task on the waking thread's worker, whose caches hold what it was woken for.
#[inline]
fn schedule(runnable: Runnable, info: ScheduleInfo) {
    match context::local().filter(|local| Arc::ptr_eq(&local.shared, runnable.metadata())) {
        Some(local) if local.polling.get() => local.woken.borrow_mut().push(runnable),
        Some(local) => schedule_from_run(&local, runnable, info.woken_while_running),
        None => schedule_from_outside(runnable),
    }
}

#[inline(never)]
fn schedule_from_run(local: &WorkerContext, runnable: Runnable, yielded: bool) {
    if yielded {
        if let Some(site) = LEAVING.take() {
            return lanes::divert(&site, runnable);
        }
        // Poll before it runs again, or a task that always yields would hold up events.
        local.jobs_left.set(local.jobs_left.get().min(local.worker.queue.len()));
    }
    push(&local.worker, runnable);
    if yielded || context::current_task(&local.shared).is_some() {
        local.shared.share_backlog(&local.worker);
    }
}

#[inline(never)]
pub(crate) fn schedule_from_outside(runnable: Runnable) {
    let shared = runnable.metadata().clone();
    let worker = context::worker_in(&shared);
    push(worker, runnable);
    shared.share_backlog(worker);
}

#[inline]
fn push(worker: &Worker, runnable: Runnable) {
    match worker.queue.push(Job::Run(runnable)) {
        Ok(()) => drop(worker.unpark()),
        Err(Job::Run(runnable)) => cancel_late(runnable),
        Err(Job::Wake(_)) => unreachable!("the same job comes back"),
    }
}

/// Drops a task that missed its runtime's shutdown. Not here: its waker's caller may hold a lock.
#[cold]
fn cancel_late(runnable: Runnable) {
    let runtime = Handle { shared: runnable.metadata().clone() };
    let _ = runtime.start_thread(move || drop(runnable));
}

pin_project_lite::pin_project! {
    struct Task<F: Future> {
        #[pin]
        future: Joinable<F>,
        ticket: Ticket,
    }
}

/// A task's entry in the registry, which it gives up after its future has been dropped.
struct Ticket {
    shared: Arc<Shared>,
    site: Arc<Site>,
    key: u32,
    habit: Habit,
}

impl<F: Future> Future for Task<F> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let (this, local) = (self.project(), context::local());
        let ticket = this.ticket;
        match local {
            Some(local) if ticket.habit.is_clean() && ticket.site.habit().is_clean() => {
                let poll = || poll_body(ticket.key, &local.shared, this.future, cx);
                let (poll, blocked) = local.watched(ticket.key, poll);
                if blocked {
                    ticket.habit = ticket.habit.after(true);
                }
                poll
            }
            local => ticket.run_scored(local.as_deref(), this.future, cx),
        }
    }
}

/// A task's future, whose type the rarer kinds of run erase, so that they are compiled only once.
trait Body: Future<Output = ()> {
    fn cancel(self: Pin<&mut Self>);
}

impl<F: Future> Body for Joinable<F> {
    fn cancel(self: Pin<&mut Self>) {
        Joinable::cancel(self);
    }
}

impl Ticket {
    /// A run of a task that has blocked of late, or whose site has.
    fn run_scored(
        &mut self,
        local: Option<&WorkerContext>,
        body: Pin<&mut (dyn Body + '_)>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let (key, shared, waker) = (self.key, &*self.shared, cx.waker());
        if (self.habit.is_marked() || self.site.habit().is_marked())
            && local.is_some()
            && lanes::are_open(shared)
        {
            LEAVING.set(Some(self.site.clone()));
            waker.wake_by_ref();
            return Poll::Pending;
        }
        let (poll, blocked) = match local {
            // If this run blocks, the site hears of it then, not only if the run ever ends.
            Some(local) => local.watched(key, || poll_body(key, shared, body, cx)),
            None => run_diverted(key, shared, &self.site, body, cx),
        };
        self.habit = self.habit.after(blocked);
        if !blocked {
            self.site.note(false);
        }
        poll
    }
}

#[inline(never)]
fn run_diverted(
    key: u32,
    shared: &Shared,
    site: &Site,
    body: Pin<&mut (dyn Body + '_)>,
    cx: &mut Context<'_>,
) -> (Poll<()>, bool) {
    let (poll, blocked) = habit::measured(site, || poll_body(key, shared, body, cx));
    if let Some(duration) = blocked {
        shared.counters.culprits.add(
            shared.tasks.describe(key).map(|it| it.0).as_ref(),
            1,
            duration,
        );
    }
    (poll, blocked.is_some())
}

#[inline(always)]
fn poll_body(
    key: u32,
    shared: &Shared,
    body: Pin<&mut (impl Body + ?Sized)>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    context::in_task(key, shared, cx.waker(), || {
        budget::renew();
        if !shared.tasks.is_closed() {
            return body.poll(cx);
        }
        body.cancel();
        Poll::Ready(())
    })
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.shared.tasks.remove(self.key);
    }
}
