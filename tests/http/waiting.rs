//! What becomes of a request that waits for a thread.

use std::convert::Infallible;
use std::io::ErrorKind::ConnectionReset;
use std::io::Write;
use std::net::Shutdown;

use axum::body::Body;
use axum::response::IntoResponse;
use hyper::{Request, Response, StatusCode};
use overspill::Runtime;
use overspill::http::RouteLabelLayer;
use overspill::runtime::BulkheadLimits;
use overspill::time::timeout;
use tower::ServiceExt;

use crate::crowd::*;
use crate::support::*;

const DEAD: &str = "GET /dead HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";

/// A runtime on which the route `/dead` has one thread.
fn narrow(limits: BulkheadLimits) -> Runtime {
    let builder = Runtime::builder().workers(1).on_stall(|_| ());
    builder.bulkhead("GET /dead", limits.max_threads(1)).build().unwrap()
}

fn app(database: &Gate) -> Router {
    let gate = database.clone();
    hello().route("/dead", get(async move || (gate.wait(), "done").1))
}

/// A site whose route `/dead` holds its one thread, and the request that it hangs in.
fn full(limits: BulkheadLimits, database: &Gate) -> (Site, std::net::TcpStream) {
    let site = Site::on(narrow(limits), app(database), |it| it);
    let first = site.send(DEAD);
    eventually("it hangs", || load(&site.runtime, "GET /dead") == (1, 0));
    (site, first)
}

#[track_caller]
fn assert_refused(answer: Answer) {
    let response = finish(answer).unwrap();
    assert_eq!((response.status().as_u16(), &response.headers()["retry-after"]), (503, &1.into()));
}

#[test]
fn past_the_queues_length_or_its_wait_the_answer_is_503_and_the_handler_never_runs() {
    for http2 in [false, true] {
        let database = Gate::default();
        let (site, _first) = full(BulkheadLimits::new().max_waiting(3), &database);
        let crowd = Crowd::new(&site, http2);
        let queued = crowd.get("/dead", 3);
        await_full(&site.runtime, "GET /dead", 4);
        crowd.get("/dead", 5).into_iter().for_each(assert_refused);
        #[cfg(feature = "metrics")]
        for (name, value) in
            [("threads", 1), ("waiting", 3), ("waited_total", 3), ("refused_total", 5)]
        {
            let page = overspill::metrics::Metrics::new(&site.runtime).render();
            let start = format!("overspill_bulkhead_{name}{{bulkhead=\"GET /dead\",location=");
            let line = page.lines().find(|line| line.starts_with(&start));
            assert!(line.unwrap().ends_with(&format!("}} {value}")), "{page}");
        }
        database.open();
        assert_all_served(queued);
        assert_eq!(database.arrived(), 4);

        let database = Gate::default();
        let (site, _first) = full(BulkheadLimits::new().max_wait(20 * MS), &database);
        let crowd = Crowd::new(&site, http2);
        crowd.get("/dead", 5).into_iter().for_each(assert_refused);
        assert_eq!((load(&site.runtime, "GET /dead"), database.arrived()), ((1, 0), 1));
        database.open();
    }
}

#[test]
fn a_grpc_method_has_a_bulkhead_of_its_own_and_is_refused_as_unavailable() {
    let database = Gate::default();
    let gate = database.clone();
    let service = tower::service_fn(move |request: Request<overspill::http::Body>| {
        let gate = (request.uri().path() == "/shop.Orders/Get").then(|| gate.clone());
        async move {
            Ok::<_, Infallible>((gate.iter().for_each(Gate::wait), Response::new(String::new())).1)
        }
    });
    let limits = BulkheadLimits::new().max_threads(1).max_waiting(0);
    let runtime = Runtime::builder().workers(1).bulkhead("POST /shop.Orders/Get", limits);
    let site = Site::serving(runtime.build().unwrap(), service);
    let crowd = Crowd::new(&site, true);
    let call = |method| {
        let request = Request::post(format!("http://localhost/shop.Orders/{method}"));
        crowd.send(request.header("content-type", "application/grpc").body(Body::empty()).unwrap())
    };
    let first = call("Get");
    eventually("it hangs", || load(&site.runtime, "POST /shop.Orders/Get") == (1, 0));
    assert_eq!(finish(call("Get")).unwrap().headers()["grpc-status"], "14");
    assert!(!finish(call("List")).unwrap().headers().contains_key("grpc-status"));
    database.open();
    assert_all_served(vec![first]);
}

