//! Tasks and timers, in this process, on all its cores.

use std::io;
use std::time::Instant;

use super::{Scenario, scenario};
use crate::process::cpu_time;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Table;
use crate::tasks::Workload::{self, *};
use crate::tasks::{OPERATIONS, Rt};

const OURS: [&str; 2] = ["overspill, 1 worker", "overspill, 2 workers"];
pub(super) const TOKIO: [&str; 2] = ["tokio, 1 worker", "tokio, 2 workers"];
const TIME: &str = "ns each";
const CPU: &str = "CPU ns each";

pub fn scenarios() -> Vec<Scenario> {
    let against_tokio = |name, title, workload, share| {
        scenario(name, 11, move |rounds| {
            timed::<overspill::Runtime>(title, OURS, workload, Some(share), rounds)
        })
    };
    vec![
        against_tokio("tasks-spawn", "Spawn 20,000 empty tasks and await them", Spawn, 0.8),
        against_tokio("tasks-wake", "Two tasks pass a message back and forth", Wake, 0.9),
        against_tokio(
            "tasks-timers-cancel",
            "Set 20,000 timers and cancel them",
            CancelTimers,
            0.8,
        ),
        against_tokio(
            "tasks-timers-fire",
            "2,000 tasks sleep 1 ms, over and over",
            FireTimers,
            1.0,
        ),
        against_tokio("tasks-mutex", "50 tasks contend for a std::sync::Mutex", Mutex, 1.0),
        scenario("tasks-compute", 5, compute),
    ]
}

/// The time and the CPU per operation, in nanoseconds.
pub(super) fn time(runtime: &impl Rt, workload: Workload) -> (f64, f64) {
    workload.run(runtime);
    let (start, cpu, mut operations) = (Instant::now(), cpu_time(std::process::id()), 0);
    while start.elapsed().as_millis() < 40 {
        workload.run(runtime);
        operations += OPERATIONS;
    }
    let each = |time: std::time::Duration| time.as_nanos() as f64 / f64::from(operations);
    (each(start.elapsed()), each(cpu_time(std::process::id()) - cpu))
}

/// `names` are those of `R` with one worker and with two.
fn measure<R: Rt>(
    table: &mut Table,
    names: [&'static str; 2],
    workload: Workload,
    rounds: u32,
    pick: fn(f64, f64) -> Vec<f64>,
) -> io::Result<()> {
    table.measure_afresh(&[names, TOKIO].concat(), rounds, |name, _| {
        let workers = if name == names[0] || name == TOKIO[0] { 1 } else { 2 };
        let (time, cpu) = if names.contains(&name) {
            time(&R::start(workers), workload)
        } else {
            time(&tokio::runtime::Runtime::start(workers), workload)
        };
        Ok(pick(time, cpu))
    })
}

/// `R` may take `share` of tokio's time.
pub(super) fn timed<R: Rt>(
    title: &str,
    names: [&'static str; 2],
    workload: Workload,
    share: Option<f64>,
    rounds: u32,
) -> io::Result<Table> {
    let mut table = Table::new(title, &[TIME, CPU], TOKIO[1]);
    measure::<R>(&mut table, names, workload, rounds, |time, cpu| vec![time, cpu])?;
    if let Some(share) = share {
        for (ours, theirs) in names.into_iter().zip(TOKIO) {
            table.target(&[ours], 0, AtMost(share), &[theirs]);
        }
    }
    Ok(table)
}

fn compute(rounds: u32) -> io::Result<Table> {
    let mut table = Table::new("40 tasks compute for 5 µs between yields", &["slices/s"], OURS[0]);
    measure::<overspill::Runtime>(&mut table, OURS, Compute, rounds, |time, _| vec![1e9 / time])?;
    table.target(&[OURS[1]], 0, AtLeast(1.8), &[OURS[0]]);
    Ok(table)
}
