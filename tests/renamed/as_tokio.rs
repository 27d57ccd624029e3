//! What works on tokio works here.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::support::*;

fn is_guarded() -> bool {
    overspill::Handle::try_current().is_ok()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn tokios_attribute_gives_a_guarded_runtime() {
    let (sender, receiver) = mpsc::channel();
    let blocked = tokio::spawn(async move { receiver.recv_timeout(PATIENCE) });
    tokio::spawn(async move { sender.send(7) });
    assert_eq!(blocked.await.unwrap(), Ok(7));
}

#[tokio::test(flavor = "local", name = "shop")]
async fn a_local_runtime_runs_tasks_that_are_not_send() {
    let shared = Rc::new(7);
    assert_eq!(tokio::task::spawn_local(async move { *shared }).await.unwrap(), 7);
    assert!(is_guarded() && Handle::current().name() == Some("shop"));
}

#[overspill::tokio::test(flavor = "local")]
async fn our_attribute_has_the_local_flavor_too() {
    let shared = Rc::new(7);
    assert_eq!(tokio::task::spawn_local(async move { *shared }).await.unwrap(), 7);
}

async fn large() -> u8 {
    let buffer = [7; 400 << 10];
    tokio::task::yield_now().await;
    std::hint::black_box(&buffer)[0]
}

#[overspill::tokio::test]
async fn our_attribute_takes_a_large_future() {
    let buffer = [7u8; 400 << 10];
    tokio::task::yield_now().await;
    assert_eq!(std::hint::black_box(&buffer)[0], 7);
}

#[test]
fn a_large_future_can_be_spawned() {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    assert_eq!(finish(&runtime, tokio::spawn(large())), 7);
}

#[test]
fn a_library_can_be_given_tokios_own_types_and_the_runtime_stays_guarded() {
    fn borrows(
        runtime: &plain::runtime::Runtime,
        _: &mut plain::task::JoinSet<()>,
    ) -> plain::runtime::Handle {
        runtime.handle().clone()
    }
    let ((runtime, reports), (_owner, gate)) = (start(&mut workers(1)), Gate::new());
    let handle: Handle = borrows(&runtime, &mut tokio::task::JoinSet::new());
    let owned: plain::runtime::Runtime = runtime.into();
    let blocked = gate.clone();
    handle.spawn(async move { blocked.wait() });
    reports.at(line!() - 1);
    assert_eq!(finish(&owned, owned.spawn(async { 7 })), 7);
    gate.open();
    let dropping = thread::spawn(move || drop(owned));
    eventually("the spares have let go", || dropping.is_finished());
}

#[test]
fn on_a_runtime_that_a_library_built_spawning_is_only_tokios() {
    let runtime = plain::runtime::Builder::new_multi_thread().build().unwrap();
    let both = async { tokio::spawn(tokio::task::spawn_blocking(is_guarded)).await };
    assert!(!runtime.block_on(both).unwrap().unwrap());
}

#[test]
fn the_spares_are_no_tasks_and_our_figures_leave_them_out() {
    for interval in [1, 61, 1000] {
        let runtime = workers(2).event_interval(interval).build().unwrap();
        assert_eq!(runtime.metrics().num_alive_tasks(), 0);
        let stats = runtime.overspill().stats();
        assert_eq!((stats.workers, stats.tasks, stats.tokio.unwrap().spares_available), (2, 0, 32));
    }
}

#[test]
fn spares_are_held_and_released_however_seldom_the_driver_is_polled() {
    let ((runtime, _reports), (_owner, gate)) =
        (start(workers(1).event_interval(u32::MAX)), Gate::new());
    runtime.spawn(async move { gate.wait() });
    assert_alive(&runtime);
}

#[test]
fn while_nothing_blocks_only_the_workers_run_tasks() {
    let runtime = workers(1).spares(8).build().unwrap();
    let tasks = Vec::from_iter((0..200).map(|_| runtime.spawn(async { thread::current().id() })));
    let mut threads = Vec::from_iter(tasks.into_iter().map(|task| finish(&runtime, task)));
    threads.dedup();
    // A busy machine may bring about a stall.
    assert!(threads.len() == 1 || runtime.overspill().stats().rescues > 0);
}

#[test]
fn options_that_are_set_through_configure_are_obeyed() {
    let started = Arc::new(AtomicUsize::new(0));
    let counted = started.clone();
    let runtime = overspill::tokio::Builder::new_multi_thread()
        .spares(1)
        .configure(|it| {
            _ = it.worker_threads(7).on_thread_start(move || _ = counted.fetch_add(1, SeqCst))
        })
        .build()
        .unwrap();
    assert_eq!((runtime.overspill().stats().workers, started.load(SeqCst)), (7, 7));
}

#[test]
fn a_builder_builds_again_with_the_same_options() {
    let mut builder = workers(2);
    builder.spares(1);
    for runtime in [builder.build().unwrap(), builder.build().unwrap()] {
        assert_eq!(runtime.metrics().num_workers(), 3);
        assert_alive(&runtime);
    }
}

#[test]
fn a_start_hook_is_called_for_each_worker_and_for_a_spare_only_when_it_stands_in() {
    thread_local! {
        static CORE: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) };
    }
    let (started, (_owner, gate)) = (Arc::new(AtomicUsize::new(0)), Gate::new());
    let counted = started.clone();
    let (runtime, _reports) =
        start(workers(2).on_thread_start(move || CORE.set(Some(counted.fetch_add(1, SeqCst)))));
    assert_eq!(started.load(SeqCst), 2);
    let spawn = |gate: Gate| {
        runtime.handle().spawn(async move {
            gate.wait();
            CORE.get()
        })
    };
    let tasks = Vec::from_iter(std::iter::repeat_n(gate.clone(), 5).map(spawn));
    eventually("all block", || gate.arrived() == 5);
    gate.open();
    assert!(tasks.into_iter().all(|task| finish(&runtime, task).is_some()));
    drop(runtime);
    assert!(started.load(SeqCst) < 32);
}

