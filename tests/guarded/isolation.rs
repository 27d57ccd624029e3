//! A dead, slow or computing part harms no other, in apps whose parts share pools and locks.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use axum::middleware::{Next, from_fn};
use overspill::http::RouteLabelLayer;
use overspill::runtime::BulkheadLimits;
use tokio::sync::Semaphore;
use tower::{Layer, ServiceBuilder};

use crate::crowd::*;
use crate::support::*;
use crate::ways::{each_way, serve_on_tokio};
use crate::{assert_alive, start, workers};

/// Each request first holds one of the permits for 2 ms.
fn through_pool(app: Router, permits: usize) -> Router {
    let pool = Arc::new(Semaphore::new(permits));
    app.layer(from_fn(move |request, next: Next| {
        let pool = pool.clone();
        async move {
            let permit = pool.acquire().await;
            tokio::time::sleep(2 * MS).await;
            drop(permit);
            next.run(request).await
        }
    }))
}

fn dead(database: &Gate) -> axum::routing::MethodRouter {
    let gate = database.clone();
    get(async move || gate.wait())
}

#[test]
fn a_dead_route_stops_none_that_shares_an_async_pool_or_lock_with_it() {
    alone(|| {
        limit_descriptors(16_000);
        for (permits, clients) in [(10, 1000), (1, 100)] {
            each_way(|way| {
                let database = Gate::default();
                let served =
                    way.serve(through_pool(hello().route("/dead", dead(&database)), permits));
                let answers = served.crowd.get("/dead", clients);
                assert_all_served(served.crowd.get("/", 20));
                await_load(&served.runtime, "GET /dead", |threads, waiting| {
                    threads + waiting == clients
                });
                assert_all_served(served.crowd.get("/", 20));
                database.open();
                assert_all_served(answers);
            });
        }
    });
}

#[test]
fn a_future_that_has_just_yielded_does_not_wait_with_the_stalled_worker() {
    let ((runtime, _reports), gate) = (start(workers(1)), Gate::default());
    let blocked = gate.clone();
    let yielded = runtime.handle().spawn(overspill::bulkhead("healthy", async move {
        tokio::spawn(async move { blocked.wait() });
        tokio::task::yield_now().await;
    }));
    eventually("it blocks", || gate.arrived() == 1);
    eventually("the other goes on", || yielded.is_finished());
    gate.open();
}

#[test]
fn a_queue_for_a_computing_route_does_not_all_enter_because_each_awaits_first() {
    alone(|| {
        each_way(|way| {
            let counts = Arc::new([(); 2].map(|()| AtomicUsize::new(0)));
            let counted = counts.clone();
            let handler = async move || {
                let [running, most] = &*counted;
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                compute(50 * MS);
                running.fetch_sub(1, SeqCst);
            };
            let served = way.serve(through_pool(hello().route("/hash", get(handler)), 10));
            eventually("it is known to compute", || {
                assert_all_served(served.crowd.get("/hash", 1));
                served.runtime.stats().diverted_runs > 2
            });
            let cores = std::thread::available_parallelism().unwrap().get().max(2);
            assert_all_served(served.crowd.get("/hash", 20 * cores));
            assert!(counts[1].load(SeqCst) <= 12 * cores, "{counts:?}");
        });
    });
}

#[test]
fn beside_five_dead_routes_a_slow_one_still_has_a_thread_for_each_client() {
    alone(|| {
        limit_descriptors(16_000);
        let (database, all) = (Gate::default(), Arc::new(Barrier::new(100)));
        let mut app = hello().route("/slow", get(async move || _ = all.wait()));
        for number in 0..5 {
            app = app.route(&format!("/{number}"), dead(&database));
        }
        let site = Site::on(runtime(2), app, |it| it);
        let (crowd, mut answers) = (Crowd::new(&site, true), Vec::new());
        for number in 0..5 {
            answers.extend(crowd.get(&format!("/{number}"), 800));
            await_full(&site.runtime, &format!("GET /{number}"), 800);
        }
        assert_all_served(crowd.get("/slow", 100));
        database.open();
        assert_all_served(answers);
    });
}

