//! loom models of the gate. A lost wake-up shows as a deadlock.

use std::pin::pin;
use std::task::{Context, Waker};

use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::sync::Arc;
use loom::thread;

use super::{Gate, Refusal};
use crate::sync::model;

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
