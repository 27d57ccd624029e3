//! loom models of the gate and the thread pool. A lost wake-up shows as a deadlock.

use std::pin::pin;
use std::task::{Context, Waker};

use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::sync::{Arc, mpsc};
use loom::thread;

use super::{Gate, Refusal, ThreadOptions, ThreadPool, ThreadPoolOptions};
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
        gate.wake_waiters();
        gate.close();
        assert_eq!(waiter.join().unwrap()[1], Err(Refusal::Closed));
    });
}

#[test]
fn whichever_of_two_partners_is_left_last_ends_the_wait_for_idleness() {
    model(|| {
        let partner = std::sync::Arc::new(Gate::new(1, 0));
        let gate = Arc::new(Gate::new(1, 0).with_partner(&partner));
        gate.try_enter().and(partner.try_enter()).unwrap();
        let (first, second) = (gate.clone(), gate.clone());
        thread::spawn(move || first.leave());
        thread::spawn(move || {
            partner.leave();
            second.notify();
        });
        block_on(gate.idle());
        assert_eq!(gate.unfinished(), 0);
    });
}

fn pool(capacity: usize) -> std::sync::Arc<ThreadPool> {
    let (name, threads) = (String::new(), ThreadOptions::new());
    ThreadPool::new(ThreadPoolOptions { name, threads, capacity, keep_alive: None, spins: false })
}

#[test]
fn a_job_that_comes_as_the_only_thread_goes_idle_is_run() {
    model(|| {
        let (pool, (done, results)) = (pool(1), mpsc::channel());
        for job in 0..2 {
            let done = done.clone();
            pool.submit(Box::new(move || done.send(job).unwrap())).unwrap();
            assert_eq!(results.recv(), Ok(job));
        }
        pool.close();
        assert_eq!(pool.join(None), 0);
    });
}

#[test]
fn a_job_behind_one_that_blocks_gets_a_thread_of_its_own() {
    // A third preemption takes minutes.
    model_within(2, || {
        let (pool, (unblock, blocker)) = (pool(2), mpsc::channel());
        pool.submit(Box::new(move || blocker.recv().unwrap())).unwrap();
        pool.submit(Box::new(move || unblock.send(()).unwrap())).unwrap();
        pool.close();
        assert_eq!(pool.join(None), 0);
    });
}
