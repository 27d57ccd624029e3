//! A small shop on axum, written once naively and once by an expert. `benches/go/app` is the same in Go.

pub mod shop;

use std::io;
use std::net::TcpListener;
use std::pin::Pin;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use overspill::http::RouteLabelLayer;
use tokio::sync::Semaphore;

use self::shop::Shop;
use super::http::{gateway, on_guarded_tokio, on_overspill, on_tokio, tokio_gateway};
use super::runtimes::Running;

pub const OURS: &str = "naive code, overspill";
pub const GUARDED: &str = "naive code, guarded tokio";
pub const GUARDED_ROUTES: &str = "naive code, guarded tokio + layer";
pub const NAIVE: &str = "naive code, tokio";
pub const EXPERT: &str = "expert's code, tokio";
pub const GO: &str = "expert's code, Go";
pub const CONTESTANTS: [&str; 6] = [EXPERT, OURS, GUARDED_ROUTES, GUARDED, GO, NAIVE];

type Job = Pin<Box<dyn Future<Output = ()> + Send>>;

/// `setting` is the upstream's port, a space, and the database's path.
pub fn serve(
    name: &str,
    listener: TcpListener,
    workers: usize,
    setting: &str,
) -> io::Result<Running> {
    let (upstream, path) = setting.split_once(' ').expect("the scenario gives both");
    let shop = Box::leak(Box::new(Shop::open(path).map_err(io::Error::other)?));
    let upstream = format!("http://127.0.0.1:{upstream}/").parse().map_err(io::Error::other)?;
    let finish = |app: Router, quotes| app.route("/", get("hello")).nest("/quote", quotes);
    let guarded = || naive(shop, |job| drop(overspill::tokio::spawn(job)));
    match name {
        OURS => on_overspill(listener, overspill::Runtime::builder().workers(workers), || {
            let quotes = gateway(overspill::client::Pool::builder(), upstream)?;
            Ok(finish(naive(shop, |job| drop(overspill::spawn(job))), quotes))
        }),
        GUARDED => {
            on_guarded_tokio(listener, workers, || Ok(finish(guarded(), tokio_gateway(upstream))))
        }
        GUARDED_ROUTES => on_guarded_tokio(listener, workers, || {
            Ok(finish(guarded(), tokio_gateway(upstream)).layer(RouteLabelLayer::new()))
        }),
        NAIVE => on_tokio(listener, workers, || {
            Ok(finish(naive(shop, |job| drop(tokio::spawn(job))), tokio_gateway(upstream)))
        }),
        _ => on_tokio(listener, workers, || {
            Ok(finish(expert(shop, workers), tokio_gateway(upstream)))
        }),
    }
}

/// Every call is made where it is needed.
fn naive(shop: &'static Shop, spawn: fn(Job)) -> Router {
    let item = async move |Path(id)| shop.item(id).map_err(fail);
    let buy = async move |Path(item)| {
        let order = shop.order(item).map_err(fail)?;
        spawn(Box::pin(async move { shop.write_receipt(order).expect("a receipt") }));
        Ok::<_, StatusCode>(order.to_string())
    };
    let login = async move || {
        let hash = shop.password_hash().map_err(fail)?;
        shop::check_password(&hash).map_err(fail)
    };
    Router::new()
        .route("/item/{id}", get(item))
        .route("/buy/{id}", get(buy))
        .route("/login", get(login))
}

/// Every call is on the blocking pool, and waits its turn without a thread: for a connection, or for a core.
fn expert(shop: &'static Shop, cores: usize) -> Router {
    let limit = |permits| &*Box::leak(Box::new(Semaphore::new(permits)));
    let (connections, cores) = (limit(shop::CONNECTIONS as usize), limit(cores));
    let item = async move |Path(id)| wrapped(connections, move || shop.item(id)).await;
    let buy = async move |Path(item)| {
        let order = wrapped(connections, move || shop.order(item)).await?;
        tokio::spawn(async move {
            wrapped(connections, move || shop.write_receipt(order)).await.expect("a receipt");
        });
        Ok::<_, StatusCode>(order.to_string())
    };
    let login = async move || {
        let hash = wrapped(connections, move || shop.password_hash()).await?;
        wrapped(cores, move || shop::check_password(&hash)).await
    };
    Router::new()
        .route("/item/{id}", get(item))
        .route("/buy/{id}", get(buy))
        .route("/login", get(login))
}

async fn wrapped<T: Send + 'static>(
    limit: &Semaphore,
    call: impl FnOnce() -> shop::Result<T> + Send + 'static,
) -> Result<T, StatusCode> {
    let _permit = limit.acquire().await.map_err(fail)?;
    tokio::task::spawn_blocking(call).await.map_err(fail)?.map_err(fail)
}

fn fail(error: impl std::fmt::Display) -> StatusCode {
    eprintln!("a request failed: {error}");
    StatusCode::INTERNAL_SERVER_ERROR
}
