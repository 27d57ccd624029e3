//! Echo servers some or all of whose requests block.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::echo::{CPU, OURS, P99, P999, RATE, USUAL_P99};
use super::{Scenario, scenario};
use crate::load::{Arrivals, Load, Plan};
use crate::process::{Core, keep_server_core_awake};
use crate::servers::{self, *};
use crate::smoke;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::{Chart, Table};

/// Ours, and the peers that have an answer to a call that blocks.
const CONTESTANTS: [&str; 8] = [
    HANDLER,
    ASYNC,
    TOKIO_BLOCKING,
    TOKIO_IN_PLACE,
    TOKIO_16_WORKERS,
    TOKIO_EAGER,
    GO_NET,
    GO_NET_16,
];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("blocking-0.2", 3, |rounds| some_block(0.2, Arrivals::Even, rounds)),
        scenario("blocking-0.2-random", 3, |rounds| some_block(0.2, Arrivals::Random, rounds)),
        scenario("blocking-1", 3, |rounds| some_block(1.0, Arrivals::Even, rounds)),
        scenario("blocking-1-random", 3, |rounds| some_block(1.0, Arrivals::Random, rounds)),
        scenario("first-stall", 5, first_stall),
        scenario("watchdog-ticks", 11, ticks),
        scenario("stacks-0", 7, |rounds| stacks(0.0, rounds)),
        scenario("stacks-1", 15, |rounds| stacks(1.0, rounds)),
        scenario("all-block-lasting", 3, |rounds| all_block(false, rounds)),
        scenario("all-block-fresh", 5, |rounds| all_block(true, rounds)),
    ]
}

