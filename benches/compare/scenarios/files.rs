//! Files and the IO pool, in this process, on all its cores.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use overspill::pool::IoPool;

use super::{Scenario, scenario};
use crate::process::cpu_time;
use crate::smoke;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Table;
use crate::tasks::Rt;

const AT_ONCE: usize = 64;
const READS_EACH: usize = 200;
const OURS: &str = "overspill::fs";
const TOKIO: &str = "tokio::fs";
const URGENT: &str = "overspill IoPool, urgent";
const ORDINARY: &str = "overspill IoPool, ordinary";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("fs-read-4k", 5, |rounds| cached(4, rounds)),
        scenario("fs-read-50k", 5, |rounds| cached(50, rounds)),
        scenario("fs-urgent", 3, urgent),
    ]
}

fn cached(kib: usize, rounds: u32) -> io::Result<Table> {
    let folder = tempfile::tempdir()?;
    let contents: Arc<[u8]> = (0..kib * 1024).map(|at| (at % 251) as u8).collect();
    let paths: Vec<PathBuf> = (0..AT_ONCE).map(|n| folder.path().join(n.to_string())).collect();
    paths.iter().try_for_each(|path| std::fs::write(path, &contents))?;

    let mut contestants = [
        (OURS, readers::<overspill::Runtime, _>(&paths, &contents, overspill::fs::read)),
        (TOKIO, readers::<tokio::runtime::Runtime, _>(&paths, &contents, tokio::fs::read)),
    ];
    let title = format!("Read cached {kib} KiB files, {AT_ONCE} at a time, on two workers");
    let mut table = Table::new(title, &["reads/s", "CPU µs per read"], TOKIO);
    table.measure(&mut contestants, rounds, |run, _| {
        run();
        let (start, cpu, reads) =
            (Instant::now(), cpu_time(std::process::id()), (AT_ONCE * READS_EACH) as f64);
        run();
        let cpu = cpu_time(std::process::id()) - cpu;
        Ok(vec![reads / start.elapsed().as_secs_f64(), cpu.as_secs_f64() * 1e6 / reads])
    })?;
    table.target(&[OURS], 0, AtLeast(2.0), &[TOKIO]);
    Ok(table)
}

fn readers<R: Rt, F>(
    paths: &[PathBuf],
    contents: &Arc<[u8]>,
    read: fn(Arc<Path>) -> F,
) -> Box<dyn Fn()>
where
    F: Future<Output = io::Result<Vec<u8>>> + Send + 'static,
{
    let (runtime, paths, contents) = (R::start(2), paths.to_vec(), contents.clone());
    Box::new(move || {
        let reader = |path: &PathBuf| {
            let (path, contents) = (Arc::<Path>::from(path.as_path()), contents.clone());
            async move {
                for _ in 0..smoke::count(READS_EACH) {
                    assert!(read(path.clone()).await.unwrap() == *contents);
                }
            }
        };
        let readers: Vec<_> = paths.iter().map(reader).collect();
        runtime.run(async {
            for reader in readers.into_iter().map(R::spawn).collect::<Vec<_>>() {
                reader.await;
            }
        });
    })
}

fn urgent(rounds: u32) -> io::Result<Table> {
    const JOB: Duration = Duration::from_millis(10);
    let title = "A stat behind a full queue of 16 jobs that take 10 ms, on 4 threads";
    let mut table = Table::new(title, &["p99 µs", "median µs"], ORDINARY);
    table.measure(
        &mut [(URGENT, (true, smoke::count(500))), (ORDINARY, (false, 10))],
        rounds,
        |&mut (urgent, samples), _| {
            let pool = IoPool::builder().threads(4).queue_len(16).build()?;
            let lane = if urgent { pool.urgent() } else { pool.clone() };
            thread::scope(|scope| {
                scope.spawn(|| while pool.spawn(|| thread::sleep(JOB)).is_ok() {});
                thread::sleep(JOB);
                let sample = |_| {
                    thread::sleep(JOB / 10);
                    let start = Instant::now();
                    lane.spawn(|| std::fs::metadata("."))?.join()??;
                    Ok(start.elapsed().as_secs_f64() * 1e6)
                };
                let times = (0..samples).map(sample).collect::<io::Result<Vec<_>>>();
                pool.shutdown(None)?;
                let mut times = times?;
                times.sort_by(f64::total_cmp);
                Ok(vec![times[samples * 99 / 100], times[samples / 2]])
            })
        },
    )?;
    table.target(&[URGENT], 0, AtMost(1000.0), &[]);
    Ok(table)
}
