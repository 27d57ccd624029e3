//! Where each run of a task takes place: on its worker, on a temporary thread, or not yet.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::away::Away;
use super::thread::WatchedThread;
use crate::runtime::Handle;
use crate::runtime::bulkhead::admission::Permit;
use crate::runtime::bulkhead::cancelling::Turn;
use crate::runtime::bulkhead::score::{HEAVY, History, LONG, Outcome, SHORTEST_BLOCK};
use crate::runtime::bulkhead::{Bulkhead, Kind};
use crate::runtime::context::{self, WorkerContext};
use crate::runtime::scheduler::home::Home;
use crate::runtime::scheduler::task::{Body, Runnable, Standing, run_body};
use crate::runtime::shared::Shared;
use crate::runtime::time::timer::Timer;
use crate::sync::atomic::Ordering::Relaxed;
use crate::{clock, sync};

thread_local! {
    /// Set by a task that declines to run on a worker, for its rescheduling to find straight after.
    static LEAVING: Cell<bool> = const { Cell::new(false) };
}

/// A task's standing in its bulkhead.
pub(crate) struct Member {
    bulkhead: Arc<Home>,
    /// While there is one, the bulkhead is not healthy.
    claim: Option<Box<Claim>>,
    history: History,
    pub(crate) key: u32,
}

/// A request for a thread, with the limit on its wait.
pub(crate) struct Claim {
    permit: Permit,
    timer: Option<Timer>,
    /// Its work is to be dropped, not run.
    given_up: bool,
    turn: Option<Turn>,
}

impl Claim {
    /// `None` if it is refused.
    pub(crate) fn new(
        shared: &Shared,
        bulkhead: &Arc<Bulkhead>,
        history: History,
        waker: &Waker,
    ) -> Option<Self> {
        let permit = shared.admission.request(bulkhead, history, waker)?;
        let mut claim = Self { permit, timer: None, given_up: false, turn: None };
        if bulkhead.kind == Kind::Requests && !claim.permit.is_granted() {
            let deadline = clock::deadline_in(bulkhead.limits.max_wait);
            claim.timer = Timer::set(deadline, Duration::ZERO, waker);
            claim.expire_if(claim.timer.is_none());
        }
        Some(claim)
    }

    /// True once it has its thread, and false if it has waited for too long.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<bool> {
        if !self.given_up && self.permit.poll(waker) {
            return Poll::Ready(true);
        }
        let expired = self.timer.as_mut().is_some_and(|timer| !timer.update(waker));
        self.expire_if(expired);
        if self.given_up { Poll::Ready(false) } else { Poll::Pending }
    }

    /// Whether its work may drop it and go on where it is, if the bulkhead has opened.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.given_up && !self.permit.is_granted()
    }

    fn expire_if(&mut self, expired: bool) {
        if expired && !std::mem::replace(&mut self.given_up, true) {
            self.permit.bulkhead().refused.fetch_add(1, Relaxed);
        }
    }
}

impl Member {
    #[inline]
    pub(crate) fn new(
        key: u32,
        bulkhead: Arc<Home>,
        history: History,
        claim: Option<Claim>,
    ) -> Self {
        Self { bulkhead, claim: claim.map(Box::new), history, key }
    }

    /// Runs the task, or arranges for it to run elsewhere or later.
    #[inline(always)]
    pub(crate) fn poll(&mut self, body: Pin<&mut impl Body>, cx: &mut Context<'_>) -> Poll<()> {
        match context::local() {
            Some(local) if self.history.is_clean() && self.bulkhead.is_healthy() => {
                self.run_on_worker(&local, body, cx, false).0
            }
            Some(local) => self.poll_unhealthy(&local, body, cx),
            None => self.run_diverted(body, cx),
        }
    }

    /// Also says whether the run was flagged. Whoever flagged it has scored it in its bulkhead.
    #[inline(always)]
    fn run_on_worker(
        &mut self,
        local: &WorkerContext,
        body: Pin<&mut (impl Body + ?Sized)>,
        cx: &mut Context<'_>,
        cancel: bool,
    ) -> (Poll<()>, bool) {
        let (shared, key) = (&*local.shared, self.key);
        let (poll, flagged) = local.watched(key, || run_body(key, shared, body, cx, cancel));
        // A request's stall is not its connection's.
        if let Some((outcome, _)) = flagged.filter(|&(_, charged)| charged == self.bulkhead.id) {
            self.history.note(outcome);
        }
        (self.after_run(|| &local.shared, poll), flagged.is_some())
    }

