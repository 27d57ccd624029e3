//! loom models of admission. A lost wake-up shows as a deadlock.

use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Poll, Waker};

use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::thread;

use super::admission::{Admission, Permit};
use super::score::{History, Outcome};
use super::share::Capacity;
use super::table::{Settings, Table};
use super::{Bulkhead, Kind};
use crate::sync::{model, model_within};
use crate::wait::Ticket;

/// Two bulkheads, with `threads` and one core between them.
fn fixture(threads: usize) -> (Arc<Admission>, [Arc<Bulkhead>; 2]) {
    let capacity = Capacity { threads, cores: 1 };
    let table = Table::new(Settings::default(), capacity);
    (
        Admission::new(capacity),
        [(); 2].map(|()| table.server(Kind::Server(""), "", Location::caller())),
    )
}

/// Begins with another waker than it waits with, as a request that moves between tasks would.
fn admit(admission: &Arc<Admission>, bulkhead: &Arc<Bulkhead>, history: History) -> Permit {
    let mut permit = admission.request(bulkhead, history, Waker::noop()).unwrap();
    wait_until(|waker| permit.poll(waker));
    permit
}

fn wait_until(mut is_done: impl FnMut(&Waker) -> bool) {
    block_on(poll_fn(|cx| if is_done(cx.waker()) { Poll::Ready(()) } else { Poll::Pending }));
}

#[test]
fn the_last_thread_passes_between_bulkheads_and_is_never_shared() {
    model(|| {
        let (admission, bulkheads) = fixture(1);
        let thread = loom::sync::Arc::new(UnsafeCell::new(()));
        let runs = bulkheads.clone().map(|bulkhead| {
            let (admission, thread) = (admission.clone(), thread.clone());
            thread::spawn(move || {
                let _permit = admit(&admission, &bulkhead, History::new());
                // loom reports a race if two have the thread at once.
                thread.with_mut(|_| ());
            })
        });
        runs.into_iter().for_each(|run| run.join().unwrap());
        assert!(bulkheads.iter().all(|bulkhead| bulkhead.is_healthy()));
    });
}

#[test]
fn a_waiter_that_is_cancelled_as_it_gets_a_thread_passes_it_on() {
    model(|| {
        let (admission, [bulkhead, _]) = fixture(1);
        // The queue of a clean bulkhead would drain, which gives nobody a thread.
        bulkhead.note(Outcome::Blocked);
        let holder = admission.charge(&bulkhead, true);
        let quitter = admission.request(&bulkhead, History::new(), Waker::noop());
        thread::spawn(move || drop(holder));
        thread::spawn(move || drop(quitter));
        admit(&admission, &bulkhead, History::new());
    });
}

#[test]
fn work_that_has_begun_gets_past_a_thread_that_never_comes_back() {
    model(|| {
        let (admission, [bulkhead, _]) = fixture(2);
        let (_hung, mut begun) = (admission.charge(&bulkhead, true), History::new());
        begun.count_run();
        let other = (admission.clone(), bulkhead.clone());
        let other = thread::spawn(move || drop(admit(&other.0, &other.1, begun)));
        drop(admit(&admission, &bulkhead, begun));
        other.join().unwrap();
    });
}

#[test]
fn a_computing_run_that_falls_asleep_gives_up_its_core() {
    model(|| {
        let (admission, [bulkhead, _]) = fixture(8);
        bulkhead.note(Outcome::Long);
        let mut run = admission.charge(&bulkhead, false);
        let watchdog = thread::spawn(move || {
            run.set_asleep(true).into_iter().for_each(Waker::wake);
            run
        });
        let _admitted = admit(&admission, &bulkhead, History::new());
        watchdog.join().unwrap();
    });
}

#[test]
fn a_draining_queue_forgets_no_waiter() {
    model_within(2, || {
        let (admission, [bulkhead, _]) = fixture(1);
        let holder = admission.charge(&bulkhead, true);
        let [first, second, third] = [(); 3].map(|()| {
            let bulkhead = bulkhead.clone();
            let mut permit = admission.request(&bulkhead, History::new(), Waker::noop()).unwrap();
            move || wait_until(move |waker| bulkhead.is_open() || permit.poll(waker))
        });
        let others = [second, third].map(thread::spawn);
        drop(holder);
        first();
        others.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn a_stall_ends_the_draining_and_an_older_waiter_is_served() {
    model(|| {
        let (admission, [bulkhead, _]) = fixture(1);
        let (old, holder) = (History::new(), admission.charge(&bulkhead, true));
        Ticket::next();
        let drained = admission.request(&bulkhead, History::new(), Waker::noop());
        drop(holder);
        let stall = admission.charge(&bulkhead, true);
        thread::spawn(move || drop(stall));
        thread::spawn(move || drop(drained));
        admit(&admission, &bulkhead, old);
    });
}
