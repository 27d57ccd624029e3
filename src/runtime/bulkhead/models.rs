//! loom models of the entrance and of admission. A lost wake-up shows as a deadlock.

use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Poll, Waker};

use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::thread;

use super::admission::{Answer, Applicant, Permit};
use super::entrance::{Decision, Entrance, Place};
use super::share::Capacity;
use super::table::{Settings, Table};
use super::{Bulkhead, Kind};
use crate::runtime::activity::Activity;
use crate::sync::{model, model_within};

/// Two bulkheads, with `threads` and one core between them.
fn fixture(threads: usize) -> [Arc<Bulkhead>; 2] {
    let capacity = Capacity { threads, cores: 1 };
    let table = Table::new(Settings::default(), capacity, capacity);
    [(); 2].map(|()| table.server(Kind::Server(""), "", Location::caller()))
}

/// Begins with another waker than it waits with, as a future that moves between tasks would.
fn admit(bulkhead: &Arc<Bulkhead>) -> Permit {
    let mut waiter = match bulkhead.request(Applicant::default(), Waker::noop()) {
        Answer::Granted(permit) => return permit,
        Answer::Queued(waiter) => waiter,
        Answer::Refused => unreachable!(),
    };
    block_on(poll_fn(|cx| waiter.claim(cx.waker()).map_or(Poll::Pending, Poll::Ready)))
}

fn enter(bulkhead: &Arc<Bulkhead>, mut entrance: Entrance) {
    wait_until(|waker| {
        entrance.pass(bulkhead)
            || !matches!(
                entrance.decide(bulkhead, Applicant::default(), Place::Other, waker),
                Decision::Wait
            )
    });
}

fn wait_until(mut is_done: impl FnMut(&Waker) -> bool) {
    block_on(poll_fn(|cx| if is_done(cx.waker()) { Poll::Ready(()) } else { Poll::Pending }));
}

#[test]
fn the_last_thread_passes_between_bulkheads_and_is_never_shared() {
    model(|| {
        let (bulkheads, thread) = (fixture(1), loom::sync::Arc::new(UnsafeCell::new(())));
        let runs = bulkheads.clone().map(|bulkhead| {
            let thread = thread.clone();
            thread::spawn(move || {
                let _permit = admit(&bulkhead);
                // loom reports a race if two have the thread at once.
                thread.with_mut(|_| ());
            })
        });
        for run in runs {
            run.join().unwrap();
        }
        assert!(bulkheads.iter().all(|bulkhead| bulkhead.health.is_perfect()));
    });
}

#[test]
fn a_waiter_that_is_cancelled_as_it_is_called_passes_it_on() {
    model(|| {
        let [bulkhead, _] = fixture(1);
        let holder = bulkhead.charge(None, false);
        let quitter = bulkhead.request(Applicant::default(), Waker::noop());
        thread::spawn(move || drop(holder));
        thread::spawn(move || drop(quitter));
        admit(&bulkhead);
    });
}

#[test]
fn work_that_has_begun_gets_past_a_closed_entrance() {
    model(|| {
        let [bulkhead, _] = fixture(8);
        let entered = bulkhead.clone();
        let begun = thread::spawn(move || {
            let mut entrance = Entrance::default();
            entrance.has_begun = true;
            enter(&entered, entrance);
        });
        bulkhead.health.note(Activity::Long);
        let _hung = bulkhead.charge(None, true);
        begun.join().unwrap();
    });
}

#[test]
fn a_computing_run_that_falls_asleep_gives_up_its_core() {
    model(|| {
        let [bulkhead, _] = fixture(16);
        bulkhead.health.note(Activity::Long);
        let mut run = bulkhead.charge(None, true);
        let watchdog = thread::spawn(move || {
            crate::wait::wake_all(run.set_may_compute(false));
            run
        });
        let _admitted = admit(&bulkhead);
        watchdog.join().unwrap();
    });
}

#[test]
fn an_entrance_that_opens_forgets_no_waiter() {
    model_within(2, || {
        let [bulkhead, _] = fixture(2);
        let holder = bulkhead.charge(None, false);
        let waiters = [(); 2].map(|()| {
            let bulkhead = bulkhead.clone();
            thread::spawn(move || enter(&bulkhead, Entrance::default()))
        });
        drop(holder);
        for waiter in waiters {
            waiter.join().unwrap();
        }
        assert!(bulkhead.health.is_perfect());
    });
}
