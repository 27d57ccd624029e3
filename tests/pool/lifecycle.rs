use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, thread};

use overspill::pool::{IoPool, Pool};

use crate::common::*;
use crate::submitting::{held_by, unqueued};
use crate::thread_exit::wait_at_thread_exit;

#[test]
fn growing_starts_queued_and_waiting_work_at_once() {
    let (pool, gate) = (Pool::builder().capacity(1).queue_len(2).build().unwrap(), Gate::default());
    thread::scope(|scope| {
        (0..6).for_each(|_| drop(scope.spawn(|| pool.submit(held_by(&gate)).unwrap())));
        eventually("three wait", || pool.stats().waiting == 3 && gate.arrived() == 1);
        pool.resize(6).unwrap();
        eventually("all run", || gate.arrived() == 6);
        gate.open();
    });
}

#[test]
fn shrinking_lowers_concurrency_and_loses_nothing() {
    let pool = Pool::builder().capacity(8).keep_alive(None).build().unwrap();
    let (first, second) = (Gate::default(), Gate::default());
    (0..8).for_each(|_| pool.submit(held_by(&first)).unwrap());
    (0..20).for_each(|_| pool.submit(held_by(&second)).unwrap());
    eventually("eight run", || first.arrived() == 8);
    pool.resize(2).unwrap();
    first.open();
    eventually("only two are left", || {
        let stats = pool.stats();
        (stats.busy, stats.idle, stats.queued, second.arrived()) == (2, 0, 18, 2)
    });
    second.open();
    pool.wait_idle();
    assert_eq!(second.arrived(), 20);
}

#[test]
fn shutdown_racing_with_submitters_loses_no_task_and_leaves_no_thread() {
    alone(|| {
        let before = threads();
        for round in 0..2_000 {
            let ran = Arc::new(AtomicUsize::new(0));
            let counter = ran.clone();
            let builder = Pool::builder()
                .capacity(2)
                .queue_len(round % 3)
                .keep_alive(MS * (round as u32 % 2));
            let pool = builder.build_func(move |()| _ = counter.fetch_add(1, SeqCst)).unwrap();
            let accepted = thread::scope(|scope| {
                let submitter = scope.spawn(|| (0..20).filter(|_| pool.invoke(()).is_ok()).count());
                (0..round % 50 * 200).for_each(|_| std::hint::spin_loop());
                pool.shutdown(PATIENCE).unwrap();
                let ran_by_then = ran.load(SeqCst);
                (submitter.join().unwrap(), ran_by_then)
            });
            assert_eq!(accepted.0, accepted.1);
        }
        eventually("no thread is left", || threads() == before);
    });
}

#[test]
fn shutdown_turns_waiters_away_and_finishes_accepted_work_past_its_deadline() {
    let (pool, gate) = (Pool::builder().capacity(1).queue_len(1).build().unwrap(), Gate::default());
    pool.submit(held_by(&gate)).unwrap();
    let queued = pool.spawn(|| 1).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| pool.submit(|| ()).unwrap_err().is_closed());
        eventually("it waits", || pool.stats().waiting == 1);
        let error = pool.shutdown(10 * MS).unwrap_err();
        assert!(error.kind() == io::ErrorKind::TimedOut && error.to_string().contains("2 task(s)"));
        assert!(waiter.join().unwrap());
    });
    gate.open();
    assert_eq!(finish(queued).unwrap(), 1);
    pool.shutdown(None).unwrap();
}

#[test]
fn a_dropped_pool_finishes_its_work_and_its_threads_exit() {
    alone(|| {
        let (before, gate) = (threads(), Gate::default());
        let pool = Pool::builder().capacity(2).keep_alive(None).build().unwrap();
        (0..10).for_each(|_| pool.submit(held_by(&gate)).unwrap());
        drop(pool);
        gate.open();
        eventually("all is done", || gate.arrived() == 10 && threads() == before);
    });
}

#[test]
fn after_a_burst_a_trickle_lets_the_surplus_expire() {
    let (pool, gate) = (unqueued(16).keep_alive(100 * MS).build().unwrap(), Gate::default());
    (0..16).for_each(|_| pool.submit(held_by(&gate)).unwrap());
    eventually("all run", || gate.arrived() == 16);
    gate.open();
    pool.wait_idle();
    eventually("all have parked, or some expired", || pool.stats().idle > 2);
    eventually("few are left", || {
        pool.spawn(|| ()).unwrap().join().unwrap();
        pool.stats().idle <= 2
    });
}

#[test]
fn threads_start_ahead_with_their_name_stack_and_hook() {
    let hooked = Arc::new(AtomicUsize::new(0));
    let counter = hooked.clone();
    let hook = move |body: &mut dyn FnMut()| {
        counter.fetch_add(1, SeqCst);
        body();
    };
    let builder = Pool::builder().capacity(4).prestart(3).keep_alive(None).thread_name("mine");
    let pool = builder.stack_size(32 << 20).around_thread(hook).build().unwrap();
    assert_eq!(pool.stats().idle, 3);
    eventually("each ran the hook", || hooked.load(SeqCst) == 3);
    let deep = || {
        (std::hint::black_box(&mut [1u8; 8 << 20])[0], thread::current().name().map(str::to_owned))
    };
    assert_eq!(pool.spawn(deep).unwrap().join().unwrap(), (1, Some("mine".into())));
}

