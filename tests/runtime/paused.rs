//! The paused clock, and intervals on it.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use overspill::net::{TcpListener, TcpStream};
use overspill::server::{Conn, Handler, Server};
use overspill::task::{JoinSet, block_in_place, yield_now};
use overspill::time::MissedTickBehavior::{Burst, Delay, Skip};
use overspill::time::{self, Duration, Instant, advance, interval_at, now, sleep, timeout};
use overspill::{Handle, Runtime, spawn, spawn_blocking};

use crate::common::{Gate, MS, alone, assert_goes_quiet, eventually};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn paused(workers: usize) -> Runtime {
    Runtime::builder().workers(workers).start_paused(true).build().unwrap()
}

/// Runs `work` beside a timer that is always near, and fails if the clock moves before it ends.
async fn takes_no_time<T>(work: impl Future<Output = T>) -> T {
    let start = now();
    let output = timeout(MS, work).await.expect("the clock moved");
    assert_eq!(now(), start);
    output
}

#[test]
fn every_task_wakes_exactly_at_its_deadline_on_any_number_of_workers() {
    for workers in [1, 2, 5] {
        let order = Arc::new(Mutex::new(Vec::new()));
        let sleeper = |seed| {
            let (mut rng, order) = (fastrand::Rng::with_seed(seed), order.clone());
            async move {
                for _ in 0..20 {
                    let deadline = now() + rng.u32(..100_000) * MS;
                    time::sleep_until(deadline).await;
                    match rng.u8(..8) {
                        0 => spawn_blocking(|| ()).await.unwrap(),
                        1 => spawn(yield_now()).await.unwrap(),
                        2 => block_in_place(thread::yield_now),
                        _ => {}
                    }
                    assert_eq!(now(), deadline);
                    order.lock().unwrap().push(deadline);
                }
            }
        };
        paused(workers)
            .block_on(async { JoinSet::from_iter((0..30).map(sleeper)).join_all().await });
        assert!(order.lock().unwrap().is_sorted());
    }
}

#[overspill::test(start_paused = true, workers = 2)]
async fn it_stands_still_for_all_work_that_is_under_way() {
    let block = || thread::sleep(30 * MS);
    takes_no_time(spawn_blocking(block)).await.unwrap();
    takes_no_time(spawn(async move { block_in_place(block) })).await.unwrap();

    let pool = Handle::current().io_pool().unwrap();
    takes_no_time(pool.spawn(block).unwrap()).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    takes_no_time(overspill::fs::write(folder.path().join("file"), "text")).await.unwrap();

    // Rescued at first, and then diverted for its habit.
    let habit = spawn(async {
        while Handle::current().stats().diverted_runs < 3 {
            // The portable calls notice a stall only by its length.
            thread::sleep(if cfg!(overspill_portable) { 40 } else { 15 } * MS);
            yield_now().await;
        }
    });
    takes_no_time(habit).await.unwrap();

    // The future of `block_on` is work too.
    let (start, sleeper) = (now(), spawn(sleep(MS)));
    block();
    yield_now().await;
    block();
    assert!(now() == start && !sleeper.is_finished());
}

#[overspill::test(start_paused = true, workers = 3)]
async fn it_waits_for_bytes_that_are_on_their_way() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let (mut server, _) = listener.accept().await?;
    spawn(async move {
        let mut byte = [0];
        while server.read_exact(&mut byte).await.is_ok() && server.write_all(&byte).await.is_ok() {}
    });
    for _ in 0..1000 {
        client.write_all(b"x").await?;
        takes_no_time(client.read_exact(&mut [0])).await?;
    }
    Ok(())
}

#[overspill::test(start_paused = true)]
async fn a_servers_timeouts_follow_it() -> io::Result<()> {
    struct Silent;
    impl Handler for Silent {
        fn on_data(&mut self, _: &mut Conn, data: &[u8]) -> io::Result<usize> {
            Ok(data.len())
        }
    }
    sleep(24 * HOUR).await;
    let builder = Server::builder().idle_timeout(HOUR).bind("127.0.0.1:0")?;
    let server = builder.serve(&Handle::current(), || Silent)?;
    let (start, mut client) = (now(), TcpStream::connect(server.local_addr()).await?);
    assert_eq!(client.read(&mut [0]).await?, 0);
    assert!((HOUR..2 * HOUR).contains(&(now() - start)), "{:?}", now() - start);
    drop(client);
    server.shutdown_async(HOUR).await
}

