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

pub struct Scenario {
    pub name: String,
    /// Few enough that the whole run takes minutes.
    pub rounds: u32,
    /// Runs only with a filter or with `--full`, to keep the default run under ten minutes.
    pub long: bool,
    pub run: Box<dyn Fn(u32) -> io::Result<Table>>,
}

fn scenario(
    name: impl Into<String>,
    rounds: u32,
    run: impl Fn(u32) -> io::Result<Table> + 'static,
) -> Scenario {
    Scenario { name: name.into(), rounds, long: false, run: Box::new(run) }
}

fn long(scenario: Scenario) -> Scenario {
    Scenario { long: true, ..scenario }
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
