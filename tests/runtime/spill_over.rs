use std::future::poll_fn;
use std::io::{Read, Write};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use overspill::net::{TcpListener, TcpStream};
use overspill::runtime::{Stall, StallCause};
use overspill::task::{set_label, yield_now};
use overspill::time::sleep;
use overspill::{Handle, JoinHandle, Runtime, block_in_place, spawn};

use crate::common::*;

/// Each caller is a spawn site of its own.
#[track_caller]
fn block_at(runtime: &Handle, gate: &Gate) -> JoinHandle<()> {
    let gate = gate.clone();
    runtime.spawn(async move { gate.wait() })
}

fn reporting(workers: usize) -> (Runtime, mpsc::Receiver<Stall>) {
    let (sender, reports) = mpsc::channel();
    let builder =
        Runtime::builder().workers(workers).on_stall(move |stall| _ = sender.send(stall.clone()));
    (builder.build().unwrap(), reports)
}

#[test]
fn with_every_worker_blocked_accepts_io_and_timers_go_on_and_threads_fall_back() {
    alone(|| {
        let (runtime, gate) = (runtime(2), Gate::default());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let addr = listener.local_addr().unwrap();
        runtime.spawn(async move {
            let (mut stream, _) = listener.accept().await?;
            sleep(MS).await;
            stream.write_all(b"alive").await
        });
        assert_goes_quiet();
        let baseline = threads();

        let blocked =
            [block_at(&runtime, &gate), block_at(&runtime, &gate), block_at(&runtime, &gate)];
        eventually("all three block", || gate.arrived() == 3);
        let mut answer = String::new();
        std::net::TcpStream::connect(addr).unwrap().read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "alive");

        gate.open();
        blocked.into_iter().for_each(|task| task.join().unwrap());
        eventually("the spare threads expire", || threads() == baseline);
        assert_eq!(runtime.stats().temporary_threads, 0);
    });
}

#[test]
fn a_task_can_block_on_one_that_it_spawned_or_woke() {
    let runtime = runtime(1);
    let (wake, woken) = async_channel::bounded(1);
    let (answer, answered) = mpsc::channel();
    runtime.spawn(async move { answer.send(woken.recv().await) });
    let task = runtime.spawn(async move {
        let spawned = spawn(async { 1 }).join().unwrap();
        yield_now().await;
        wake.try_send(2).unwrap();
        (spawned, answered.recv().unwrap().unwrap())
    });
    assert_eq!(finish(task).unwrap(), (1, 2));
}

#[test]
fn a_task_that_lost_its_worker_can_wake_spawn_sleep_and_do_io() {
    let (runtime, gate) = (runtime(1), Gate::default());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (addr, stall) = (listener.local_addr().unwrap(), gate.clone());
    let (wake, woken) = async_channel::bounded(1);
    let waiter = runtime.spawn(async move { woken.recv().await });
    let task = runtime.spawn(async move {
        stall.wait();
        // All in the run that stalled, while the worker's new holder sleeps in its poll.
        futures_lite::future::block_on(async {
            wake.send(1).await.unwrap();
            let sum = waiter.await.unwrap().unwrap() + spawn(async { 2 }).await.unwrap();
            sleep(MS).await;
            let mut byte = [0];
            TcpStream::connect(addr).await.unwrap().read_exact(&mut byte).await.unwrap();
            sum + byte[0]
        })
    });
    eventually("the rescue", || gate.arrived() == 1 && runtime.stats().rescues >= 1);
    gate.open();
    listener.accept().unwrap().0.write_all(&[4]).unwrap();
    assert_eq!(finish(task).unwrap(), 7);
}