#[test]
fn twenty_busy_routes_die_at_once_again_and_again() {
    let (runtime, _reports) = start(workers(2));
    let database = Arc::new(std::sync::Mutex::new(None::<Gate>));
    let mut app = hello();
    for number in 0..20 {
        let database = database.clone();
        let query = async move || {
            let outage = database.lock().unwrap().clone();
            outage.inspect(Gate::wait);
        };
        app = app.route(&format!("/{number}"), get(query));
    }
    let crowd = serve_on_tokio(&runtime, app.layer(RouteLabelLayer::new()));
    let stop = Arc::new(AtomicBool::new(false));
    let ask = |number: usize| {
        let (path, stop) = (&*format!("/{}", number % 20).leak(), stop.clone());
        crowd.get_in_turn(std::iter::repeat(path).take_while(move |_| !stop.load(SeqCst)))
    };
    let clients = Vec::from_iter((0..100).map(ask));
    // Each outage releases spares, which then take requests like any worker.
    for _ in 0..12 {
        let outage = Gate::default();
        *database.lock().unwrap() = Some(outage.clone());
        eventually("more hang than there are workers and spares", || outage.arrived() > 50);
        crowd.assert_answers(&mut crowd.connect(), "/");
        assert_alive(runtime.handle());
        *database.lock().unwrap() = None;
        outage.open();
        eventually("no route is marked", || {
            let before = runtime.overspill().stats().diverted_runs;
            assert_all_served(crowd.get("/", 1));
            std::thread::sleep(10 * MS);
            runtime.overspill().stats().diverted_runs == before
        });
    }
    stop.store(true, SeqCst);
    for client in clients {
        finish(client).unwrap();
    }
}

#[test]
fn closures_that_hang_stop_no_others_and_are_named() {
    #[inline(never)]
    fn planted(gate: &Gate) {
        gate.wait();
        // A tail call would leave no frame.
        std::hint::black_box(());
    }
    alone(|| {
        limit_descriptors(4096);
        each_way(|way| {
            let database = Gate::default();
            let gate = database.clone();
            let app = hello()
                .route("/dead", get(async move || way.spawn_blocking(move || planted(&gate)).await))
                .route("/fine", get(async move || way.spawn_blocking(|| ()).await));
            let served = way.serve(app);
            let answers = served.crowd.get("/dead", 520);
            eventually("as many hang as tokio has threads", || database.arrived() >= 512);
            assert_all_served(served.crowd.get("/fine", 10));
            let report = || format!("{:#}", served.reports.recv_timeout(PATIENCE).unwrap());
            while !report().contains("planted") {}
            let page = served.runtime.blocked_threads();
            assert!(page.contains("of spawn_blocking") && page.contains("planted"), "{page}");
            database.open();
            assert_all_served(answers);
        });
    });
}

#[test]
fn an_idle_thread_that_tokio_was_told_to_keep_is_no_hang() {
    let (runtime, reports) = start(workers(1).configure(|it| _ = it.thread_keep_alive(PATIENCE)));
    let disk = Gate::default();
    let gate = disk.clone();
    let hung = runtime.handle().spawn_blocking(move || gate.wait());
    finish(runtime.handle().spawn_blocking(|| ())).unwrap();
    // A second hang, which begins later, is found after the idle thread has been looked at.
    reports.recv_timeout(PATIENCE).unwrap();
    eventually("the first is listed", || runtime.overspill().blocked_threads().starts_with("1 "));
    let (gate, other) = (disk.clone(), runtime.handle().clone());
    let second = runtime.handle().spawn_blocking(move || {
        other.block_on(other.spawn_blocking(|| ())).unwrap();
        std::thread::sleep(1000 * MS);
        gate.wait();
    });
    let report = reports.recv_timeout(PATIENCE).unwrap();
    assert!(report.user_frame().is_some(), "{report:#}");
    assert!(runtime.overspill().blocked_threads().starts_with("2 "));
    disk.open();
    finish(hung).and(finish(second)).unwrap();
}

