//! The `http` example's app, a gateway and a WebSocket echo, on overspill and on tokio.

#[path = "../../../examples/http/app.rs"]
mod app;
#[path = "../../../examples/http/ws.rs"]
mod ws;

use std::net::TcpListener;
use std::time::Duration;
use std::{io, thread};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::middleware::{Next, from_fn};
use axum::routing::get;
use axum::serve::ListenerExt;
use futures_util::{SinkExt, StreamExt};
use hyper::Uri;
use hyper_util::client::legacy;
use overspill::client::Pool;
use overspill::http::{Client, RouteLabelLayer};
use tokio::sync::Semaphore;
use tower::layer::util::Identity;

use super::runtimes::{self, Running};
use crate::tasks::compute;

pub const AXUM: &str = "axum on overspill";
pub const TOKIO_AXUM: &str = "axum on tokio";
pub const TOKIO_AXUM_64: &str = "axum on tokio, 64 workers";
pub const GUARDED_AXUM: &str = "axum on guarded tokio";
pub const GUARDED_ROUTES: &str = "axum on guarded tokio, with the layer";
pub const GUARDED_OFF: &str = "axum with OVERSPILL=off";
pub const TOKIO_EMPTY_LAYER: &str = "axum on tokio, with a layer that does nothing";
pub const GUARDED_GATEWAY: &str = "hyper-util client on guarded tokio, with the layer";
pub const GUARDED_BARE_GATEWAY: &str = "hyper-util client on guarded tokio";
pub const EMPTY_LAYER_GATEWAY: &str = "hyper-util client on tokio, with a layer that does nothing";
pub const SHARES: [(&str, usize); 3] =
    [("share 200", 200), ("share 750", 750), ("share 2,000", 2000)];
pub const GATEWAY: &str = "overspill client";
pub const GATEWAY_ONE_SHARD: &str = "overspill client, one shard";
pub const TOKIO_GATEWAY: &str = "hyper-util client on tokio";
pub const UPSTREAM: &str = "upstream";
pub const TOKIO_TUNGSTENITE: &str = "tokio-tungstenite";

/// The setting with which an axum server has an async pool in middleware.
pub const POOLED: &str = "pooled";
/// How long each request holds one of that pool's permits.
pub const POOL_TIME: Duration = Duration::from_millis(2);

/// A gateway's `upstream` is a port.
pub fn serve(
    name: &str,
    listener: TcpListener,
    workers: usize,
    upstream: u32,
) -> io::Result<Running> {
    let upstream: Uri = format!("http://127.0.0.1:{upstream}/").parse().unwrap();
    let ours = overspill::Runtime::builder().workers(workers);
    if let Some(&(_, share)) = SHARES.iter().find(|it| it.0 == name) {
        let limits = overspill::runtime::BulkheadLimits::new().max_threads(share);
        return on_overspill(listener, ours.default_bulkhead(limits), example);
    }
    match name {
        AXUM => on_overspill(listener, ours, example),
        GUARDED_AXUM | GUARDED_OFF => on_guarded_tokio(listener, workers, example),
        GUARDED_ROUTES => {
            on_guarded_tokio(listener, workers, || Ok(example()?.layer(RouteLabelLayer::new())))
        }
        GUARDED_GATEWAY => on_guarded_tokio(listener, workers, || {
            Ok(tokio_gateway(upstream).layer(RouteLabelLayer::new()))
        }),
        TOKIO_EMPTY_LAYER => on_tokio(listener, workers, || Ok(example()?.layer(Identity::new()))),
        GUARDED_BARE_GATEWAY => on_guarded_tokio(listener, workers, || Ok(tokio_gateway(upstream))),
        EMPTY_LAYER_GATEWAY => {
            on_tokio(listener, workers, || Ok(tokio_gateway(upstream).layer(Identity::new())))
        }
        TOKIO_AXUM => on_tokio(listener, workers, example),
        TOKIO_AXUM_64 => on_tokio(listener, 64, example),
        GATEWAY => on_overspill(listener, ours, || gateway(Pool::builder(), upstream)),
        GATEWAY_ONE_SHARD => {
            on_overspill(listener, ours, || gateway(Pool::builder().shards(1), upstream))
        }
        TOKIO_GATEWAY => on_tokio(listener, workers, || Ok(tokio_gateway(upstream))),
        UPSTREAM => runtimes::serve(overspill::server::Server::builder(), listener, || Canned),
        TOKIO_TUNGSTENITE => runtimes::tokio_each(listener, |stream| async {
            tokio_echo(stream).await.map_err(io::Error::other)
        }),
        _ => Err(io::Error::other(format!("unknown server {name}"))),
    }
}

