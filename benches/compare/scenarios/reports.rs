//! What symbols cost, and what the strict mode catches.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::{Scenario, scenario};
use crate::servers::{self, HANDLER};
use crate::table::Bound::AtMost;
use crate::table::Table;
use crate::{process, smoke};

const KINDS: [&str; 6] = [
    "a sleep",
    "a sleep, saturated",
    "a reply from a thread that sleeps",
    "a reply from a thread that sleeps, saturated",
    "a reply from a thread that computes",
    "a reply from a thread that computes, saturated",
];
const WAITS: [Duration; 3] =
    [Duration::from_micros(10), Duration::from_micros(100), Duration::from_millis(1)];

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario("symbols", 5, symbols), scenario("strict-rates", 5, strict_rates)]
}

fn symbols(rounds: u32) -> io::Result<Table> {
    let title = "The heap that this program's first stall report adds";
    let mut table = Table::new(title, &["MB, 2 s later", "MB at the peak"], HANDLER);
    table.measure_afresh(&[HANDLER], rounds, |name, _| {
        let (server, port) = servers::start(name, smoke::limit(50, 10), &[])?;
        let heap = || process::status(server.id(), "RssAnon").map(|kb| kb / 1e3);
        let (mut client, before) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, heap()?);
        client.write_all(b"B")?;
        let (start, mut peak) = (Instant::now(), before);
        while start.elapsed().as_secs_f64() < smoke::seconds(2.0) {
            peak = peak.max(heap()?);
        }
        Ok(vec![heap()? - before, peak - before])
    })?;
    table.target(&[HANDLER], 0, AtMost(10.0), &[]);
    Ok(table)
}

fn strict_rates(rounds: u32) -> io::Result<Table> {
    let title = "The strict tests that fail, of those whose task waits once";
    let mut table = Table::new(title, &["% for a wait of 10 µs", "100 µs", "1 ms"], KINDS[0]);
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let measured = table.measure_afresh(&KINDS, rounds, |name, _| {
        let cores = thread::available_parallelism()?.get();
        let spinners = if name.ends_with("saturated") { 2 * cores } else { 0 };
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            for _ in 0..spinners {
                scope.spawn(|| {
                    while !is_done.load(Relaxed) {
                        std::hint::spin_loop()
                    }
                });
            }
            let rates = WAITS.map(|wait| match name.starts_with("a sleep") {
                true => caught(|| Ok(move || thread::sleep(wait))),
                false => caught(|| ask_peer(wait, name.contains("computes"))),
            });
            is_done.store(true, Relaxed);
            rates.into_iter().collect()
        })
    });
    panic::set_hook(hook);
    measured.map(|()| table)
}

/// A call that waits for a peer, which takes `delay`. The strict mode cannot stretch that.
fn ask_peer(delay: Duration, computes: bool) -> io::Result<impl FnOnce() + Send> {
    let (mut client, mut peer) = UnixStream::pair()?;
    thread::spawn(move || {
        rustix::thread::set_current_timer_slack(std::num::NonZero::new(1))?;
        peer.read_exact(&mut [0])?;
        let asked = Instant::now();
        if !computes {
            thread::sleep(delay);
        }
        while asked.elapsed() < delay {}
        peer.write_all(b"y")
    });
    Ok(move || _ = client.write_all(b"x").and_then(|()| client.read_exact(&mut [0])))
}

/// The percentage of fresh strict runtimes that fail, when a task makes one call. A call that found its
/// reply there already has not waited, and does not count.
fn caught<C: FnOnce() + Send + 'static>(prepare: impl Fn() -> io::Result<C>) -> io::Result<f64> {
    let (wanted, mut trials, mut failures) = (smoke::limit(100, 1), 0, 0);
    while trials < wanted {
        let builder = overspill::tokio::Builder::new_current_thread();
        let runtime = builder.overspill(|it| it.strict(true).report_to_stderr(false)).build()?;
        let (call, has_waited) = (prepare()?, Arc::new(AtomicBool::new(false)));
        let noted = has_waited.clone();
        let task = async move {
            let id = rustix::thread::gettid().as_raw_pid() as u32;
            let sleeps = || process::status(id, "voluntary_ctxt_switches").ok();
            let before = sleeps();
            call();
            noted.store(sleeps() != before, Relaxed);
        };
        let test = move || runtime.block_on(runtime.spawn(task));
        let has_failed = panic::catch_unwind(AssertUnwindSafe(test)).is_err();
        if has_waited.load(Relaxed) || smoke::is_on() {
            trials += 1;
            failures += u32::from(has_failed);
        }
    }
    Ok(f64::from(100 * failures) / f64::from(trials))
}
