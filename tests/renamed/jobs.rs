//! Tasks that hang harm no other line's.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use tokio::runtime::Runtime;
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::task::JoinSet;

use crate::support::*;

/// Starts a task that wakes each millisecond. The result passes only if it still does.
fn ticker(runtime: &Runtime) -> impl Fn() + use<> {
    let ticks = Arc::new(AtomicUsize::new(0));
    let counted = ticks.clone();
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(MS).await;
            counted.fetch_add(1, SeqCst);
        }
    });
    move || {
        let before = ticks.load(SeqCst);
        eventually("the timer ticks", || ticks.load(SeqCst) > before + 3);
    }
}

#[test]
fn thousands_of_jobs_hang_beside_a_timer_and_all_finish_afterwards() {
    let ((runtime, reports), (_owner, gate)) = (start(&mut workers(2)), Gate::new());
    let assert_ticks = ticker(&runtime);
    let _entered = runtime.enter();
    let (job, line) = (|gate: Gate| tokio::spawn(async move { gate.wait() }), line!());
    let jobs = Vec::from_iter((0..5000).map(|_| job(gate.clone())));
    let load = || runtime.overspill().bulkheads().into_iter().find(|it| it.location.line() == line);
    eventually("all hang or wait", || {
        load().is_some_and(|it| it.waiting > 3000 && it.threads > 100)
    });
    assert_ticks();
    assert_alive(&runtime);
    assert_eq!(reports.at(line).task().unwrap().location().line(), line);
    assert!(runtime.overspill().stats().tokio.unwrap().spares_available >= 16);
    gate.open();
    for job in jobs {
        finish(&runtime, job);
    }
}

#[test]
fn jobs_of_a_join_set_hang_after_using_a_pool_that_others_need() {
    let ((runtime, _reports), (_owner, gate)) = (start(&mut workers(2)), Gate::new());
    let (pool, _entered, mut jobs) = (Arc::new(Semaphore::new(2)), runtime.enter(), JoinSet::new());
    for _ in 0..300 {
        let (pool, gate) = (pool.clone(), gate.clone());
        jobs.spawn(async move {
            let permit = pool.acquire().await;
            tokio::task::yield_now().await;
            drop(permit);
            gate.wait();
        });
    }
    eventually("many hang", || gate.arrived() > 100);
    finish(&runtime, runtime.spawn(async move { drop(pool.acquire_many(2).await) }));
    gate.open();
    assert_eq!(runtime.block_on(jobs.join_all()).len(), 300);
}

#[test]
fn a_task_that_the_driver_has_just_woken_is_not_stuck_behind_a_job_from_another_thread() {
    // After each task, the worker polls the driver and then looks for other threads' tasks.
    let (runtime, _reports) = start(workers(1).event_interval(1).global_queue_interval(1));
    let ((_owner, gate), (near, far)) =
        (Gate::new(), std::os::unix::net::UnixStream::pair().unwrap());
    near.set_nonblocking(true).unwrap();
    let reader = runtime.handle().spawn(async move {
        tokio::net::UnixStream::from_std(near).unwrap().readable().await.unwrap();
    });
    assert_alive(&runtime);
    let (tokio, blocked) = (runtime.handle().clone(), gate.clone());
    let (spawned, is_spawned) = mpsc::sync_channel(0);
    let (go, may_go) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        let _entered = tokio.enter();
        may_go.recv().unwrap();
        tokio::spawn(async move { blocked.wait() });
        spawned.send(()).unwrap();
    });
    runtime.spawn(async move {
        drop(far);
        go.send(()).unwrap();
        // It spins, since a sleep would bring in another worker.
        while is_spawned.try_recv().is_err() {}
    });
    eventually("the job hangs", || gate.arrived() == 1);
    finish(&runtime, reader);
}

#[test]
fn a_task_that_is_handed_a_lock_or_a_message_by_one_that_then_blocks_goes_on() {
    let ((runtime, _reports), (_owner, gate)) = (start(&mut workers(1)), Gate::new());
    let lock = Arc::new(Mutex::new(()));
    let held = lock.clone().try_lock_owned().unwrap();
    let ((ask, asked), (answer, answered)) = (oneshot::channel(), mpsc::channel());
    let waiter = runtime.spawn(async move { drop(lock.lock().await) });
    runtime.spawn(async move { answer.send(asked.await.unwrap()) });
    assert_alive(&runtime);

    runtime.spawn(async move {
        drop(held);
        gate.wait();
    });
    finish(&runtime, waiter);
    let asker = runtime.spawn(async move {
        ask.send(7).unwrap();
        answered.recv_timeout(PATIENCE)
    });
    assert_eq!(finish(&runtime, asker), Ok(7));
}

#[test]
fn a_task_that_was_spawned_by_one_that_then_blocks_waits_and_the_report_says_so() {
    let ((runtime, reports), (_owner, gate)) = (start(&mut workers(1)), Gate::new());
    let (ran, has_run) = mpsc::channel();
    let blocked = gate.clone();
    runtime.spawn(async move {
        tokio::spawn(async move { ran.send(()) });
        blocked.wait();
    });
    let report = format!("{:#}", reports.at(line!() - 2));
    assert!(report.contains("spawned or woke another just before"), "{report}");
    assert_alive(&runtime);
    assert!(has_run.try_recv().is_err());
    gate.open();
    has_run.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn the_destructors_of_aborted_tasks_hang_and_stop_nothing() {
    struct Flush(Gate);
    impl Drop for Flush {
        fn drop(&mut self) {
            self.0.wait();
        }
    }
    let ((runtime, _reports), (_owner, gate)) = (start(&mut workers(2)), Gate::new());
    let spawn = |flush: Flush| {
        runtime.spawn(async move {
            let _flush = flush;
            std::future::pending::<()>().await;
        })
    };
    let tasks = Vec::from_iter((0..200).map(|_| spawn(Flush(gate.clone()))));
    assert_alive(&runtime);
    for task in &tasks {
        task.abort();
    }
    eventually("all hang", || gate.arrived() == 200);
    assert_alive(&runtime);
}