pub fn serve_pooled(name: &str, listener: TcpListener, workers: usize) -> io::Result<Running> {
    match name {
        AXUM => {
            let ours = overspill::Runtime::builder().workers(workers);
            on_overspill(listener, ours, || pooled(overspill::time::sleep))
        }
        GUARDED_ROUTES => on_guarded_tokio(listener, workers, || {
            Ok(pooled(tokio::time::sleep)?.layer(RouteLabelLayer::new()))
        }),
        TOKIO_AXUM => on_tokio(listener, workers, || pooled(tokio::time::sleep)),
        _ => Err(io::Error::other(format!("{name} has no pool"))),
    }
}

fn example() -> io::Result<Router> {
    Ok(app::router(app::reverser()?).route("/ws", get(ws::upgrade)).merge(trouble()))
}

/// Before any handler, a request borrows one of 10 connections, as a look-up of its session would.
fn pooled<S: Future + Send + 'static>(sleep: fn(Duration) -> S) -> io::Result<Router> {
    static POOL: Semaphore = Semaphore::const_new(10);
    let look_up = move |request: Request, next: Next| async move {
        let permit = POOL.acquire().await.unwrap();
        sleep(POOL_TIME).await;
        drop(permit);
        next.run(request).await
    };
    Ok(example()?.layer(from_fn(look_up)))
}

/// Routes that hold their thread, with no limit and no word to the runtime.
fn trouble() -> Router {
    Router::new()
        .route("/hang", get(async || thread::sleep(Duration::MAX)))
        .route("/sleep/{ms}", get(async |Path(ms)| thread::sleep(Duration::from_millis(ms))))
        .route("/compute/{steps}", get(async |Path(steps)| compute(1, steps).to_string()))
}

pub(super) fn on_overspill(
    listener: TcpListener,
    options: overspill::runtime::Builder,
    app: impl FnOnce() -> io::Result<Router>,
) -> io::Result<Running> {
    let runtime = options.build()?;
    runtime.block_on(async {
        let serving =
            overspill::http::serve(overspill::net::TcpListener::from_std(listener)?, app()?);
        serving.idle_timeout(Duration::from_secs(3600)).start(&runtime)
    })?;
    Ok(Box::new(runtime))
}

pub(super) fn on_tokio(
    listener: TcpListener,
    workers: usize,
    app: impl FnOnce() -> io::Result<Router>,
) -> io::Result<Running> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    axum_serve(runtime.handle(), listener, app)?;
    Ok(Box::new(runtime))
}

pub(super) fn on_guarded_tokio(
    listener: TcpListener,
    workers: usize,
    app: impl FnOnce() -> io::Result<Router>,
) -> io::Result<Running> {
    let runtime = overspill::tokio::Builder::new_multi_thread().worker_threads(workers).build()?;
    axum_serve(runtime.handle(), listener, app)?;
    Ok(Box::new(runtime))
}

/// `into_make_service` spares each connection a copy of the routes.
fn axum_serve(
    runtime: &tokio::runtime::Handle,
    listener: TcpListener,
    app: impl FnOnce() -> io::Result<Router>,
) -> io::Result<()> {
    let _entered = runtime.enter();
    let listener =
        tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
    runtime.spawn(axum::serve(listener, app()?.into_make_service()).into_future());
    Ok(())
}

pub(super) fn gateway(pool: overspill::client::Builder, upstream: Uri) -> io::Result<Router> {
    let forward = async |State((client, upstream)): State<(Client, Uri)>, mut request: Request| {
        *request.uri_mut() = upstream;
        client.request(request).await.unwrap()
    };
    Ok(Router::new()
        .route("/", get(forward))
        .with_state((Client::builder().pool(pool).build()?, upstream)))
}

pub(super) fn tokio_gateway(upstream: Uri) -> Router {
    type Client = legacy::Client<legacy::connect::HttpConnector, Body>;
    let forward = async |State((client, upstream)): State<(Client, Uri)>, mut request: Request| {
        *request.uri_mut() = upstream;
        client.request(request).await.unwrap()
    };
    let mut connector = legacy::connect::HttpConnector::new();
    connector.set_nodelay(true);
    let client = legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build(connector);
    Router::new().route("/", get(forward)).with_state((client, upstream))
}

/// Answers each read as a request, so that it takes little of the load's core.
struct Canned;

impl overspill::server::Handler for Canned {
    fn on_data(&mut self, conn: &mut overspill::server::Conn, data: &[u8]) -> io::Result<usize> {
        conn.send(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nhello\n");
        Ok(data.len())
    }
}

async fn tokio_echo(stream: tokio::net::TcpStream) -> tokio_tungstenite::tungstenite::Result<()> {
    let mut socket =
        Box::pin(tokio_tungstenite::accept_async_with_config(stream, Some(ws::config()))).await?;
    while let Some(message) = socket.next().await.transpose()? {
        if message.is_text() || message.is_binary() {
            socket.send(message).await?;
        }
    }
    Ok(())
}
