//! An axum app that survives its own blocking calls.

mod app;
#[path = "../common/mod.rs"]
mod common;
mod ws;

use std::process::ExitCode;

use axum::routing::get;
use clap::Parser;
use overspill::net::TcpListener;

/// Serves GET /, POST /reverse, GET /block?ms=N, a WebSocket echo at /ws, GET /metrics and GET /blocked.
///
/// The last two need the feature `metrics`. /blocked shows the stacks of the threads that are blocked.
#[derive(Parser)]
struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// How many workers to run [default: one per CPU]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    common::main(|await_signal| {
        common::make_room(None);
        let (runtime, reverser) = (common::runtime(args.workers)?, app::reverser()?);
        let app = app::router(reverser.clone()).route("/ws", get(ws::upgrade));
        #[cfg(feature = "metrics")]
        let metrics = overspill::metrics::Metrics::new(&runtime)
            .with_blocked_threads_at("/blocked")
            .with_profile_at("/stalls");
        #[cfg(feature = "metrics")]
        let app = app
            .route_service("/metrics", metrics.clone())
            .route_service("/blocked", metrics.clone())
            .nest_service("/stalls", metrics.clone());

        let listener = runtime.block_on(TcpListener::bind(&args.listen))?;
        let server = overspill::http::serve(listener, app).start(&runtime)?;
        #[cfg(feature = "metrics")]
        {
            metrics.watch_server("http", &server);
            metrics.watch_pool("reverse", move || reverser.stats());
        }
        common::run(runtime, server, await_signal)
    })
}
