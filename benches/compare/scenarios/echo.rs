//! Echo servers under load and idle, when nothing blocks.

use std::time::Duration;
use std::{io, thread};

use super::{Scenario, scenario};
use crate::load::{Arrivals, Load, Plan};
use crate::process::{keep_server_core_awake, status};
use crate::servers::{self, *};
use crate::smoke;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::{Table, number};

pub const OURS: &[&str] = &[HANDLER, ASYNC];
pub const CPU: &str = "CPU µs per request";
pub const RATE: &str = "requests/s";
pub const P99: &str = "p99 µs";
pub const P999: &str = "p99.9 µs";
pub const USUAL_P99: &str = "usual p99 µs";

pub fn scenarios() -> Vec<Scenario> {
    let paced =
        |name, rate, arrivals| scenario(name, 3, move |rounds| paced(rate, arrivals, rounds));
    vec![
        scenario("busy-100-conns", 7, |rounds| busy(100, 0.1, rounds)),
        scenario("busy-10k-conns", 5, |rounds| busy(10_000, 0.25, rounds)),
        scenario("churn", 7, churn),
        paced("paced-300-rps", 300.0, Arrivals::Even),
        paced("paced-300-rps-random", 300.0, Arrivals::Random),
        paced("paced-3k-rps", 3_000.0, Arrivals::Even),
        paced("paced-10k-rps", 10_000.0, Arrivals::Even),
        paced("paced-10k-rps-random", 10_000.0, Arrivals::Random),
        scenario("idle", 1, idle),
        scenario("scale-1k", 7, |rounds| scale(1_000, rounds)),
        scenario("scale-10k", 7, |rounds| scale(10_000, rounds)),
        scenario("scale-most", 7, |rounds| scale(most_connections(), rounds)),
    ]
}

fn busy(connections: usize, seconds: f64, rounds: u32) -> io::Result<Table> {
    let title = format!("{} connections echo 1 KiB flat out", number(connections as f64));
    let mut table = Table::new(title, &[CPU, RATE], MIO);
    let tokio = [TOKIO, TOKIO_LOCAL, TOKIO_READABLE, TOKIO_POLLING];
    let others = [MONOIO, SMOL, GO_NET, GNET, NBIO];
    let servers = [OURS, &[THREADS, MIO, CHANNEL, WRITABLE], &tokio, &others].concat();
    let plan = Plan { warm_up: seconds / 2.0, seconds, ..Plan::default() };
    table.measure_afresh(&servers, rounds, |name, round| {
        let (server, port) = servers::start(name, 0, &[])?;
        let outcome = Load::connect(&server, port, connections)?.run(plan, round)?;
        Ok(vec![outcome.cpu, outcome.per_second])
    })?;
    table.target(OURS, 0, AtMost(1.05), &[MIO]);
    table.target(OURS, 0, AtMost(1.02), &[MONOIO]);
    table.target(OURS, 0, AtMost(1.0), &[&tokio[..], &[GNET, NBIO]].concat());
    Ok(table)
}

/// On loopback the client's core does most of a handshake, so the load sets the plain rate.
fn churn(rounds: u32) -> io::Result<Table> {
    let title = "100 clients connect, echo 1 KiB and close, over and over";
    let mut table = Table::new(title, &["connections per CPU second", "connections/s"], TOKIO);
    let plan = Plan { fresh: true, warm_up: 0.05, seconds: 0.15, ..Plan::default() };
    table.measure_afresh(
        &[HANDLER, ASYNC, MIO, TOKIO, MONOIO, GO_NET, GNET],
        rounds,
        |name, round| {
            let (server, port) = servers::start(name, 0, &[])?;
            let outcome = Load::connect(&server, port, 100)?.run(plan, round)?;
            Ok(vec![1e6 / outcome.cpu, outcome.per_second])
        },
    )?;
    for metric in [0, 1] {
        table.target(OURS, metric, AtLeast(1.1), &[TOKIO, GNET]);
    }
    Ok(table)
}

