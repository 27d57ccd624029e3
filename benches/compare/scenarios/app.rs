//! The headline: how much load a whole app takes before its cheap route suffers.

use std::time::Duration;
use std::{io, thread};

use rusqlite::Connection;

use super::{Scenario, scenario};
use crate::http_load::{HttpLoad, Mix};
use crate::process::Core;
use crate::servers::app::*;
use crate::servers::{self, http::UPSTREAM};
use crate::smoke;
use crate::supervisor::step;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::{Chart, Table};

/// The p99 that the cheap route is allowed.
const LIMIT: Duration = Duration::from_millis(10);
/// The requests in one turn of the mix. A trial is whole turns, for at least `SECONDS`.
const TURN: usize = 1_000;
const SECONDS: f64 = 2.0;
/// The search halves this range of rates, on a log scale, until it is about 2% wide.
const RATES: (f64, f64) = (150.0, 38_400.0);
const HALVINGS: u32 = 8;
/// A trial in which the last answer is later than this share of its length has left a growing backlog.
const BACKLOG: f64 = 0.1;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario("whole-app", 1, app)]
}

fn app(rounds: u32) -> io::Result<Table> {
    let title = "A shop on one core: the most requests/s with the cheap route's p99 under 10 ms";
    let mut table =
        Table::new(title, &["healthy", "database locked a quarter of the time"], EXPERT);
    (table.chart, table.by_round) = (Chart::Pairs, vec![0, 1]);
    table.measure_afresh(&CONTESTANTS, rounds, |name, round| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("shop.db");
        let mut database = shop::create(&path, smoke::limit(10, 4)).map_err(io::Error::other)?;
        let (_upstream, upstream) = servers::start_on(Core::Load, UPSTREAM, 1, 0, &[])?;
        let (_server, port) = servers::start(name, format!("{upstream} {}", path.display()), &[])?;
        let mut load = HttpLoad::connect(port, 500)?;
        warm_up(&mut load)?;
        let healthy = search(|rate| trial(&mut load, rate, round, None))?;
        step(format_args!("{name}, locked"))?;
        let locked = search(|rate| trial(&mut load, rate, round, Some(&mut database)))?;
        Ok(vec![healthy, locked])
    })?;
    for metric in [0, 1] {
        for ours in [OURS, GUARDED_ROUTES, GUARDED] {
            table.target(&[ours], metric, AtLeast(1.0), &[EXPERT]);
            // This way round, since naive tokio's figure may be zero.
            table.target(&[NAIVE], metric, AtMost(0.2), &[ours]);
        }
    }
    Ok(table)
}

/// Of each 1,000 requests, 1 logs in, 20 buy, 80 read an item, 50 ask the upstream, and 849 are cheap.
fn paths() -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(0);
    let path = |index| match index {
        7 => "/login".to_owned(),
        _ if index % 50 == 3 => format!("/buy/{}", rng.u32(..shop::ITEMS)),
        _ if index % 25 == 1 || index % 25 == 13 => format!("/item/{}", rng.u32(..shop::ITEMS)),
        _ if index % 20 == 0 => "/quote".to_owned(),
        _ => "/".to_owned(),
    };
    (0..TURN).map(path).collect()
}

/// Every server has been up for a while: its threads have started, and its first reports are made.
fn warm_up(load: &mut HttpLoad) -> io::Result<()> {
    let (paths, requests) = (&paths(), smoke::count(5 * TURN));
    let served = load.mix(Mix { paths, requests, rate: 5_000.0, limit: Duration::MAX, seed: 0 })?;
    served.map(drop).ok_or_else(|| io::Error::other("the app refused requests"))
}

/// The most that was served in a trial that passed. Zero if none did.
fn search(mut trial: impl FnMut(f64) -> io::Result<Option<f64>>) -> io::Result<f64> {
    let ((mut low, mut high), mut most) = (RATES, 0.0);
    for _ in 0..smoke::limit(HALVINGS, 1) {
        let rate = f64::sqrt(low * high);
        match trial(rate)? {
            Some(served) => (low, most) = (rate, served.max(most)),
            None => high = rate,
        }
    }
    Ok(most)
}

/// With a `database`, it holds the write lock for the trial's second quarter, as a migration would.
fn trial(
    load: &mut HttpLoad,
    rate: f64,
    seed: u32,
    database: Option<&mut Connection>,
) -> io::Result<Option<f64>> {
    let requests = smoke::count(((rate * SECONDS) as usize).next_multiple_of(TURN));
    let quarter = Duration::from_secs_f64(requests as f64 / rate / 4.0);
    let lock = |database: &mut Connection| {
        thread::sleep(quarter);
        database.execute_batch("BEGIN IMMEDIATE")?;
        thread::sleep(quarter);
        database.execute_batch("COMMIT")
    };
    let served = thread::scope(|scope| {
        let locking = database.map(|database| scope.spawn(move || lock(database)));
        let served = load.mix(Mix { paths: &paths(), requests, rate, limit: LIMIT, seed })?;
        locking.map_or(Ok(()), |it| it.join().unwrap()).map_err(io::Error::other)?;
        io::Result::Ok(served)
    })?;
    Ok(served.filter(|served| served * (1.0 + BACKLOG) >= rate))
}
