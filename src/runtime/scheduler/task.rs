//! A task: how it is made, and where it goes when woken.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_task::{ScheduleInfo, WithInfo};

use super::budget;
use super::holder::WorkerContext;
use super::home::Home;
use super::registry::Origin;
use super::worker::Job;
use crate::join::{Joinable, Promise};
use crate::runtime::bulkhead::score::History;
use crate::runtime::context;
use crate::runtime::rescue::divert::{self, Claim, Member};
use crate::runtime::shared::Shared;

pub(crate) type Runnable = async_task::Runnable<Arc<Home>>;

/// How a task begins.
pub(crate) struct Start<'a> {
    pub(crate) origin: Origin<'a>,
    pub(crate) history: History,
    /// A thread that it has been given already, and on which it first runs.
    pub(crate) claim: Option<Claim>,
}

impl<'a> From<Origin<'a>> for Start<'a> {
    #[inline]
    fn from(origin: Origin<'a>) -> Self {
        let history = History::new().with_socket(matches!(origin, Origin::Connection(..)));
        Self { origin, history, claim: None }
    }
}

/// Starts a task, and returns its waker. After shutdown the future is cancelled instead.
///
/// `standing` is asked before the task waits for a thread, and at each wake-up while it does.
#[inline]
pub(crate) fn spawn<F>(
    shared: &Arc<Shared>,
    Start { origin, history, claim }: Start<'_>,
    future: F,
    promise: Promise<F::Output>,
    standing: impl Fn(Pin<&mut F>, Option<&mut Context<'_>>) -> Standing + Send + 'static,
) -> Option<Waker>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    let body = Work { future: Joinable::new(future, promise), standing };
    let (worker, has_thread) = (context::worker_in(shared), claim.is_some());
    let make = |key, home, bulkhead| {
        let member = Member::new(key, bulkhead, history, claim);
        let builder = async_task::Builder::new().metadata(home);
        let (runnable, task) = builder.spawn(|_| Task { body, member }, WithInfo(schedule));
        task.detach();
        let waker = runnable.waker();
        (runnable, waker)
    };
    let runnable = shared.tasks.insert(worker.index, shared, origin, make).ok()?;
    let waker = runnable.waker();
    if has_thread {
        divert::divert(runnable);
    } else {
        worker.submit(Job::Run(runnable));
        shared.share_backlog(worker);
    }
    Some(waker)
}

/// Queues a woken task on the waking thread's worker, whose caches hold what it was woken for.
#[inline]
fn schedule(runnable: Runnable, info: ScheduleInfo) {
    match context::local().filter(|local| Arc::ptr_eq(&local.shared, &runnable.metadata().shared)) {
        Some(local) if local.polling.get() => local.woken.borrow_mut().push(runnable),
        Some(local) => schedule_from_run(&local, runnable, info.woken_while_running),
        None => schedule_from_outside(runnable),
    }
}

#[inline(never)]
fn schedule_from_run(local: &WorkerContext, runnable: Runnable, yielded: bool) {
    if yielded {
        if divert::is_leaving() {
            return divert::divert(runnable);
        }
        // Poll before it runs again, or a task that always yields would hold up events.
        local.jobs_left.set(local.jobs_left.get().min(local.worker.queue.len()));
    }
    local.worker.submit(Job::Run(runnable));
    if yielded || context::current_task(&local.shared).is_some() {
        local.shared.share_backlog(&local.worker);
    }
}

#[inline(never)]
fn schedule_from_outside(runnable: Runnable) {
    let home = runnable.metadata().clone();
    let worker = context::worker_in(&home.shared);
    worker.submit(Job::Run(runnable));
    home.shared.share_backlog(worker);
}

pin_project_lite::pin_project! {
    struct Task<B> {
        #[pin]
        body: B,
        member: Member,
    }
}

impl<B: Body> Future for Task<B> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        this.member.poll(this.body, cx)
    }
}

/// What a task can tell of itself without being run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Unknown,
    /// It was aborted, or its peer has gone. It is dropped, and not polled again.
    Unwanted,
    /// A connection whose handler waits for input.
    BetweenMessages,
    /// A connection whose handler waits for something else.
    Paused,
}

/// A task's future, as the runtime needs it. None of these panics.
pub(crate) trait Body {
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()>;

    /// Drops the future.
    fn cancel(self: Pin<&mut Self>);

    /// `waiting` is given once the task has to wait, to be woken if that changes. It runs no user code.
    fn standing(self: Pin<&mut Self>, waiting: Option<&mut Context<'_>>) -> Standing;
}

pin_project_lite::pin_project! {
    struct Work<F: Future, G> {
        #[pin]
        future: Joinable<F>,
        standing: G,
    }
}

impl<F: Future, G: Fn(Pin<&mut F>, Option<&mut Context<'_>>) -> Standing> Body for Work<F, G> {
    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.project().future.poll(cx)
    }

    fn cancel(self: Pin<&mut Self>) {
        self.project().future.cancel();
    }

    fn standing(self: Pin<&mut Self>, waiting: Option<&mut Context<'_>>) -> Standing {
        let this = self.project();
        this.future
            .unless_aborted()
            .map_or(Standing::Unwanted, |future| (this.standing)(future, waiting))
    }
}

/// One run of a task, wherever it takes place.
#[inline(always)]
pub(crate) fn run_body(
    key: u32,
    shared: &Shared,
    body: Pin<&mut (impl Body + ?Sized)>,
    cx: &mut Context<'_>,
    cancel: bool,
) -> Poll<()> {
    context::in_task(key, shared, cx.waker(), || {
        budget::renew();
        if !cancel && !shared.tasks.is_closed() {
            return body.poll(cx);
        }
        body.cancel();
        Poll::Ready(())
    })
}