/// The latencies are those of the requests that do not block.
pub fn beside_blockers(
    percent: f64,
    arrivals: Arrivals,
    servers: &[&'static str],
    baseline: &'static str,
    rounds: u32,
) -> io::Result<Table> {
    let title =
        format!("10,000 requests/s, {arrivals}, on 1,000 connections; {percent}% block 10 ms");
    let mut table = Table::new(title, &[P99, CPU, P999, USUAL_P99], baseline);
    table.by_round = vec![0, 2];
    let plan = Plan {
        rate: 10_000.0,
        arrivals,
        blocking: percent / 100.0,
        warm_up: 0.2,
        seconds: 1.0,
        ..Plan::default()
    };
    let _awake = keep_server_core_awake()?;
    table.measure_afresh(servers, rounds, |name, round| {
        let (server, port) = servers::start(name, 10, &[])?;
        let mut load = Load::connect(&server, port, 1_000)?;
        if percent > 0.0 {
            // A process's first stall report loads symbols, which it frees a second later. That is paid
            // once, not in every second. The others get the same pause, to start as settled.
            load.run(Plan { rate: 100.0, blocking: 1.0, seconds: 0.05, ..Plan::default() }, 0)?;
            thread::sleep(Duration::from_secs_f64(smoke::seconds(1.2)));
            server.wait_until_quiet();
        }
        load.run(plan, round).map(|it| vec![it.p99, it.cpu, it.p999, it.usual_p99])
    })?;
    Ok(table)
}

fn some_block(percent: f64, arrivals: Arrivals, rounds: u32) -> io::Result<Table> {
    let mut servers = CONTESTANTS.to_vec();
    if arrivals == Arrivals::Even {
        servers.extend([THREADS, TOKIO, GNET]);
    }
    let mut table = beside_blockers(percent, arrivals, &servers, TOKIO_BLOCKING, rounds)?;
    table.target(OURS, 1, AtMost(0.95), &[TOKIO_BLOCKING]);
    table.target(OURS, 0, AtMost(1.2), &[TOKIO_BLOCKING]);
    // Ahead of these in CPU, and level in p99.
    table.target(OURS, 1, AtMost(0.9), &[GO_NET, GO_NET_16, TOKIO_EAGER]);
    table.target(OURS, 0, AtMost(1.1), &[GO_NET, GO_NET_16, TOKIO_EAGER]);
    Ok(table)
}

fn ticks(rounds: u32) -> io::Result<Table> {
    let servers =
        Vec::from_iter(TICKS.map(|tick| tick.0).into_iter().chain([GO_NET, TOKIO_BLOCKING]));
    Ok(Table {
        chart: Chart::Plot,
        ..beside_blockers(1.0, Arrivals::Random, &servers, GO_NET, rounds)?
    })
}

/// The cost of capturing stacks. At 1% there are 100 stalls a second.
fn stacks(percent: f64, rounds: u32) -> io::Result<Table> {
    let mut table =
        beside_blockers(percent, Arrivals::Random, &[HANDLER, NO_STACKS], NO_STACKS, rounds)?;
    table.target(&[HANDLER], 3, AtMost(1.05), &[NO_STACKS]);
    table.target(&[HANDLER], 1, AtMost(1.03), &[NO_STACKS]);
    Ok(table)
}

fn first_stall(rounds: u32) -> io::Result<Table> {
    let mut table = behind_first_stall(&CONTESTANTS, TOKIO_BLOCKING, rounds)?;
    table.target(OURS, 0, AtMost(2.5), &[TOKIO_BLOCKING]);
    Ok(table)
}

/// A request sent right behind the one that blocks may be found by the same poll. No later event then
/// tells the server that it waits.
pub fn behind_first_stall(
    servers: &[&'static str],
    baseline: &'static str,
    rounds: u32,
) -> io::Result<Table> {
    let title = "A request arrives during a quiet server's first stall, of 50 ms";
    let metrics = ["ms to answer, sent 0.5 ms into it", "ms, sent right behind"];
    let mut table = Table::new(title, &metrics, baseline);
    table.by_round = vec![0, 1];
    let _awake = keep_server_core_awake()?;
    table.measure_afresh(servers, rounds, |name, _| {
        let wait = |delay| {
            let (_server, port) = servers::start(name, smoke::limit(50, 10), &[])?;
            Ok(Core::Load.run(|| wait_behind_stall(port, delay))??.as_secs_f64() * 1e3)
        };
        [Duration::from_micros(500), Duration::ZERO].into_iter().map(wait).collect()
    })?;
    Ok(table)
}

/// It spins, so that the time to wake its own core is no part of the answer.
fn wait_behind_stall(port: u16, delay: Duration) -> io::Result<Duration> {
    let connect = || {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true).and(stream.set_nonblocking(true))?;
        echo(&mut stream).map(|()| stream)
    };
    let (mut blocker, mut other) = (connect()?, connect()?);
    thread::sleep(Duration::from_secs_f64(smoke::seconds(0.1)));
    blocker.write_all(b"B")?;
    let due = Instant::now() + delay;
    while Instant::now() < due {}
    let sent = Instant::now();
    echo(&mut other).map(|()| sent.elapsed())
}

fn echo(stream: &mut TcpStream) -> io::Result<()> {
    stream.write_all(b"x")?;
    let mut reply = [0; 2];
    loop {
        match stream.read(&mut reply) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
            Ok(len) if reply[..len] == *b"x" => return Ok(()),
            Ok(_) => return Err(io::Error::other("the echo was wrong")),
        }
    }
}

fn all_block(fresh: bool, rounds: u32) -> io::Result<Table> {
    let kind = if fresh { "each on a new connection" } else { "on lasting connections" };
    let title = format!("200 requests at a time, {kind}, all block 1 ms");
    let mut table = Table::new(title, &[RATE, CPU], THREADS);
    let plan = Plan { blocking: 1.0, fresh, warm_up: 0.1, seconds: 0.25, ..Plan::default() };
    let servers = [HANDLER, ASYNC, THREADS, TOKIO_BLOCKING, GO_NET];
    table.measure_afresh(&servers, rounds, |name, round| {
        let (server, port) = servers::start(name, 1, &[])?;
        let mut load = Load::connect(&server, port, 200)?;
        // Loads symbols, as in `beside_blockers`.
        load.run(Plan { warm_up: 0.0, seconds: 0.05, ..plan }, round)?;
        server.wait_until_quiet();
        load.run(plan, round).map(|it| vec![it.per_second, it.cpu])
    })?;
    table.target(OURS, 0, AtLeast(0.7), &[THREADS]);
    Ok(table)
}
