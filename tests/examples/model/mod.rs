//! Overlapping requests over both protocols, checked against a map in memory.
//!
//! `OVERSPILL_ROUNDS` sets how many histories each test checks.

mod client;
mod map;
mod search;

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{env, thread};

use self::client::Client;
use self::map::{Condition, Operation, Protocol};
use self::search::Event;
use crate::http_store::HttpStore;

const CLIENTS: usize = 4;
const REQUESTS: usize = 8;
/// Any of them may come to be a file or a folder.
const NAMES: [&str; 8] = ["a", "b", "a/f", "b/f", "a/f", "b/f", "a/d", "a/d/f"];

#[test]
fn overlapping_requests_are_linearizable() {
    check(r#""SyncWrites": false"#, None, 150);
}

#[test]
fn overlapping_requests_are_linearizable_when_synced() {
    check(r#""SyncWrites": true"#, None, 30);
}

#[test]
fn overlapping_requests_and_evictions_are_linearizable() {
    let bound = 2 * client::FILE_SIZE + 5;
    let evictions =
        check(&format!(r#""SyncWrites": false, "MaxStoreSize": {bound}"#), Some(bound), 100);
    assert!(evictions > 0);
}

/// Gives the number of evictions.
fn check(keys: &str, bound: Option<usize>, usual_rounds: u64) -> u64 {
    let store = HttpStore::start(keys);
    let mut clients = Vec::from_iter((0..CLIENTS).map(|_| Client::connect(&store)));
    let rounds = env::var("OVERSPILL_ROUNDS").map_or(usual_rounds, |it| it.parse().unwrap());
    let mut evictions = 0;
    for seed in 0..rounds {
        let history = run_round(&mut clients, seed);
        let evicted = clients[0].evictions() - evictions;
        evictions += evicted;
        assert!(
            search::is_linearizable(&history, bound, evicted),
            "no order explains round {seed}, with {evicted} evictions:\n{}",
            search::describe(&history)
        );
    }
    evictions
}

/// Each client's events. The round has a folder of its own, which is read and removed at the end.
fn run_round(clients: &mut [Client], seed: u64) -> Vec<Vec<Event>> {
    let (top, clock, start) = (format!("r{seed}"), AtomicUsize::new(0), Barrier::new(CLIENTS));
    let send = |client: &mut Client, protocol, operation: Operation| {
        let sent = clock.fetch_add(1, SeqCst);
        let answer = client.send(protocol, &operation);
        Event { protocol, operation, answer, sent, answered: clock.fetch_add(1, SeqCst) }
    };
    let mut random = fastrand::Rng::with_seed(seed);
    let mut history = thread::scope(|scope| {
        let mut threads = Vec::new();
        for (number, client) in clients.iter_mut().enumerate() {
            let plan =
                (0..REQUESTS).map(|step| choose(&mut random, &top, number * REQUESTS + step));
            let (plan, send, start) = (Vec::from_iter(plan.flatten()), &send, &start);
            threads.push(scope.spawn(move || {
                client.forget_tag();
                start.wait();
                Vec::from_iter(plan.into_iter().map(|(protocol, it)| send(client, protocol, it)))
            }));
        }
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    let reads = NAMES.map(|name| Operation::Get(format!("{top}/{name}")));
    for operation in reads.into_iter().chain([Operation::Delete(top.clone(), Condition::None)]) {
        history[0].push(send(&mut clients[0], Protocol::Http, operation));
    }
    history
}

/// One request; or two, if the second needs the tag that the first fetches. An upload's contents are `unique`.
fn choose(random: &mut fastrand::Rng, top: &str, unique: usize) -> Vec<(Protocol, Operation)> {
    use {Operation::*, Protocol::*};
    let mut name = || format!("{top}/{}", NAMES[random.usize(..NAMES.len())]);
    let (name, to) = (name(), name());
    let (either, overwrite) = (if random.bool() { Http } else { Native }, random.u8(..4) > 0);
    let fetch = (Http, Get(name.clone()));
    match random.u8(..14) {
        0..3 => vec![(either, Put(name, unique, Condition::None))],
        3 => vec![(either, Put(name, unique, Condition::Absent))],
        4 => vec![fetch, (Http, Put(name, unique, Condition::Fetched))],
        5..7 => vec![(either, Get(name))],
        7 => vec![(either, Delete(name, Condition::None))],
        8 => vec![fetch, (Http, Delete(name, Condition::Fetched))],
        9 => vec![(either, MakeFolder(name))],
        10..12 => vec![(either, Move { from: name, to, overwrite })],
        _ => vec![(Http, Copy { from: name, to, overwrite })],
    }
}