    #[inline(always)]
    fn after_run<'a>(&mut self, shared: impl FnOnce() -> &'a Shared, poll: Poll<()>) -> Poll<()> {
        self.history.count_run();
        if context::take_move() || poll.is_ready() {
            self.end_or_move(shared(), poll);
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
        local: &WorkerContext,
        mut body: Pin<&mut (dyn Body + '_)>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let shared = &*local.shared;
        let is_open = self.bulkhead.is_open()
            && !self.history.is_marked()
            && self.claim.as_deref().is_none_or(Claim::is_waiting);
        if is_open || !shared.spills_over() || shared.tasks.is_closed() {
            self.claim = None;
            let bulkhead = self.bulkhead.clone();
            let (poll, flagged) = self.run_on_worker(local, body, cx, false);
            if !flagged {
                self.history.note(Outcome::Clean);
                bulkhead.note(Outcome::Clean);
            }
            return poll;
        }

        let claim = self.claim.get_or_insert_with(|| {
            match body.as_mut().standing(None) {
                Standing::BetweenMessages => self.history.start_afresh(),
                Standing::Paused => self.history.carry_on(),
                Standing::Unknown | Standing::Unwanted => {}
            }
            if self.bulkhead.kind == Kind::Requests && !self.history.has_begun() {
                // Its count of runs has wrapped. A new request is admitted before it becomes a task.
                self.history.count_run();
            }
            let claim = Claim::new(shared, &self.bulkhead.bulkhead, self.history, cx.waker());
            Box::new(claim.expect("only a new request is refused"))
        });
        if claim.poll(cx.waker()).is_pending() {
            let is_unwanted = body.as_mut().standing(Some(cx)) == Standing::Unwanted;
            claim.given_up = is_unwanted || shared.tasks.is_cut(self.key);
        }
        if claim.given_up {
            let mut turn = claim.turn.take().unwrap_or_else(|| Turn::new(&self.bulkhead.bulkhead));
            if turn.poll(shared.workers.len() + 1, cx.waker()) {
                self.claim = None;
                return self.run_on_worker(local, body, cx, true).0;
            }
            claim.turn = Some(turn);
        }
        if self.claim.as_mut().is_some_and(|claim| claim.permit.poll(cx.waker())) {
            LEAVING.set(true);
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// A run on a temporary thread, which the watchdog only sweeps. So it measures itself.
    #[inline(never)]
    fn run_diverted(&mut self, body: Pin<&mut (dyn Body + '_)>, cx: &mut Context<'_>) -> Poll<()> {
        let runtime = Handle::current();
        let (shared, thread, key) = (&*runtime.shared, WatchedThread::current(), self.key);
        // It has no claim if it missed its runtime's shutdown, and is only here to be dropped.
        let (permit, cancel) = self.claim.take().map(|it| (it.permit, it.given_up)).unzip();
        let away = Away::new(&thread, thread.subject.sight(), key, permit, Instant::now());
        shared.away.insert(shared, &mut thread.lock_away(), away);

        let run = || run_body(key, shared, body, cx, cancel == Some(true));
        let (poll, slept) = sync::noting_sleep(|| match &shared.strict {
            Some(strict) => {
                let (shared, thread) = (runtime.shared.clone(), thread.clone());
                strict.watch(move || Some(shared.describe(key, &thread)?.0), run)
            }
            None => run(),
        });

        let mut away = shared.away.remove(&thread).expect("it was listed above");
        let age = away.age();
        let outcome = match (age >= HEAVY).then(|| away.cpu_used()).flatten() {
            Some(used) if used >= LONG => Outcome::Long,
            Some(used) if used >= HEAVY && (used >= age / 2 || !slept) => Outcome::Heavy,
            _ if age >= SHORTEST_BLOCK && slept => Outcome::Blocked,
            _ => Outcome::Clean,
        };
        if matches!(outcome, Outcome::Blocked | Outcome::Long) {
            away.count(shared, age);
        }
        away.note(outcome);
        away.end(shared);
        self.history.note(outcome);
        self.history.count_turn();
        self.after_run(|| shared, poll)
    }
}

/// Whether the task that has just yielded on this thread did so to be [diverted](divert).
#[inline]
pub(crate) fn is_leaving() -> bool {
    LEAVING.take()
}

/// Runs a task that has a permit on a temporary thread.
pub(crate) fn divert(runnable: Runnable) {
    let runtime = Handle { shared: runnable.metadata().shared.clone() };
    runtime.shared.counters.diverted_runs.fetch_add(1, Relaxed);
    let (spares, hold) = (runtime.shared.threads.spares.clone(), runtime.shared.hold_clock());
    let job = move || {
        runtime.within(|| _ = runnable.run());
        drop(hold);
    };
    // If the OS refuses a thread, the runtime asks again.
    let _ = spares.submit(Box::new(job));
}
