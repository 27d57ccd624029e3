//! Everything at once, again and again: connects, resets, half-closes, slow readers, blocking, hangs,
//! computing, panics, cancellation, resizes and restarts, with guarded tokio beside them. Every byte is
//! checked, and all that a round takes is given back.
//!
//! `OVERSPILL_SOAK_SECONDS` and `OVERSPILL_SOAK_SEED` set its length and its choices. `.ci/run` builds it
//! with `--cfg overspill_eager`, under which the watchdog takes every worker that it finds in a run.

#[path = "../common/mod.rs"]
mod common;

mod clients;
#[cfg(feature = "tokio")]
mod guarded;
mod outages;
mod servers;
mod work;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use common::*;
use fastrand::Rng;
use overspill::Runtime;
use overspill::pool::Pool;
use overspill::server::{Mode, Server};

static STACKS: AtomicU64 = AtomicU64::new(0);

/// What a round's threads and tasks share.
#[derive(Debug, Default)]
pub struct Round {
    /// From now on, a connection may end early.
    stopping: AtomicBool,
    opened: AtomicU64,
    closed: AtomicU64,
    bytes: AtomicU64,
}

#[test]
fn it_survives_and_returns_to_its_baseline() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seconds, first_seed) =
        (setting("OVERSPILL_SOAK_SECONDS", 2), setting("OVERSPILL_SOAK_SEED", 0));
    // The panics that are meant skip the hook. Any other fails the test, even if it is caught.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    // Starts `finish`'s thread, so that it is in the baseline.
    finish(smol::Timer::after(MS));
    #[cfg(feature = "tokio")]
    guarded::make_what_tokio_keeps();
    assert_goes_quiet();
    // The first round leaves what is made once for a process.
    let (before, start) = ((threads(), descriptors()), Instant::now());
    let (mut totals, mut heap) = ([0; 4], None);
    for seed in (first_seed..).take_while(|_| start.elapsed() < Duration::from_secs(seconds)) {
        let counts = thread::Builder::new()
            .name(format!("seed {seed}"))
            .spawn(move || round(Rng::with_seed(seed)))
            .unwrap();
        totals.iter_mut().zip(counts.join().unwrap()).for_each(|(total, count)| *total += count);
        eventually("threads and descriptors are back", || (threads(), descriptors()) == before);
        let baseline = *heap.get_or_insert_with(heap_bytes);
        assert!(
            heap_bytes() < baseline + 16 * 1024,
            "seed {seed}: the heap grew from {baseline} to {}",
            heap_bytes()
        );
    }
    let [rounds, connections, bytes, rescues] = totals;
    println!(
        "{rounds} rounds, {connections} connections, {bytes} bytes checked, {rescues} rescues"
    );
    println!("{STACKS:?} stacks of blocked threads");
    assert!(connections > 0 && bytes > 0);
    assert!(STACKS.load(SeqCst) > 0 || seconds < 30);
}

fn round(mut rng: Rng) -> [u64; 4] {
    let options = Runtime::builder().workers(rng.usize(1..=3)).keep_alive(MS * rng.u32(1..50));
    let options = options.on_stall(|stall| _ = format!("{stall:#}"));
    let runtime = options.max_temporary_threads([2, 16, 512][rng.usize(..3)]).build().unwrap();
    let (round, pool) = (
        Arc::new(Round::default()),
        Pool::builder().capacity(2).queue_len(rng.usize(..4)).build().unwrap(),
    );
    let servers = [Mode::Reactor, Mode::ThreadPerConnection].map(|mode| {
        let options = Server::builder()
            .mode(mode)
            .read_size(1 << rng.u32(6..17))
            .high_water_mark(1 << rng.u32(..17));
        let (round, pool) = (round.clone(), pool.clone());
        let handler = move || servers::handler(round.clone(), pool.clone());
        options.bind("127.0.0.1:0").unwrap().serve(&runtime, handler).unwrap()
    });
    let mut addrs = Vec::from_iter(servers.iter().map(Server::local_addr));
    addrs.push(servers::start_proxy(&runtime, addrs[0], round.clone()));
    let tasks = runtime.spawn(work::tasks(round.clone(), addrs[0].to_string(), rng.fork()));

    let rescues = thread::scope(|scope| {
        let (round, addrs, pool) = (&*round, &addrs, &pool);
        let connecting = Arc::new(std::sync::RwLock::new(true));
        for _ in 0..6 {
            let (mut rng, connecting) = (rng.fork(), connecting.clone());
            scope.spawn(move || {
                loop {
                    let open = connecting.read().unwrap();
                    let Some(stream) =
                        open.then(|| clients::connect(addrs[rng.usize(..addrs.len())], &mut rng))
                    else {
                        return;
                    };
                    drop(open);
                    clients::visit(round, stream, &mut rng);
                }
            });
        }
        let (jobs, outages, handle) = (rng.fork(), rng.fork(), runtime.handle().clone());
        let outages = scope.spawn(move || outages::come_and_go(round, &handle, outages));
        scope.spawn(move || work::jobs(round, pool, jobs));
        #[cfg(feature = "tokio")]
        let guarded = {
            let rng = rng.fork();
            scope.spawn(move || guarded::come_and_go(round, rng))
        };
        // Beside the reports, this takes the stack of every thread that is away, over and over.
        let handle = runtime.handle().clone();
        scope.spawn(move || {
            while !round.stopping.load(SeqCst) {
                let stacks = handle.blocked_threads().matches("<- your code").count();
                STACKS.fetch_add(stacks as u64, SeqCst);
                thread::sleep(MS);
            }
        });

        thread::sleep(MS * rng.u32(50..600));
        // No client may dial a port once it is free for a stranger.
        *connecting.write().unwrap() = false;
        round.stopping.store(true, SeqCst);
        outages.join().unwrap();
        runtime
            .block_on(overspill::time::timeout(PATIENCE, tasks))
            .expect("the tasks hung")
            .unwrap();
        match rng.u8(..3) {
            0 => servers.into_iter().for_each(|server| server.shutdown(PATIENCE).unwrap()),
            1 => servers.into_iter().for_each(|server| _ = server.shutdown(MS)),
            _ => drop(servers),
        }
        let rescues = runtime.stats().rescues;
        #[cfg(feature = "tokio")]
        let rescues = rescues + guarded.join().unwrap();
        runtime.shutdown(PATIENCE).map(|()| rescues).unwrap()
    });
    pool.shutdown(PATIENCE).unwrap();
    assert_eq!(round.opened.load(SeqCst), round.closed.load(SeqCst));
    [1, round.opened.load(SeqCst), round.bytes.load(SeqCst), rescues]
}
