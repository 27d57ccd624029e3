use std::future::pending;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::poll_once;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use overspill::net::{TcpListener, TcpStream};
use overspill::task::{set_label, yield_now};
use overspill::time::sleep;
use overspill::{Runtime, spawn};

use crate::common::*;

#[test]
fn it_drops_every_task_and_leaves_no_thread_descriptor_or_memory() {
    alone(|| {
        let cycle = || {
            let (runtime, held) = (runtime(3), Arc::new(()));
            let start = |kind| {
                let held = held.clone();
                runtime.spawn(async move {
                    let _held = (held, TcpListener::bind("127.0.0.1:0").await);
                    loop {
                        match kind % 4 {
                            0 => pending().await,
                            1 => sleep(Duration::MAX).await,
                            2 => spawn(async {}).await.unwrap_or(()),
                            _ => {}
                        }
                        yield_now().await;
                    }
                })
            };
            let tasks: Vec<_> = (0..20).map(start).collect();
            let closure = runtime.spawn_blocking(|| 1);
            runtime.shutdown(PATIENCE).unwrap();
            assert_eq!(Arc::strong_count(&held), 1);
            assert!(
                tasks.into_iter().all(|task| task.join().is_err_and(|error| error.is_cancelled()))
            );
            assert_eq!(closure.join().unwrap(), 1);
        };
        let before = (threads(), descriptors());
        cycle();
        let heap = heap_bytes();
        (0..200).for_each(|_| cycle());
        eventually("all is given back", || (threads(), descriptors()) == before);
        assert!(heap_bytes() < heap + 4096, "{} bytes leaked", heap_bytes() - heap);
    });
}

#[test]
fn with_a_stuck_task_it_returns_at_the_deadline_and_names_it() {
    let (runtime, gate, held) = (runtime(1), Gate::default(), Arc::new(()));
    let (stuck, closure, moved) = (gate.clone(), gate.clone(), held.clone());
    let task = runtime.spawn(async move {
        let _held = moved;
        set_label("stuck");
        stuck.wait();
        pending::<()>().await;
    });
    runtime.spawn_blocking(move || closure.wait());
    let sleeper = runtime.spawn(pending::<()>());
    eventually("both block", || gate.arrived() == 2);

    let start = Instant::now();
    let left = runtime.shutdown(500 * MS).unwrap_err();
    assert!((500 * MS..PATIENCE).contains(&start.elapsed()));
    assert_eq!(left.tasks().iter().map(|task| task.label()).collect::<Vec<_>>(), [Some("stuck")]);
    assert!(left.threads() >= 2 && left.to_string().contains("\"stuck\""));
    assert!(finish(sleeper).unwrap_err().is_cancelled());

    gate.open();
    assert!(finish(task).unwrap_err().is_cancelled());
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn tasks_queued_behind_a_dead_database_are_cancelled() {
    let runtime = Runtime::builder().workers(1).max_temporary_threads(16).build().unwrap();
    let gate = Gate::default();
    let query = |gate: Gate| runtime.spawn(async move { gate.wait() });
    let tasks: Vec<_> = (0..50).map(|_| query(gate.clone())).collect();
    let waiting = || runtime.bulkheads().iter().map(|it| it.waiting).sum::<usize>();
    eventually("the rest queue", || gate.arrived() == 4 && waiting() == 46);
    assert!(runtime.shutdown(100 * MS).is_err());
    eventually("they are cancelled", || {
        tasks.iter().filter(|task| task.is_finished()).count() == 46
    });
    gate.open();
}

#[test]
fn a_runtime_can_be_shut_down_from_its_own_task_or_closure() {
    for spill_over in [true, false] {
        for in_task in [true, false] {
            let runtime = Runtime::builder().workers(1).spill_over(spill_over).build().unwrap();
            let (handle, other) = (runtime.handle().clone(), runtime.spawn(pending::<()>()));
            let stop = move || runtime.shutdown(PATIENCE);
            let done =
                if in_task { handle.spawn(async { stop() }) } else { handle.spawn_blocking(stop) };
            finish(done).unwrap().unwrap();
            assert!(finish(other).unwrap_err().is_cancelled());
        }
    }
}

#[test]
fn sockets_that_outlive_the_runtime_give_errors() {
    let runtime = runtime(1);
    let (listener, mut client, mut server) = runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (server, _) = listener.accept().await.unwrap();
        (listener, client, server)
    });
    let (waiting, waits) = mpsc::channel();
    let reader = thread::spawn(move || {
        assert!(finish(poll_once(server.read(&mut [0]))).is_none());
        waiting.send(()).unwrap();
        (finish(server.read(&mut [0])), server)
    });
    waits.recv().unwrap();
    drop(runtime);
    assert!(reader.join().unwrap().0.unwrap_err().to_string().contains("shut down"));
    assert!(finish(client.write(b"x")).is_err());
    assert!(overspill::block_on(listener.accept()).is_err());
}

#[test]
fn a_sleep_that_outlives_its_runtime_moves_to_the_next_and_is_not_early() {
    let mut sleep = sleep(100 * MS);
    runtime(1).block_on(poll_once(&mut sleep));
    runtime(1).block_on(&mut sleep);
    assert!(Instant::now() >= sleep.deadline());
}

#[test]
fn a_hook_that_blocks_after_its_thread_is_done_does_not_hold_shutdown() {
    let gate = Gate::default();
    let stuck = gate.clone();
    let hook = move |body: &mut dyn FnMut()| {
        body();
        stuck.wait();
    };
    let runtime = Runtime::builder().workers(2).standby(false).around_thread(hook).build().unwrap();
    assert_eq!(runtime.shutdown(100 * MS).unwrap_err().threads(), 2);
    gate.open();
}

#[test]
fn a_closure_for_which_the_os_has_no_thread_is_cancelled() {
    alone(|| {
        let runtime = Runtime::builder().workers(1).stack_size(1 << 30).build().unwrap();
        let _refusal = refuse_threads(1 << 30);
        let closure = runtime.spawn_blocking(|| ());
        runtime.shutdown(PATIENCE).unwrap();
        assert!(finish(closure).unwrap_err().is_cancelled());
    });
}

#[test]
fn the_destructor_of_a_future_that_is_spawned_too_late_can_use_another_runtime() {
    struct Tidy(overspill::Handle, mpsc::Sender<u8>);
    impl Drop for Tidy {
        fn drop(&mut self) {
            self.1.send(self.0.block_on(async { 7 })).unwrap();
        }
    }
    let (other, stopped, (sender, results)) = (runtime(1), runtime(1).clone(), mpsc::channel());
    let tidy = Tidy(other.clone(), sender);
    let late = stopped.block_on(async { spawn(async { drop(tidy) }).await });
    assert!(late.unwrap_err().is_cancelled());
    assert_eq!(results.try_recv(), Ok(7));
}

#[test]
fn a_worker_that_is_blocked_for_good_leaves_only_the_blocked_threads() {
    let (runtime, gate) = (Runtime::builder().workers(1).max_temporary_threads(1), Gate::default());
    // The profiler's thread would be left too, if it were still loading symbols.
    let runtime = runtime.capture_stacks(false).build().unwrap();
    let (first, second) = (gate.clone(), gate.clone());
    runtime.spawn(async move { first.wait() });
    runtime.spawn(async move { second.wait() });
    eventually("the only spare blocks too", || gate.arrived() == 2);
    assert_eq!(runtime.shutdown(500 * MS).unwrap_err().threads(), 2);
    gate.open();
}
