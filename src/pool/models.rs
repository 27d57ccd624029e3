//! loom models of the gate and the crew. A lost wake-up shows as a deadlock.

use std::pin::pin;
use std::task::{Context, Waker};

use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::sync::{Arc, mpsc};
use loom::thread;

use super::{Crew, CrewOptions, Gate, Refusal, ThreadOptions};
use crate::sync::{model, model_within};

#[test]
fn one_place_goes_to_each_waiter_in_turn() {
    model(|| {
        let shared = Arc::new((Gate::new(1, usize::MAX), UnsafeCell::new(())));
        let visit = |shared: &(Gate, UnsafeCell<()>)| {
            block_on(shared.0.enter()).unwrap();
            // loom reports a race if two are inside at once.
            shared.1.with_mut(|_| ());
            shared.0.leave();
        };
        let other = shared.clone();
        thread::spawn(move || visit(&other));
        visit(&shared);
        block_on(shared.0.idle());
    });
}

#[test]
fn a_waiter_that_gives_up_passes_its_call_on() {
    model(|| {
        let gate = Arc::new(Gate::new(1, usize::MAX));
        gate.try_enter().unwrap();
        let other = gate.clone();
        let patient = {
            let mut quitter = pin!(gate.enter());
            assert!(quitter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            let patient = thread::spawn(move || block_on(other.enter()));
            gate.leave();
            patient
        };
        assert_eq!(patient.join().unwrap(), Ok(()));
    });
}

#[test]
fn growing_or_closing_reaches_a_waiter() {
    model(|| {
        let gate = Arc::new(Gate::new(0, usize::MAX));
        let other = gate.clone();
        let waiter = thread::spawn(move || [block_on(other.enter()), block_on(other.enter())]);
        gate.set_limit(1);
        gate.call_waiters();
        gate.close();
        assert_eq!(waiter.join().unwrap()[1], Err(Refusal::Closed));
    });
}

fn crew(capacity: usize) -> std::sync::Arc<Crew> {
    let (name, threads) = (String::new(), ThreadOptions::new());
    Crew::new(CrewOptions { name, threads, capacity, keep_alive: None, lingers: false })
}

#[test]
fn a_job_that_comes_as_the_only_thread_goes_idle_is_run() {
    model(|| {
        let (crew, (done, results)) = (crew(1), mpsc::channel());
        for job in 0..2 {
            let done = done.clone();
            crew.submit(Box::new(move || done.send(job).unwrap())).unwrap();
            assert_eq!(results.recv(), Ok(job));
        }
        crew.close();
        assert_eq!(crew.join(None), 0);
    });
}

#[test]
fn a_job_behind_one_that_blocks_gets_a_thread_of_its_own() {
    // A third preemption takes minutes.
    model_within(2, || {
        let (crew, (unblock, blocker)) = (crew(2), mpsc::channel());
        crew.submit(Box::new(move || blocker.recv().unwrap())).unwrap();
        crew.submit(Box::new(move || unblock.send(()).unwrap())).unwrap();
        crew.close();
        assert_eq!(crew.join(None), 0);
    });
}
