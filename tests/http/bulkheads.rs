//! A dead, slow or computing route harms no other. Each case runs in HTTP/1.1 and HTTP/2, on one worker
//! and on several.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use overspill::http::RouteLabelLayer;
use overspill::net::TcpListener;
use overspill::task::yield_now;
use overspill::time::sleep;
use overspill::{Handle, Runtime, block_in_place};

use crate::crowd::*;
use crate::support::*;

/// `cap` is the runtime's on temporary threads, if not its default.
fn each_way(cap: Option<usize>, test: impl Fn(Runtime, bool)) {
    limit_descriptors(16_000);
    for (workers, http2) in [(1, false), (1, true), (3, false), (3, true)] {
        let builder = Runtime::builder().workers(workers).on_stall(|_| ());
        let builder = cap.into_iter().fold(builder, |it, cap| it.max_temporary_threads(cap));
        println!("{workers} worker(s), HTTP/2: {http2}");
        test(builder.build().unwrap(), http2);
    }
}

fn five_thousand_hang(awaits: usize, announced: bool) {
    each_way(None, |runtime, http2| {
        let database = Gate::default();
        let gate = database.clone();
        let handler = async move || {
            for _ in 0..awaits {
                sleep(MS).await;
            }
            if announced { block_in_place(|| gate.wait()) } else { gate.wait() }
        };
        let site = Site::on(runtime, hello().route("/orders/{id}", get(handler)), |it| it);
        let crowd = Crowd::new(&site, http2);
        let (mut kept, answers) = (crowd.connect(), crowd.get("/orders/7", 5000));
        let has_all = |threads, waiting| threads + waiting == 5000;
        // Those that began before the entrance closed all have threads.
        assert!(await_load(&site.runtime, "GET /orders/{id}", has_all) > 4000 || awaits > 0);
        crowd.assert_answers(&mut kept, "/");
        database.open();
        assert_all_served(answers);
        crowd.assert_answers(&mut kept, "/orders/8");
    });
}

#[test]
fn five_thousand_requests_hang_at_once() {
    alone(|| five_thousand_hang(0, false));
}

#[test]
fn five_thousand_requests_hang_after_an_await() {
    alone(|| five_thousand_hang(1, false));
}

#[test]
fn five_thousand_requests_hang_after_ten_awaits() {
    alone(|| five_thousand_hang(10, false));
}

#[test]
fn five_thousand_requests_hang_in_block_in_place() {
    alone(|| five_thousand_hang(0, true));
}

#[test]
fn rare_hangs_among_healthy_requests_stop_no_other_route_server_or_timer() {
    alone(|| {
        for one_in in [3, 20, 1000] {
            each_way(Some(12), |runtime, http2| {
                let (database, calls) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
                let gate = database.clone();
                let handler = async move || {
                    if calls.fetch_add(1, SeqCst) % one_in == 0 {
                        gate.wait();
                    }
                };
                let site = Site::on(runtime, hello().route("/flaky", get(handler)), |it| it);
                let listener = site.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
                let other = overspill::http::serve(listener, hello()).start(&site.runtime).unwrap();
                let crowd = Crowd::new(&site, http2);
                let mut kept = crowd.connect();
                // Each client would meet a hang, and there are more of them than the cap.
                let clients = [(); 20].map(|()| {
                    let database = database.clone();
                    crowd.get_in_turn(
                        std::iter::repeat("/flaky").take_while(move |_| !database.is_open()),
                    )
                });
                await_full(&site.runtime, "GET /flaky", 20);

                crowd.assert_answers(&mut kept, "/");
                let url = format!("http://{}/", other.local_addr());
                let client = overspill::http::Client::builder();
                assert_eq!(site.run(client, async |client| text(&client, &url).await), "hello");
                finish(site.runtime.spawn(sleep(MS))).unwrap();
                assert!(site.runtime.stats().rescues_refused > 0);
                database.open();
                clients.into_iter().for_each(|client| finish(client).unwrap());
            });
        }
    });
}

#[test]
fn a_backlog_of_requests_that_have_stopped_blocking_goes_back_to_the_workers() {
    alone(|| {
        each_way(Some(12), |runtime, http2| {
            let database = Gate::default();
            let gate = database.clone();
            let handler = async move || {
                gate.wait();
                for _ in 0..100 {
                    yield_now().await;
                }
            };
            let site = Site::on(runtime, hello().route("/orders", get(handler)), |it| it);
            let crowd = Crowd::new(&site, http2);
            let answers = crowd.get("/orders", 500);
            await_full(&site.runtime, "GET /orders", 500);
            database.open();
            assert_all_served(answers);
            let diverted = site.runtime.stats().diverted_runs;
            assert!(diverted < 25_000, "{diverted} of 50,500 runs");
        });
    });
}

#[test]
fn fifty_routes_die_one_after_another_and_one_that_blocks_briefly_still_answers() {
    alone(|| {
        each_way(Some(512), |runtime, http2| {
            let database = Gate::default();
            let app = (0..50).fold(hello(), |app, number| {
                let gate = database.clone();
                let handler = async move || {
                    if number % 2 == 0 {
                        yield_now().await;
                    }
                    gate.wait();
                };
                app.route(&format!("/{number}"), get(handler))
            });
            let app = app.route("/slow", get(async || thread::sleep(10 * MS)));
            let site = Site::on(runtime, app, |it| it);
            let crowd = Crowd::new(&site, http2);
            let (mut kept, mut answers) = (crowd.connect(), Vec::new());
            for number in 0..50 {
                // A route's share depends on what the earlier ones hold, so it is filled until some wait.
                for requests in (20..).step_by(20) {
                    answers.extend(crowd.get(&format!("/{number}"), 20));
                    let arrived = |threads, waiting| threads + waiting == requests;
                    if await_load(&site.runtime, &format!("GET /{number}"), arrived) > 0 {
                        break;
                    }
                }
                crowd.assert_answers(&mut kept, "/");
            }
            assert_all_served(crowd.get("/slow", 10));
            database.open();
            assert_all_served(answers);
        });
    });
}

