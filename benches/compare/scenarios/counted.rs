//! What a request costs in things that can be counted, which are steadier than time.

use std::{fs, io};

use super::echo::OURS;
use super::{Scenario, prepare, scenario};
use crate::load::{Load, Plan};
use crate::process::{self, require_program};
use crate::servers::{self, *};
use crate::table::Bound::AtMost;
use crate::table::{Table, number};

const REQUESTS: u64 = 50_000;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("counted-100-conns", 1, |rounds| counted(100, rounds)),
        Scenario {
            long: true,
            ..scenario("counted-10k-conns", 1, |rounds| counted(10_000, rounds))
        },
    ]
}

fn counted(connections: usize, rounds: u32) -> io::Result<Table> {
    require_program("valgrind", "--version").and(require_program("strace", "-V"))?;
    let title = format!("Per request, on {} busy connections", number(connections as f64));
    let mut table =
        Table::new(title, &["user-space instructions", "system calls", "allocations"], TOKIO);
    let mut contestants = prepare(&[HANDLER, ASYNC, MIO, TOKIO, TOKIO_LOCAL], Ok)?;
    table.measure(&mut contestants, rounds, |name, _| {
        let subject = Subject { name, connections };
        Ok(vec![subject.instructions()?, subject.system_calls()?, subject.allocations()?])
    })?;
    table.target(OURS, 0, AtMost(0.7), &[TOKIO, TOKIO_LOCAL]);
    table.target(OURS, 1, AtMost(2.05), &[]);
    // None, but for a buffer that grows once.
    table.target(OURS, 2, AtMost(0.001), &[]);
    Ok(table)
}

struct Subject<'a> {
    name: &'a str,
    connections: usize,
}

impl Subject<'_> {
    fn instructions(&self) -> io::Result<f64> {
        self.per_request("valgrind -q --tool=callgrind", "--callgrind-out-file=", |line| {
            line.strip_prefix("totals: ")?.parse().ok()
        })
    }

    fn system_calls(&self) -> io::Result<f64> {
        self.per_request("strace -f -c -U calls", "--output=", |line| {
            line.strip_suffix("total")?.trim().parse().ok()
        })
    }

    fn allocations(&self) -> io::Result<f64> {
        let (mut server, port) = servers::start(self.name, 0, &[])?;
        let mut load = Load::connect(&server, port, self.connections)?;
        let mut count =
            || load.run(Plan { requests: REQUESTS, ..Plan::default() }, 0).and(server.ask(""));
        // The child allocates to read the question.
        let (_, before, after, asked) = (count()?, count()?[0], count()?[0], server.ask("")?[0]);
        Ok((after - before - (asked - after)) / REQUESTS as f64)
    }

    /// The difference between two runs under `tool`, which takes out starting and connecting.
    fn per_request(
        &self,
        tool: &str,
        output_flag: &str,
        total: fn(&str) -> Option<f64>,
    ) -> io::Result<f64> {
        let output = process::scratch("counted.out");
        let mut wrapper: Vec<String> = tool.split(' ').map(str::to_owned).collect();
        wrapper.push(format!("{output_flag}{}", output.display()));
        let run = |requests| {
            let (server, port) = servers::start(self.name, 0, &wrapper)?;
            let mut load = Load::connect(&server, port, self.connections)?;
            load.run(Plan { requests, ..Plan::default() }, 0)?;
            server.finish()?;
            let found = fs::read_to_string(&output)?.lines().find_map(total);
            found.ok_or_else(|| io::Error::other(format!("`{tool}` printed no total")))
        };
        Ok((run(REQUESTS + 100)? - run(100)?) / REQUESTS as f64)
    }
}
