//! A future that belongs to another bulkhead than the task which polls it: an HTTP request.
//!
//! While its bulkhead is open it is polled in place, at the cost of two stores. Otherwise it waits for
//! a thread, and then goes on as a task of its own. Either way, the task that holds it is never
//! kept waiting, and can still time it out or drop it.

use std::cell::Cell;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::divert::Claim;
use super::thread::WatchedThread;
use crate::join::JoinHandle;
use crate::runtime::bulkhead::score::{History, Outcome};
use crate::runtime::bulkhead::table::Source;
use crate::runtime::bulkhead::{Bulkhead, BulkheadId, Kind};
use crate::runtime::scheduler::registry::{Move, Origin};
use crate::runtime::scheduler::task::Start;
use crate::runtime::{Handle, context};

thread_local! {
    static TRACE: Cell<Trace> = const { Cell::new(Trace::NOTHING) };
}

/// What the innermost [`Isolated`] tells whoever polled it, through any futures between the two.
#[derive(Clone, Copy)]
pub(crate) struct Trace {
    /// It has not begun, and waits for a thread.
    pub(crate) queued: bool,
    /// It has ended, in this bulkhead.
    pub(crate) ended_in: BulkheadId,
}

/// Why a future was dropped unfinished: its bulkhead's queue was full, or it waited for too long.
pub(crate) struct Overloaded {
    /// Its bulkhead holds its share of the process's descriptors.
    pub(crate) crowded: bool,
}

pub(crate) struct Isolated<F, B>
where
    F: Future<Output: Send + 'static> + Unpin + Send + 'static,
    B: AsRef<Arc<Bulkhead>>,
{
    bulkhead: B,
    history: History,
    /// `None` once it has ended, or left.
    future: Option<F>,
    elsewhere: Option<Box<(Handle, Elsewhere<F::Output>)>>,
    /// It has called `set_label`, which must not outlast it in a task that goes on.
    labelled: bool,
}

enum Elsewhere<T> {
    Queued(Claim),
    Spawned(JoinHandle<(T, Trace)>),
}

impl Trace {
    const NOTHING: Self = Self { queued: false, ended_in: BulkheadId(0) };

    /// Runs `poll`, and gives what it has left.
    #[inline(always)]
    pub(crate) fn of<R>(poll: impl FnOnce() -> R) -> (R, Self) {
        TRACE.set(Self::NOTHING);
        (poll(), TRACE.get())
    }

    #[inline]
    fn end(bulkhead: &Bulkhead) {
        if TRACE.get().ended_in == BulkheadId(0) {
            TRACE.set(Self { queued: false, ended_in: bulkhead.id });
        }
    }
}