#[test]
fn requests_that_hold_a_blocking_pools_connections_across_an_await_are_all_served() {
    alone(|| {
        for cap in [None, Some(32)] {
            each_way(cap, |runtime, http2| {
                let pool = BlockingPool::new(10);
                let handler = async move || {
                    let _connection = pool.get();
                    sleep(5 * MS).await;
                };
                let site = Site::on(runtime, hello().route("/query", get(handler)), |it| it);
                let crowd = Crowd::new(&site, http2);
                assert_all_served(crowd.get("/query", 2000));
            });
        }
    });
}

#[test]
fn more_requests_than_the_cap_can_block_on_their_http2_bodies() {
    alone(|| {
        each_way(Some(16), |runtime, http2| {
            // An HTTP/1 body is read by the task that the handler has blocked.
            if !http2 {
                return;
            }
            let handler = async |request: Request| {
                sleep(MS).await;
                let body = axum::body::to_bytes(request.into_body(), usize::MAX);
                assert_eq!(Handle::current().block_on(body).unwrap(), "late");
            };
            let site = Site::on(runtime, hello().route("/upload", any(handler)), |it| it);
            let (crowd, (release, released)) =
                (Crowd::new(&site, http2), async_channel::bounded::<()>(1));
            let upload = |released: async_channel::Receiver<()>| {
                let late = async move { (released.recv().await, Ok::<_, Infallible>("late")).1 };
                let mut request =
                    request("/upload", Body::from_stream(futures_lite::stream::once_future(late)));
                *request.method_mut() = hyper::Method::POST;
                crowd.send(request)
            };
            let answers = Vec::from_iter((0..300).map(|_| upload(released.clone())));
            await_full(&site.runtime, "POST /upload", 300);
            drop(release);
            assert_all_served(answers);
        });
    });
}

#[test]
#[cfg_attr(overspill_portable, ignore = "needs thread states")]
fn new_connections_are_answered_beside_more_handlers_that_compute_than_workers() {
    alone(|| {
        each_way(None, |runtime, http2| {
            let [stop, computes] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
            let (stopped, computed) = (stop.clone(), computes.clone());
            let handler = async move || {
                while !stopped.load(SeqCst) {
                    compute(100 * MS);
                    computed.store(true, SeqCst);
                }
            };
            let site = Site::on(runtime, hello().route("/hash", get(handler)), |it| it);
            let (crowd, cores) =
                (Crowd::new(&site, http2), thread::available_parallelism().unwrap().get());
            let (mut kept, burst) = (crowd.connect(), cores + 12);
            let mut answers = crowd.get("/hash", burst);
            await_load(&site.runtime, "GET /hash", |threads, waiting| threads + waiting == burst);

            // Until the route is known to compute, any number of its requests may get threads.
            eventually("one has computed for long", || computes.load(SeqCst));
            let most_threads = load(&site.runtime, "GET /hash").0.max(cores.max(3) + 2);
            answers.extend(crowd.get("/hash", burst));
            await_full(&site.runtime, "GET /hash", 2 * burst);
            (0..10).for_each(|_| crowd.assert_answers(&mut kept, "/"));
            assert!(load(&site.runtime, "GET /hash").0 <= most_threads);
            assert!(site.runtime.stats().rescues_refused > 0);
            stop.store(true, SeqCst);
            assert_all_served(answers);
        });
    });
}

#[test]
fn response_bodies_that_hang_are_their_routes_work() {
    alone(|| {
        for frames_before in [0, 2] {
            each_way(Some(32), |runtime, http2| {
                let database = Gate::default();
                let gate = database.clone();
                let handler = async move || {
                    let row = move |number| {
                        if number == frames_before {
                            gate.wait();
                        }
                        Ok::<_, Infallible>(Bytes::from("row"))
                    };
                    Body::from_stream(futures_lite::stream::iter((0..4).map(row)))
                };
                let site = Site::on(runtime, hello().route("/rows/{id}", get(handler)), |it| it);
                let crowd = Crowd::new(&site, http2);
                let (mut kept, answers) = (crowd.connect(), crowd.get("/rows/1", 200));
                await_full(&site.runtime, "GET /rows/{id}", 200);
                crowd.assert_answers(&mut kept, "/");
                database.open();
                assert_all_served(answers);
                crowd.assert_answers(&mut kept, "/rows/2");
            });
        }
    });
}

#[test]
fn a_wrapped_router_with_the_layer_has_a_bulkhead_for_each_route() {
    alone(|| {
        each_way(Some(32), |runtime, http2| {
            let database = Gate::default();
            let gate = database.clone();
            let app = hello()
                .route("/orders", get(async move || gate.wait()))
                .layer(RouteLabelLayer::new());
            let site = Site::serving(runtime, tower::util::MapRequest::new(app, |request| request));
            let crowd = Crowd::new(&site, http2);
            let (mut kept, answers) = (crowd.connect(), crowd.get("/orders", 200));
            await_full(&site.runtime, "GET /orders", 200);
            crowd.assert_answers(&mut kept, "/");
            database.open();
            assert_all_served(answers);
        });
    });
}
