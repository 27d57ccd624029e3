use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use overspill::Runtime;
use overspill::task::yield_now;

use crate::common::*;

#[test]
fn one_stall_marks_nothing() {
    let (runtime, gate) = (runtime(1), Gate::default());
    let stall = gate.clone();
    let task = runtime.spawn(async move {
        stall.wait();
        for _ in 0..100 {
            yield_now().await;
        }
    });
    eventually("the stall", || runtime.stats().stalls >= 1);
    gate.open();
    finish(task).unwrap();
    assert_eq!(runtime.stats().diverted_runs, 0);
}

#[test]
fn a_task_that_always_blocks_leaves_the_worker_until_it_stops() {
    let (runtime, blocks) = (runtime(1), Arc::new(AtomicBool::new(true)));
    let (still, stats) = (blocks.clone(), runtime.handle().clone());
    let task = runtime.spawn(async move {
        while still.load(SeqCst) {
            thread::sleep(if cfg!(overspill_portable) { 40 * MS } else { 2 * MS });
            yield_now().await;
        }
        let mut diverted = Vec::new();
        for _ in 0..300 {
            diverted.push(stats.stats().diverted_runs);
            yield_now().await;
        }
        diverted
    });
    eventually("its runs are diverted", || runtime.stats().diverted_runs >= 20);
    blocks.store(false, SeqCst);
    let diverted = finish(task).unwrap();
    assert_eq!(diverted[200], diverted[299], "it never came back");
}

#[test]
fn fresh_tasks_from_a_blocking_site_need_no_rescue() {
    let (runtime, gate) = (runtime(1), Gate::default());
    let block = |gate: Gate| runtime.spawn(async move { gate.wait() });
    let tasks: Vec<_> = (0..100).map(|_| block(gate.clone())).collect();
    eventually("all block at once", || gate.arrived() == 100);
    assert_eq!(runtime.stats().stalls, 3);
    gate.open();
    tasks.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn one_dead_database_stops_neither_plain_tasks_nor_another_habitual_site() {
    let runtime = Runtime::builder().workers(1).max_temporary_threads(32).build().unwrap();
    let database = Gate::default();
    let query = |gate: Gate| runtime.spawn(async move { gate.wait() });
    let queries: Vec<_> = (0..500).map(|_| query(database.clone())).collect();
    eventually("three rescues and three quarters of the cap", || database.arrived() == 3 + 24);

    assert_eq!(finish(runtime.spawn(async { 1 })).unwrap(), 1);
    let diverted = runtime.stats().diverted_runs;
    let slow = runtime.handle().clone();
    let healthy = runtime.spawn(async move {
        while slow.stats().diverted_runs < diverted + 5 {
            thread::sleep(40 * MS);
            yield_now().await;
        }
    });
    finish(healthy).unwrap();
    assert_eq!(database.arrived(), 3 + 24);

    database.open();
    queries.into_iter().for_each(|query| finish(query).unwrap());
}

#[test]
fn threads_that_one_site_frees_go_to_another_that_waits() {
    let runtime = Runtime::builder().workers(1).max_temporary_threads(32).build().unwrap();
    let (first, second) = (Gate::default(), Gate::default());
    let here = |gate: Gate| runtime.spawn(async move { gate.wait() });
    let there = |gate: Gate| runtime.spawn(async move { gate.wait() });
    let mut tasks: Vec<_> = (0..27).map(|_| here(first.clone())).collect();
    eventually("the share is used up", || first.arrived() == 27);
    tasks.extend((0..20).map(|_| there(second.clone())));
    eventually("the rest wait", || {
        second.arrived() == 4 && runtime.stats().diverted_runs == 24 + 17
    });
    first.open();
    eventually("they get the threads", || second.arrived() == 20);
    second.open();
    tasks.into_iter().for_each(|task| finish(task).unwrap());
}
