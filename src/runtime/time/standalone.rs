//! The timers that are set where no runtime is running: on a plain thread, on another executor's, or
//! after a shutdown. One thread fires them all, and exits when there are none.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::timers::{Inserted, Key, Timers};
use crate::sync::Process;
use crate::unwind;

/// The longest that the thread sleeps, and so about how long it outlasts the last timer.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// Timers are added under this lock, and the thread decides under it to exit, so none is left behind.
static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

struct Driver {
    timers: Arc<Timers>,
    thread: Thread,
    process: Process,
}

/// `None` if the deadline has passed.
///
/// # Panics
/// If the OS refuses the thread.
#[cold]
pub(crate) fn insert(
    deadline: Instant,
    slack: Duration,
    waker: &Waker,
) -> Option<(Arc<Timers>, Key)> {
    let mut driver = lock();
    std::mem::forget(driver.take_if(|driver| driver.process.is_inherited()));
    let Driver { timers, thread, .. } = driver.get_or_insert_with(start);
    match timers.insert(deadline, slack, waker) {
        Inserted::TooLate => None,
        Inserted::Earliest(key) => {
            thread.unpark();
            Some((timers.clone(), key))
        }
        Inserted::Behind(key) => Some((timers.clone(), key)),
    }
}

fn lock() -> MutexGuard<'static, Option<Driver>> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn start() -> Driver {
    let timers = Arc::new(Timers::new(Instant::now()));
    let driven = timers.clone();
    let builder = thread::Builder::new().name("overspill-timer".into());
    let thread = crate::sys::without_signals(|| builder.spawn(move || run(&driven)));
    let thread = thread.expect("cannot start a thread for timers outside a runtime");
    Driver { timers, thread: thread.thread().clone(), process: Process::current() }
}

fn run(timers: &Timers) {
    let (mut due, mut parked_at) = (Vec::new(), Instant::now());
    loop {
        timers.fire(Instant::now, &mut due);
        due.drain(..).for_each(|waker| unwind::contain(|| waker.wake()));
        let mut driver = lock();
        let next = timers.next_in(Instant::now);
        if next.is_none() && parked_at.elapsed() >= KEEP_ALIVE {
            *driver = None;
            return;
        }
        drop(driver);
        parked_at = Instant::now();
        thread::park_timeout(next.unwrap_or(KEEP_ALIVE).min(KEEP_ALIVE));
    }
}
