//! What guarding cannot do. Each of these is in `docs/tokio.md` or `docs/from-tokio.md`.

use std::sync::mpsc;

use overspill::tokio::Builder;

use crate::common::*;
use crate::{assert_alive, start, workers};

#[test]
fn the_task_that_a_stalled_one_spawned_or_woke_last_waits_with_it() {
    let ((runtime, _reports), gate) = (start(workers(1)), Gate::default());
    let (blocked, (ran, has_run)) = (gate.clone(), mpsc::channel());
    runtime.handle().spawn(async move {
        for name in ["earlier", "last"] {
            let ran = ran.clone();
            tokio::spawn(async move { ran.send(name) });
        }
        blocked.wait();
    });
    assert_eq!(has_run.recv_timeout(PATIENCE), Ok("earlier"));
    assert_alive(runtime.handle());
    assert!(has_run.try_recv().is_err());
    gate.open();
    assert_eq!(has_run.recv_timeout(PATIENCE), Ok("last"));
}

#[test]
fn a_task_that_has_just_yielded_on_the_stalled_worker_waits_with_it() {
    let ((runtime, _reports), gate) = (start(workers(1)), Gate::default());
    let blocked = gate.clone();
    let yielded = runtime.handle().spawn(async move {
        tokio::spawn(async move { blocked.wait() });
        tokio::task::yield_now().await;
    });
    eventually("it blocks", || gate.arrived() == 1);
    assert_alive(runtime.handle());
    assert!(!yielded.is_finished());
    gate.open();
    finish(yielded).unwrap();
}

#[test]
fn once_the_spares_are_stalled_too_everything_waits_and_that_is_counted() {
    let ((runtime, _reports), gate) = (start(workers(1).spares(2)), Gate::default());
    let block = |gate: Gate| runtime.handle().spawn(async move { gate.wait() });
    let _blocked = [(); 3].map(|()| block(gate.clone()));
    eventually("a refusal", || {
        gate.arrived() == 3 && runtime.overspill().stats().rescues_refused > 0
    });
    let waiting = runtime.handle().spawn(async {});
    assert!(!waiting.is_finished());
    gate.open();
    finish(waiting).unwrap();
}

#[test]
fn a_current_thread_runtime_is_reported_on_but_not_rescued() {
    let (runtime, reports) = start(Builder::new_current_thread());
    runtime.block_on(async {
        let other = tokio::spawn(async {});
        let stall = reports.recv_timeout(PATIENCE).unwrap();
        assert_eq!(stall.task().unwrap().handler(), Some("tokio task"));
        assert!(!other.is_finished());
    });
    assert!(reports.recv_timeout(PATIENCE).unwrap().is_over());
}

#[test]
fn on_our_threads_a_loop_over_a_full_tokio_channel_yields_only_if_it_says_so() {
    let runtime = overspill::Runtime::builder().workers(1).tokio(true).build().unwrap();
    let drain = |yields: bool| async move {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        (0..1000).for_each(|number| sender.send(number).unwrap());
        drop(sender);
        let all = async {
            while receiver.recv().await.is_some() {
                if yields {
                    overspill::task::yield_now().await;
                }
            }
        };
        overspill::time::timeout(std::time::Duration::ZERO, all).await.is_ok()
    };
    assert_eq!([false, true].map(|it| finish(runtime.spawn(drain(it))).unwrap()), [true, false]);
}
