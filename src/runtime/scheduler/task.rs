//! A task: how it is made, and where it goes when woken.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_task::{ScheduleInfo, WithInfo};

use super::holder::WorkerContext;
use super::home::Home;
use super::registry::Origin;
use super::worker::Job;
use super::{budget, spill};
use crate::join::{Joinable, Promise};
use crate::runtime::activity::Activity;
use crate::runtime::bulkhead::admission::{Applicant, Permit};
use crate::runtime::bulkhead::entrance::{Decision, Entrance, Place};
use crate::runtime::context;
use crate::runtime::rescue::away::Reason;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::shared::Shared;
use crate::sync::atomic::Ordering::Relaxed;

pub(crate) type Runnable = async_task::Runnable<Arc<Home>>;

/// Starts a task, and returns its waker. After shutdown the future is cancelled instead.
///
/// `standing` is asked before the task waits for a thread, and at each wake-up while it does.
#[inline]
pub(crate) fn spawn<F>(
    shared: &Arc<Shared>,
    origin: Origin<'_>,
    future: F,
    promise: Promise<F::Output>,
    standing: impl Fn(Pin<&mut F>, Option<&mut Context<'_>>) -> Standing + Send + 'static,
) -> Option<Waker>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    let body = Work { future: Joinable::new(future, promise), standing };
    let worker = context::worker_in(shared);
    let is_connection = matches!(origin, Origin::Connection(..));
    let make = |key, home, bulkhead| {
        let member = Member { key, bulkhead, entrance: Entrance::default(), is_unwanted: false };
        let builder = async_task::Builder::new().metadata(home);
        let (runnable, task) = builder.spawn(|_| Task { body, member }, WithInfo(schedule));
        task.detach();
        let waker = runnable.waker();
        (runnable, waker)
    };
    let runnable = shared.tasks.insert(worker.index, shared, origin, make).ok()?;
    let waker = runnable.waker();
    if is_connection {
        // Its client has waited its turn once already, as the accept loop did.
        worker.submit_first(Job::Run(runnable));
    } else {
        worker.submit(Job::Run(runnable));
    }
    shared.share_backlog(worker);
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
        if local.leaving.take() == Some(local.run()) {
            return spill::run_on_spare(runnable);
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
    // A worker would only send it on to a spare, and keep other work waiting meanwhile (`route-sleeps`).
    if ThreadRecord::with(|thread| thread.is_some_and(|it| it.is_passing_on.load(Relaxed))) {
        return spill::run_on_spare(runnable);
    }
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
    /// A connection whose handler waits for input. Its next message is new work.
    BetweenMessages,
}

/// A task's future, as the runtime needs it. None of these panics.
trait Body {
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

/// A task's place in the registry and in its bulkhead.
struct Member {
    key: u32,
    bulkhead: Arc<Home>,
    entrance: Entrance,
    /// It is to be dropped, and not polled again.
    is_unwanted: bool,
}

impl Member {
    /// Runs the task, unless it must wait at its bulkhead's entrance.
    #[inline(always)]
    fn poll(&mut self, body: Pin<&mut impl Body>, cx: &mut Context<'_>) -> Poll<()> {
        match context::local() {
            Some(local) if self.entrance.pass(&self.bulkhead) => self.run(&local, body, cx).0,
            local => self.poll_unhealthy(local.as_deref(), body, cx),
        }
    }

    /// Also says whether the run went away.
    #[inline(always)]
    fn run(
        &mut self,
        local: &WorkerContext,
        body: Pin<&mut (impl Body + ?Sized)>,
        cx: &mut Context<'_>,
    ) -> (Poll<()>, bool) {
        let (shared, key, cancel) = (&*local.shared, self.key, self.is_unwanted);
        let (poll, went_away) = local.watched(key, || run_body(key, shared, body, cx, cancel));
        if context::take_move() || poll.is_ready() {
            self.end_or_move(shared, poll);
        }
        (poll, went_away)
    }

    /// A run on a thread that has no worker, which the watchdog only sweeps.
    fn run_diverted(
        &mut self,
        shared: &Arc<Shared>,
        body: Pin<&mut (dyn Body + '_)>,
        cx: &mut Context<'_>,
        permit: Option<Permit>,
    ) -> Poll<()> {
        let (thread, key, cancel) = (ThreadRecord::current(), self.key, self.is_unwanted);
        thread.runtime.store(shared.rescue.id(), Relaxed);
        shared.rescue.counters.diverted_runs.fetch_add(permit.is_some().into(), Relaxed);
        shared.rescue.begin(&thread, shared.describe(key, &thread), Reason::Diverted, permit);
        let run = || run_body(key, shared, body, cx, cancel);
        let poll = match &shared.strict {
            Some(strict) => {
                let (shared, thread) = (shared.clone(), thread.clone());
                strict.watch(move || shared.rescue.name_of(&thread), run)
            }
            None => run(),
        };
        self.entrance.note_poll(&self.bulkhead.bulkhead, poll.is_pending());
        shared.rescue.end(&thread);
        if context::take_move() || poll.is_ready() {
            self.end_or_move(shared, poll);
        }
        poll
    }

    #[inline(never)]
    fn end_or_move(&mut self, shared: &Shared, poll: Poll<()>) {
        match poll {
            Poll::Ready(()) => shared.tasks.remove(self.key),
            Poll::Pending => self.bulkhead = shared.tasks.complete_move(self.key),
        }
    }

    /// The future's type is erased from here on, so that the rarer kinds of run are compiled once.
    #[inline(never)]
    fn poll_unhealthy(
        &mut self,
        local: Option<&WorkerContext>,
        mut body: Pin<&mut (dyn Body + '_)>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let home = self.bulkhead.clone();
        let place = if local.is_some() { Place::Worker } else { Place::Spare };
        let mut decision = Decision::Run;
        if home.shared.tasks.is_closed() {
            self.give_up();
        } else {
            decision = self.ask(body.as_mut(), place, cx.waker());
        }
        // Only a task that has to wait pays for watching its peer.
        if matches!(decision, Decision::Wait)
            && !self.is_unwanted
            && (body.as_mut().standing(Some(cx)) == Standing::Unwanted
                || home.shared.tasks.is_cut(self.key))
        {
            self.give_up();
            decision = self.ask(body.as_mut(), place, cx.waker());
        }
        match (decision, local) {
            (Decision::Wait, _) => Poll::Pending,
            (Decision::Run, Some(local)) => {
                let (poll, went_away) = self.run(local, body, cx);
                if !went_away {
                    home.health.note(Activity::Clean);
                }
                poll
            }
            (Decision::Move, Some(local)) => {
                local.move_task(cx.waker());
                Poll::Pending
            }
            (Decision::Run, None) => self.run_diverted(&home.shared, body, cx, None),
            (Decision::Divert(permit), None) => {
                self.run_diverted(&home.shared, body, cx, Some(permit))
            }
            _ => unreachable!("a task is never refused, and moves only from a worker"),
        }
    }

    fn ask(&mut self, body: Pin<&mut (dyn Body + '_)>, place: Place, waker: &Waker) -> Decision {
        match body.standing(None) {
            _ if self.is_unwanted => {}
            Standing::Unwanted => self.give_up(),
            Standing::BetweenMessages if !self.entrance.is_waiting() => {
                self.entrance.has_begun = false
            }
            Standing::BetweenMessages | Standing::Unknown => {}
        }
        // A connection that has taken a label still holds one of its server's sockets.
        let home = self.bulkhead.shared.tasks.home(self.key);
        let socket_of = home.and_then(|home| home.socket_owner());
        let applicant = Applicant { socket_of, ..Applicant::default() };
        self.entrance.decide(&self.bulkhead.bulkhead, applicant, place, waker)
    }

    /// Its destructors may release what others wait for, so they count as work that has begun.
    fn give_up(&mut self) {
        self.is_unwanted = true;
        self.entrance.stop_waiting();
        self.entrance.has_begun = true;
    }
}

#[inline(always)]
fn run_body(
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
