//! `spawn_blocking`. Each call in the source is a bulkhead, with a share of the pool's threads.
//!
//! The pool may be ours or tokio's. Its caller [`ask`]s for a [`Pass`], and runs the closure with that.

use std::panic::Location;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::Handle;
use super::bulkhead::admission::{Answer, Applicant, Permit, Waiter};
use super::bulkhead::table::CLOSURE;
use super::bulkhead::{Bulkhead, Kind};
use super::report::TaskInfo;
use super::rescue::Rescue;
use super::rescue::away::{Reason, Work};
use super::rescue::thread::ThreadRecord;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::Relaxed;

/// Lets one closure take a thread.
pub(crate) struct Pass {
    runtime: Handle,
    site: Arc<Bulkhead>,
    permit: Option<Permit>,
}

/// A closure's place at its site's entrance.
pub(crate) struct Wait {
    pass: Pass,
    waiter: Waiter,
}

type Submit = Box<dyn FnOnce(Pass) + Send>;

/// The waker of a closure that waits.
#[derive(Default)]
struct Queued(Mutex<Slot>);

#[derive(Default)]
struct Slot {
    closure: Option<(Wait, Submit)>,
    /// It was woken before the closure had been put here.
    was_woken: bool,
}

/// Runs `work`, which must not panic, on our own pool.
pub(super) fn spawn(
    runtime: &Handle,
    location: &'static Location<'static>,
    work: impl FnOnce() + Send + 'static,
) {
    let hold = runtime.shared.hold_clock();
    let submit = move |pass: Pass| {
        let runtime = pass.runtime.clone();
        let pool = runtime.shared.threads.blocking.clone();
        // If the OS refuses a thread, the runtime asks again.
        let _ = pool.submit(Box::new(move || {
            pass.run(|| runtime.within(work));
            drop(hold);
        }));
    };
    match ask(runtime, location) {
        Ok(pass) => submit(pass),
        Err(wait) => wait.then(Box::new(submit)),
    }
}

pub(crate) fn ask(runtime: &Handle, location: &'static Location<'static>) -> Result<Pass, Wait> {
    let site = runtime.shared.bulkheads.site(Kind::Closures, location);
    let pass = Pass { runtime: runtime.clone(), site, permit: None };
    if !pass.is_shared() {
        return Ok(pass);
    }
    // No task is woken for it, so its waker is given once there is a waiter to keep.
    match pass.site.request(Applicant::default(), Waker::noop()) {
        Answer::Granted(permit) => Ok(Pass { permit: Some(permit), ..pass }),
        Answer::Queued(waiter) => Err(Wait { pass, waiter }),
        Answer::Refused => unreachable!("a closure may not be refused"),
    }
}

/// Sends every closure that waits to its pool, and lets no other wait from now on.
pub(super) fn open_entrances(runtime: &Handle) {
    // The admission's lock publishes this to each closure that is queued after the call.
    runtime.shared.threads.shares_blocking.store(false, Relaxed);
    crate::wait::wake_all(runtime.shared.bulkheads.blocking.call_all());
}

impl Wait {
    /// Calls `submit`, on any thread, once the closure may have a thread.
    pub(crate) fn then(mut self, submit: Submit) {
        while self.pass.is_shared() {
            let queued = Arc::new(Queued::default());
            self.pass.permit = self.waiter.claim(&Waker::from(queued.clone()));
            if self.pass.permit.is_some() || !self.pass.is_shared() {
                break;
            }
            let mut slot = queued.0.lock();
            if !slot.was_woken {
                slot.closure = Some((self, submit));
                return;
            }
        }
        drop(self.waiter);
        submit(self.pass);
    }
}

impl Wake for Queued {
    fn wake(self: Arc<Self>) {
        let mut slot = self.0.lock();
        slot.was_woken = true;
        let called = slot.closure.take();
        drop(slot);
        if let Some((wait, submit)) = called {
            wait.then(submit);
        }
    }
}

impl Pass {
    fn is_shared(&self) -> bool {
        self.runtime.shared.threads.shares_blocking.load(Relaxed)
    }

    /// The closure is away like any announced run, and so is listed, and reported if it hangs.
    pub(crate) fn run<R>(self, closure: impl FnOnce() -> R) -> R {
        struct Running<'a>(&'a Rescue, Arc<ThreadRecord>);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.end(&self.1);
            }
        }
        let Self { runtime, site, permit } = self;
        let running = Running(&runtime.shared.rescue, ThreadRecord::current());
        let task =
            TaskInfo { location: site.location, label: None, handler: Some(CLOSURE), peer: None };
        let whose = Work { task: Some(task), bulkhead: Some(site), ..Work::default() };
        let _announced = super::strict::pause();
        running.0.begin(&running.1, whose, Reason::Announced, permit);
        closure()
    }
}
