//! An app that does nothing wrong, and that a runtime should therefore leave alone.

use std::net::TcpListener;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use axum::serve::ListenerExt;
use overspill::http::RouteLabelLayer;
use overspill::runtime::Builder;

use super::http::{AXUM, GUARDED_ROUTES, TOKIO_AXUM, on_overspill};
use super::runtimes::Running;
use crate::tasks::compute;

/// The setting with which an axum server serves this app.
pub const HEALTHY: &str = "healthy";

static STALL_REPORTS: AtomicU64 = AtomicU64::new(0);

pub fn serve(name: &str, listener: TcpListener, workers: usize) -> io::Result<Running> {
    let count_reports = |ours: Builder| ours.on_stall(|_| _ = STALL_REPORTS.fetch_add(1, Relaxed));
    match name {
        AXUM => {
            let options = count_reports(overspill::Runtime::builder().workers(workers));
            on_overspill(listener, options, || Ok(app().merge(wrapped_by_overspill())))
        }
        GUARDED_ROUTES => {
            let builder = overspill::tokio::Builder::new_multi_thread().worker_threads(workers);
            let runtime = builder.overspill(count_reports).build()?;
            let app = app().merge(wrapped_by_tokio()).layer(RouteLabelLayer::new());
            thread::spawn(move || runtime.block_on(main(listener, app)).unwrap());
            Ok(Box::new(()))
        }
        TOKIO_AXUM => {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            let runtime = builder.worker_threads(workers).enable_all().build()?;
            let app = app().merge(wrapped_by_tokio());
            thread::spawn(move || runtime.block_on(main(listener, app)).unwrap());
            Ok(Box::new(()))
        }
        _ => Err(io::Error::other(format!("{name} does not serve the healthy app"))),
    }
}

/// As in most apps, the accept loop is the body of `main`. Spawned, it would queue behind the requests.
async fn main(listener: TcpListener, app: Router) -> io::Result<()> {
    let listener =
        tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
    axum::serve(listener, app.into_make_service()).await
}

fn app() -> Router {
    Router::new()
        .route("/", get(async || "hello\n"))
        .route("/compute/{steps}", get(async |Path(steps)| compute(1, steps).to_string()))
        .route("/mutex/{steps}/{locked_steps}", get(compute_and_lock))
        .route("/reports", get(async || STALL_REPORTS.load(Relaxed).to_string()))
}

async fn compute_and_lock(Path((steps, locked_steps)): Path<(u32, u32)>) -> String {
    static SHARED: Mutex<u64> = Mutex::new(0);
    let result = compute(1, steps);
    let mut shared = SHARED.lock().unwrap();
    *shared = compute(*shared, locked_steps);
    drop(shared);
    result.to_string()
}

/// Stands for a quick query, through a synchronous driver.
fn query() {
    thread::sleep(Duration::from_millis(1));
}

fn wrapped_by_overspill() -> Router {
    Router::new()
        .route("/in-place", get(async || overspill::block_in_place(query)))
        .route("/spawned", get(async || overspill::task::spawn_blocking(query).await.unwrap()))
}

fn wrapped_by_tokio() -> Router {
    Router::new()
        .route("/in-place", get(async || tokio::task::block_in_place(query)))
        .route("/spawned", get(async || tokio::task::spawn_blocking(query).await.unwrap()))
}
