//! What tokio would answer gets the same answer, in the same context.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use axum::middleware::{Next, from_fn};
use overspill::http::RouteLabelLayer;
use overspill::runtime::BulkheadLimits;

use crate::crowd::*;
use crate::support::*;
use crate::ways::{Way, each_way, serve_on_tokio};
use crate::{start, workers};

#[test]
fn a_request_that_has_begun_is_never_refused_however_often_it_was_polled() {
    each_way(|way| {
        let (database, (release, released)) = (Gate::default(), async_channel::bounded::<()>(1));
        let (gate, begun) = (database.clone(), Arc::new(AtomicUsize::new(0)));
        let (counted, calls) = (begun.clone(), Arc::new(AtomicUsize::new(0)));
        let handler = async move || {
            // With the poll that follows, a count of 16 bits would be back at zero.
            let polls = if calls.fetch_add(1, SeqCst) == 0 { 65_535 } else { 0 };
            for _ in 0..polls {
                overspill::task::yield_now().await;
            }
            counted.fetch_add(1, SeqCst);
            let _ = released.recv().await;
            gate.wait();
        };
        let limits = BulkheadLimits::new().max_threads(2).max_wait(MS);
        let app = hello().route("/pay", get(handler));
        let served = way.serve_with(app, |it| it.bulkhead("GET /pay", limits));
        let mut answers = Vec::new();
        for number in 1..=50 {
            answers.extend(served.crowd.get("/pay", 1));
            eventually("it has begun", || begun.load(SeqCst) == number);
        }
        drop(release);
        eventually("all block", || database.arrived() == 50);
        assert_eq!(finish(served.crowd.get("/pay", 1).remove(0)).unwrap().status(), 503);
        database.open();
        assert_all_served(answers);
        assert_eq!(begun.load(SeqCst), 50);
    });
}

#[test]
fn a_diverted_request_keeps_its_task_its_thread_options_and_its_budget() {
    tokio::task_local!(static TASK: tokio::task::Id);
    thread_local!(static IS_HOOKED: Cell<bool> = const { Cell::new(false) });
    #[inline(never)]
    fn use_stack() {
        std::hint::black_box(&mut [0_u8; 3 << 20]);
    }
    let handler = async || {
        thread::sleep(10 * MS);
        use_stack();
        assert_eq!(TASK.get(), tokio::task::id());
        assert!(IS_HOOKED.get());
        let endless = async {
            loop {
                tokio::task::consume_budget().await;
            }
        };
        tokio::time::timeout(MS, endless).await.unwrap_err();
        thread::sleep(10 * MS);
    };
    let login = async |request, next: Next| TASK.scope(tokio::task::id(), next.run(request)).await;
    let app = Router::new().route("/", get(handler)).layer(RouteLabelLayer::new());
    let builder = workers(2).configure(|it| _ = it.thread_stack_size(16 << 20));
    let (runtime, _reports) = start(builder.on_thread_start(|| IS_HOOKED.set(true)));
    let crowd = serve_on_tokio(&runtime, app.layer(from_fn(login)));
    eventually("many are diverted", || {
        assert_all_served(crowd.get("/", 8));
        runtime.overspill().stats().diverted_runs > 20
    });
}

#[test]
fn correct_block_in_place_is_no_stall_and_is_not_limited_to_the_cores() {
    const CLIENTS: usize = 32;
    each_way(|way| {
        let all = Arc::new(Barrier::new(CLIENTS));
        let handler = async move || {
            way.block_in_place(|| {
                compute(30 * MS);
                all.wait();
                thread::sleep(10 * MS);
            });
        };
        let served = way.serve(hello().route("/hash", get(handler)));
        for _ in 0..2 {
            assert_all_served(served.crowd.get("/hash", CLIENTS));
        }
        let own = served.runtime.bulkheads().into_iter().find(|it| it.name == "GET /hash");
        assert_eq!(own.unwrap().waited, 0);
        // A busy machine may stall anything else, on a page fault say.
        for stall in served.reports.try_iter() {
            let is_in_the_call =
                |it: &overspill::runtime::Frame| it.function().contains("block_in_place");
            assert!(!stall.frames().iter().any(is_in_the_call), "{stall:#}");
        }
    });
}