#[overspill::test(start_paused = true, workers = 3)]
async fn advance_lets_tasks_run_before_and_after_its_jump() {
    for _ in 0..200 {
        let start = now();
        let tasks = [1, 2, 3].map(|n| spawn(async move { (sleep(n * SECOND).await, now()).1 }));
        advance(2 * SECOND).await;
        assert_eq!(now() - start, 2 * SECOND);
        // A task that the system kept off its CPU is away from the workers, and is not waited for.
        if Handle::current().stats().stalls > 0 {
            return;
        }
        assert_eq!(tasks.each_ref().map(|task| task.is_finished()), [true, true, false]);
        for (task, seconds) in tasks.into_iter().zip([2, 2, 3]) {
            assert_eq!(task.await.unwrap() - start, seconds * SECOND);
        }
    }
}

#[overspill::test(start_paused = true, workers = 1)]
async fn advance_works_beside_a_task_that_blocks_or_spins() {
    let (gate, stop) = (Gate::default(), Arc::new(AtomicBool::new(false)));
    let (waiting, stopped) = (gate.clone(), stop.clone());
    let blocked = spawn(timeout(HOUR, spawn(async move { waiting.wait() })));
    advance(HOUR).await;
    assert!(blocked.await.unwrap().is_err());
    gate.open();

    spawn(async move {
        while !stopped.load(SeqCst) {
            yield_now().await;
        }
    });
    let alarm = spawn(sleep(HOUR));
    spawn(advance(HOUR)).await.unwrap();
    alarm.await.unwrap();
    stop.store(true, SeqCst);
}

#[overspill::test]
#[should_panic = "build the runtime with `start_paused`"]
async fn a_running_clock_cannot_be_advanced() {
    advance(SECOND).await;
}

#[test]
fn each_runtime_has_its_own_clock() {
    let (paused, running) = (paused(1), crate::common::runtime(1));
    paused.block_on(async {
        sleep(HOUR).await;
        let later = now();
        assert!(running.block_on(async { now() }) <= Instant::now());
        assert_eq!(now(), later);
    });
    assert!(now() <= Instant::now());
}

#[test]
fn a_waker_that_outlives_block_on_does_not_stop_it() {
    let runtime = paused(2);
    runtime.block_on(std::future::poll_fn(|cx| std::task::Poll::Ready(cx.waker().clone()))).wake();
    let task = runtime.spawn(async { sleep(HOUR).await });
    eventually("the hour passes", || task.is_finished());
}

#[test]
fn with_no_timer_nothing_wakes() {
    alone(|| {
        let runtime = paused(3);
        runtime.spawn(pending::<()>());
        runtime.block_on(async { sleep(HOUR).await });
        assert_goes_quiet();
    });
}

#[overspill::test(start_paused = true)]
async fn missed_ticks_are_made_up_delayed_or_skipped() {
    let cases = [(Burst, [35, 35, 35, 40]), (Delay, [35, 45, 55, 65]), (Skip, [35, 40, 50, 60])];
    for (behavior, expected) in cases {
        let start = now();
        let mut ticks = interval_at(start + 10 * SECOND, 10 * SECOND);
        assert_eq!((ticks.missed_tick_behavior(), ticks.period()), (Skip, 10 * SECOND));
        ticks.set_missed_tick_behavior(behavior);
        sleep(35 * SECOND).await;
        for seconds in expected {
            ticks.tick().await;
            assert_eq!(now() - start, seconds * SECOND, "{behavior:?}");
        }
    }
}

#[overspill::test(start_paused = true)]
async fn an_interval_keeps_its_schedule_until_it_is_reset() {
    let (start, mut ticks) = (now(), time::interval(SECOND));
    ticks.set_missed_tick_behavior(Delay);
    sleep(2 * MS).await;
    assert_eq!([ticks.tick().await, ticks.tick().await], [start, start + SECOND]);
    ticks.reset_immediately();
    assert_eq!(ticks.tick().await - start, SECOND);
    ticks.reset_after(5 * SECOND);
    assert_eq!(ticks.tick().await - start, 6 * SECOND);
    ticks.reset_at(start + HOUR);
    assert_eq!([ticks.tick().await, ticks.tick().await], [start + HOUR, start + HOUR + SECOND]);
}
