//! An ordinary tokio app: axum, sqlx on PostgreSQL, a WebSocket, reqwest and tonic's transport. Blocking
//! is planted in a handler, in a spawned job and in the WebSocket's callback.
//!
//! `DATABASE_URL` names the database.

use std::net::SocketAddr;
use std::sync::mpsc;

use axum::extract::State;
use axum::extract::ws::WebSocketUpgrade;
use axum::http::HeaderMap;
use hyper::http::uri::PathAndQuery;
use overspill::runtime::{Builder, Stall};
use sqlx::PgPool;
use tokio_tungstenite::tungstenite;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};

use crate::grpc::{Shout, codec};
use crate::support::*;

#[derive(Clone)]
struct Shop {
    database: PgPool,
    grpc: Channel,
    disk: Gate,
}

async fn query(State(shop): State<Shop>) -> String {
    let product = sqlx::query_scalar::<_, i32>("select $1 * 7").bind(6).fetch_one(&shop.database);
    product.await.unwrap().to_string()
}

async fn fetch(headers: HeaderMap) -> String {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = format!("http://{}/query", headers["host"].to_str().unwrap());
    client.get(url).send().await.unwrap().text().await.unwrap()
}

async fn shout(State(shop): State<Shop>) -> String {
    let (mut grpc, method) =
        (tonic::client::Grpc::new(shop.grpc), PathAndQuery::from_static("/test.Shout/Once"));
    grpc.ready().await.unwrap();
    grpc.unary(tonic::Request::new("sale".to_owned()), method, codec()).await.unwrap().into_inner()
}

async fn blocking_handler(State(shop): State<Shop>) {
    shop.disk.wait();
}

async fn blocking_job(shop: Shop) {
    shop.disk.wait();
}

async fn blocking_callback(shop: Shop, mut socket: axum::extract::ws::WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        if message.to_text().is_ok_and(|text| text == "block") {
            shop.disk.wait();
        }
        let _ = socket.send(message).await;
    }
}

/// Starts the gRPC server, and gives the app that calls it.
async fn app(disk: Gate) -> Router {
    let database = PgPool::connect(&std::env::var("DATABASE_URL").unwrap()).await.unwrap();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(Server::builder().add_service(Shout).serve_with_incoming(incoming));
    let grpc = Channel::from_shared(url).unwrap().connect().await.unwrap();
    let socket = async |State(shop), upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(|socket| blocking_callback(shop, socket))
    };
    Router::new()
        .route("/query", get(query))
        .route("/fetch", get(fetch))
        .route("/shout", get(shout))
        .route("/block", get(blocking_handler))
        .route("/job", get(async |State(shop)| drop(tokio::spawn(blocking_job(shop)))))
        .route("/ws", get(socket))
        .with_state(Shop { database, grpc, disk })
}

fn reporting(builder: Builder, reports: mpsc::Sender<String>) -> Builder {
    builder.on_stall(move |stall: &Stall| _ = reports.send(format!("{stall:#}")))
}

/// Blocks more often than there are workers in each place, and uses everything else meanwhile.
fn exercise(addr: SocketAddr, disk: &Gate, reports: mpsc::Receiver<String>) {
    let send = |path: &str| {
        let mut stream = std::net::TcpStream::connect(addr).unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: {addr}\r\nConnection: close\r\n\r\n");
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
        stream
    };
    let say = |text: &str| {
        let stream = std::net::TcpStream::connect(addr).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut socket, _) = tungstenite::client(format!("ws://{addr}/ws"), stream).unwrap();
        socket.send(text.into()).unwrap();
        socket
    };
    let (mut requests, mut sockets) = (Vec::new(), Vec::new());
    for round in 1..=2 {
        requests.extend([send("/block"), send("/job")]);
        sockets.push(say("block"));
        eventually("all three block", || disk.arrived() == 3 * round);
        for (path, answer) in [("/query", "42"), ("/fetch", "42"), ("/shout", "SALE")] {
            assert!(rest(&send(path)).ends_with(answer), "{path}");
        }
        assert_eq!(say("hello").read().unwrap(), "hello".into());
    }
    let mut unnamed = vec!["blocking_handler", "blocking_job", "blocking_callback"];
    while !unnamed.is_empty() {
        let report = reports
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|_| panic!("no report names {unnamed:?}"));
        unnamed.retain(|function| !report.contains(function));
    }
    disk.open();
    requests.iter().for_each(|request| assert!(rest(request).starts_with("HTTP/1.1 200")));
    sockets.iter_mut().for_each(|socket| assert_eq!(socket.read().unwrap(), "block".into()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_guarded_tokio() {
    let (disk, (sender, reports)) = (Gate::default(), mpsc::channel());
    let builder = overspill::tokio::Builder::new_multi_thread().worker_threads(1);
    let runtime = builder.overspill(|it| reporting(it, sender)).build().unwrap();
    let addr = runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app(disk.clone()).await).into_future());
        addr
    });
    exercise(addr, &disk, reports);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_overspill_with_tokio_beside_it() {
    let (disk, (sender, reports)) = (Gate::default(), mpsc::channel());
    let runtime =
        reporting(overspill::Runtime::builder().workers(1).tokio(true), sender).build().unwrap();
    let app = runtime.block_on(app(disk.clone()));
    let site = Site::on(runtime, app, |it| it);
    exercise(site.server.local_addr(), &disk, reports);
}
