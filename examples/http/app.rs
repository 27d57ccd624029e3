//! Routes that name no runtime. The benchmarks serve this very file on tokio too.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use axum::body::Bytes;
use axum::error_handling::HandleErrorLayer;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{BoxError, Router};
use overspill::pool::{FuncPool, Pool};
use tokio::sync::oneshot;
use tower::ServiceBuilder;
use tower::limit::GlobalConcurrencyLimitLayer;

/// Past this, `/block` is refused at once. Its bulkhead alone would queue requests for a while first.
const MOST_BLOCKED: usize = 256;
const LONGEST_BLOCK_MS: u64 = 60_000;

pub type Reverser = FuncPool<(Bytes, oneshot::Sender<Vec<u8>>)>;

pub fn reverser() -> io::Result<Reverser> {
    Pool::builder().capacity(100).queue_len(100).build_func(
        |(body, reply): (Bytes, oneshot::Sender<_>)| {
            let _ = reply.send(body.iter().copied().rev().collect());
        },
    )
}

pub fn router(reverser: Reverser) -> Router {
    let shed_load = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(async |_: BoxError| StatusCode::SERVICE_UNAVAILABLE))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(MOST_BLOCKED));
    Router::new()
        .route("/", get(async || "hello\n"))
        .route("/reverse", post(reverse))
        .route("/block", get(block).layer(shed_load))
        .with_state(reverser)
}

/// axum allows the body 2 MB.
async fn reverse(State(pool): State<Reverser>, body: Bytes) -> Result<Vec<u8>, StatusCode> {
    let (reply, reversed) = oneshot::channel();
    pool.try_invoke((body, reply)).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    reversed.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// Blocks its thread, with no word to the runtime.
async fn block(Query(query): Query<HashMap<String, String>>) -> (StatusCode, String) {
    match query.get("ms").and_then(|ms| ms.parse().ok()) {
        Some(ms @ ..=LONGEST_BLOCK_MS) => {
            std::thread::sleep(Duration::from_millis(ms));
            (StatusCode::OK, format!("blocked for {ms} ms\n"))
        }
        _ => (
            StatusCode::BAD_REQUEST,
            format!("`ms` must be a whole number, up to {LONGEST_BLOCK_MS}\n"),
        ),
    }
}