fn paced(rate: f64, arrivals: Arrivals, rounds: u32) -> io::Result<Table> {
    let title = format!("10,000 connections share {} requests/s, {arrivals}", number(rate));
    let mut table = Table::new(title, &[CPU, P99, P999, USUAL_P99], MIO);
    table.by_round = vec![1, 2];
    let servers = [HANDLER, ASYNC, UNWATCHED, MIO, TOKIO, GO_NET, GNET];
    let seconds = if rate < 1_000.0 { 1.0 } else { 0.5 };
    let plan = Plan { rate, arrivals, warm_up: 0.2, seconds, ..Plan::default() };
    let _awake = keep_server_core_awake()?;
    table.measure_afresh(&servers, rounds, |name, round| {
        let (server, port) = servers::start(name, 0, &[])?;
        let it = Load::connect(&server, port, 10_000)?.run(plan, round)?;
        Ok(vec![it.cpu, it.p99, it.p999, it.usual_p99])
    })?;
    table.target(OURS, 0, AtMost(if rate == 300.0 { 1.1 } else { 1.3 }), &[MIO]);
    if rate == 3_000.0 {
        table.target(OURS, 0, AtMost(0.5), &[GO_NET]);
    }
    Ok(table)
}

fn idle(rounds: u32) -> io::Result<Table> {
    const CONNECTIONS: usize = 10_000;
    let metrics = ["bytes per connection", "threads", "wake-ups/s"];
    let mut table = Table::new("10,000 connections are idle after one echo each", &metrics, TOKIO);
    let bufferless = [TOKIO_READABLE, TOKIO_POLLING];
    let ours = [HANDLER, HEARTBEAT, ASYNC, THREADS];
    let servers = [&ours[..], &[MIO, TOKIO], &bufferless, &[SMOL, GO_NET, GNET, NBIO]].concat();
    let half_a_second = Duration::from_secs_f64(smoke::seconds(0.5));
    table.measure_afresh(&servers, rounds, |name, _| {
        let (server, port) = servers::start(name, 0, &[])?;
        let _first = Load::connect(&server, port, 10)?;
        let before = status(server.id(), "RssAnon")?;
        let _rest = Load::connect(&server, port, CONNECTIONS)?;
        thread::sleep(half_a_second);
        let wake_ups = server.wake_ups()?;
        thread::sleep(half_a_second);
        let bytes = (status(server.id(), "RssAnon")? - before) * 1024.0 / CONNECTIONS as f64;
        Ok(vec![bytes, status(server.id(), "Threads")?, (server.wake_ups()? - wake_ups) * 2.0])
    })?;
    table.target(&[HANDLER], 0, AtMost(0.75), &[GNET]);
    table.target(&[ASYNC], 0, AtMost(600.0), &[]);
    table.target(&[ASYNC], 0, AtMost(1.0), &bufferless);
    table.target(OURS, 1, AtMost(4.0), &[]);
    table.target(OURS, 2, AtMost(0.0), &[]);
    Ok(table)
}

/// What the descriptor limit allows, and one client address can open to one port.
fn most_connections() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.unwrap_or(u64::MAX).min(25_100) as usize - 100
}

fn scale(connections: usize, rounds: u32) -> io::Result<Table> {
    let title = format!("{} connections share 10,000 requests/s", number(connections as f64));
    let mut table = Table::new(title, &["bytes per connection", CPU], TOKIO);
    let servers = [HANDLER, ASYNC, MIO, TOKIO, TOKIO_POLLING, GO_NET, GNET];
    let plan = Plan { rate: 10_000.0, warm_up: 0.1, seconds: 0.25, ..Plan::default() };
    let _awake = keep_server_core_awake()?;
    table.measure_afresh(&servers, rounds, |name, round| {
        let (server, port) = servers::start(name, 0, &[])?;
        let _first = Load::connect(&server, port, 10)?;
        let before = status(server.id(), "RssAnon")?;
        let mut load = Load::connect(&server, port, connections)?;
        let bytes = (status(server.id(), "RssAnon")? - before) * 1024.0 / connections as f64;
        Ok(vec![bytes, load.run(plan, round)?.cpu])
    })?;
    Ok(table)
}
