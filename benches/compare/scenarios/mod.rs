//! What is measured, and against which targets.

mod client_pool;
mod counted;
mod echo;
mod file_service;
mod files;
#[cfg(feature = "http")]
mod guarded;
#[cfg(feature = "http")]
mod http;
mod pools;
mod protocols;
#[cfg(feature = "http")]
mod routes;
mod stalls;
mod tasks;

use std::io;

use crate::supervisor::step;
use crate::table::Table;
use crate::{process, servers};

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
        guarded::scenarios(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Prepares each contestant, and leaves out those whose program is not installed.
fn prepare<C>(
    names: &[&'static str],
    prepare: impl Fn(&'static str) -> io::Result<C>,
) -> io::Result<Vec<(&'static str, C)>> {
    let mut contestants = Vec::new();
    for &name in names.iter().filter(|name| servers::takes_part(name)) {
        step(format_args!("setting up {name}"))?;
        match prepare(name) {
            Ok(contestant) => contestants.push((name, contestant)),
            Err(error) if process::may_skip(&error) && !contestants.is_empty() => {
                eprint!("(without {name}: {error}) ");
            }
            Err(error) => return Err(error),
        }
    }
    Ok(contestants)
}