impl<F, B> Isolated<F, B>
where
    F: Future<Output: Send + 'static> + Unpin + Send + 'static,
    B: AsRef<Arc<Bulkhead>>,
{
    #[inline]
    pub(crate) fn new(bulkhead: B, future: F, holds_socket: bool) -> Self {
        let (history, future) = (History::new().with_socket(holds_socket), Some(future));
        Self { bulkhead, history, future, elsewhere: None, labelled: false }
    }

    #[inline(always)]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<F::Output, Overloaded>> {
        WatchedThread::with(|thread| {
            let bulkhead = self.bulkhead.as_ref();
            let healthy = bulkhead.is_healthy();
            let is_open =
                thread.is_none_or(WatchedThread::takes_requests) && (healthy || bulkhead.is_open());
            let stays = match self.elsewhere {
                None => is_open || !diverts(),
                Some(_) => is_open && stop_waiting(&mut self.elsewhere),
            };
            if !stays {
                return self.poll_elsewhere(cx);
            }
            let future = &mut self.future;
            let mut run = || {
                let poll = Pin::new(future.as_mut().expect("it has not ended")).poll(cx);
                poll.map(|output| (*future = None, output).1)
            };
            let poll = match thread {
                Some(thread) => thread.within(bulkhead.id, run),
                None => run(),
            };
            if thread.is_some_and(WatchedThread::is_away) {
                self.history.note(Outcome::Blocked);
            } else if !healthy {
                self.history.note(Outcome::Clean);
                bulkhead.note(Outcome::Clean);
            }
            self.history.count_run();
            self.labelled |= context::take_scoped_label();
            poll.map(|output| (Trace::end(bulkhead), Ok(output)).1)
        })
    }

    #[cold]
    fn poll_elsewhere(&mut self, cx: &mut Context<'_>) -> Poll<Result<F::Output, Overloaded>> {
        let bulkhead = self.bulkhead.as_ref().clone();
        let (runtime, elsewhere) = match self.elsewhere.take() {
            Some(elsewhere) => (elsewhere.0, Some(elsewhere.1)),
            None => (Handle::current(), None),
        };
        let overloaded = || Overloaded { crowded: runtime.is_crowded(&bulkhead) };
        let ask = || Claim::new(&runtime.shared, &bulkhead, self.history, cx.waker());
        let mut task = match elsewhere.or_else(|| ask().map(Elsewhere::Queued)) {
            None => return Poll::Ready(Err(overloaded())),
            Some(Elsewhere::Spawned(task)) => task,
            Some(Elsewhere::Queued(mut claim)) => match claim.poll(cx.waker()) {
                Poll::Ready(true) => self.leave(&runtime, claim),
                Poll::Ready(false) => return Poll::Ready(Err(overloaded())),
                Poll::Pending => {
                    TRACE.set(Trace { queued: !self.history.has_begun(), ..Trace::NOTHING });
                    self.elsewhere = Some(Box::new((runtime, Elsewhere::Queued(claim))));
                    return Poll::Pending;
                }
            },
        };
        let Poll::Ready(result) = Pin::new(&mut task).poll(cx) else {
            self.elsewhere = Some(Box::new((runtime, Elsewhere::Spawned(task))));
            return Poll::Pending;
        };
        let result = result.map(|(output, inner)| (TRACE.set(inner), output).1);
        Trace::end(&bulkhead);
        Poll::Ready(result.map_err(|error| match error.try_into_panic() {
            Ok(payload) => std::panic::resume_unwind(payload),
            Err(_cancelled) => overloaded(),
        }))
    }

    fn leave(&mut self, runtime: &Handle, claim: Claim) -> JoinHandle<(F::Output, Trace)> {
        let mut future = self.future.take().expect("it has not ended");
        let future = std::future::poll_fn(move |cx| {
            let (poll, inner) = Trace::of(|| Pin::new(&mut future).poll(cx));
            poll.map(|output| (output, inner))
        });
        // Layers around this one may have entered a span.
        let future = tracing::Instrument::in_current_span(future);
        spawn(runtime, self.bulkhead.as_ref(), self.history, Some(claim), future)
    }

    /// Drops a future that has not ended. Its destructors may block like the rest of it.
    #[cold]
    fn cancel(&mut self) {
        if let Some((_, Elsewhere::Spawned(task))) = self.elsewhere.take().as_deref() {
            return task.abort();
        }
        let bulkhead = self.bulkhead.as_ref().clone();
        if self.history.has_begun() && !bulkhead.is_open() && diverts() {
            // Wrapped, so that it is not polled even if the task runs before the abort.
            let future = self.future.take();
            let dropped = async move { drop(future) };
            let runtime = Handle::current();
            return spawn(&runtime, &bulkhead, self.history, None, dropped).abort();
        }
        within(bulkhead.id, || self.future = None);
    }
}

impl<F, B> Drop for Isolated<F, B>
where
    F: Future<Output: Send + 'static> + Unpin + Send + 'static,
    B: AsRef<Arc<Bulkhead>>,
{
    #[inline]
    fn drop(&mut self) {
        if self.future.is_some() || self.elsewhere.is_some() {
            self.cancel();
        }
        if self.labelled {
            context::with_task_runtime(|shared| {
                Some(shared.tasks.set_label(context::current_task(shared)?, None))
            });
        }
    }
}