#[test]
fn tasks_that_keep_stalling_never_run_twice_at_once() {
    const TASKS: usize = 4;
    let (runtime, (polled, wakers)) = (runtime(2), mpsc::channel());
    // A task's nth run stalls at the nth gate. So a run that began too soon would be at the next.
    let gates = Vec::from_iter((0..24).map(|_| Gate::default()));
    let start = |_| {
        let (gates, polled, begun) = (gates.clone(), polled.clone(), AtomicUsize::new(0));
        runtime.spawn(poll_fn(move |cx| {
            let run = begun.fetch_add(1, SeqCst);
            let Some(gate) = gates.get(run) else { return Poll::Ready(()) };
            polled.send(cx.waker().clone()).unwrap();
            if run % 3 == 2 {
                block_in_place(|| gate.wait())
            } else {
                gate.wait()
            }
            Poll::Pending
        }))
    };
    let tasks = Vec::from_iter((0..TASKS).map(start));
    for gate in &gates {
        eventually("the wakes during the last stall caused a run", || gate.arrived() == TASKS);
        let stalled = Vec::from_iter(wakers.try_iter());
        assert_eq!(stalled.len(), TASKS);
        stalled.iter().for_each(Waker::wake_by_ref);
        // From a worker too, which then runs whatever is in its queue.
        let wake = async move { (stalled.into_iter().for_each(Waker::wake), sleep(MS).await) };
        finish(runtime.spawn(wake)).unwrap();
        assert!(wakers.try_recv().is_err(), "a run began while another was stalled");
        gate.open();
    }
    tasks.into_iter().for_each(|task| finish(task).unwrap());
    let stats = runtime.stats();
    assert!(stats.rescues > 0 && stats.diverted_runs > 0, "{stats:?}");
}