#[test]
fn the_layer_isolates_inside_a_service_builder_and_around_a_whole_router() {
    let narrow = || {
        let limits = BulkheadLimits::new().max_threads(4);
        workers(1).overspill(|it| it.default_bulkhead(limits).on_stall(|_| ())).build().unwrap()
    };
    for name in ["GET /orders/{id}", "GET (no route)"] {
        let (runtime, database) = (narrow(), Gate::default());
        let app = hello().route("/orders/{id}", dead(&database));
        let crowd = if name == "GET (no route)" {
            serve_on_tokio(&runtime, RouteLabelLayer::new().layer(app))
        } else {
            let stack = ServiceBuilder::new().layer(RouteLabelLayer::new()).concurrency_limit(10);
            serve_on_tokio(&runtime, app.layer(stack))
        };
        let ask = |number| crowd.get(&format!("/orders/{number}"), 1);
        let answers = Vec::from_iter((0..100).flat_map(ask));
        eventually("most wait", || load(runtime.overspill(), name).1 >= 5);
        crowd.assert_answers(&mut crowd.connect(), "/");
        assert!(database.arrived() < 10);
        database.open();
        assert_all_served(answers);
    }
}

#[test]
fn a_named_bulkhead_holds_the_calls_to_one_database_from_many_routes() {
    each_way(|way| {
        let (database, mut app) = (Gate::default(), hello());
        for number in 0..10 {
            let gate = database.clone();
            let handler = async move |query: axum::extract::RawQuery| {
                let borrowed = &gate;
                if query.0.is_some() {
                    overspill::bulkhead("orders", async { borrowed.wait() }).await;
                }
            };
            app = app.route(&format!("/{number}"), get(handler));
        }
        // It is no request, so it is not refused.
        let limits = BulkheadLimits::new().max_threads(5).max_wait(MS).max_waiting(0);
        let served = way.serve_with(app, |it| it.bulkhead("orders", limits));
        let ask = |number| served.crowd.get(&format!("/{number}?query"), 10);
        let answers = Vec::from_iter((0..10).flat_map(ask));
        await_full(&served.runtime, "orders", 100);
        assert!(database.arrived() < 15);
        for number in 0..10 {
            assert_all_served(served.crowd.get(&format!("/{number}"), 1));
        }
        database.open();
        assert_all_served(answers);
    });
}

#[test]
fn requests_that_wait_in_a_named_bulkhead_leave_descriptors_for_the_other_routes() {
    alone(|| {
        // A route's share of these is 192, and the clients are in this process too.
        limit_descriptors(512);
        each_way(|way| {
            let database = Gate::default();
            let gate = database.clone();
            let query = async move || overspill::bulkhead("orders", async { gate.wait() }).await;
            let served = way.serve(hello().route("/orders", get(query)));
            let begun = served.crowd.get("/orders", 193);
            await_full(&served.runtime, "orders", 193);
            // A stall in the route's own code, as on a page fault, lets a few more in until its score is gone.
            let late = served.crowd.get("/orders", 20);
            eventually("one is answered", || late.iter().any(|it| it.is_finished()));
            let first = late.into_iter().find(|it| it.is_finished()).unwrap();
            assert_eq!(finish(first).unwrap().status(), 503);
            assert_all_served(served.crowd.get("/", 1));
            database.open();
            assert_all_served(begun);
        });
    });
}

#[test]
fn a_thousand_jobs_in_a_bulkhead_hang_on_guarded_tokio() {
    let ((runtime, _reports), database) = (start(workers(2)), Gate::default());
    let job = |gate: Gate| {
        runtime.handle().spawn(overspill::bulkhead("jobs", async move { gate.wait() }))
    };
    let jobs = Vec::from_iter((0..1000).map(|_| job(database.clone())));
    await_full(runtime.overspill(), "jobs", 1000);
    assert_alive(runtime.handle());
    database.open();
    for job in jobs {
        finish(job).unwrap();
    }
}

#[tokio::test]
async fn on_plain_tokio_a_bulkhead_does_nothing() {
    assert_eq!(overspill::bulkhead("orders", async { 7 }).await, 7);
}
