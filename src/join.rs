//! The one way to get a result back from a task or from a closure on a pool.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::{error, fmt, io};

use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::unwind::{self, Payload};
use crate::wait;

/// The result of a task or a pooled closure: await it, or [`join`](Self::join) it from a thread.
///
/// Dropping the handle detaches the work, which carries on.
///
/// ```
/// let runtime = overspill::Runtime::new()?;
/// assert_eq!(runtime.spawn(async { 7 }).join()?, 7);
///
/// let endless = runtime.spawn(std::future::pending::<()>());
/// endless.abort();
/// assert!(endless.join().unwrap_err().is_cancelled());
/// # std::io::Result::Ok(())
/// ```
pub struct JoinHandle<T> {
    slot: Arc<Slot<T>>,
    /// Wakes the task, so that it sees an abort. A closure has none.
    task: Option<Waker>,
}

/// The working side of a [`JoinHandle`]. Dropping it reports the work as cancelled.
pub(crate) struct Promise<T>(Option<Arc<Slot<T>>>);

struct Slot<T> {
    /// Relaxed: the wake that follows the store publishes it.
    aborted: AtomicBool,
    state: Mutex<State<T>>,
}

enum State<T> {
    Waiting(Option<Waker>),
    Finished(Result<T, JoinError>),
    Taken,
}

pub(crate) fn promise<T>() -> (Promise<T>, JoinHandle<T>) {
    let slot =
        Arc::new(Slot { aborted: AtomicBool::new(false), state: Mutex::new(State::Waiting(None)) });
    (Promise(Some(slot.clone())), JoinHandle { slot, task: None })
}

impl<T> JoinHandle<T> {
    pub(crate) fn of_task(self, task: Waker) -> Self {
        Self { slot: self.slot, task: Some(task) }
    }

    /// Blocks this thread until the result is there. In a task, await the handle instead.
    pub fn join(self) -> Result<T, JoinError> {
        wait::block(self)
    }

    /// Cancels a task at its next `.await`, or a closure if it has not started.
    ///
    /// The handle gives its result once the work has been dropped.
    pub fn abort(&self) {
        self.slot.abort(self.task.as_ref());
    }

    /// A handle that can abort the work, and cannot take its result.
    pub fn abort_handle(&self) -> AbortHandle
    where
        T: Send + 'static,
    {
        AbortHandle { slot: Arc::<Slot<T>>::downgrade(&self.slot), task: self.task.clone() }
    }

    /// Whether the work has returned, panicked or been cancelled.
    pub fn is_finished(&self) -> bool {
        self.slot.is_finished()
    }

    /// Wakes `waker` once there is a result, which may be now. The handle must not have been polled.
    pub(crate) fn wake_when_finished(&self, waker: Waker) {
        let mut state = self.slot.state.lock();
        if let State::Waiting(waiter) = &mut *state {
            *waiter = Some(waker);
        } else {
            drop(state);
            waker.wake();
        }
    }

    /// The result of work that has finished.
    pub(crate) fn into_result(self) -> Result<T, JoinError> {
        match std::mem::replace(&mut *self.slot.state.lock(), State::Taken) {
            State::Finished(result) => result,
            State::Waiting(_) | State::Taken => unreachable!("there is no result"),
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.slot.state.lock();
        let next = match &*state {
            State::Waiting(Some(waker)) if waker.will_wake(cx.waker()) => return Poll::Pending,
            State::Waiting(_) => State::Waiting(Some(cx.waker().clone())),
            _ => State::Taken,
        };
        let previous = std::mem::replace(&mut *state, next);
        drop(state);
        match previous {
            State::Waiting(_) => Poll::Pending,
            State::Finished(result) => Poll::Ready(result),
            State::Taken => panic!("a JoinHandle was polled after it gave its result"),
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish()
    }
}

/// The right to cancel a task or a pooled closure, without the right to its result. Dropping it does
/// nothing.
///
/// ```
/// let runtime = overspill::Runtime::new()?;
/// let endless = runtime.spawn(std::future::pending::<()>());
/// let stop = endless.abort_handle();
/// runtime.spawn(async move { stop.abort() });
/// assert!(endless.join().unwrap_err().is_cancelled());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct AbortHandle {
    /// Weak, so that a result which nobody can take is not kept.
    slot: Weak<dyn Abort + Send + Sync>,
    task: Option<Waker>,
}

impl AbortHandle {
    /// As [`JoinHandle::abort`].
    pub fn abort(&self) {
        self.slot.upgrade().inspect(|slot| slot.abort(self.task.as_ref()));
    }

    /// As [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.slot.upgrade().is_none_or(|slot| slot.is_finished())
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AbortHandle").field("finished", &self.is_finished()).finish()
    }
}