#[test]
fn a_service_without_routes_is_one_bulkhead_whose_connections_still_work() {
    let database = Gate::default();
    let gate = database.clone();
    let service = tower::service_fn(move |_| {
        gate.wait();
        async { Ok::<_, Infallible>(Response::new(String::new())) }
    });
    let limits = BulkheadLimits::new().max_waiting(0);
    let runtime = Runtime::builder().workers(1).max_temporary_threads(8).default_bulkhead(limits);
    let site = Site::serving(runtime.build().unwrap(), service);
    let crowd = Crowd::new(&site, false);
    let answers = crowd.get("/", 20);
    let ended = || answers.iter().filter(|answer| answer.is_finished()).count();
    eventually("each hangs or is refused", || ended() > 0 && ended() + database.arrived() == 20);
    answers.into_iter().filter(|answer| answer.is_finished()).for_each(assert_refused);
    database.open();
}

#[test]
fn requests_whose_clients_have_left_never_run_and_free_their_descriptors() {
    alone(|| {
        limit_descriptors(4096);
        let database = Gate::default();
        let (site, _first) = full(BulkheadLimits::new(), &database);
        let before = sockets();
        let with_body = "GET /dead HTTP/1.1\r\nHost: x\r\nContent-Length: 30000\r\n\r\n";
        let with_body = with_body.to_owned() + &"x".repeat(30_000);
        for request in [DEAD, &with_body] {
            let clients = Vec::from_iter((0..500).map(|_| site.send(request)));
            await_full(&site.runtime, "GET /dead", 501);
            drop(clients);
            // These leave before the server has seen them.
            (0..100).for_each(|_| drop(site.send(request)));
            eventually("all are accepted", || site.server.stats().accepted % 600 == 1);
            eventually("all are gone", || site.server.stats().connections == 1);
            eventually("the descriptors are free", || sockets() == before);
        }

        let crowd = Crowd::new(&site, true);
        let mut answers = crowd.get("/dead", 300);
        await_full(&site.runtime, "GET /dead", 301);
        answers.drain(..150).for_each(|answer| answer.abort());
        await_full(&site.runtime, "GET /dead", 151);
        drop(crowd);
        eventually("none waits", || load(&site.runtime, "GET /dead") == (1, 0));
        database.open();
        assert!(rest(&site.send(DEAD)).ends_with("done"));
        assert_eq!(database.arrived(), 2);
    });
}

#[test]
fn a_client_that_has_only_finished_sending_is_answered_after_its_wait() {
    let database = Gate::default();
    let (site, _first) = full(BulkheadLimits::new(), &database);
    let client = site.send([GET, DEAD].concat());
    client.shutdown(Shutdown::Write).unwrap();
    read_through(&client, "hello");
    // The server begins its next answer, to find out whether the client is there.
    assert_eq!(client.peek(&mut [0; 8]).unwrap(), 1);
    database.open();
    let answer = rest(&client);
    assert!(answer.starts_with("HTTP/1.1 200 OK\r\n") && answer.ends_with("done"), "{answer}");
}

#[test]
fn a_timeout_around_the_router_reaches_a_waiting_request() {
    let database = Gate::default();
    let app = app(&database).layer(RouteLabelLayer::new());
    let service = tower::service_fn(move |request: Request<overspill::http::Body>| {
        let late = |_| Ok(StatusCode::GATEWAY_TIMEOUT.into_response());
        let answer = timeout(20 * MS, app.clone().oneshot(request));
        async move { answer.await.unwrap_or_else(late) }
    });
    let site = Site::serving(narrow(BulkheadLimits::new()), service);
    let _first = site.send(DEAD);
    eventually("it hangs", || load(&site.runtime, "GET /dead") == (1, 0));
    assert!(rest(&site.send(DEAD)).starts_with("HTTP/1.1 504"));
    assert_eq!((load(&site.runtime, "GET /dead"), database.arrived()), ((1, 0), 1));
    database.open();
}

