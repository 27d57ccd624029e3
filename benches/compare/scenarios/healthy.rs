//! A saturated app that does nothing wrong. Rescue and bulkheads should cost it nothing.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

use super::routes::steps_in;
use super::{Scenario, scenario};
use crate::http_load::{HttpLoad, Saturate, Saturated};
use crate::process::{Core, Process, status};
use crate::servers::healthy::HEALTHY;
use crate::servers::{self, http::*};
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Table;

const CONTESTANTS: &[&str] = &[AXUM, GUARDED_ROUTES, TOKIO_AXUM];
const OURS: &[&str] = &[AXUM, GUARDED_ROUTES];
const SECONDS: f64 = 1.5;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("healthy-mutex", 3, mutex),
        scenario("healthy-wrapped", 3, wrapped),
        scenario("healthy-connect", 3, connect),
    ]
}

fn mutex(rounds: u32) -> io::Result<Table> {
    let title = "1,000 clients of a route that computes 100 µs and holds a std Mutex for 20 µs, \
                 with 2 workers";
    let metrics = ["requests/s", "p99 ms", "peak threads", "stall reports"];
    let mut table = Table::new(title, &metrics, TOKIO_AXUM);
    let steps = steps_in(Duration::from_micros(100));
    let path = format!("/mutex/{steps}/{}", steps / 5);
    table.measure_afresh(CONTESTANTS, rounds, |name, _| {
        let (server, port) = servers::start_on(Core::All, name, 2, HEALTHY, &[])?;
        let load = Saturate { paths: &[&path], seconds: SECONDS, newcomers: 0 };
        let (it, threads) = counting_threads(&server, HttpLoad::connect(port, 1_000)?, load)?;
        Ok(vec![it.per_second, it.p99, threads, stall_reports(port)?])
    })?;
    table.target(OURS, 0, AtLeast(0.95), &[TOKIO_AXUM]);
    table.target(OURS, 1, AtMost(1.2), &[TOKIO_AXUM]);
    table.target(OURS, 2, AtMost(49.0), &[]);
    table.target(OURS, 3, AtMost(0.0), &[]);
    // One bad round in three would not move a median.
    table.by_round = vec![2, 3];
    Ok(table)
}

/// The server has one worker and a core to itself, so that the load generator does not set the rate.
fn wrapped(rounds: u32) -> io::Result<Table> {
    let title = "100 clients; of ten requests, one blocks 1 ms in block_in_place and one in \
                 spawn_blocking";
    let metrics = ["requests/s", "p99 ms", "peak threads", "stall reports"];
    let mut table = Table::new(title, &metrics, TOKIO_AXUM);
    let paths = &["/", "/", "/", "/", "/in-place", "/", "/", "/", "/", "/spawned"];
    table.measure_afresh(CONTESTANTS, rounds, |name, _| {
        let (server, port) = servers::start(name, HEALTHY, &[])?;
        let load = Saturate { paths, seconds: SECONDS, newcomers: 0 };
        let (it, threads) = counting_threads(&server, HttpLoad::connect(port, 100)?, load)?;
        Ok(vec![it.per_second, it.p99, threads, stall_reports(port)?])
    })?;
    table.target(OURS, 0, AtLeast(0.97), &[TOKIO_AXUM]);
    Ok(table)
}

fn connect(rounds: u32) -> io::Result<Table> {
    let title = "A new connection's GET /, beside 1,000 clients of a route that computes 100 µs, \
                 with 2 workers";
    let metrics = ["median ms", "p99 ms", "their requests/s", "their p99 ms"];
    let mut table = Table::new(title, &metrics, TOKIO_AXUM);
    let path = format!("/compute/{}", steps_in(Duration::from_micros(100)));
    table.measure_afresh(CONTESTANTS, rounds, |name, _| {
        let (_server, port) = servers::start_on(Core::All, name, 2, HEALTHY, &[])?;
        let load = Saturate { paths: &[&path], seconds: SECONDS, newcomers: 200 };
        let it = HttpLoad::connect(port, 1_000)?.saturate(load)?;
        Ok(vec![it.newcomers_median, it.newcomers_p99, it.per_second, it.p99])
    })?;
    table.target(OURS, 0, AtMost(1.0), &[TOKIO_AXUM]);
    table.target(OURS, 1, AtMost(1.0), &[TOKIO_AXUM]);
    Ok(table)
}

/// Also returns the most threads that the server was seen with. Idle ones stay for seconds, so it is
/// enough to look now and then.
fn counting_threads(
    server: &Process,
    mut clients: HttpLoad,
    load: Saturate,
) -> io::Result<(Saturated, f64)> {
    thread::scope(|scope| {
        let saturating = scope.spawn(move || clients.saturate(load));
        let mut peak = status(server.id(), "Threads")?;
        while !saturating.is_finished() {
            thread::sleep(Duration::from_millis(50));
            peak = peak.max(status(server.id(), "Threads")?);
        }
        Ok((saturating.join().unwrap()?, peak))
    })
}

fn stall_reports(port: u16) -> io::Result<f64> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.write_all(b"GET /reports HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")?;
    let response = io::read_to_string(stream)?;
    let count = response.split_once("\r\n\r\n").and_then(|(_, body)| body.parse().ok());
    count.ok_or_else(|| io::Error::other(format!("GET /reports gave {response:?}")))
}
