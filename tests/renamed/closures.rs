//! Each call of `spawn_blocking` has a share of the pool, and its closures behave as on tokio past that.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use rustix::process::nice;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use tokio::runtime::Builder;

use crate::support::*;

#[test]
fn thousands_of_closures_hang_and_their_line_is_named() {
    let ((runtime, reports), (_owner, gate)) = (start(&mut workers(2)), Gate::new());
    let (spawn, line) = (|gate: Gate| runtime.spawn_blocking(move || gate.wait()), line!());
    let closures = Vec::from_iter((0..3000).map(|_| spawn(gate.clone())));
    eventually("its share hangs", || gate.arrived() == 512);
    assert_alive(&runtime);
    runtime.block_on(tokio::net::lookup_host("localhost:80")).unwrap().next().unwrap();
    let task = reports.at(line).task().unwrap().clone();
    assert_eq!((task.handler(), task.location().line()), (Some("spawn_blocking"), line));
    assert_eq!(gate.arrived(), 512);
    gate.open();
    for closure in closures {
        finish(&runtime, closure);
    }
}

#[test]
fn closures_that_wait_can_panic_and_be_aborted() {
    let ((runtime, _reports), (_owner, gate)) = (start(&mut workers(2)), Gate::new());
    let ran = Arc::new(AtomicUsize::new(0));
    let spawn = |panics: bool| {
        let (gate, ran) = (gate.clone(), ran.clone());
        runtime.spawn_blocking(move || {
            gate.wait();
            ran.fetch_add(1, SeqCst);
            assert!(!panics, "on purpose");
        })
    };
    let _first = Vec::from_iter((0..512).map(|_| spawn(false)));
    let (aborted, panicking) = (spawn(false), spawn(true));
    aborted.abort();
    assert!(runtime.block_on(aborted).unwrap_err().is_cancelled());
    gate.open();
    assert!(runtime.block_on(panicking).unwrap_err().is_panic());
    eventually("the others have run", || ran.load(SeqCst) == 513);
}

#[test]
fn closures_that_wait_outlast_main_even_if_other_threads_are_idle() {
    alone("on", || {
        // On one CPU, and at a low priority, the idle threads wake after the shutdown has begun in one try in ten.
        let mut one_cpu = CpuSet::new();
        one_cpu.set(sched_getcpu());
        sched_setaffinity(None, &one_cpu).unwrap();
        for _ in 0..20 {
            let ((runtime, _reports), (_first, busy), (_second, idle)) =
                (start(&mut workers(2)), Gate::new(), Gate::new());
            // All are from one line. The first 512 wait at the gate, and the rest for their threads.
            let (ran, have_run) = mpsc::channel();
            for index in 0..512 + 100 {
                let (gate, ran) = (busy.clone(), (index >= 512).then(|| ran.clone()));
                runtime.spawn_blocking(move || match ran {
                    Some(ran) => ran.send(()).unwrap(),
                    None => gate.wait(),
                });
            }
            drop(ran);
            let lowly = |gate: Gate| runtime.spawn_blocking(move || nice(19).map(|_| gate.wait()));
            let others = Vec::from_iter(std::iter::repeat_n(idle.clone(), 100).map(lowly));
            // Plain tokio too may drop a closure that has a thread, and has not started.
            eventually("they have started", || (busy.arrived(), idle.arrived()) == (512, 100));
            idle.open();
            others.into_iter().for_each(|closure| finish(&runtime, closure).unwrap());

            let counting = std::thread::spawn(move || {
                let count = have_run.iter().count();
                busy.open();
                count
            });
            drop(runtime);
            assert_eq!(counting.join().unwrap(), 100);
        }
    });
}

#[test]
fn an_abort_waits_for_a_closure_that_waited_and_has_started() {
    let ((runtime, _reports), (_first, first), (_last, last)) =
        (start(&mut workers(2)), Gate::new(), Gate::new());
    let spawn = |gate: Gate| runtime.spawn_blocking(move || gate.wait());
    let gates = std::iter::repeat_n(first.clone(), 512).chain([last.clone()]);
    let aborted = Vec::from_iter(gates.map(spawn)).pop().unwrap();
    first.open();
    eventually("it has started", || last.arrived() == 1);
    aborted.abort();
    for _ in 0..20 {
        assert_alive(&runtime);
    }
    assert!(!aborted.is_finished());
    last.open();
    eventually("it has ended", || aborted.is_finished());
}

#[test]
fn at_exit_the_closures_that_wait_do_not_all_start_at_once() {
    alone("on", || {
        let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        limit.current = Some(1024);
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let (runtime, (opened, were_opened)) = (workers(2).build().unwrap(), mpsc::channel());
        for opened in std::iter::repeat_n(opened, 2000) {
            let hold_file =
                || std::fs::File::open("/dev/null").map(|_open| std::thread::sleep(500 * MS));
            runtime.spawn_blocking(move || opened.send(hold_file().is_ok()));
        }
        drop(runtime);
        assert_eq!(were_opened.iter().filter(|&is_ok| is_ok).count(), 2000);
    });
}

#[test]
fn many_closures_finish_while_a_current_thread_runtime_is_not_driven() {
    let ((runtime, _reports), (_owner, gate)) =
        (start(&mut Builder::new_current_thread()), Gate::new());
    let spawn = |gate: Gate| runtime.spawn_blocking(move || gate.wait());
    let closures = Vec::from_iter(std::iter::repeat_n(gate.clone(), 700).map(spawn));
    gate.open();
    eventually("all finish", || closures.iter().all(|it| it.is_finished()));
}
