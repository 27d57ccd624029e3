//! An app that calls tokio, unchanged, beside a tokio runtime that the user has entered.

use std::net::SocketAddr;

use axum::error_handling::HandleErrorLayer;
use axum::extract::ConnectInfo;
use axum::extract::ws::WebSocketUpgrade;
use axum::http::{HeaderMap, StatusCode};
use overspill::Runtime;
use overspill::http::Client;
use tokio_tungstenite::tungstenite;

use crate::support::*;

fn app(gate: Gate) -> Router {
    let timeout = tower::ServiceBuilder::new()
        .layer(HandleErrorLayer::new(async |_| StatusCode::REQUEST_TIMEOUT))
        .timeout(20 * MS);
    let fetch = async |headers: HeaderMap| {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = format!("http://{}/", headers["host"].to_str().unwrap());
        client.get(url).send().await.unwrap().text().await.unwrap()
    };
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await {
                let _ = socket.send(message).await;
            }
        })
    };
    hello()
        .route("/spawn", get(async || tokio::spawn(async { "spawned" }).await.unwrap()))
        .route("/late", get(std::future::pending::<()>).layer(timeout))
        .route(
            "/peer",
            get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.ip().to_string()),
        )
        .route("/fetch", get(fetch))
        .route("/ws", get(echo))
        .route("/block", get(async move || gate.wait()))
}

#[test]
fn it_all_works_also_on_a_temporary_thread() {
    let (tokio, gate) = (tokio::runtime::Runtime::new().unwrap(), Gate::default());
    let handle = tokio.handle().clone();
    let runtime = Runtime::builder().workers(1).around_thread(move |body| {
        let _tokio = handle.enter();
        body();
    });
    let site =
        Site::on(runtime.build().unwrap(), app(gate.clone()), |it| it.peer_addr_as(ConnectInfo));
    let _blocked = site.send("GET /block HTTP/1.1\r\n\r\n");
    eventually("the first thread blocks", || gate.arrived() == 1);

    site.run(Client::builder(), async |client| {
        for (path, expected) in [("/spawn", "spawned"), ("/peer", "127.0.0.1"), ("/fetch", "hello")]
        {
            assert_eq!(text(&client, &site.url(path)).await?, expected);
        }
        assert_eq!(client.get(&site.url("/late")).await?.status(), StatusCode::REQUEST_TIMEOUT);
        Ok(())
    });
    let (mut socket, _) =
        tungstenite::client(site.url("/ws").replace("http", "ws"), site.send("")).unwrap();
    for message in ["one", "two"].map(tungstenite::Message::text) {
        socket.send(message.clone()).unwrap();
        assert_eq!(socket.read().unwrap(), message);
    }
    gate.open();
}
