//! A cheap axum route, beside another that hangs, sleeps or computes; with and without a shared pool.

use std::hint::black_box;
use std::io;
use std::time::Duration;

use super::http::peak_megabytes;
use super::{Scenario, scenario};
use crate::http_load::{HttpLoad, Probe};
use crate::process::{cpu_time, keep_server_core_awake, status};
use crate::servers::{self, EARLIER_AXUM, EARLIER_GUARDED_ROUTES, http::*};
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Table;
use crate::tasks::compute;

/// Any server in `servers::http` that serves the example's app can be added here.
const CONTESTANTS: &[&str] = &[AXUM, EARLIER_AXUM, GUARDED_ROUTES, TOKIO_AXUM, TOKIO_AXUM_64];

const METRICS: [&str; 6] =
    ["p99 ms", "median ms", "undisturbed p99 ms", "p99 ÷ that", "their 200s/s", "refusals/s"];
const P99: usize = 0;
const SLOWDOWN: usize = 3;
const THEIR_RATE: usize = 4;

const UNDISTURBED: Probe =
    Probe { rate: 1_000.0, path: "/", crowd: 0, settle: 0.0, seconds: 1.5, patience: 2.0 };
const DISTURBED: Probe = Probe { settle: 1.5, ..UNDISTURBED };
const HANGS: Probe = Probe { path: "/hang", crowd: 2_000, ..DISTURBED };
const SLEEPS: Probe = Probe { path: "/sleep/100", crowd: 1_000, ..DISTURBED };

/// Each of ours; the row that it is held to; and that row's server, which runs with no pool.
const WITHOUT_POOL: [(&str, &str, &str); 2] = [
    (AXUM, "overspill, no pool, earlier build", EARLIER_AXUM),
    (GUARDED_ROUTES, "guarded tokio, no pool, earlier build", EARLIER_GUARDED_ROUTES),
];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("route-hangs", 1, hangs),
        scenario("route-sleeps", 1, sleeps),
        scenario("route-computes", 1, computes),
        scenario("route-pool-hangs", 1, pool_hangs),
        scenario("route-pool-sleeps", 1, pool_sleeps),
        scenario("route-pool-computes", 1, pool_computes),
        scenario("route-pool-settled", 1, pool_computes_settled),
        scenario("route-share", 1, shares),
    ]
}

fn hangs(rounds: u32) -> io::Result<Table> {
    let mut table = beside("2,000 hung requests", HANGS, rounds)?;
    table.target(&[AXUM], SLOWDOWN, AtMost(2.0), &[]);
    Ok(table)
}

fn sleeps(rounds: u32) -> io::Result<Table> {
    let mut table = beside("1,000 clients of a route that blocks 100 ms", SLEEPS, rounds)?;
    table.target(&[AXUM], P99, AtMost(10.0), &[]);
    table.target(&[AXUM], THEIR_RATE, AtLeast(1.0), &[EARLIER_AXUM]);
    Ok(table)
}

fn computes(rounds: u32) -> io::Result<Table> {
    let path = &format!("/compute/{}", steps_in(Duration::from_millis(100)));
    // Long enough for one worker to go through the whole crowd several times.
    let probe = Probe { path, crowd: 32, patience: 15.0, ..DISTURBED };
    let mut table = beside("32 clients of a route that computes 100 ms", probe, rounds)?;
    table.target(&[AXUM], P99, AtMost(0.01), &[TOKIO_AXUM]);
    // If tokio gives no answer, all that is known of its p99 is that it is over the patience.
    table.target(&[AXUM], P99, AtMost(probe.patience * 1e3 / 100.0), &[]);
    table.target(&[AXUM], P99, AtMost(1.0), &[TOKIO_AXUM_64]);
    table.target(&[AXUM], THEIR_RATE, AtLeast(0.9), &[TOKIO_AXUM, TOKIO_AXUM_64]);
    Ok(table)
}

fn pool_hangs(rounds: u32) -> io::Result<Table> {
    sharing_a_pool("2,000 hung requests", HANGS, rounds)
}

/// This crowd asks for more than the pool can give, so `/` queues there too on any runtime.
fn pool_sleeps(rounds: u32) -> io::Result<Table> {
    sharing_a_pool("1,000 clients of a route that blocks 100 ms", SLEEPS, rounds)
}

fn pool_computes(rounds: u32) -> io::Result<Table> {
    let path = &format!("/compute/{}", steps_in(Duration::from_millis(100)));
    // Long enough for one core to finish the whole crowd once.
    let probe = Probe { path, crowd: 32, patience: 5.0, ..DISTURBED };
    sharing_a_pool("32 clients of a route that computes 100 ms", probe, rounds)
}

