//! A cheap axum route, beside another that hangs, sleeps or computes.

use std::hint::black_box;
use std::io;
use std::time::Duration;

use super::http::peak_megabytes;
use super::{Scenario, long, scenario};
use crate::http_load::{HttpLoad, Probe};
use crate::process::{cpu_time, keep_server_core_awake, status};
use crate::servers::{self, EARLIER_AXUM, http::*};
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

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("route-hangs", 1, hangs),
        scenario("route-sleeps", 1, sleeps),
        scenario("route-computes", 1, computes),
        long(scenario("route-cap", 1, caps)),
    ]
}

fn hangs(rounds: u32) -> io::Result<Table> {
    let probe = Probe { path: "/hang", crowd: 2_000, ..DISTURBED };
    let mut table = beside("2,000 hung requests", probe, rounds)?;
    table.target(&[AXUM], SLOWDOWN, AtMost(2.0), &[]);
    Ok(table)
}

fn sleeps(rounds: u32) -> io::Result<Table> {
    let probe = Probe { path: "/sleep/100", crowd: 1_000, ..DISTURBED };
    let mut table = beside("1,000 clients of a route that blocks 100 ms", probe, rounds)?;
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

/// How many steps of `compute` take this much CPU. A handler that watched the clock would do less
/// work whenever it shared its core.
fn steps_in(time: Duration) -> u32 {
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

/// What a higher cap on temporary threads buys, and costs.
fn caps(rounds: u32) -> io::Result<Table> {
    let title = "GET / beside 3,000 clients of a route that blocks 100 ms, by the cap on threads";
    let metrics = ["p99 ms", "their 200s/s", "threads", "peak MB"];
    let mut table = Table::new(title, &metrics, CAPS[1].0);
    let probe = Probe { path: "/sleep/100", crowd: 3_000, ..DISTURBED };
    let _awake = keep_server_core_awake()?;
    table.measure_afresh(&CAPS.map(|it| it.0), rounds, |name, _| {
        let (server, port) = servers::start(name, 0, &[])?;
        let it = HttpLoad::connect(port, (probe.rate * probe.seconds) as usize)?.probe(probe)?;
        Ok(vec![it.p99, it.served, status(server.id(), "Threads")?, peak_megabytes(&server)?])
    })?;
    Ok(table)
}