#[test]
fn a_start_hook_that_panics_or_waits_does_not_keep_the_runtime_from_starting() {
    let started = AtomicUsize::new(0);
    let hook = move || assert!(started.fetch_add(1, SeqCst) > 0, "on purpose");
    let runtime = workers(2).on_thread_start(hook).build().unwrap();
    assert_eq!(finish(&runtime, runtime.spawn(async { 7 })), 7);

    let ready = Arc::new(std::sync::Barrier::new(3));
    let waiting = ready.clone();
    let runtime = workers(2).on_thread_start(move || _ = waiting.wait()).build().unwrap();
    ready.wait();
    assert_eq!(finish(&runtime, runtime.spawn(async { 7 })), 7);
    runtime.shutdown_background();
}

#[test]
fn a_diverted_poll_can_still_set_a_timer_while_the_runtime_shuts_down() {
    let (runtime, _reports) = start(&mut workers(2));
    let task = runtime.spawn(async {
        loop {
            thread::sleep(50 * MS);
            tokio::time::sleep(MS).await;
        }
    });
    eventually("it is diverted", || runtime.overspill().stats().diverted_runs > 1);
    drop(runtime);
    assert!(Runtime::new().unwrap().block_on(task).unwrap_err().is_cancelled());
}

#[test]
fn a_thread_local_can_call_block_on_as_it_is_dropped() {
    struct Client(Arc<Runtime>, mpsc::Sender<()>);
    impl Drop for Client {
        fn drop(&mut self) {
            self.0.block_on(async { self.1.send(()).unwrap() });
        }
    }
    thread_local! {
        static CLIENT: std::cell::Cell<Option<Client>> = const { std::cell::Cell::new(None) };
    }
    for mut builder in [workers(1), Builder::new_current_thread()] {
        let (runtime, (flushed, is_flushed)) =
            (Arc::new(builder.build().unwrap()), mpsc::channel());
        thread::spawn(move || {
            // Thread-locals are dropped newest first: ours, then the client, then tokio's.
            runtime.handle().block_on(async {});
            CLIENT.set(Some(Client(runtime.clone(), flushed)));
            runtime.block_on(async {});
        });
        is_flushed.recv_timeout(PATIENCE).unwrap();
    }
}

#[test]
fn a_line_that_computes_may_use_every_worker() {
    let ((runtime, _reports), running) = (start(&mut workers(8)), Arc::new(AtomicUsize::new(0)));
    let spawn = |running: Arc<AtomicUsize>| {
        runtime.spawn(async move {
            running.fetch_add(1, SeqCst);
            while running.load(SeqCst) < 5 {}
        })
    };
    let first = spawn(running.clone());
    eventually("it is found to compute", || runtime.overspill().stats().stalls > 0);
    for task in
        Vec::from_iter(std::iter::repeat_n(running, 4).map(spawn)).into_iter().chain([first])
    {
        finish(&runtime, task);
    }
    assert!(runtime.overspill().bulkheads().iter().all(|it| it.waited == 0));
}

#[test]
fn a_current_thread_runtime_drops_its_tasks_on_the_thread_that_drops_it() {
    struct Tell(mpsc::Sender<thread::ThreadId>);
    impl Drop for Tell {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }
    let (runtime, (sender, dropped_on)) =
        (Builder::new_current_thread().build().unwrap(), mpsc::channel());
    let tell = Tell(sender);
    runtime.spawn(async move { drop(tell) });
    drop(runtime);
    assert_eq!(dropped_on.try_recv(), Ok(thread::current().id()));
}

#[test]
fn a_shutdown_in_the_background_waits_for_nothing() {
    let ((runtime, _reports), (_owner, gate)) = (start(&mut workers(1)), Gate::new());
    let (task, closure) = (gate.clone(), gate.clone());
    runtime.spawn_blocking(move || closure.wait());
    runtime.spawn(async move { task.wait() });
    eventually("both hang", || gate.arrived() == 2);
    let stopping = thread::spawn(move || runtime.shutdown_background());
    eventually("it has returned", || stopping.is_finished());
}
