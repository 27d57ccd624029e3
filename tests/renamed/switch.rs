//! `OVERSPILL`.

use std::thread;

use axum::{Router, routing::get};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[test]
fn off_is_plain_tokio_and_the_programs_uses_of_overspill_still_work() {
    let said = alone("off", || {
        let before = threads().len();
        let runtime = workers(2).build().unwrap();
        let answer = runtime.block_on(async {
            overspill::watch_thread();
            let metrics = overspill::metrics::Metrics::new(&overspill::Handle::current());
            let app = Router::new()
                .route_service("/metrics", metrics)
                .route("/", get(async || thread::sleep(100 * MS)))
                .layer(overspill::http::RouteLabelLayer::new());
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            let mut client = tokio::net::TcpStream::connect(listener.local_addr()?).await?;
            tokio::spawn(axum::serve(listener, app).into_future());
            client.write_all(b"GET / HTTP/1.1\r\n\r\nGET /metrics HTTP/1.0\r\n\r\n").await?;
            let mut answer = String::new();
            client.read_to_string(&mut answer).await.map(|_| answer)
        });
        assert!(answer.unwrap().contains("\noverspill_stalls_total 0\n"));
        assert_eq!((threads().len(), runtime.metrics().num_workers()), (before + 2, 2));
        assert_alive(&runtime);
    });
    assert_eq!(said, "");
}

#[test]
fn report_names_the_line_and_changes_no_scheduling() {
    alone(" Report", || {
        let ((runtime, reports), (_owner, gate)) = (start(&mut workers(1)), Gate::new());
        assert_eq!(runtime.metrics().num_workers(), 1);
        let sleep = |_| {
            runtime.spawn(async {
                thread::sleep(20 * MS);
                thread::current().id()
            })
        };
        let mut threads = Vec::from_iter((0..20).map(sleep).map(|it| finish(&runtime, it)));
        threads.dedup();
        assert_eq!(threads.len(), 1);

        let blocked = gate.clone();
        runtime.spawn(async move { blocked.wait() });
        let waiting = runtime.spawn(async {});
        reports.at(line!() - 2);
        let stats = runtime.overspill().stats();
        assert_eq!((stats.rescues, stats.diverted_runs, waiting.is_finished()), (0, 0, false));
        gate.open();
        finish(&runtime, waiting);
    });
}

#[test]
fn report_rescues_nothing_on_our_own_runtime_either() {
    alone("report", || {
        let ((sender, reports), (_owner, gate)) = (std::sync::mpsc::channel(), Gate::new());
        let builder = overspill::Runtime::builder().workers(1);
        let runtime =
            builder.on_stall(move |stall| _ = sender.send(stall.clone())).build().unwrap();
        let blocked = gate.clone();
        runtime.spawn(async move { blocked.wait() });
        let waiting = runtime.spawn(async { overspill::block_in_place(|| 7) });
        Reports(reports).at(line!() - 2);
        assert_eq!((runtime.stats().rescues, waiting.is_finished()), (0, false));
        gate.open();
        assert_eq!(waiting.join().unwrap(), 7);
    });
}

#[test]
fn another_value_is_an_error_that_names_it() {
    alone("no", || {
        let error = tokio::runtime::Runtime::new().unwrap_err().to_string();
        assert_eq!(error, "`OVERSPILL` must be on, report or off, and not \"no\"");
    });
}
