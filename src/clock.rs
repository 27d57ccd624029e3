//! The time that timers go by: the system's, or a runtime's paused clock.
//!
//! A paused clock jumps to the next timer when nothing can run. Work off the workers has a [`Hold`] on
//! it. For the workers, a count of *changes* goes up whenever a hold ends or a worker has run something,
//! since either may have woken a task or written to a socket. The last worker to fall asleep moves the
//! clock, provided that there is no hold and that each has polled in vain since the last change.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::sync::Mutex;
use crate::wait;

/// The polls by workers after which [`Clock::settled`] gives up. Some task may never stop yielding.
const SETTLING_POLLS: u32 = 4096;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Clock>>> = const { RefCell::new(None) };
}

#[inline]
fn with_current<R>(f: impl FnOnce(&Arc<Clock>) -> R) -> Option<R> {
    CURRENT.try_with(|clock| clock.borrow().as_ref().map(f)).ok()?
}

/// Sets this thread's paused clock, and returns the last.
pub(crate) fn replace_current(clock: Option<Arc<Clock>>) -> Option<Arc<Clock>> {
    CURRENT.try_with(|current| current.replace(clock)).ok()?
}

/// The time on the current runtime's clock, or else the system's.
#[inline]
pub(crate) fn now() -> Instant {
    with_current(|clock| clock.now()).unwrap_or_else(Instant::now)
}

/// The time on that clock `timeout` from now.
#[inline]
pub(crate) fn deadline_in(timeout: Duration) -> Instant {
    wait::after(now(), timeout)
}

/// A hold on the current runtime's clock, if that is paused.
#[inline]
pub(crate) fn hold() -> Option<Hold> {
    with_current(Clock::hold)
}

/// A paused clock.
pub(crate) struct Clock {
    /// Has a lock of its own, since it is read under the timers' locks.
    now: Mutex<Instant>,
    state: Mutex<State>,
    /// Makes the present or next poll of the worker with this index return.
    interrupt: Box<dyn Fn(usize) + Send + Sync>,
}

struct State {
    /// Each thread that holds a worker has one, which it keeps until its last run has ended. So only
    /// those beyond the number of workers stop the clock.
    holds: usize,
    changes: u64,
    workers: Box<[Sleeper]>,
    /// Those in [`Clock::settled`], the polls that they still wait for, and how often they were let go.
    settling: Vec<Waker>,
    settling_polls: u32,
    settled: u64,
}

/// What the clock knows of a worker.
#[derive(Clone, Default)]
struct Sleeper {
    runs: u64,
    /// The count of changes before its last poll that did not wait.
    looked_at: u64,
    is_asleep: bool,
}

impl State {
    fn is_held(&self) -> bool {
        self.holds > self.workers.len()
    }

    fn finish_settling(&mut self, due: &mut Vec<Waker>) {
        self.settled += 1;
        due.append(&mut self.settling);
    }
}

impl Clock {
    pub(crate) fn new(
        start: Instant,
        workers: usize,
        interrupt: impl Fn(usize) + Send + Sync + 'static,
    ) -> Self {
        let workers = vec![Sleeper::default(); workers].into();
        let (holds, changes, settling, settling_polls, settled) = Default::default();
        let state = State { holds, changes, workers, settling, settling_polls, settled };
        Self { now: Mutex::new(start), state: Mutex::new(state), interrupt: Box::new(interrupt) }
    }

    pub(crate) fn now(&self) -> Instant {
        *self.now.lock()
    }

    pub(crate) fn advance(&self, duration: Duration) {
        let mut now = self.now.lock();
        *now = wait::after(*now, duration);
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        self.state.lock().holds += 1;
        Hold(self.clone())
    }