/// A [`Slot`], whatever its result's type.
trait Abort {
    fn abort(&self, task: Option<&Waker>);
    fn is_finished(&self) -> bool;
}

impl<T> Abort for Slot<T> {
    fn abort(&self, task: Option<&Waker>) {
        self.aborted.store(true, Ordering::Relaxed);
        task.into_iter().for_each(Waker::wake_by_ref);
    }

    fn is_finished(&self) -> bool {
        !matches!(*self.state.lock(), State::Waiting(_))
    }
}

impl<T> Promise<T> {
    /// For work whose result nobody will ask for.
    pub(crate) fn detached() -> Self {
        Self(None)
    }

    fn is_aborted(&self) -> bool {
        self.0.as_ref().is_some_and(|slot| slot.aborted.load(Ordering::Relaxed))
    }

    /// Runs a closure for its result, unless it was aborted first.
    pub(crate) fn run(mut self, work: impl FnOnce() -> T) {
        let result = unwind::catch(|| {
            let work = work;
            if self.is_aborted() { Err(JoinError::cancelled()) } else { Ok(work()) }
        });
        self.finish(result.unwrap_or_else(|payload| Err(JoinError::panicked(payload))));
    }

    fn finish(&mut self, result: Result<T, JoinError>) {
        let slot = self.0.take();
        // The waiter's waker is user code, and so is the destructor of a result that nobody wants.
        unwind::contain(move || {
            let Some(slot) = slot else { return drop(result) };
            let previous = std::mem::replace(&mut *slot.state.lock(), State::Finished(result));
            if let State::Waiting(Some(waiter)) = previous {
                waiter.wake();
            }
        });
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.finish(Err(JoinError::cancelled()));
        }
    }
}

pin_project_lite::pin_project! {
    /// A future that never panics, in its poll or its destructor, and tells a promise how it ended.
    pub(crate) struct Joinable<F: Future> {
        #[pin]
        future: Option<F>,
        promise: Promise<F::Output>,
    }

    impl<F: Future> PinnedDrop for Joinable<F> {
        fn drop(this: Pin<&mut Self>) {
            if this.future.is_some() {
                this.cancel();
            }
        }
    }
}

impl<F: Future> Joinable<F> {
    pub(crate) fn new(future: F, promise: Promise<F::Output>) -> Self {
        Self { future: Some(future), promise }
    }

    /// The future, unless it has been aborted or has ended.
    pub(crate) fn unless_aborted(self: Pin<&mut Self>) -> Option<Pin<&mut F>> {
        let this = self.project();
        this.future.as_pin_mut().filter(|_| !this.promise.is_aborted())
    }

    pub(crate) fn cancel(self: Pin<&mut Self>) {
        self.finish(Err(JoinError::cancelled()));
    }

    /// Drops the future before the result shows, so that a joiner finds its resources released.
    #[inline(never)]
    fn finish(self: Pin<&mut Self>, mut result: Result<F::Output, JoinError>) {
        let mut this = self.project();
        if let Err(payload) = unwind::catch(|| this.future.set(None)) {
            let replaced = std::mem::replace(&mut result, Err(JoinError::panicked(payload)));
            unwind::contain(|| drop(replaced));
        }
        this.promise.finish(result);
    }
}

impl<F: Future> Future for Joinable<F> {
    type Output = ();

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.as_mut().project();
        let result = match this.future.as_pin_mut() {
            Some(future) if !this.promise.is_aborted() => match unwind::catch(|| future.poll(cx)) {
                Ok(poll) => Ok(ready!(poll)),
                Err(payload) => Err(JoinError::panicked(payload)),
            },
            _ => Err(JoinError::cancelled()),
        };
        self.finish(result);
        Poll::Ready(())
    }
}

/// Why a task or closure gave no result: it panicked, or was cancelled.
// The mutex makes the error `Sync`.
pub struct JoinError(Option<Box<Mutex<Payload>>>);

impl JoinError {
    fn cancelled() -> Self {
        Self(None)
    }

    fn panicked(payload: Payload) -> Self {
        Self(Some(Box::new(Mutex::new(payload))))
    }

    /// The work was aborted, or its runtime shut down.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_none()
    }

    /// The work panicked, while running or in a destructor.
    pub fn is_panic(&self) -> bool {
        self.0.is_some()
    }

    /// The panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// # Panics
    /// If the work was cancelled.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        self.try_into_panic().expect("the work did not panic")
    }

    /// The panic's payload, for [`std::panic::resume_unwind`]; or this error, if it is no panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, Self> {
        self.0.map(|payload| payload.into_inner()).ok_or_else(Self::cancelled)
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            None => f.write_str("the task was cancelled"),
            Some(payload) => write!(f, "the task panicked: {:?}", unwind::message(&payload.lock())),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl error::Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        io::Error::other(error)
    }
}
