//! `spawn_blocking`. Each call in the source is a bulkhead, with a share of the pool's threads.

use std::panic::Location;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::Handle;
use super::bulkhead::admission::{Answer, Applicant, Permit, Waiter};
use super::bulkhead::table::CLOSURE;
use super::bulkhead::{Bulkhead, Kind};
use super::report::TaskInfo;
use super::rescue::away::{Reason, Work};
use super::rescue::thread::ThreadRecord;
use crate::clock::Hold;
use crate::sync::Mutex;

struct Closure {
    runtime: Handle,
    site: Arc<Bulkhead>,
    work: Box<dyn FnOnce() + Send>,
    hold: Option<Hold>,
}

/// The waker of a closure that waits at its site's entrance.
#[derive(Default)]
struct Queued(Mutex<Slot>);

#[derive(Default)]
struct Slot {
    closure: Option<(Closure, Waiter)>,
    /// It was woken before the closure had been put here.
    was_woken: bool,
}

/// `work` must not panic.
pub(super) fn spawn(
    runtime: &Handle,
    location: &'static Location<'static>,
    work: impl FnOnce() + Send + 'static,
) {
    let shared = &runtime.shared;
    let site = shared.bulkheads.site(Kind::Closures, location);
    let (runtime, work, hold) = (runtime.clone(), Box::new(work), shared.hold_clock());
    let closure = Closure { runtime, site, work, hold };
    if !shared.threads.shares_blocking || !shared.rescue.is_on() {
        return closure.submit(None);
    }
    // No task is woken for it, so its waker is given once there is a waiter to keep.
    match closure.site.request(Applicant::default(), Waker::noop()) {
        Answer::Granted(permit) => closure.submit(Some(permit)),
        Answer::Queued(waiter) => closure.claim(waiter),
        Answer::Refused => unreachable!("a closure may not be refused"),
    }
}

impl Wake for Queued {
    fn wake(self: Arc<Self>) {
        let mut slot = self.0.lock();
        slot.was_woken = true;
        let called = slot.closure.take();
        drop(slot);
        if let Some((closure, waiter)) = called {
            closure.claim(waiter);
        }
    }
}

impl Closure {
    /// Sends it to the pool if it may have a thread, and otherwise leaves it with its waker.
    fn claim(self, mut waiter: Waiter) {
        loop {
            let queued = Arc::new(Queued::default());
            if let Some(permit) = waiter.claim(&Waker::from(queued.clone())) {
                return self.submit(Some(permit));
            }
            let mut slot = queued.0.lock();
            if !slot.was_woken {
                slot.closure = Some((self, waiter));
                return;
            }
        }
    }

    fn submit(self, permit: Option<Permit>) {
        let pool = self.runtime.shared.threads.blocking.clone();
        // If the OS refuses a thread, the runtime asks again.
        let _ = pool.submit(Box::new(move || self.run(permit)));
    }

    /// It is away like any announced run, and so is listed, and reported if it hangs.
    fn run(self, permit: Option<Permit>) {
        let Self { runtime, site, work, hold } = self;
        let (rescue, thread) = (&runtime.shared.rescue, ThreadRecord::current());
        let task =
            TaskInfo { location: site.location, label: None, handler: Some(CLOSURE), peer: None };
        let whose = Work { task: Some(task), bulkhead: Some(site), ..Work::default() };
        rescue.begin(&thread, whose, Reason::Announced, permit);
        runtime.within(work);
        rescue.end(&thread);
        drop(hold);
    }
}
