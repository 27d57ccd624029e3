//! What a request costs in things that can be counted, which are steadier than time.

use std::{env, fs, io};

use super::echo::OURS;
use super::{Scenario, scenario};
use crate::load::{Load, Plan};
use crate::process::{Process, require_program};
use crate::servers::{self, *};
use crate::smoke;
use crate::supervisor::step;
use crate::table::Bound::AtMost;
use crate::table::{Table, number};

const METRICS: [&str; 3] = ["user-space instructions", "system calls", "allocations"];
/// How many more instructions than an earlier build's a request may take.
const GROWTH: f64 = 1.02;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("counted-100-conns", 1, |rounds| echo(100, rounds)),
        scenario("counted-10k-conns", 1, |rounds| echo(10_000, rounds)),
        #[cfg(feature = "http")]
        scenario("counted-http", 1, http),
    ]
}

fn echo(connections: usize, rounds: u32) -> io::Result<Table> {
    let title = format!("Per request, on {} busy connections", number(connections as f64));
    let mut table = Table::new(title, &METRICS, TOKIO);
    let connect = |server: &Process, port| {
        let mut load = Load::connect(server, port, connections)?;
        let send = move |requests| load.run(Plan { requests, ..Plan::default() }, 0).map(drop);
        Ok(Box::new(send) as Sender)
    };
    let names = [HANDLER, EARLIER_HANDLER, ASYNC, EARLIER_ASYNC, MIO, TOKIO, TOKIO_LOCAL];
    count(&mut table, &names, rounds, 50_000, &connect)?;
    table.target(OURS, 0, AtMost(0.7), &[TOKIO, TOKIO_LOCAL]);
    table.target(&[HANDLER], 0, AtMost(GROWTH), &[EARLIER_HANDLER]);
    table.target(&[ASYNC], 0, AtMost(GROWTH), &[EARLIER_ASYNC]);
    table.target(OURS, 1, AtMost(2.05), &[]);
    // None, but for a buffer that grows once.
    table.target(OURS, 2, AtMost(0.001), &[]);
    Ok(table)
}

#[cfg(feature = "http")]
fn http(rounds: u32) -> io::Result<Table> {
    use crate::http_load::HttpLoad;
    use crate::servers::http::{AXUM, TOKIO_AXUM};

    let mut table = Table::new("Per GET /, on 100 busy connections", &METRICS, TOKIO_AXUM);
    let connect = |_: &Process, port| {
        let mut load = HttpLoad::connect(port, 100)?;
        Ok(Box::new(move |requests| load.flat_out(requests)) as Sender)
    };
    count(&mut table, &[AXUM, EARLIER_AXUM, TOKIO_AXUM], rounds, 20_000, &connect)?;
    table.target(&[AXUM], 0, AtMost(GROWTH), &[EARLIER_AXUM]);
    Ok(table)
}

/// Sends this many requests, and returns when all are answered.
type Sender = Box<dyn FnMut(u64) -> io::Result<()>>;
/// Connects a load to a server, given its port.
type Connect<'a> = &'a dyn Fn(&Process, u16) -> io::Result<Sender>;

fn count(
    table: &mut Table,
    names: &[&'static str],
    rounds: u32,
    requests: u64,
    connect: Connect,
) -> io::Result<()> {
    require_program("valgrind", "--version").and(require_program("strace", "-V"))?;
    table.measure_afresh(names, rounds, |name, _| {
        let subject = Subject { name, requests: smoke::limit(requests, 100), connect };
        Ok(vec![subject.instructions()?, subject.system_calls()?, subject.allocations()?])
    })
}

struct Subject<'a> {
    name: &'a str,
    requests: u64,
    connect: Connect<'a>,
}

impl Subject<'_> {
    fn instructions(&self) -> io::Result<f64> {
        // Callgrind can abort on the signal that samples a slow run's stack. A server leaves a
        // blocked signal alone, and a request's own instructions are the same either way.
        // Nor is the report of such a run counted, which loads symbols.
        let callgrind = "env --block-signal valgrind -q --tool=callgrind \
            --toggle-collect=*Delivery::run --collect-atstart=yes";
        self.per_request(callgrind, "--callgrind-out-file=", |line| {
            line.strip_prefix("totals: ")?.parse().ok()
        })
    }

    fn system_calls(&self) -> io::Result<f64> {
        self.per_request("strace -f -c -U calls", "--output=", |line| {
            line.strip_suffix("total")?.trim().parse().ok()
        })
    }

    fn allocations(&self) -> io::Result<f64> {
        step(format_args!("{}, counting allocations", self.name))?;
        let (mut server, port) = servers::start(self.name, 0, &[])?;
        let mut send = (self.connect)(&server, port)?;
        let mut count = || send(self.requests).and(server.ask(""));
        // The child allocates to read the question.
        let (_, before, after, asked) = (count()?, count()?[0], count()?[0], server.ask("")?[0]);
        Ok((after - before - (asked - after)) / self.requests as f64)
    }

    /// The difference between two runs under `tool`, which takes out starting and connecting.
    fn per_request(
        &self,
        tool: &str,
        output_flag: &str,
        total: fn(&str) -> Option<f64>,
    ) -> io::Result<f64> {
        let output = env::temp_dir().join("counted.out");
        let mut wrapper: Vec<String> = tool.split(' ').map(str::to_owned).collect();
        wrapper.push(format!("{output_flag}{}", output.display()));
        let run = |requests| {
            step(format_args!("{}, {requests} requests under `{tool}`", self.name))?;
            let (server, port) = servers::start(self.name, 0, &wrapper)?;
            let mut send = (self.connect)(&server, port)?;
            send(requests)?;
            server.finish()?;
            let found = fs::read_to_string(&output)?.lines().find_map(total);
            found.ok_or_else(|| io::Error::other(format!("`{tool}` printed no total")))
        };
        // Starting under valgrind is the slowest part of a smoke run, so that does it once.
        let overhead = if smoke::is_on() { 0.0 } else { run(100)? };
        Ok((run(self.requests + 100)? - overhead) / self.requests as f64)
    }
}
