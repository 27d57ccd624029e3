//! A worker of tokio's that stalls stops nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{env, thread};

use overspill::runtime::StallCause;
use overspill::tokio::Builder;

use crate::common::*;
use crate::{assert_alive, start, workers};

#[test]
fn with_more_tasks_blocked_than_workers_the_rest_goes_on_again_and_again() {
    for count in [1, 3] {
        let (runtime, _reports) = start(workers(count));
        for _ in 0..3 {
            let gate = Gate::default();
            let block = |gate: Gate| runtime.handle().spawn(async move { gate.wait() });
            let blocked = Vec::from_iter((0..10).map(|_| block(gate.clone())));
            eventually("all block", || gate.arrived() == 10);
            assert_alive(runtime.handle());
            gate.open();
            blocked.into_iter().for_each(|task| finish(task).unwrap());
            let held =
                || runtime.overspill().bulkheads().iter().map(|it| it.threads).sum::<usize>();
            eventually("the stalls are over", || held() == 0);
        }
    }
}

#[test]
fn a_task_that_its_timer_woke_blocks_and_another_worker_takes_over_the_timers() {
    let ((runtime, _reports), gate) = (start(workers(4)), Gate::default());
    let blocked = gate.clone();
    runtime.handle().spawn(async move { (tokio::time::sleep(20 * MS).await, blocked.wait()) });
    let (fired, has_fired) = std::sync::mpsc::channel();
    runtime.handle().spawn(async move { (tokio::time::sleep(100 * MS).await, fired.send(())) });
    has_fired.recv_timeout(PATIENCE).unwrap();
    gate.open();
}

#[test]
fn a_stall_is_reported_with_its_stack_and_again_when_over() {
    #[inline(never)]
    fn planted(gate: &Gate) {
        gate.wait();
        // A tail call would leave no frame.
        std::hint::black_box(());
    }
    let ((runtime, reports), gate) = (start(workers(1)), Gate::default());
    let blocked = gate.clone();
    runtime.handle().spawn(async move { planted(&blocked) });
    let mut reports = std::iter::repeat_with(|| reports.recv_timeout(PATIENCE).unwrap())
        .filter(|stall| format!("{stall:#}").contains("planted"));
    let found = reports.next().unwrap();
    assert_eq!((found.cause(), found.is_over()), (StallCause::Sleeping, false));
    assert_eq!(found.task().unwrap().handler(), Some("tokio task"));
    let page = runtime.overspill().blocked_threads();
    assert!(page.contains("tokio task") && page.contains("planted"), "{page}");
    gate.open();
    assert!(reports.next().unwrap().is_over());
}

#[test]
fn tasks_that_compute_are_reported_and_stop_nothing() {
    let ((runtime, reports), stop) = (start(workers(1)), Arc::new(AtomicBool::new(false)));
    let spin = |stop: Arc<AtomicBool>| async move { while !stop.load(SeqCst) {} };
    let tasks = [(); 3].map(|()| runtime.handle().spawn(spin(stop.clone())));
    assert_alive(runtime.handle());
    while reports.recv_timeout(PATIENCE).unwrap().cause() != StallCause::Running {}
    stop.store(true, SeqCst);
    tasks.into_iter().for_each(|task| finish(task).unwrap());
}

#[test]
fn workers_are_still_watched_after_block_in_place_has_moved_them() {
    let ((runtime, _reports), gate) = (start(workers(1).spares(4)), Gate::default());
    for _ in 0..20 {
        let announced = async { tokio::task::block_in_place(|| thread::sleep(10 * MS)) };
        finish(runtime.handle().spawn(announced)).unwrap();
    }
    let block = |gate: Gate| runtime.handle().spawn(async move { gate.wait() });
    let _blocked = [(); 3].map(|()| block(gate.clone()));
    eventually("all block", || gate.arrived() == 3);
    assert_alive(runtime.handle());
    gate.open();
}

