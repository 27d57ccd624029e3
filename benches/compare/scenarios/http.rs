//! The same axum app on overspill and on tokio, under wrk; and WebSocket echo.

use std::io;

use super::{Scenario, scenario};
use crate::clients::Clients;
use crate::process::{self, Core, Process, cpu_time, status};
use crate::servers::http::*;
use crate::servers::{self, NBIO_WEBSOCKET};
use crate::smoke;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::{Table, number};

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for (connections, workers) in [(100, 1), (1000, 1), (100, 2), (1000, 2)] {
        let size = format!("{connections}-conns-{workers}w");
        scenarios.extend([
            scenario(format!("http-{size}"), 3, move |rounds| plain(connections, workers, rounds)),
            scenario(format!("http-blocked-{size}"), 3, move |rounds| {
                blocked(connections, workers, rounds)
            }),
        ]);
    }
    for workers in [1, 2] {
        scenarios.push(scenario(format!("http-gateway-{workers}w"), 3, move |rounds| {
            gateway(workers, rounds)
        }));
    }
    scenarios.push(scenario("websocket", 3, websocket));
    scenarios
}

/// With two workers, a server shares both cores with the load.
pub fn start(name: &str, workers: usize, upstream: u16) -> io::Result<(Process, u16)> {
    process::require_program("wrk", "-v")?;
    servers::start_on(
        if workers == 1 { Core::Server } else { Core::All },
        name,
        workers,
        upstream,
        &[],
    )
}

fn wrk(port: u16, path: &str, connections: usize, seconds: u32) -> io::Result<Process> {
    let (connections, seconds) = (smoke::count(connections), smoke::limit(seconds, 1));
    let words = format!(
        "wrk -t1 -c{connections} -d{seconds}s --timeout 30s --latency http://127.0.0.1:{port}{path}"
    );
    Process::start(&Vec::from_iter(words.split(' ').map(str::to_owned)), Core::Load)
}

/// Requests per second, the server's CPU µs for each, and their p99 in ms.
pub fn load(
    (server, port): &(Process, u16),
    connections: usize,
    seconds: u32,
) -> io::Result<[f64; 3]> {
    let cpu = cpu_time(server.id());
    let report = wrk(*port, "/", connections, seconds)?.read_to_end()?;
    let cpu = (cpu_time(server.id()) - cpu).as_secs_f64();
    let words = Vec::from_iter(report.split_whitespace());
    let beside = |word, offset: isize| {
        words.iter().position(|it| *it == word).map(|at| words[at.wrapping_add_signed(offset)])
    };
    let figures = || {
        let p99 = beside("99%", 1)?;
        let (unit, scale) =
            [("us", 1e-3), ("ms", 1.0), ("s", 1e3)].into_iter().find(|it| p99.ends_with(it.0))?;
        let [rate, requests, p99] =
            [beside("Requests/sec:", 1)?, beside("requests", -1)?, p99.strip_suffix(unit)?]
                .map(|it| it.parse::<f64>().ok());
        Some([rate?, cpu * 1e6 / requests?, p99? * scale])
    };
    let clean = !report.contains("errors") && !report.contains("Non-2xx");
    figures().filter(|_| clean).ok_or_else(|| io::Error::other(format!("wrk says: {report}")))
}

/// Without the mapped files, which hold every benchmark's code.
pub fn peak_megabytes(server: &Process) -> io::Result<f64> {
    Ok((status(server.id(), "VmHWM")? - status(server.id(), "RssFile")?) / 1e3)
}

fn describe(what: &str, connections: usize, workers: usize) -> String {
    format!("{what} on {} connections, with {workers} worker(s)", number(connections as f64))
}

fn plain(connections: usize, workers: usize, rounds: u32) -> io::Result<Table> {
    let metrics = ["requests/s", "CPU µs per request", "p99 ms", "peak MB"];
    let mut table = Table::new(describe("GET /", connections, workers), &metrics, TOKIO_AXUM);
    table.measure_afresh(&[AXUM, TOKIO_AXUM], rounds, |name, _| {
        let server = &start(name, workers, 0)?;
        // A busy tokio is slow to accept a crowd, and would be measured on fewer connections.
        let [rate, cpu, p99] = load(server, connections, if connections > 100 { 4 } else { 1 })?;
        Ok(vec![rate, cpu, p99, peak_megabytes(&server.0)?])
    })?;
    table.target(&[AXUM], 0, AtLeast(1.12), &[TOKIO_AXUM]);
    table.target(&[AXUM], 3, AtMost(1.0), &[TOKIO_AXUM]);
    Ok(table)
}

fn blocked(connections: usize, workers: usize, rounds: u32) -> io::Result<Table> {
    let title = describe("While 8 clients loop on /block?ms=50, GET /", connections, workers);
    let mut table =
        Table::new(title, &["p99 ms", "requests/s", "share of the undisturbed rate"], TOKIO_AXUM);
    table.measure_afresh(&[AXUM, TOKIO_AXUM], rounds, |name, _| {
        let server = start(name, workers, 0)?;
        let [undisturbed, ..] = load(&server, connections, 1)?;
        let _blockers = wrk(server.1, "/block?ms=50", 8, 10)?;
        let [rate, _, p99] = load(&server, connections, 2)?;
        Ok(vec![p99, rate, rate / undisturbed])
    })?;
    table.target(&[AXUM], 0, AtMost(0.05), &[TOKIO_AXUM]);
    table.target(&[AXUM], 2, AtLeast(0.8), &[]);
    Ok(table)
}

fn gateway(workers: usize, rounds: u32) -> io::Result<Table> {
    let metrics = ["requests/s", "CPU µs per request", "p99 ms"];
    let mut table =
        Table::new(describe("A gateway forwards GET /", 100, workers), &metrics, TOKIO_GATEWAY);
    table.measure_afresh(&[GATEWAY, GATEWAY_ONE_SHARD, TOKIO_GATEWAY], rounds, |name, _| {
        let (_upstream, port) = servers::start_on(Core::Load, UPSTREAM, 1, 0, &[])?;
        load(&start(name, workers, port)?, 100, 1).map(Vec::from)
    })?;
    table.target(&[GATEWAY, GATEWAY_ONE_SHARD], 0, AtLeast(1.0), &[TOKIO_GATEWAY]);
    Ok(table)
}

fn websocket(rounds: u32) -> io::Result<Table> {
    const CONNECTIONS: usize = 10_000;
    let metrics = ["requests per CPU second", "p99 ms", "bytes per idle connection"];
    let mut table =
        Table::new("10,000 WebSocket connections echo 1 KiB flat out", &metrics, TOKIO_TUNGSTENITE);
    table.measure_afresh(&[AXUM, TOKIO_TUNGSTENITE, NBIO_WEBSOCKET], rounds, |name, _| {
        let (server, port) = servers::start(name, 0, &[])?;
        let _first = Clients::connect(&server, port, 10, "websocket", "")?;
        let before = status(server.id(), "RssAnon")?;
        let mut clients = Clients::connect(&server, port, CONNECTIONS, "websocket", "")?;
        let bytes = (status(server.id(), "RssAnon")? - before) * 1024.0 / CONNECTIONS as f64;
        clients.measure(0.4).map(|outcome| vec![1e6 / outcome.cpu, outcome.p99 / 1e3, bytes])
    })?;
    table.target(&[AXUM], 0, AtLeast(1.0), &[TOKIO_TUNGSTENITE]);
    Ok(table)
}
