//! `JoinSet` and `AbortHandle`.

use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use futures_lite::future::poll_once;
use overspill::task::{JoinSet, yield_now};
use overspill::{Runtime, spawn};

use crate::common::{Gate, PATIENCE, eventually, finish, runtime};

/// Never ends, and keeps `alive` for as long as it exists.
fn endless(alive: &Arc<()>) -> impl Future<Output = u32> + use<> {
    let alive = alive.clone();
    async move {
        let _alive = alive;
        pending().await
    }
}

#[overspill::test(workers = 2)]
async fn results_come_in_the_order_of_finishing() {
    let mut set = JoinSet::new();
    let channels = [0, 1, 2].map(|_| async_channel::bounded::<usize>(1));
    set.extend(channels.clone().map(|(_, receiver)| async move { receiver.recv().await.unwrap() }));
    assert!(set.try_join_next().is_none());
    // A join that is cancelled takes nothing with it.
    assert!(poll_once(set.join_next()).await.is_none());
    for (joined, index) in [2, 0, 1].into_iter().enumerate() {
        assert_eq!(set.len(), 3 - joined);
        channels[index].0.send(index).await.unwrap();
        assert_eq!(set.join_next().await.unwrap().unwrap(), index);
    }
    assert!(set.is_empty() && set.join_next().await.is_none());
}

#[overspill::test(workers = 4)]
async fn each_result_comes_once_while_keys_are_reused() {
    let (mut set, mut joined) = (JoinSet::new(), Vec::new());
    for n in 0..20_000 {
        match n % 100 {
            0 => set.spawn_blocking(move || n),
            _ => set.spawn(async move { n }),
        };
        if set.len() > 50 {
            joined.push(set.join_next().await.unwrap().unwrap());
        }
    }
    joined.extend(set.join_all().await);
    joined.sort_unstable();
    assert!(joined.into_iter().eq(0..20_000));
}

#[test]
fn dropping_aborts_and_shutdown_waits() {
    let (runtime, alive) = (runtime(2), Arc::new(()));
    let mut set = JoinSet::new();
    let handle = set.spawn_on(endless(&alive), &runtime);
    drop(set);
    eventually("the task is dropped", || Arc::strong_count(&alive) == 1 && handle.is_finished());

    runtime.block_on(async {
        let mut set: JoinSet<_> = (0..100).map(|_| endless(&alive)).collect();
        set.spawn(async { panic!("ignored") });
        set.shutdown().await;
        assert!(set.is_empty());
    });
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[overspill::test]
async fn aborted_tasks_stay_until_they_are_joined() {
    let (mut set, alive) = (JoinSet::new(), Arc::new(()));
    let handles = [0, 1, 2].map(|_| set.spawn(endless(&alive)));
    handles[1].clone().abort();
    assert!(set.join_next().await.unwrap().unwrap_err().is_cancelled());
    assert_eq!(handles.each_ref().map(|it| it.is_finished()), [false, true, false]);
    set.abort_all();
    assert_eq!(set.len(), 2);
    while let Some(result) = set.join_next().await {
        assert!(result.unwrap_err().is_cancelled());
    }
}

#[test]
fn a_detached_task_goes_on_and_is_not_taken_for_its_successor() {
    let (runtime, gate, mut set) = (runtime(1), Gate::default(), JoinSet::new());
    let (waiting, (sender, receiver)) = (gate.clone(), mpsc::channel());
    let work = move || {
        waiting.wait();
        sender.send(()).unwrap();
    };
    let detached = set.spawn_blocking_on(work, &runtime);
    set.detach_all();
    set.spawn_on(pending(), &runtime);
    gate.open();
    receiver.recv_timeout(PATIENCE).unwrap();
    eventually("it ends", || detached.is_finished());
    assert!(set.try_join_next().is_none() && set.len() == 1);
}

#[overspill::test]
#[should_panic = "the task's own words"]
async fn join_all_passes_a_panic_on() {
    let mut set = JoinSet::<()>::new();
    set.spawn(pending());
    set.spawn(async { panic!("the task's own words") });
    set.join_all().await;
}

#[test]
fn a_task_on_a_stopped_runtime_is_joined_as_cancelled() {
    let (stopped, mut set) = (runtime(1).handle().clone(), JoinSet::new());
    set.spawn_on(async {}, &stopped);
    assert!(finish(set.join_next()).unwrap().unwrap_err().is_cancelled());
}

#[test]
fn a_long_run_of_results_yields() {
    let (runtime, polls) = (runtime(1), AtomicUsize::new(0));
    let mut set = JoinSet::new();
    let tasks = Vec::from_iter((0..1000).map(|_| set.spawn_on(async {}, &runtime)));
    eventually("all finish", || tasks.iter().all(|task| task.is_finished()));
    let mut joining = Box::pin(set.join_all());
    let outputs = runtime.block_on(poll_fn(|cx| {
        polls.fetch_add(1, SeqCst);
        joining.as_mut().poll(cx)
    }));
    assert!(outputs.len() == 1000 && polls.into_inner() > 10);
}

#[test]
fn a_report_names_the_line_that_spawned() {
    let (sender, stalls) = mpsc::channel();
    let hook = move |stall: &overspill::runtime::Stall| _ = sender.send(stall.to_string());
    let runtime = Runtime::builder().workers(1).on_stall(hook).build().unwrap();
    type Blocked = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;
    type Way = fn(Blocked) -> (JoinSet<()>, u32);
    let ways: [Way; 2] = [
        |work| (JoinSet::from_iter([work]), line!()),
        |work| {
            let (mut set, runtime) = (JoinSet::new(), overspill::Handle::current());
            let (_, line) = (set.spawn_on(work, &runtime), line!());
            (set, line)
        },
    ];
    for way in ways {
        let gate = Gate::default();
        let waiting = gate.clone();
        let (_set, line) = runtime.block_on(async { way(Box::pin(async move { waiting.wait() })) });
        let place = format!("join_set.rs:{line}");
        while !stalls.recv_timeout(PATIENCE).unwrap().contains(&place) {}
        gate.open();
    }
}

#[test]
fn an_abort_handle_does_not_keep_the_result() {
    let (runtime, alive) = (runtime(1), Arc::new(()));
    let output = alive.clone();
    let handle = runtime.spawn(async move { output }).abort_handle();
    eventually("the result is dropped", || Arc::strong_count(&alive) == 1);
    handle.abort();
    assert!(handle.is_finished());
}

#[overspill::test]
async fn a_panic_can_be_taken_out_of_its_error() {
    let task = spawn(async {
        yield_now().await;
        std::panic::panic_any(7u8)
    });
    assert_eq!(task.await.unwrap_err().into_panic().downcast_ref(), Some(&7u8));
}