#[test]
fn an_idle_process_does_not_wake_and_a_shutdown_leaves_nothing() {
    alone(|| {
        // tokio keeps a pipe for signals, for the life of the process.
        drop(tokio::runtime::Builder::new_current_thread().enable_all().build());
        let before = (threads(), descriptors());
        let (runtime, _reports) =
            start(workers(2).configure(|it| _ = it.thread_name("overspill-tokio")));
        finish(runtime.handle().spawn(async { thread::sleep(30 * MS) })).unwrap();
        assert_alive(runtime.handle());
        assert_goes_quiet();
        runtime.shutdown(PATIENCE).unwrap();
        eventually("all is given back", || threads() == before.0 && descriptors() <= before.1);
    });
}

#[test]
fn workers_that_have_long_been_idle_are_no_hang_at_shutdown() {
    let (runtime, reports) = start(workers(8));
    // Longer than a closure must stand still to be reported.
    thread::sleep(3000 * MS);
    drop(runtime);
    assert_eq!(reports.try_iter().map(|stall| stall.to_string()).next(), None);
}

#[test]
fn a_shutdown_does_not_wait_past_its_deadline_for_a_stalled_worker() {
    let ((runtime, reports), gate) = (start(workers(1)), Gate::default());
    let blocked = gate.clone();
    runtime.handle().spawn(async move { blocked.wait() });
    reports.recv_timeout(PATIENCE).unwrap();
    eventually("it blocks", || gate.arrived() == 1);
    assert!(runtime.shutdown(50 * MS).unwrap_err().threads() >= 1);
    gate.open();
}

#[test]
fn dropping_it_lets_closures_finish_and_the_users_hooks_are_called() {
    let calls = Arc::new([(); 5].map(|()| AtomicUsize::new(0)));
    let count = |index: usize| {
        let calls = calls.clone();
        move || _ = calls[index].fetch_add(1, SeqCst)
    };
    let builder = workers(1).spares(1).on_thread_start(count(0)).on_thread_stop(count(1));
    let runtime = builder.on_thread_park(count(2)).on_thread_unpark(count(3)).build().unwrap();
    let (finished, (started, has_started)) = (count(4), std::sync::mpsc::channel());
    runtime.handle().spawn_blocking(move || (started.send(()), thread::sleep(50 * MS), finished()));
    has_started.recv_timeout(PATIENCE).unwrap();
    drop(runtime);
    let [starts, stops, parks, unparks, closures] = calls.each_ref().map(|it| it.load(SeqCst));
    assert!((starts, stops, closures) == (2, 2, 1) && parks > 0 && unparks > 0);
}

#[test]
fn the_number_of_workers_comes_from_tokios_variable() {
    alone(|| {
        let build = |value| {
            #[expect(unsafe_code, reason = "std has no safe way")]
            // SAFETY: no other thread of this process reads the environment meanwhile.
            unsafe {
                env::set_var("TOKIO_WORKER_THREADS", value)
            };
            Builder::new_multi_thread().spares(2).build()
        };
        let error = build("many").unwrap_err().to_string();
        assert_eq!(error, "`TOKIO_WORKER_THREADS` must be a number above 0, and not \"many\"");
        assert_eq!(build("5").unwrap().handle().metrics().num_workers(), 5 + 2);
    });
}

#[overspill::tokio::test(flavor = "multi_thread", worker_threads = 1, spares = 2)]
async fn the_attribute_takes_tokios_options() {
    assert_eq!(tokio::runtime::Handle::current().metrics().num_workers(), 3);
    let (sender, receiver) = std::sync::mpsc::channel();
    let blocked = tokio::spawn(async move { receiver.recv_timeout(PATIENCE) });
    tokio::spawn(async move { sender.send(7) });
    assert_eq!(blocked.await.unwrap(), Ok(7));
}

#[overspill::tokio::test(name = "shop")]
async fn a_test_is_on_the_current_thread_by_default() {
    let runtime = tokio::runtime::Handle::current();
    assert_eq!(runtime.runtime_flavor(), tokio::runtime::RuntimeFlavor::CurrentThread);
    assert_eq!(runtime.name(), Some("shop"));
    tokio::spawn(tokio::time::sleep(MS)).await.unwrap();
}
