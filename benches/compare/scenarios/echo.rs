//! Echo servers under load, idle, and with requests that block.

use std::time::Duration;
use std::{io, thread};

use super::{Scenario, long, prepare, scenario};
use crate::load::{Load, Outcome, Plan};
use crate::process::{keep_server_core_awake, status};
use crate::servers::{self, *};
use crate::smoke;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::{Table, number};

pub const OURS: &[&str] = &[HANDLER, ASYNC];
const CPU: &str = "CPU µs per request";
const RATE: &str = "requests/s";
const WHOLE_P99: &str = "whole round's p99 µs";
const ROUNDS_PER_PROCESS: u32 = 5;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("busy-100-conns", 11, |rounds| busy(100, 0.1, rounds)),
        long(scenario("busy-10k-conns", 5, |rounds| busy(10_000, 0.25, rounds))),
        long(scenario("paced-300-rps", 3, |rounds| paced(300.0, rounds))),
        scenario("paced-3k-rps", 3, |rounds| paced(3_000.0, rounds)),
        long(scenario("paced-10k-rps", 3, |rounds| paced(10_000.0, rounds))),
        scenario("idle", 1, idle),
        long(scenario("scale-1k", 11, |rounds| scale(1_000, rounds))),
        long(scenario("scale-10k", 11, |rounds| scale(10_000, rounds))),
        long(scenario("scale-most", 11, |rounds| scale(most_connections(), rounds))),
        long(scenario("blocking-0.2", 3, |rounds| some_block(0.2, 0.1, rounds))),
        scenario("blocking-1", 3, |rounds| some_block(1.0, 0.01, rounds)),
        long(scenario("watchdog-ticks", 11, ticks)),
        long(scenario("stacks-0", 7, |rounds| stacks(0.0, rounds))),
        long(scenario("stacks-1", 15, |rounds| stacks(1.0, rounds))),
        scenario("all-block-lasting", 5, |rounds| all_block(false, rounds)),
        long(scenario("all-block-fresh", 5, |rounds| all_block(true, rounds))),
    ]
}

struct Setup<'a> {
    servers: &'a [&'static str],
    connections: usize,
    block_ms: u32,
    plan: Plan,
}

impl Setup<'_> {
    /// Identical processes can differ by a tenth for as long as they live, and the first one started
    /// tends to be slow. So each serves only a few rounds, and the order of starting rotates.
    fn measure_afresh(
        &self,
        table: &mut Table,
        rounds: u32,
        pick: fn(Outcome) -> Vec<f64>,
    ) -> io::Result<()> {
        let mut servers = self.servers.to_vec();
        for (started, done) in (1..).zip((0..rounds).step_by(ROUNDS_PER_PROCESS as usize)) {
            Setup { servers: &servers, ..*self }.measure(
                table,
                ROUNDS_PER_PROCESS.min(rounds - done),
                pick,
            )?;
            servers = table.rows.iter().map(|row| row.name).collect();
            servers.rotate_left(started % table.rows.len());
        }
        Ok(())
    }

    /// All the servers stay connected, so that rounds can be short and close together.
    fn measure(
        &self,
        table: &mut Table,
        rounds: u32,
        pick: fn(Outcome) -> Vec<f64>,
    ) -> io::Result<()> {
        let mut contestants = prepare(self.servers, |name| {
            let (server, port) = servers::start(name, self.block_ms, &[])?;
            Ok((Load::connect(&server, port, self.connections)?, server))
        })?;
        let _awake = (self.plan.rate > 0.0).then(keep_server_core_awake).transpose()?;
        table.measure(&mut contestants, rounds, |(load, _), round| {
            load.run(self.plan, round).map(pick)
        })
    }
}

fn busy(connections: usize, seconds: f64, rounds: u32) -> io::Result<Table> {
    let title = format!("{} connections echo 1 KiB flat out", number(connections as f64));
    let mut table = Table::new(title, &[CPU, RATE], MIO);
    let servers = &[
        HANDLER,
        ASYNC,
        THREADS,
        MIO,
        CHANNEL,
        WRITABLE,
        TOKIO,
        TOKIO_LOCAL,
        SMOL,
        GO_NET,
        GNET,
        NBIO,
    ];
    let plan = Plan { warm_up: seconds / 3.0, seconds, ..Plan::default() };
    let setup = Setup { servers, connections, block_ms: 0, plan };
    setup.measure_afresh(&mut table, rounds, |it| vec![it.cpu, it.per_second])?;
    table.target(OURS, 0, AtMost(1.1), &[MIO]);
    table.target(OURS, 0, AtMost(1.0), &[TOKIO, TOKIO_LOCAL, GNET, NBIO]);
    Ok(table)
}