/// Gives up a request's place in the queue. False if it has none.
#[cold]
fn stop_waiting<T>(elsewhere: &mut Option<Box<(Handle, Elsewhere<T>)>>) -> bool {
    elsewhere
        .take_if(|it| matches!(&it.1, Elsewhere::Queued(claim) if claim.is_waiting()))
        .is_some()
}

/// Starts a request's own task, which reports name after the connection that it came from.
fn spawn<F>(
    runtime: &Handle,
    bulkhead: &Arc<Bulkhead>,
    history: History,
    claim: Option<Claim>,
    future: F,
) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let (home, peer) = current_origin(runtime).unwrap_or_else(|| (bulkhead.clone(), None));
    let connection = Origin::Connection(&home, peer);
    runtime.start(Start { origin: Origin::Pinned(bulkhead, &connection), history, claim }, future)
}

fn current_origin(runtime: &Handle) -> Option<(Arc<Bulkhead>, Option<std::net::SocketAddr>)> {
    let task = context::current_task(&runtime.shared);
    #[cfg(feature = "tokio")]
    if let (None, Some(guard)) = (task, &runtime.shared.guard) {
        return Some((guard.bulkhead.clone(), None));
    }
    runtime.shared.tasks.origin(task?)
}

/// Makes a bulkhead for those of a server's requests that have no route.
pub(crate) fn new_bulkhead(
    runtime: &Handle,
    handler: &'static str,
    location: &'static Location<'static>,
) -> Arc<Bulkhead> {
    runtime.shared.bulkheads.server(Kind::Requests, handler, location)
}

/// The bulkhead for the requests of this name. `None` off a runtime's own threads, or if it has no
/// room for another.
pub(crate) fn bulkhead_for(name: (u64, &str), source: Source) -> Option<Arc<Bulkhead>> {
    WatchedThread::with(|thread| thread.map(drop))?;
    Handle::with_current(|runtime| {
        let location = current_origin(runtime).map_or(Location::caller(), |(it, _)| it.location);
        runtime.shared.bulkheads.named(name, Kind::Requests, source, location)
    })?
}

/// The bulkhead that the code on this thread is running in.
pub(crate) fn current_bulkhead() -> Option<Arc<Bulkhead>> {
    context::with_task_runtime(|shared| {
        let task = context::current_task(shared)?;
        WatchedThread::with(|thread| Some(shared.describe(task, thread?)?.1))
    })?
}

/// Moves the running task into a request's bulkhead, for a response that it streams. It is pending
/// while the task must end its run to get there.
pub(crate) fn poll_join(bulkhead: BulkheadId, cx: &mut Context<'_>) -> Poll<()> {
    let stays = Handle::with_current(|runtime| {
        let task = context::current_task(&runtime.shared)?;
        let (_, present) = runtime.shared.tasks.describe(task, None)?;
        let wanted = runtime.shared.bulkheads.get(bulkhead)?;
        let is_away = WatchedThread::with(|it| it.is_some_and(WatchedThread::is_away));
        let stays = present.id == bulkhead || wanted.is_open() && !is_away;
        runtime.move_task(task, Move::Pin(Some(wanted)));
        Some(stays)
    });
    if stays.flatten() == Some(false) && diverts() {
        cx.waker().wake_by_ref();
        return Poll::Pending;
    }
    Poll::Ready(())
}

/// Undoes [`poll_join`].
pub(crate) fn go_home() {
    Handle::with_current(|runtime| {
        context::current_task(&runtime.shared).map(|task| runtime.move_task(task, Move::Pin(None)))
    });
}

/// Whether there is a runtime here that can give work a thread.
#[cold]
fn diverts() -> bool {
    Handle::with_current(|runtime| runtime.shared.spills_over() && !runtime.is_closed())
        == Some(true)
}

/// Runs `code` as work of a request's bulkhead.
#[inline(always)]
pub(crate) fn within<R>(bulkhead: BulkheadId, code: impl FnOnce() -> R) -> R {
    WatchedThread::with(|thread| match thread {
        Some(thread) => thread.within(bulkhead, code),
        None => code(),
    })
}