    /// Whether a worker that has nothing to do may sleep until it is interrupted. If not, it must poll
    /// and ask again. `runs` is its count of runs, and `next_timer` the time until a queued job or a
    /// timer is due on any worker. Wakers for it to call go in `due`.
    pub(crate) fn may_sleep(
        &self,
        index: usize,
        runs: u64,
        next_timer: impl FnOnce() -> Option<Duration>,
        due: &mut Vec<Waker>,
    ) -> bool {
        let state = &mut *self.state.lock();
        let has_run = std::mem::replace(&mut state.workers[index].runs, runs) != runs;
        state.changes += u64::from(has_run);
        let is_wanted = !state.is_held() || !state.settling.is_empty();
        let worker = &mut state.workers[index];
        if is_wanted && std::mem::replace(&mut worker.looked_at, state.changes) != state.changes {
            return false;
        }
        worker.is_asleep = true;
        if !is_wanted {
            return true;
        }
        self.wake_those_behind(state);
        if !state.workers.iter().all(|worker| worker.is_asleep) {
            return true;
        }
        match next_timer() {
            Some(Duration::ZERO) => {}
            _ if !state.settling.is_empty() => state.finish_settling(due),
            Some(duration) => self.advance(duration),
            None => return true,
        }
        state.workers[index].is_asleep = false;
        self.note_change(state);
        false
    }

    /// Called after each of a worker's polls.
    pub(crate) fn polled(&self, index: usize, due: &mut Vec<Waker>) {
        let mut state = self.state.lock();
        state.workers[index].is_asleep = false;
        if !state.settling.is_empty() {
            state.settling_polls -= 1;
            if state.settling_polls == 0 {
                state.finish_settling(due);
            }
        }
    }

    /// Waits until the workers have nothing left to run, whatever holds there are, or until `is_over`.
    /// The clock does not move meanwhile.
    pub(crate) async fn settled(&self, is_over: impl Fn() -> bool) {
        let mut began = None;
        poll_fn(|cx| {
            let state = &mut *self.state.lock();
            if *began.get_or_insert(state.settled) != state.settled || is_over() {
                return Poll::Ready(());
            }
            if !state.settling.iter().any(|waker| waker.will_wake(cx.waker())) {
                state.settling.push(cx.waker().clone());
                state.settling_polls = SETTLING_POLLS;
                self.note_change(state);
            }
            Poll::Pending
        })
        .await;
    }

    /// Lets go of those in [`settled`](Self::settled), since the workers have stopped.
    pub(crate) fn close(&self, due: &mut Vec<Waker>) {
        self.state.lock().finish_settling(due);
    }

    fn note_change(&self, state: &mut State) {
        state.changes += 1;
        self.wake_those_behind(state);
    }

    fn wake_those_behind(&self, state: &mut State) {
        for (index, worker) in state.workers.iter_mut().enumerate() {
            if worker.is_asleep && worker.looked_at != state.changes {
                worker.is_asleep = false;
                (self.interrupt)(index);
            }
        }
    }

    /// Blocks on `future`, with a hold from each of its wake-ups to the end of the poll that follows.
    pub(crate) fn block_on<F: Future>(self: &Arc<Self>, future: F) -> F::Output {
        /// Ends the holds, even in a panic: wakers may outlive the future.
        struct Running(Arc<Holding>);
        impl Drop for Running {
            fn drop(&mut self) {
                let _hold = self.0.woken.lock().take();
            }
        }
        let mut future = pin!(future);
        wait::block(async {
            let thread = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            let woken = Mutex::new(Some(Some(self.hold())));
            let running = Running(Arc::new(Holding { clock: self.clone(), woken, thread }));
            let waker = Waker::from(running.0.clone());
            poll_fn(|_| {
                let hold = running.0.woken.lock().as_mut().and_then(Option::take);
                let Some(_hold) = hold else { return Poll::Pending };
                future.as_mut().poll(&mut Context::from_waker(&waker))
            })
            .await
        })
    }
}

/// The waker of a future in [`Clock::block_on`].
struct Holding {
    clock: Arc<Clock>,
    /// The hold for its next poll, if it has been woken. The outer `None` is for a future that has ended.
    woken: Mutex<Option<Option<Hold>>>,
    thread: Waker,
}

impl Wake for Holding {
    fn wake(self: Arc<Self>) {
        if let Some(woken) = &mut *self.woken.lock() {
            woken.get_or_insert_with(|| self.clock.hold());
        }
        self.thread.wake_by_ref();
    }
}

/// Keeps a paused clock from moving by itself. Drop it only after waking whoever waits for the work.
pub(crate) struct Hold(Arc<Clock>);

impl Drop for Hold {
    fn drop(&mut self) {
        let state = &mut *self.0.state.lock();
        state.holds -= 1;
        if !state.is_held() {
            self.0.note_change(state);
        }
    }
}
