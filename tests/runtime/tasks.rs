use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::task::Poll;
use std::time::Duration;
use std::{io, thread};

use overspill::task::yield_now;
use overspill::time::sleep;
use overspill::{Handle, JoinError, Refused, Runtime, spawn, spawn_blocking};

use crate::common::*;

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

#[test]
fn the_free_block_on_runs_tasks_and_sockets() -> io::Result<()> {
    overspill::block_on(async {
        let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
        assert_ne!(listener.local_addr()?.port(), 0);
        let task = spawn(async {
            sleep(Duration::from_millis(1)).await;
            7
        });
        assert_eq!(task.await?, 7);
        Ok(())
    })
}

#[test]
fn errors_cross_threads_whatever_they_carry() {
    fn check<E: std::error::Error + Send + Sync + Into<io::Error>>(_: Option<E>) {}
    check::<Refused<Cell<u8>>>(None);
    let orphan = runtime(1).handle().clone();
    let task = orphan.spawn(async {});
    let error: JoinError = finish(task).unwrap_err();
    assert_eq!(error.to_string(), "the task was cancelled");
    check(Some(error));
}

#[test]
fn a_dropped_handle_detaches() {
    let (runtime, (sender, receiver)) = (runtime(1), async_channel::bounded(1));
    drop(runtime.spawn(async move {
        sleep(MS).await;
        sender.send(1).await
    }));
    assert_eq!(finish(receiver.recv()), Ok(1));
}

#[test]
fn abort_drops_the_task_before_the_handle_answers() {
    let runtime = runtime(2);
    for round in 0..2_000 {
        let held = Arc::new(());
        let moved = held.clone();
        let task = runtime.spawn(async move {
            let _held = moved;
            if round % 2 == 0 {
                pending::<()>().await;
            }
            loop {
                yield_now().await;
            }
        });
        task.abort();
        assert!(finish(task).is_err_and(|error| error.is_cancelled()));
        assert_eq!(Arc::strong_count(&held), 1);
    }
    eventually("no task is left", || runtime.stats().tasks == 0);
}

#[test]
fn a_panic_in_a_poll_or_a_destructor_goes_to_the_handle() {
    let runtime = runtime(1);
    let error = finish(runtime.spawn(async { panic!("in a poll") })).unwrap_err();
    assert_eq!(error.to_string(), "the task panicked: \"in a poll\"");
    assert_eq!(error.try_into_panic().unwrap().downcast_ref(), Some(&"in a poll"));

    for finishes in [true, false] {
        let bomb = PanicsOnDrop;
        let task = runtime.spawn(poll_fn(move |_| {
            let _ = &bomb;
            if finishes { Poll::Ready(()) } else { Poll::Pending }
        }));
        if !finishes {
            task.abort();
        }
        assert!(finish(task).unwrap_err().to_string().contains("in a destructor"));
    }

    let (go, started) = async_channel::bounded::<()>(1);
    drop(runtime.spawn(async move { (started.recv().await, PanicsOnDrop) }));
    drop(go);
    eventually("the unwanted result is dropped", || runtime.stats().tasks == 0);
    assert_eq!(finish(runtime.spawn(async { 1 })).unwrap(), 1);
}

#[test]
fn tasks_that_never_wait_leave_room_for_others_and_for_timers() {
    let runtime = Runtime::builder().workers(1).spill_over(false).build().unwrap();
    let yields = Arc::new(AtomicUsize::new(0));
    let counted = yields.clone();
    runtime.spawn(async move {
        loop {
            counted.fetch_add(1, SeqCst);
            yield_now().await;
        }
    });
    runtime.spawn(async {
        loop {
            sleep(Duration::ZERO).await;
        }
    });
    let turns_taken = runtime.spawn(async move {
        sleep(5 * MS).await;
        let before = yields.load(SeqCst);
        spawn(async {}).await.unwrap();
        yields.load(SeqCst) - before
    });
    assert!(finish(turns_taken).unwrap() <= 2);
}

#[test]
fn another_crates_block_on_inside_a_task_outlasts_the_budget() {
    let runtime = runtime(1);
    let task = runtime.spawn(async {
        (0..1_000).map(|_| futures_lite::future::block_on(sleep(Duration::ZERO))).count()
    });
    assert_eq!(finish(task).unwrap(), 1_000);
}