#[test]
fn a_shutdown_refuses_the_waiting_requests_at_once_and_lets_the_running_one_finish() {
    for http2 in [false, true] {
        let database = Gate::default();
        let (site, first) = full(BulkheadLimits::new(), &database);
        let crowd = Crowd::new(&site, http2);
        let queued = crowd.get("/dead", 10);
        await_full(&site.runtime, "GET /dead", 11);
        let draining = site.server.shutdown_async(PATIENCE);
        queued.into_iter().for_each(assert_refused);
        database.open();
        assert!(rest(&first).ends_with("done"));
        drop((first, crowd));
        finish(draining).unwrap();
        assert_eq!(database.arrived(), 1);
    }
}

#[test]
fn a_dead_routes_queue_leaves_descriptors_for_the_other_routes() {
    alone(|| {
        limit_descriptors(1024);
        let database = Gate::default();
        let (site, _first) = full(BulkheadLimits::new(), &database);
        let kept_open = "GET /dead HTTP/1.1\r\nHost: x\r\n\r\n";
        let _queued = Vec::from_iter((1..384).map(|_| site.send(kept_open)));
        await_full(&site.runtime, "GET /dead", 384);
        assert!(rest(&site.send(kept_open)).starts_with("HTTP/1.1 503"));
        read_through(&site.send(GET), "hello");
        database.open();
    });
}

#[test]
fn a_diverted_handler_that_panics_closes_its_connection_and_no_other() {
    let app = hello().route(
        "/boom",
        get(async || -> () {
            std::thread::sleep(20 * MS);
            std::panic::resume_unwind(Box::new(()))
        }),
    );
    let site = Site::on(runtime(1), app, |it| it);
    let mut kept = site.send("");
    eventually("it has a habit", || {
        let answer = std::io::read_to_string(site.send(GET.replace("/ ", "/boom ")));
        assert!(answer.map_or_else(|it| it.kind() == ConnectionReset, |it| it.is_empty()));
        site.runtime.stats().diverted_runs > 2
    });
    kept.write_all(GET.as_bytes()).unwrap();
    read_through(&kept, "hello");
}

#[test]
fn unread_uploads_to_a_dead_route_hold_up_no_other_on_their_http2_connection() {
    let database = Gate::default();
    let gate = database.clone();
    let app = hello()
        .route("/dead", any(async move |_unread: Request<Body>| gate.wait()))
        .route("/upload", any(async |body: axum::body::Bytes| body.len().to_string()));
    let site = Site::on(narrow(BulkheadLimits::new()), app, |it| it);
    let crowd = Crowd::new(&site, true);
    let upload = |path| crowd.send(request(path, Body::from(vec![0; 1 << 20])));
    let stuck = Vec::from_iter((0..20).map(|_| upload("/dead")));
    await_full(&site.runtime, "GET /dead", 20);
    assert_all_served(vec![upload("/upload")]);
    stuck.iter().for_each(Answer::abort);
    database.open();
}

#[test]
fn a_dead_nested_service_harms_no_other() {
    let database = Gate::default();
    let app = Router::new().nest_service("/a", app(&database)).nest_service("/b", hello());
    let runtime = Runtime::builder().workers(1).max_temporary_threads(8).build().unwrap();
    let site = Site::on(runtime, app, |it| it);
    let crowd = Crowd::new(&site, false);
    let answers = crowd.get("/a/dead", 20);
    eventually("it is full", || site.runtime.bulkheads().iter().any(|it| it.waiting > 0));
    let full = site.runtime.bulkheads().into_iter().find(|it| it.waiting > 0);
    assert_eq!(full.unwrap().name, "GET /a");
    crowd.assert_answers(&mut crowd.connect(), "/b");
    database.open();
    assert_all_served(answers);
}

#[test]
fn a_routers_own_task_locals_reach_a_handler_that_is_diverted() {
    tokio::task_local!(static USER: &'static str);
    let handler = async || (std::thread::sleep(20 * MS), USER.get()).1;
    let login = async |request, next: axum::middleware::Next| {
        USER.scope("someone", next.run(request)).await
    };
    let app = Router::new().route("/", get(handler)).layer(RouteLabelLayer::new());
    let site = Site::on(runtime(1), app.layer(axum::middleware::from_fn(login)), |it| it);
    eventually("it has a habit", || {
        read_through(&site.send(GET), "someone");
        site.runtime.stats().diverted_runs > 2
    });
}
