//! What the guard adds to a task of tokio's, and what each spare costs. In this process, on all its cores.

use std::future::pending;
use std::io;
use std::time::{Duration, Instant};

use super::tasks::{self, TOKIO};
use super::{Scenario, scenario};
use crate::table::Bound::AtMost;
use crate::table::Table;
use crate::tasks::{Rt, Workload};
use crate::{heap, process};

const GUARDED: [&str; 2] = ["overspill-tokio, 1 worker", "overspill-tokio, 2 workers"];
const SPARES: [(&str, usize); 5] = [
    ("no spares", 0),
    ("8 spares", 8),
    ("32 spares", 32),
    ("128 spares", 128),
    ("512 spares", 512),
];

impl Rt for overspill::tokio::Runtime {
    fn start(workers: usize) -> Self {
        overspill::tokio::Builder::new_multi_thread().worker_threads(workers).build().unwrap()
    }

    fn run(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.block_on(self.spawn(future)).unwrap();
    }

    fn spawn(future: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> + Send {
        let task = overspill::tokio::spawn(future);
        async { task.await.unwrap() }
    }

    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(duration)
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        tokio::task::yield_now()
    }
}

pub fn scenarios() -> Vec<Scenario> {
    let against_tokio = |name, title, workload, bound| {
        scenario(name, 11, move |rounds| {
            tasks::timed::<overspill::tokio::Runtime>(title, GUARDED, workload, bound, rounds)
        })
    };
    vec![
        against_tokio(
            "guarded-spawn",
            "Spawn 20,000 empty tasks and await them",
            Workload::Spawn,
            Some(1.1),
        ),
        against_tokio(
            "guarded-spawn-each",
            "Spawn an empty task and await it, in turn",
            Workload::SpawnEach,
            Some(1.1),
        ),
        against_tokio(
            "guarded-wake",
            "Two tasks pass a message back and forth",
            Workload::Wake,
            None,
        ),
        scenario("guarded-task-bytes", 1, bytes),
        scenario("guarded-spares", 11, spares),
    ]
}

/// tokio rounds a task up to 128 bytes, so this is the mean for futures of 16 sizes in a row.
fn bytes(rounds: u32) -> io::Result<Table> {
    fn mean<R: Rt>() -> f64 {
        async fn spawn<R: Rt, const WORDS: usize>() {
            let words = [0u64; WORDS];
            drop(R::spawn(async move {
                pending::<()>().await;
                std::hint::black_box(&words);
            }));
        }
        macro_rules! spawn_each {
            ($($words:literal)+) => { $(spawn::<R, $words>().await;)+ };
        }
        const TIMES: usize = 1000;
        let (runtime, before) = (R::start(1), heap::bytes());
        runtime.run(async {
            for _ in 0..TIMES {
                spawn_each!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            }
        });
        (heap::bytes() - before) as f64 / (16 * TIMES) as f64
    }
    let mut table = Table::new("Tasks that wait", &["bytes each", "bytes over tokio"], TOKIO[0]);
    table.measure_afresh(&[GUARDED[0], TOKIO[0]], rounds, |name, _| {
        let plain = mean::<tokio::runtime::Runtime>();
        let own = if name == TOKIO[0] { plain } else { mean::<overspill::tokio::Runtime>() };
        Ok(vec![own, own - plain])
    })?;
    table.target(&[GUARDED[0]], 1, AtMost(64.0), &[]);
    Ok(table)
}

fn spares(rounds: u32) -> io::Result<Table> {
    let metrics = ["ms to start", "MB", "CPU ns to spawn and await a task"];
    let mut table =
        Table::new("Guarded tokio with two workers, by its spares", &metrics, SPARES[0].0);
    table.measure_afresh(&SPARES.map(|it| it.0), rounds, |name, _| {
        let (_, spares) = SPARES.into_iter().find(|it| it.0 == name).unwrap();
        let megabytes =
            || process::status(std::process::id(), "VmRSS").map(|kilobytes| kilobytes / 1e3);
        let (start, before) = (Instant::now(), megabytes()?);
        let runtime = overspill::tokio::Builder::new_multi_thread()
            .worker_threads(2)
            .spares(spares)
            .build()?;
        let (started, grown) = (start.elapsed(), megabytes()? - before);
        // A worker that runs out of tasks looks at every other's queue.
        let (_, cpu) = tasks::time(&runtime, Workload::SpawnEach);
        Ok(vec![started.as_secs_f64() * 1e3, grown, cpu])
    })?;
    Ok(table)
}
