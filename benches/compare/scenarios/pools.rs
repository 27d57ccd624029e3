//! Pools of closures and of futures, on all cores.

use std::io;

use super::{Scenario, scenario};
use crate::pools::{self, *};
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::{Table, number};

const METRICS: [&str; 3] = ["tasks/s", "peak MB", "allocations per task"];
/// Allocations are counted in a run of their own, of this many tasks.
const COUNTED: usize = 16_000;

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for (size, tasks, rounds) in
        [("100k", 100_000, 3), ("1m", 1_000_000, 1), ("10m", 10_000_000, 1)]
    {
        scenarios.extend([
            scenario(format!("pool-tiny-{size}"), rounds, move |rounds| tiny(tasks, 1, rounds)),
            scenario(format!("pool-crowd-{size}"), rounds, move |rounds| tiny(tasks, 8, rounds)),
            scenario(format!("pool-sleep-{size}"), rounds, move |rounds| sleeping(tasks, rounds)),
        ]);
    }
    scenarios
        .sort_by_key(|scenario| scenario.name.rsplit_once('-').map(|(kind, _)| kind.to_owned()));
    scenarios
}

fn measure(title: String, names: &[&'static str], job: Job, rounds: u32) -> io::Result<Table> {
    let mut table = Table::new(title, &METRICS, ANTS);
    table.measure_afresh(names, rounds, |name, _| {
        let [.., allocations] = pools::run(name, Job { tasks: COUNTED, ..job }, true)?;
        let [rate, peak, _] = pools::run(name, job, false)?;
        Ok(vec![rate, peak, allocations])
    })?;
    Ok(table)
}

fn tiny(tasks: usize, submitters: usize, rounds: u32) -> io::Result<Table> {
    let (ours, rust) = (&[POOL, FUNC_POOL], &[RAYON, THREADPOOL, SPAWN_BLOCKING]);
    let mut names = [&ours[..], rust, &[CHANNEL, ANTS, ANTS_FUNC]].concat();
    names.extend((submitters > 1).then_some(ANTS_MULTI));
    // Ten million threads would take many minutes.
    names.extend((submitters == 1 && tasks <= 100_000).then_some(THREAD_EACH));
    let title =
        format!("{} tiny tasks on 2 threads, from {submitters} submitter(s)", number(tasks as f64));
    let mut table =
        measure(title, &names, Job { capacity: 2, tasks, sleep_micros: 0, submitters }, rounds)?;
    if submitters == 1 {
        table.target(ours, 0, AtLeast(3.0), &[ANTS, ANTS_FUNC]);
        table.target(ours, 0, AtLeast(1.5), rust);
    } else {
        table.target(ours, 0, AtLeast(1.0), &[&rust[..], &[ANTS, ANTS_FUNC, ANTS_MULTI]].concat());
    }
    Ok(table)
}

fn sleeping(tasks: usize, rounds: u32) -> io::Result<Table> {
    let title = format!("{} tasks sleep 10 ms, at most 50,000 at a time", number(tasks as f64));
    let job = Job { capacity: 50_000, tasks, sleep_micros: 10_000, submitters: 1 };
    let mut table =
        measure(title, &[TASK_POOL, TOKIO_LIMITED, TOKIO, ANTS, GOROUTINES], job, rounds)?;
    table.target(&[TASK_POOL], 0, AtLeast(2.5), &[ANTS]);
    table.target(&[TASK_POOL], 1, AtMost(0.4), &[ANTS]);
    Ok(table)
}