#[test]
fn a_few_endless_computations_do_not_keep_their_routes_cheap_requests_out() {
    let cores = thread::available_parallelism().unwrap().get().max(2);
    for is_announced in [true, false] {
        each_way(|way| {
            let (stop, spinning) =
                (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
            let (stopped, counted) = (stop.clone(), spinning.clone());
            let handler = async move |query: axum::extract::RawQuery| {
                let spin = || {
                    counted.fetch_add(1, SeqCst);
                    while !stopped.load(SeqCst) {}
                };
                match query.0 {
                    Some(_) if is_announced => way.block_in_place(spin),
                    Some(_) => spin(),
                    None => {}
                }
            };
            let served = way.serve(hello().route("/report", get(handler)));
            let endless = served.crowd.get("/report?all", cores);
            eventually("all compute", || spinning.load(SeqCst) == cores);
            await_load(&served.runtime, "GET /report", |threads, _| threads >= cores);
            assert_all_served(served.crowd.get("/report", 10));
            stop.store(true, SeqCst);
            assert_all_served(endless);
        });
    }
}

#[test]
fn a_queue_for_the_cpus_is_served_however_few_descriptors_there_are() {
    alone(|| {
        // A bulkhead's share of these is 192, and the clients are in this process too.
        limit_descriptors(512);
        let app = hello().route("/hash", get(async || compute(25 * MS)));
        let site = Site::on(runtime(2), app, |it| it);
        assert_all_served(Crowd::new(&site, false).get("/hash", 230));
    });
}

#[test]
#[ignore = "needs the CPUs to itself"]
fn a_contended_mutex_on_busy_cpus_keeps_no_route_off_the_workers() {
    alone(|| {
        each_way(|way| {
            let lock = Arc::new(Mutex::new(()));
            let shared = lock.clone();
            let handler = async move || {
                compute(MS / 10);
                let _held = shared.lock().unwrap();
                compute(MS / 50);
            };
            let served = way.serve(hello().route("/count", get(handler)));
            let ask = |_| served.crowd.get_in_turn(std::iter::repeat_n("/count", 10));
            let start_round = || Vec::from_iter((0..300).map(ask));
            let counts = || (served.runtime.stats().stalls, served.runtime.stats().diverted_runs);

            // One long hold marks the route, as it would if the OS stopped the holder.
            let held = lock.lock().unwrap();
            let clients = start_round();
            eventually("the route takes threads", || counts().1 >= 100);
            drop(held);
            clients.into_iter().for_each(|client| finish(client).unwrap());

            eventually("a whole round stays on the workers", || {
                let before = counts();
                start_round().into_iter().for_each(|client| finish(client).unwrap());
                counts() == before
            });
        });
    });
}

#[test]
fn a_limit_on_tokios_blocking_threads_is_kept_beside_a_dead_route() {
    let (runtime, _reports) = start(workers(2).configure(|it| _ = it.max_blocking_threads(4)));
    let (database, disk) = (Gate::default(), Gate::default());
    let gate = database.clone();
    let app = hello().route("/dead", get(async move || gate.wait()));
    let crowd = serve_on_tokio(&runtime, app.layer(RouteLabelLayer::new()));
    let write = |disk: Gate| runtime.handle().spawn_blocking(move || disk.wait());
    let closures = Vec::from_iter((0..20).map(|_| write(disk.clone())));
    eventually("the pool is full", || disk.arrived() >= 4);
    let answers = crowd.get("/dead", 100);
    await_full(runtime.overspill(), "GET /dead", 100);
    crowd.assert_answers(&mut crowd.connect(), "/");
    assert_eq!(disk.arrived(), 4);
    database.open();
    disk.open();
    assert_all_served(answers);
    for closure in closures {
        finish(closure).unwrap();
    }
}

#[test]
fn at_exit_a_slow_closure_finishes_and_the_wait_names_its_line() {
    #[inline(never)]
    fn slow_write() {
        thread::sleep(6000 * MS);
        println!("written");
    }
    let Some(way) = std::env::var_os("OVERSPILL_TEST_WAY") else {
        let name = "no_harm::at_exit_a_slow_closure_finishes_and_the_wait_names_its_line";
        let start = |way| {
            let mut test = std::process::Command::new(std::env::current_exe().unwrap());
            test.args([name, "--exact", "--nocapture"]).env("OVERSPILL_TEST_WAY", way);
            thread::spawn(move || test.output().unwrap())
        };
        for child in ["ours", "guarded"].map(start) {
            let output = child.join().unwrap();
            assert!(String::from_utf8_lossy(&output.stdout).contains("written\n"));
            let said = String::from_utf8_lossy(&output.stderr);
            let (_, notice) = said.split_once("waiting to shut down").expect(&said);
            assert!(notice.contains("slow_write"), "{said}");
        }
        return;
    };
    let (started, has_started) = std::sync::mpsc::channel();
    let write = move || {
        started.send(()).unwrap();
        slow_write();
    };
    if way == "ours" {
        let runtime = overspill::Runtime::new().unwrap();
        runtime.spawn_blocking(write);
        return has_started.recv().unwrap();
    }
    let runtime = workers(2).build().unwrap();
    runtime.handle().spawn_blocking(write);
    runtime.handle().spawn(async { thread::sleep(500 * MS) });
    has_started.recv().unwrap();
    eventually("a task is stalled too", || runtime.overspill().stats().stalls > 0);
}

#[test]
fn a_flood_of_closures_that_open_files_does_not_use_up_the_descriptors() {
    alone(|| {
        limit_descriptors(1024);
        let (runtime, _reports) = start(workers(2));
        let read = || std::fs::File::open("/dev/null").map(|_open| thread::sleep(200 * MS));
        let closures = Vec::from_iter((0..3000).map(|_| runtime.handle().spawn_blocking(read)));
        for closure in closures {
            finish(closure).unwrap().unwrap();
        }
    });
}

#[test]
fn dropping_a_runtime_ends_the_blocked_calls_that_only_its_shutdown_can_end() {
    let runtime = overspill::Runtime::builder().workers(1).tokio(true).build().unwrap();
    let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
    let (mut near, _far) = runtime.block_on(async {
        tokio::spawn(async { (std::future::pending::<()>().await, sender) });
        overspill::net::UnixStream::pair().unwrap()
    });
    runtime.spawn(async { overspill::block_in_place(|| receiver.blocking_recv()) });
    runtime.spawn(async move {
        let read = tokio::io::AsyncReadExt::read_u8(&mut near);
        overspill::Handle::current().block_on(read)
    });
    await_load(&runtime, "task", |threads, _| threads == 2);
    let dropping = thread::spawn(move || drop(runtime));
    eventually("it has shut down", || dropping.is_finished());
}

#[test]
fn our_block_in_place_allows_tokios_blocking_calls_in_a_diverted_poll() {
    let (runtime, _reports) = start(workers(1));
    let query = || async {
        thread::sleep(30 * MS);
        overspill::block_in_place(|| *tokio::sync::Mutex::new(7).blocking_lock())
    };
    eventually("some are diverted", || {
        assert_eq!(
            finish(runtime.handle().spawn(overspill::bulkhead("orders", query()))).unwrap(),
            7
        );
        runtime.overspill().stats().diverted_runs > 2
    });
}

#[test]
fn our_block_in_place_hands_tokios_worker_over() {
    let ((runtime, _reports), (sender, receiver)) =
        (start(workers(1).spares(0)), std::sync::mpsc::channel());
    let waiter = runtime.handle().spawn(async move {
        tokio::spawn(async move { sender.send(Way::Guarded) });
        overspill::block_in_place(|| receiver.recv_timeout(PATIENCE))
    });
    assert_eq!(finish(waiter).unwrap(), Ok(Way::Guarded));
}