fn paced(rate: f64, rounds: u32) -> io::Result<Table> {
    let title = format!("10,000 connections share {} requests/s", number(rate));
    let mut table = Table::new(title, &[CPU, "usual p99 µs", WHOLE_P99], MIO);
    let servers = &[HANDLER, ASYNC, UNWATCHED, MIO, TOKIO, GO_NET, GNET];
    let plan = Plan { rate, warm_up: 0.05, seconds: 0.5, ..Plan::default() };
    Setup { servers, connections: 10_000, block_ms: 0, plan }.measure(
        &mut table,
        rounds,
        |it| vec![it.cpu, it.usual_p99, it.p99],
    )?;
    table.target(OURS, 0, AtMost(1.3), &[MIO]);
    if rate == 3_000.0 {
        table.target(OURS, 0, AtMost(0.5), &[GO_NET]);
    }
    Ok(table)
}

fn idle(rounds: u32) -> io::Result<Table> {
    const CONNECTIONS: usize = 10_000;
    let metrics = ["bytes per connection", "threads", "wake-ups/s"];
    let mut table = Table::new("10,000 connections are idle after one echo each", &metrics, TOKIO);
    let servers = [HANDLER, HEARTBEAT, ASYNC, THREADS, MIO, TOKIO, SMOL, GO_NET, GNET, NBIO];
    let mut contestants = prepare(&servers, |name| servers::start(name, 0, &[]).map(|_| name))?;
    let half_a_second = Duration::from_secs_f64(smoke::seconds(0.5));
    table.measure(&mut contestants, rounds, |name, _| {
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
    let mut contestants = prepare(&[HANDLER, ASYNC, MIO, TOKIO, GO_NET, GNET], |name| {
        let (server, port) = servers::start(name, 0, &[])?;
        let _first = Load::connect(&server, port, 10)?;
        let before = status(server.id(), "RssAnon")?;
        let load = Load::connect(&server, port, connections)?;
        let bytes = (status(server.id(), "RssAnon")? - before) * 1024.0 / connections as f64;
        Ok((load, bytes, server))
    })?;
    let plan = Plan { rate: 10_000.0, warm_up: 0.05, seconds: 0.25, ..Plan::default() };
    let _awake = keep_server_core_awake()?;
    table.measure(&mut contestants, rounds, |(load, bytes, _), round| {
        Ok(vec![*bytes, load.run(plan, round)?.cpu])
    })?;
    Ok(table)
}

pub fn beside_blockers(
    percent: f64,
    servers: &[&'static str],
    baseline: &'static str,
    rounds: u32,
) -> io::Result<Table> {
    let title =
        format!("10,000 requests/s on 1,000 connections; {percent}% block 10 ms unannounced");
    let mut table = Table::new(title, &["usual p99 µs of the rest", CPU, WHOLE_P99], baseline);
    let plan = Plan {
        rate: 10_000.0,
        blocking: percent / 100.0,
        warm_up: 0.2,
        seconds: 1.0,
        ..Plan::default()
    };
    let setup = Setup { servers, connections: 1_000, block_ms: 10, plan };
    setup.measure_afresh(&mut table, rounds, |it| vec![it.usual_p99, it.cpu, it.p99])?;
    Ok(table)
}

fn ticks(rounds: u32) -> io::Result<Table> {
    let servers =
        Vec::from_iter(TICKS.map(|tick| tick.0).into_iter().chain([GO_NET, TOKIO_BLOCKING]));
    Ok(Table { plot: true, ..beside_blockers(1.0, &servers, GO_NET, rounds)? })
}

/// The cost of capturing stacks. At 1% there are 100 stalls a second.
fn stacks(percent: f64, rounds: u32) -> io::Result<Table> {
    let mut table = beside_blockers(percent, &[HANDLER, NO_STACKS], NO_STACKS, rounds)?;
    table.target(&[HANDLER], 0, AtMost(1.05), &[NO_STACKS]);
    table.target(&[HANDLER], 1, AtMost(1.03), &[NO_STACKS]);
    Ok(table)
}

fn some_block(percent: f64, share_of_tokio: f64, rounds: u32) -> io::Result<Table> {
    let servers = [HANDLER, ASYNC, THREADS, TOKIO, TOKIO_16_WORKERS, TOKIO_BLOCKING, GO_NET, GNET];
    let mut table = beside_blockers(percent, &servers, TOKIO, rounds)?;
    table.target(OURS, 0, AtMost(share_of_tokio), &[TOKIO]);
    table.target(OURS, 0, AtMost(1.5), &[GO_NET]);
    table.target(OURS, 1, AtMost(0.8), &[GO_NET]);
    Ok(table)
}

fn all_block(fresh: bool, rounds: u32) -> io::Result<Table> {
    let kind = if fresh { "each on a new connection" } else { "on lasting connections" };
    let mut table = Table::new(
        format!("200 requests at a time, {kind}, all block 1 ms"),
        &[RATE, CPU],
        THREADS,
    );
    let servers = &[HANDLER, ASYNC, THREADS, TOKIO_BLOCKING, GO_NET];
    let plan = Plan { blocking: 1.0, fresh, warm_up: 0.1, seconds: 0.25, ..Plan::default() };
    Setup { servers, connections: 200, block_ms: 1, plan }
        .measure(&mut table, rounds, |it| vec![it.per_second, it.cpu])?;
    table.target(OURS, 0, AtLeast(0.7), &[THREADS]);
    Ok(table)
}