#[test]
fn with_no_thread_to_be_had_the_submitter_does_the_work() {
    alone(|| {
        let pool = Pool::builder().stack_size(1 << 30).build().unwrap();
        let refusal = refuse_threads(1 << 30);
        let run = || pool.spawn(|| thread::current().id()).unwrap().join().unwrap();
        assert_eq!(run(), thread::current().id());
        drop(refusal);
        assert_ne!(run(), thread::current().id());
    });
}

#[test]
fn a_task_that_joins_one_for_which_the_os_has_no_thread_runs_it_itself() {
    alone(|| {
        let pool = Pool::builder()
            .capacity(4)
            .prestart(1)
            .keep_alive(None)
            .stack_size(1 << 30)
            .build()
            .unwrap();
        let (_refusal, own) = (refuse_threads(1 << 30), pool.clone());
        let outer = pool.spawn(move || own.spawn(|| 7).unwrap().join().unwrap()).unwrap();
        assert_eq!(finish(outer).unwrap(), 7);
    });
}

#[test]
fn a_thread_that_is_slow_to_start_holds_up_no_other() {
    let (start_up, job, hires) = (Gate::default(), Gate::default(), AtomicUsize::new(0));
    let slow = start_up.clone();
    let hook = move |body: &mut dyn FnMut()| {
        if hires.fetch_add(1, SeqCst) > 0 {
            slow.wait();
        }
        body();
    };
    let pool = Pool::builder().capacity(4).keep_alive(None).around_thread(hook).build().unwrap();
    (0..2).for_each(|_| pool.submit(held_by(&job)).unwrap());
    eventually("the second thread is stuck", || start_up.arrived() == 1);
    job.open();
    eventually("the first has done both, and parked", || {
        job.arrived() == 2 && pool.stats().idle == 1
    });
    assert_eq!(finish(pool.spawn(|| 1).unwrap()).unwrap(), 1);
    start_up.open();
    pool.wait_idle();
    pool.shutdown(PATIENCE).unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn all_who_waited_at_an_idle_moment_return_though_each_then_submits() {
    /// Whether every one of the threads named `name` is parked.
    fn all_sleep(name: &str, count: usize) -> bool {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let stats = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("stat")).ok());
        stats.filter(|stat| stat.contains(&format!("({name}) S"))).count() == count
    }
    for spills in [false, true] {
        let pool = Pool::builder().capacity(1).build().unwrap();
        let (first, last, long) = (Gate::default(), Gate::default(), Gate::default());
        pool.submit(held_by(&first)).unwrap();
        if spills {
            pool.submit_or_spill(held_by(&last)).unwrap();
        }
        let returned = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 0..8 {
                let wait = || {
                    pool.wait_idle();
                    pool.submit(held_by(&long)).unwrap();
                    returned.fetch_add(1, SeqCst);
                };
                thread::Builder::new()
                    .name("awaits idle".into())
                    .spawn_scoped(scope, wait)
                    .unwrap();
            }
            // A thread may also sleep on the pool's lock, but not at two looks with none held between.
            eventually("all wait", || {
                (0..3).all(|_| (pool.stats(), thread::sleep(5 * MS), all_sleep("awaits idle", 8)).2)
            });
            first.open();
            if spills {
                eventually("one is left", || pool.stats().busy == 1);
                assert_eq!(returned.load(SeqCst), 0);
                last.open();
            }
            eventually("all return", || returned.load(SeqCst) == 8);
            long.open();
        });
    }
}

#[test]
fn a_slow_thread_local_does_not_hold_shutdown_past_its_deadline_and_is_counted() {
    let gate = Gate::default();
    let slow = || {
        let gate = gate.clone();
        move || wait_at_thread_exit(gate)
    };
    let retiring = Pool::builder().keep_alive(MS).build().unwrap();
    finish(retiring.spawn(slow()).unwrap()).unwrap();
    eventually("its thread retires", || gate.arrived() == 1);
    let (pool, io) = (Pool::builder().build().unwrap(), IoPool::builder().build().unwrap());
    finish(pool.spawn(slow()).unwrap()).unwrap();
    finish(io.spawn(slow()).unwrap()).unwrap();
    eventually("all are idle", || pool.stats().busy + io.stats().busy + retiring.stats().busy == 0);

    for result in [retiring.shutdown(50 * MS), pool.shutdown(50 * MS), io.shutdown(50 * MS)] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert!(error.to_string().contains("thread(s) left"), "{error}");
    }
    gate.open();
    pool.shutdown(None).and(io.shutdown(PATIENCE)).unwrap();
}