#[test]
fn a_waker_that_blocks_is_a_stall_like_any_other() {
    struct Blocks(Gate);
    impl Wake for Blocks {
        fn wake(self: Arc<Self>) {
            self.0.wait();
        }
    }
    let ((runtime, reports), gate) = (reporting(1), Gate::default());
    runtime.block_on(async {
        let waker = Waker::from(Arc::new(Blocks(gate.clone())));
        let mut first = pin!(sleep(20 * MS));
        let same_moment = overspill::time::sleep_until(first.deadline());
        assert!(first.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        finish(same_moment);
    });
    eventually("the waker blocks", || gate.arrived() == 1);
    assert!(reports.recv_timeout(PATIENCE).unwrap().to_string().starts_with("a waker"));
    gate.open();
}

#[test]
fn past_the_cap_work_waits_and_rescue_resumes() {
    let runtime = Runtime::builder().workers(1).max_temporary_threads(2).build().unwrap();
    let (early, late) = (Gate::default(), Gate::default());
    let blocked =
        [block_at(&runtime, &early), block_at(&runtime, &late), block_at(&runtime, &late)];
    let waiting = runtime.spawn(async { 1 });
    eventually("a refusal", || late.arrived() == 2 && runtime.stats().rescues_refused >= 1);
    assert!(!waiting.is_finished());
    assert_eq!(runtime.stats().temporary_threads, 2);

    early.open();
    assert_eq!(finish(waiting).unwrap(), 1);
    late.open();
    blocked.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn when_the_os_refuses_threads_work_waits_and_rescue_resumes() {
    alone(|| {
        let stack = 1 << 30;
        let runtime = Runtime::builder().workers(1).stack_size(stack).build().unwrap();
        let (refusal, gate) = (refuse_threads(stack), Gate::default());
        // Two, since the standby needs no new thread to take over from the first.
        let blocked = [block_at(&runtime, &gate), block_at(&runtime, &gate)];
        let (task, closure) = (runtime.spawn(async { 1 }), runtime.spawn_blocking(|| 2));
        eventually("a refusal", || runtime.stats().rescues_refused >= 1);
        assert!(!task.is_finished() && !closure.is_finished());

        drop(refusal);
        assert_eq!((finish(task).unwrap(), finish(closure).unwrap()), (1, 2));
        gate.open();
        blocked.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn a_stall_is_named_when_found_and_again_when_over() {
    let ((runtime, reports), gate) = (reporting(1), Gate::default());
    let stall = gate.clone();
    let line = line!() + 1;
    runtime.spawn(async move {
        set_label("two\nlines");
        stall.wait();
    });
    let found = reports.recv_timeout(PATIENCE).unwrap();
    let task = found.task().unwrap();
    assert_eq!((task.location().file(), task.location().line()), (file!(), line));
    assert_eq!((task.label(), found.is_over()), (Some("two\nlines"), false));
    let cause = if cfg!(overspill_portable) { StallCause::Unknown } else { StallCause::Sleeping };
    assert_eq!(found.cause(), cause);
    assert!(!found.to_string().contains('\n'));

    thread::sleep(20 * MS);
    gate.open();
    let over = reports.recv_timeout(PATIENCE).unwrap();
    assert!(over.is_over() && over.duration() >= 20 * MS);
    assert_eq!(runtime.stats().stalls, 1);
}

#[test]
fn a_worker_that_cannot_poll_ends_the_process_and_says_why() {
    use std::os::unix::process::ExitStatusExt;

    if std::env::var_os("OVERSPILL_TEST_ALONE").is_some() {
        let runtime = runtime(1);
        let entries =
            std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let is_epoll =
            |fd: &_| std::fs::read_link(fd).is_ok_and(|it| it.ends_with("anon_inode:[eventpoll]"));
        for path in Vec::from_iter(entries.filter(is_epoll)) {
            let fd = path.file_name().unwrap().to_str().unwrap().parse().unwrap();
            #[expect(unsafe_code, reason = "it closes a descriptor behind its owner's back")]
            // SAFETY: this process exists to be ended by that.
            unsafe {
                rustix::io::close(fd)
            };
        }
        runtime.spawn(async {});
        return thread::sleep(PATIENCE);
    }
    let name = "spill_over::a_worker_that_cannot_poll_ends_the_process_and_says_why";
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    let output = test
        .args([name, "--exact", "--nocapture"])
        .env("OVERSPILL_TEST_ALONE", "1")
        .output()
        .unwrap();
    assert_eq!(output.status.signal(), Some(6));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("aborting, since a worker panicked: polling failed")
    );
}

#[test]
fn a_stuck_listener_stops_no_rescue() {
    let (log, gate) = (Gate::default(), Gate::default());
    let stuck = log.clone();
    let runtime = Runtime::builder().workers(1).on_stall(move |_| stuck.wait()).build().unwrap();
    let blocked = [block_at(&runtime, &gate), block_at(&runtime, &gate), block_at(&runtime, &gate)];
    assert_eq!(finish(runtime.spawn(async { 1 })).unwrap(), 1);
    eventually("the hook is stuck", || log.arrived() == 1);
    assert!(runtime.stats().stalls >= 3);
    log.open();
    gate.open();
    blocked.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn with_spill_over_off_only_announced_blocking_moves_the_worker() {
    let runtime = Runtime::builder().workers(1).spill_over(false).build().unwrap();
    let announced = runtime.spawn(async {
        let first = block_in_place(|| spawn(async { 1 }).join().unwrap());
        yield_now().await;
        first + Handle::current().block_on(spawn(async { 2 })).unwrap()
    });
    assert_eq!(finish(announced).unwrap(), 3);

    let (gate, ran) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
    let (blocked, counter) = (block_at(&runtime, &gate), ran.clone());
    let behind = runtime.spawn(async move { counter.fetch_add(1, SeqCst) });
    thread::sleep(100 * MS);
    assert_eq!((ran.load(SeqCst), runtime.stats().stalls), (0, 0));
    gate.open();
    assert!(blocked.join().is_ok() && behind.join().is_ok());
}

#[test]
fn after_one_wake_from_another_thread_nothing_wakes_at_all() {
    alone(|| {
        let runtime = runtime(2);
        let (sender, receiver) = async_channel::bounded(1);
        let (seen, first) = mpsc::channel();
        runtime.spawn(async move {
            while let Ok(message) = receiver.recv().await {
                seen.send(message).unwrap();
            }
        });
        assert_goes_quiet();
        sender.try_send(1).unwrap();
        assert_eq!(first.recv_timeout(PATIENCE), Ok(1));
        assert_goes_quiet();
    });
}

#[test]
fn without_a_watchdog_announced_blocking_at_the_cap_gets_the_next_free_thread() {
    let builder = Runtime::builder().workers(1).spill_over(false).max_temporary_threads(1);
    let (runtime, gate) = (builder.build().unwrap(), Gate::default());
    let (held, (started, second_started)) = (gate.clone(), mpsc::channel());
    runtime.spawn(async move { block_in_place(|| held.wait()) });
    let second = runtime.spawn(async move {
        Handle::current().block_on(async {
            started.send(()).unwrap();
            spawn(async { 1 }).await
        })
    });
    second_started.recv_timeout(PATIENCE).unwrap();
    gate.open();
    assert_eq!(finish(second).unwrap().unwrap(), 1);
}