#[test]
fn a_backlog_spreads_over_the_workers() {
    let runtime = Runtime::builder().workers(3).spill_over(false).build().unwrap();
    // They can only all pass if each has a worker, and all were queued on one.
    let barrier = Arc::new(Barrier::new(2));
    let parent = runtime.spawn(async move {
        let meet = |barrier: Arc<Barrier>| spawn(async move { barrier.wait().is_leader() });
        let (first, second) = (meet(barrier.clone()), meet(barrier));
        (first.await.unwrap(), second.await.unwrap())
    });
    let (first, second) = finish(parent).unwrap();
    assert_ne!(first, second);
}

#[test]
fn workers_that_steal_from_each_other_still_hear_of_new_work() {
    // No watchdog, so that nothing papers over a lost wake-up.
    let runtime = Runtime::builder().workers(2).spill_over(false).build().unwrap();
    for _ in 0..1_000 {
        let fan_out = runtime.spawn(async {
            for task in (0..50).map(|_| spawn(async {})).collect::<Vec<_>>() {
                task.await.unwrap();
            }
        });
        finish(fan_out).unwrap();
    }
}

#[test]
fn blocking_closures_queue_at_their_cap_and_can_be_aborted_there() {
    let runtime = Runtime::builder().workers(1).max_blocking_threads(2).build().unwrap();
    let (gate, ran) = (Gate::default(), Arc::new(AtomicBool::new(false)));
    let blocked =
        [gate.clone(), gate.clone()].map(|gate| runtime.spawn_blocking(move || gate.wait()));
    eventually("both run", || gate.arrived() == 2);
    let flag = ran.clone();
    let aborted = runtime.spawn_blocking(move || flag.store(true, SeqCst));
    let nested =
        runtime.spawn_blocking(|| Handle::current().block_on(async { spawn(async { 3 }).await }));
    let panics = runtime.block_on(async { [spawn_blocking(|| panic!("blocking"))] });
    aborted.abort();
    assert_eq!(runtime.stats().blocking_threads, 2);

    gate.open();
    blocked.into_iter().for_each(|closure| closure.join().unwrap());
    assert!(finish(aborted).unwrap_err().is_cancelled() && !ran.load(SeqCst));
    assert_eq!(finish(nested).unwrap().unwrap(), 3);
    assert!(panics.into_iter().all(|closure| finish(closure).is_err_and(|error| error.is_panic())));
}

#[test]
fn runtimes_share_a_process_and_wake_each_other() {
    let (one, two) = (runtime(1), runtime(1));
    let other = two.handle().clone();
    let task = one.spawn(async move {
        let there = other.spawn(async { thread::current().id() }).await.unwrap();
        let nested = other.block_on(async { spawn(async { thread::current().id() }).await });
        (thread::current().id(), there, nested.unwrap())
    });
    let (here, there, nested) = finish(task).unwrap();
    assert!(here != there && here != nested);
}

#[test]
fn the_hook_wraps_every_thread_and_the_stack_size_holds() {
    thread_local!(static WRAPPED: Cell<bool> = const { Cell::new(false) });
    let hook = |body: &mut dyn FnMut()| {
        WRAPPED.set(true);
        body();
    };
    let runtime =
        Runtime::builder().workers(1).stack_size(32 << 20).around_thread(hook).build().unwrap();
    let deep = || std::hint::black_box(&mut [1u8; 8 << 20])[0] == 1 && WRAPPED.get();
    assert!(finish(runtime.spawn(async move { deep() })).unwrap());
    assert!(finish(runtime.spawn_blocking(deep)).unwrap());
}

#[test]
fn a_hook_that_forgets_the_body_hangs_nothing() {
    let runtime = Runtime::builder().workers(1).around_thread(|_| ()).build().unwrap();
    assert_eq!(finish(runtime.spawn(async { 1 })).unwrap(), 1);
}

#[test]
fn invalid_options_are_named() {
    let message = |builder: overspill::runtime::Builder| builder.build().unwrap_err().to_string();
    assert!(message(Runtime::builder().workers(0)).contains("`workers`"));
    assert!(
        message(Runtime::builder().max_temporary_threads(0)).contains("`max_temporary_threads`")
    );
    assert!(message(Runtime::builder().max_blocking_threads(0)).contains("`max_blocking_threads`"));
    assert!(Handle::try_current().unwrap_err().to_string().contains("no overspill runtime"));
}
