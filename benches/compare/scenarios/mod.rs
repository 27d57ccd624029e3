//! What is measured, and against which targets.

#[cfg(feature = "http")]
mod app;
mod client_pool;
mod counted;
mod echo;
#[cfg(feature = "http")]
mod file_move;
mod file_service;
#[cfg(feature = "http")]
mod file_tree;
mod files;
#[cfg(feature = "http")]
mod guarded;
#[cfg(feature = "http")]
mod guarded_tasks;
#[cfg(feature = "http")]
mod healthy;
#[cfg(feature = "http")]
mod http;
mod pools;
mod protocols;
#[cfg(feature = "http")]
mod reports;
#[cfg(feature = "http")]
mod routes;
mod stalls;
mod tasks;

use std::io;

use crate::table::Table;

/// The scenarios that run with no filter and no `--full`. Together they must take under ten minutes.
pub const HEADLINES: &[&str] = &[
    "whole-app",
    "busy-100-conns",
    "churn",
    "idle",
    "blocking-1-random",
    "first-stall",
    "tasks-spawn",
    "tasks-wake",
    "pool-sleep-1m",
    "pool-tiny-1m",
    "proxy-bulk",
    "files-download-50k",
    "http-100-conns-1w",
    "route-hangs",
    "route-sleeps",
    "guarded-axum",
];

pub struct Scenario {
    pub name: String,
    /// Few enough that the whole run takes minutes.
    pub rounds: u32,
    pub run: Box<dyn Fn(u32) -> io::Result<Table>>,
}

fn scenario(
    name: impl Into<String>,
    rounds: u32,
    run: impl Fn(u32) -> io::Result<Table> + 'static,
) -> Scenario {
    Scenario { name: name.into(), rounds, run: Box::new(run) }
}

pub fn all() -> Vec<Scenario> {
    [
        #[cfg(feature = "http")]
        app::scenarios(),
        echo::scenarios(),
        stalls::scenarios(),
        counted::scenarios(),
        tasks::scenarios(),
        pools::scenarios(),
        files::scenarios(),
        protocols::scenarios(),
        client_pool::scenarios(),
        file_service::scenarios(),
        #[cfg(feature = "http")]
        http::scenarios(),
        #[cfg(feature = "http")]
        routes::scenarios(),
        #[cfg(feature = "http")]
        healthy::scenarios(),
        #[cfg(feature = "http")]
        guarded::scenarios(),
        #[cfg(feature = "http")]
        guarded_tasks::scenarios(),
        #[cfg(feature = "http")]
        reports::scenarios(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
