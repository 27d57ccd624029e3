//! A task: how it is made, where it goes when woken, and what surrounds each of its runs.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_task::{ScheduleInfo, WithInfo};

use super::budget;
use super::context::{self, Post};
use super::habit::{self, Habit, Site};
use super::registry::Origin;
use super::shared::Shared;
use super::worker::Job;
use crate::join::{Joinable, Promise};

pub(super) type Runnable = async_task::Runnable<Arc<Shared>>;

thread_local! {
    /// Left by a task that declined to run on a worker, for `schedule` to find straight after.
    static LEAVING: Cell<Option<Arc<Site>>> = const { Cell::new(None) };
}

/// Starts a task, and returns its waker. After shutdown the future is cancelled instead.
pub(super) fn spawn<F>(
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
    worker.push(Job::Run(runnable));
    shared.share_backlog(worker);
    Some(waker)
}

/// Queues a woken task on the waking thread's worker, whose caches hold what it was woken for.
#[inline]
fn schedule(runnable: Runnable, info: ScheduleInfo) {
    if info.woken_while_running
        && let Some(site) = LEAVING.take()
    {
        return habit::divert(site, runnable);
    }
    context::with_post(|post| match post {
        Some(post) if Arc::ptr_eq(&post.shared, runnable.metadata()) => {
            let (queue, shared) = (&post.worker.queue, &*post.shared);
            if info.woken_while_running {
                // Poll before it runs again, or a task that always yields would hold up events.
                post.turn.set(post.turn.get().min(queue.len()));
            }
            post.worker.push(Job::Run(runnable));
            if info.woken_while_running || context::current_task(shared).is_some() {
                shared.share_backlog(&post.worker);
            }
        }
        _ => schedule_from_outside(runnable),
    });
}

pub(super) fn schedule_from_outside(runnable: Runnable) {
    let shared = runnable.metadata().clone();
    let worker = context::worker_in(&shared);
    worker.push(Job::Run(runnable));
    shared.share_backlog(worker);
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

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let (ticket, future) = (this.ticket, this.future);
        context::with_post(|post| {
            if post.is_some() && ticket.leaves_worker() {
                LEAVING.set(Some(ticket.site.clone()));
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            ticket.run(post, |cancelled| {
                if !cancelled {
                    return future.poll(cx);
                }
                future.cancel();
                Poll::Ready(())
            })
        })
    }
}

impl Ticket {
    #[inline]
    fn leaves_worker(&self) -> bool {
        (self.habit.is_marked() || self.site.is_marked()) && habit::may_divert(&self.shared)
    }

    #[inline]
    fn run(&mut self, post: Option<&Post>, code: impl FnOnce(bool) -> Poll<()>) -> Poll<()> {
        budget::renew();
        let (key, shared) = (self.key, &*self.shared);
        let code = || context::in_task(key, shared, || code(shared.tasks.is_closed()));
        let (poll, blocked) = match post {
            // If this run blocks, the site hears of it then, not only if the run ever ends.
            Some(post) => post.watched(key, code),
            None => habit::measured(&self.site, code),
        };
        self.habit = self.habit.after(blocked);
        if !blocked {
            self.site.note(false);
        }
        poll
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.shared.tasks.remove(self.key);
    }
}
