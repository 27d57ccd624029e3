//! The strict mode.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use overspill::task::yield_now;
use overspill::{Handle, Runtime, block_in_place, spawn, spawn_blocking};

use crate::support::*;

fn strict() -> Runtime {
    Runtime::builder().workers(2).strict(true).report_to_stderr(false).build().unwrap()
}

#[track_caller]
fn assert_fails_at(line: u32, test: impl FnOnce()) {
    let payload = catch_unwind(AssertUnwindSafe(test)).expect_err("it passed");
    let message = payload.downcast_ref::<String>().unwrap();
    assert!(message.contains(&format!("{}:{line}    <- your code", file!())), "{message}");
}

/// A busy machine may hide any one brief sleep from the judge, so these go on until it sees one.
async fn keep_calling(call: impl Fn()) {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        call();
        // Too few of its runs block for it to be diverted.
        for _ in 0..10 {
            yield_now().await;
        }
    }
}

#[test]
fn a_brief_sleep_fails_block_on_from_a_task_or_from_its_own_future() {
    let (line, nap) = plant!(thread::sleep(Duration::from_micros(1)));
    assert_fails_at(line, || strict().block_on(keep_calling(nap)));
    assert_fails_at(line, || strict().block_on(async { spawn(keep_calling(nap)).await.unwrap() }));
}

#[test]
fn a_task_that_hangs_fails_the_test_and_does_not_hang_it() {
    static LOCK: Mutex<()> = Mutex::new(());
    let (runtime, held) = (strict(), LOCK.lock().unwrap());
    let (line, call) = plant!(LOCK.lock().is_ok());
    assert_fails_at(line, || runtime.block_on(start(&runtime, "job", call)).unwrap());
    drop(held);
}

#[test]
fn a_failure_that_no_block_on_saw_fails_the_drop() {
    let (runtime, (sender, receiver)) = (strict(), mpsc::channel::<()>());
    let (line, call) = plant!(receiver.recv());
    let task = start(&runtime, "job", call);
    // Another thread's `block_on` shows when the verdict is in.
    let handle = runtime.handle().clone();
    thread::spawn(move || handle.block_on(std::future::pending::<()>())).join().unwrap_err();
    drop(sender);
    task.join().unwrap();
    assert_fails_at(line, || drop(runtime));
}

#[test]
fn announced_blocking_passes() {
    strict().block_on(async {
        block_in_place(|| thread::sleep(5 * MS));
        for _ in 0..10 {
            spawn(async { block_in_place(|| thread::sleep(2 * MS)) }).await.unwrap();
            spawn(async { Handle::current().block_on(overspill::time::sleep(MS)) }).await.unwrap();
            spawn_blocking(|| thread::sleep(MS)).await.unwrap();
        }
    });
}

#[test]
fn a_busy_machine_fails_nothing() {
    let done = AtomicBool::new(false);
    let contend = async |counter: Arc<Mutex<Vec<u8>>>| {
        for _ in 0..200 {
            // It computes and allocates under a contended lock, and is often preempted there.
            let mut bytes = counter.lock().unwrap().clone();
            counter.lock().unwrap().clone_from(&vec![1; 200_000]);
            bytes.push(0);
            spawn(async move { drop(bytes) }).await.unwrap();
        }
    };
    thread::scope(|scope| {
        for _ in 0..2 * thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let (runtime, shared) = (strict(), Arc::default());
            let tasks = [(); 8].map(|()| runtime.spawn(contend(Arc::clone(&shared))));
            tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        }));
        done.store(true, Relaxed);
        outcome.unwrap();
    });
}