/// The crowd's first requests all begin before their route is known to compute. This starts once they
/// have ended.
fn pool_computes_settled(rounds: u32) -> io::Result<Table> {
    let path = &format!("/compute/{}", steps_in(Duration::from_millis(100)));
    let probe = Probe { path, crowd: 32, settle: 5.0, patience: 5.0, ..DISTURBED };
    sharing_a_pool(
        "32 clients of a route that has computed 100 ms each time for 5 s",
        probe,
        rounds,
    )
}

/// How many steps of `compute` take this much CPU. A handler that watched the clock would do less
/// work whenever it shared its core.
pub fn steps_in(time: Duration) -> u32 {
    const SAMPLE: u32 = 2_000_000;
    let sample = |_| {
        let before = cpu_time(std::process::id());
        black_box(compute(1, SAMPLE));
        cpu_time(std::process::id()) - before
    };
    let mut samples: [Duration; 9] = std::array::from_fn(sample);
    samples.sort();
    (f64::from(SAMPLE) * time.div_duration_f64(samples[4])) as u32
}

fn beside(crowd: &str, probe: Probe, rounds: u32) -> io::Result<Table> {
    let mut table = Table::new(format!("GET / beside {crowd}"), &METRICS, TOKIO_AXUM_64);
    let _awake = keep_server_core_awake()?;
    table.measure_afresh(CONTESTANTS, rounds, |name, _| {
        let (_server, port) = servers::start(name, 0, &[])?;
        // A connection for every request, so that none waits for an earlier one's answer.
        let mut load = HttpLoad::connect(port, (probe.rate * probe.seconds) as usize)?;
        let (calm, it) = (load.probe(UNDISTURBED)?, load.probe(probe)?);
        Ok(vec![it.p99, it.median, calm.p99, it.p99 / calm.p99, it.served, it.refused])
    })?;
    table.target(&[GUARDED_ROUTES], P99, AtMost(5.0), &[AXUM]);
    Ok(table)
}

/// The targets need `--earlier`: the pool may add its own time to twice the p99 without it, and no more.
fn sharing_a_pool(crowd: &str, probe: Probe, rounds: u32) -> io::Result<Table> {
    const LESS_POOL: usize = 3;
    let title = format!("GET / beside {crowd}, all through an async pool of 10");
    let mut metrics = METRICS;
    metrics[LESS_POOL] = "p99 less the pool's 2 ms";
    let mut table = Table::new(title, &metrics, TOKIO_AXUM);
    let mut names = vec![AXUM, GUARDED_ROUTES, TOKIO_AXUM];
    names.extend(WITHOUT_POOL.map(|(_, row, _)| row));

    let _awake = keep_server_core_awake()?;
    table.measure_afresh(&names, rounds, |name, _| {
        let ((_server, port), in_pool) = match WITHOUT_POOL.iter().find(|it| it.1 == name) {
            Some((_, _, earlier)) => (servers::start(earlier, 0, &[])?, Duration::ZERO),
            None => (servers::start(name, POOLED, &[])?, POOL_TIME),
        };
        let mut load = HttpLoad::connect(port, (probe.rate * probe.seconds) as usize)?;
        let (calm, it) = (load.probe(UNDISTURBED)?, load.probe(probe)?);
        let less_pool = it.p99 - in_pool.as_secs_f64() * 1e3;
        Ok(vec![it.p99, it.median, calm.p99, less_pool, it.served, it.refused])
    })?;
    for (ours, without_pool, _) in WITHOUT_POOL {
        table.target(&[ours], LESS_POOL, AtMost(2.0), &[without_pool]);
        table.target(&[ours], THEIR_RATE, AtLeast(1.0), &[without_pool]);
    }
    Ok(table)
}

/// What a larger share of threads buys, and costs.
fn shares(rounds: u32) -> io::Result<Table> {
    let title = "GET / beside 3,000 clients of a route that blocks 100 ms, by its share of threads";
    let metrics = ["p99 ms", "their 200s/s", "threads", "peak MB"];
    let mut table = Table::new(title, &metrics, SHARES[1].0);
    let probe = Probe { path: "/sleep/100", crowd: 3_000, ..DISTURBED };
    let _awake = keep_server_core_awake()?;
    table.measure_afresh(&SHARES.map(|it| it.0), rounds, |name, _| {
        let (server, port) = servers::start(name, 0, &[])?;
        let it = HttpLoad::connect(port, (probe.rate * probe.seconds) as usize)?.probe(probe)?;
        Ok(vec![it.p99, it.served, status(server.id(), "Threads")?, peak_megabytes(&server)?])
    })?;
    Ok(table)
}
