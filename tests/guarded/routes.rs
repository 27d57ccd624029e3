//! Routes under `axum::serve`, with the layer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use overspill::http::RouteLabelLayer;
use overspill::tokio::Runtime;

use crate::crowd::*;
use crate::support::{
    Gate, MS, PATIENCE, Router, alone, eventually, get, hello, limit_descriptors,
};
use crate::ways::serve_on_tokio;
use crate::{start, workers};

fn serve(runtime: &Runtime, app: Router) -> Crowd {
    serve_on_tokio(runtime, app.layer(RouteLabelLayer::new()))
}

#[test]
fn a_dead_route_is_named_and_harms_no_other() {
    alone(|| {
        limit_descriptors(8000);
        for (count, awaits) in [(1, 0), (1, 2), (3, 0), (3, 2)] {
            let ((runtime, reports), database) = (start(workers(count)), Gate::default());
            let gate = database.clone();
            let handler = async move || {
                for _ in 0..awaits {
                    tokio::time::sleep(MS).await;
                }
                gate.wait();
                tokio::spawn(tokio::time::sleep(MS)).await.unwrap();
            };
            let crowd = serve(&runtime, hello().route("/orders/{id}", get(handler)));
            let (mut kept, answers) = (crowd.connect(), crowd.get("/orders/7", 1000));
            await_load(runtime.overspill(), "GET /orders/{id}", |threads, waiting| {
                threads + waiting > 900
            });
            crowd.assert_answers(&mut kept, "/");
            let label =
                || Some(reports.recv_timeout(PATIENCE).unwrap().task()?.label()?.to_owned());
            while label().as_deref() != Some("GET /orders/{id}") {}
            database.open();
            assert_all_served(answers);
        }
    });
}

#[test]
fn more_dead_routes_than_spares_harm_no_other() {
    let ((runtime, _reports), database) = (start(workers(1).spares(6)), Gate::default());
    let app = (0..20).fold(hello(), |app, number| {
        let gate = database.clone();
        app.route(&format!("/{number}"), get(async move || gate.wait()))
    });
    let crowd = serve(&runtime, app);
    let (mut kept, mut answers) = (crowd.connect(), Vec::new());
    for number in 0..20 {
        answers.extend(crowd.get(&format!("/{number}"), 1));
        eventually("it hangs", || database.arrived() == number + 1);
        crowd.assert_answers(&mut kept, "/");
    }
    database.open();
    assert_all_served(answers);
}

#[test]
fn a_route_that_computes_takes_few_spares() {
    let ((runtime, _reports), stop) =
        (start(workers(1).spares(8)), Arc::new(AtomicBool::new(false)));
    let stopped = stop.clone();
    let crowd =
        serve(&runtime, hello().route("/hash", get(async move || while !stopped.load(SeqCst) {})));
    let count = std::thread::available_parallelism().unwrap().get() + 20;
    let (mut kept, answers) = (crowd.connect(), crowd.get("/hash", count));
    eventually("most wait", || load(runtime.overspill(), "GET /hash").1 >= 15);
    crowd.assert_answers(&mut kept, "/");
    stop.store(true, SeqCst);
    assert_all_served(answers);
}

#[tokio::test]
async fn on_plain_tokio_the_layer_does_nothing() {
    let app = hello().layer(RouteLabelLayer::new());
    let response = tower::ServiceExt::oneshot(app, request("/", axum::body::Body::empty())).await;
    assert_eq!(response.unwrap().status(), 200);
}
