//! Scores, shares and admission, with no threads.

use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;

use super::admission::{Answer, Applicant, Permit};
use super::health::Health;
use super::share::Capacity;
use super::table::{Settings, Table};
use super::{Bulkhead, Kind};
use crate::runtime::activity::Activity::{self, *};
use crate::runtime::{BulkheadLimits, StallCause};

const BLOCKED: Activity = Blocked(StallCause::Sleeping);
const NEW: Applicant = Applicant { has_begun: false, socket_of: None, may_be_refused: false };
const BEGUN: Applicant = Applicant { has_begun: true, ..NEW };

fn capacity(threads: usize, cores: usize) -> Capacity {
    Capacity { threads, cores }
}

fn table(capacity: Capacity, settings: Settings) -> Table {
    Table::new(settings, capacity, capacity)
}

fn server(table: &Table, name: &'static str) -> Arc<Bulkhead> {
    table.server(Kind::Server(name), name, Location::caller())
}

fn ask(bulkhead: &Arc<Bulkhead>, applicant: Applicant) -> Answer {
    bulkhead.request(applicant, Waker::noop())
}

/// A waiter claims its thread, if it may.
fn has_thread(answer: &mut Answer) -> bool {
    if let Answer::Queued(waiter) = answer
        && let Some(permit) = waiter.claim(Waker::noop())
    {
        *answer = Answer::Granted(permit);
    }
    matches!(answer, Answer::Granted(_))
}

/// The permits that it is given before one has to wait.
fn fill(bulkhead: &Arc<Bulkhead>, applicant: Applicant) -> Vec<Permit> {
    let next = || match ask(bulkhead, applicant) {
        Answer::Granted(permit) => Some(permit),
        _ => None,
    };
    std::iter::from_fn(next).collect()
}

fn is_ever_marked(run: impl Fn(usize) -> Activity) -> bool {
    let health = Health::default();
    (0..1000).any(|number| {
        health.note(run(number));
        health.get().is_marked()
    })
}

#[test]
fn only_more_than_one_blocked_run_in_eight_marks() {
    let blocks =
        |chosen: fn(usize) -> bool| is_ever_marked(|run| if chosen(run) { BLOCKED } else { Clean });
    assert!(!blocks(|run| run < 2));
    assert!(!blocks(|run| run % 8 == 0));
    assert!(blocks(|run| run % 7 == 0));
}

#[test]
fn one_long_run_marks_and_one_heavy_run_does_not() {
    let first = |activity, count| is_ever_marked(|run| if run < count { activity } else { Clean });
    assert!(first(Long, 1) && first(Heavy, 2) && !first(Heavy, 1));
}

#[test]
fn fifty_clean_runs_clear_any_mark() {
    for habit in [BLOCKED, Long] {
        let health = Health::default();
        for activity in [[habit; 50], [Clean; 50]].concat() {
            health.note(activity);
        }
        assert!(!health.get().is_marked());
    }
}

#[test]
fn each_bulkhead_that_dies_takes_less_and_the_cap_outlasts_hundreds() {
    let table = table(capacity(10_000, 1), Settings::default());
    let deaths = Vec::from_iter((0..500).map(|_| fill(&server(&table, ""), NEW)));
    assert_eq!([deaths[0].len(), deaths[1].len(), deaths[5].len()], [750, 675, 443]);
    assert!(deaths.iter().all(|threads| !threads.is_empty()));
}

#[test]
fn work_that_has_begun_passes_the_share_and_stops_at_the_reserve() {
    let table = table(capacity(10_000, 1), Settings::default());
    let (dead, other) = (server(&table, ""), server(&table, ""));
    let (share, beyond) = (fill(&dead, NEW), fill(&dead, BEGUN));
    assert_eq!(share.len() + beyond.len(), 7500);
    assert_eq!(fill(&other, NEW).len(), 10);
}

#[test]
fn at_the_cap_a_freed_thread_goes_to_begun_work_first_and_then_to_the_oldest() {
    let table = table(capacity(4, 1), Settings::default());
    let bulkhead = server(&table, "");
    let held = fill(&bulkhead, BEGUN);
    let mut waiters = Vec::from([NEW, NEW, BEGUN].map(|it| ask(&bulkhead, it)));
    drop(held);
    assert_eq!(Vec::from_iter(waiters.iter_mut().map(has_thread)), [false, false, true]);
    waiters.pop();
    assert_eq!(Vec::from_iter(waiters.iter_mut().map(has_thread)), [true, false]);
}

#[test]
fn only_threads_that_may_be_computing_count_against_the_cores() {
    let table = table(capacity(64, 2), Settings::default());
    let bulkhead = server(&table, "");
    bulkhead.health.note(Long);
    let (mut running, mut waiter) = (fill(&bulkhead, NEW), ask(&bulkhead, NEW));
    assert_eq!((running.len(), has_thread(&mut waiter)), (2, false));
    assert!(has_thread(&mut ask(&bulkhead, BEGUN)));
    assert_eq!(running[0].set_may_compute(false).len(), 1);
    assert!(has_thread(&mut waiter));
}

#[test]
fn a_waiter_that_does_not_come_for_its_thread_loses_its_turn_and_not_its_place() {
    let table = table(capacity(4, 1), Settings::default());
    let bulkhead = server(&table, "");
    let held = fill(&bulkhead, NEW);
    let [mut absent, mut second, mut third] = [(); 3].map(|()| ask(&bulkhead, NEW));
    drop(held);
    assert!(!has_thread(&mut second) && table.temporary.needs_sweep());
    assert_eq!(table.temporary.sweep(4).len(), 1);
    assert!(has_thread(&mut second) && !has_thread(&mut absent));
    drop(second);
    assert!(!has_thread(&mut third) && has_thread(&mut absent));
}

#[test]
fn copies_of_a_location_are_one_site() {
    let table = table(capacity(8, 1), Settings::default());
    let (here, elsewhere) = (Location::caller(), Location::caller());
    let id = |location| table.site(Kind::Site, location).id;
    assert_eq!(id(here), id(Box::leak(Box::new(*here))));
    assert_ne!(id(here), id(elsewhere));
}

/// Each step is one worker's: it asks for a thread, is found stalled without one, or gives one back.
#[test]
fn with_256_workers_and_4096_bulkheads_no_thread_is_lost_and_no_waiter_is_forgotten() {
    const WORKERS: usize = 256;
    for (seed, cap) in [(1, 300), (2, 3000), (3, 10_000)] {
        let (mut rng, mut settings) = (fastrand::Rng::with_seed(seed), Settings::default());
        settings.by_name.insert("narrow".into(), BulkheadLimits::new().max_threads(3));
        let table = table(capacity(cap, WORKERS), settings);
        let name = |number: usize| if number % 5 == 4 { "narrow" } else { "" };
        let bulkheads = Vec::from_iter((0..4096).map(|number| server(&table, name(number))));
        let (mut permits, mut stalled) = (Vec::new(), Vec::new());
        for step in 0..60_000 {
            // A few bulkheads get most of the work.
            let most = [3, 40, 4096][rng.usize(..3)];
            let bulkhead = &bulkheads[rng.usize(..most)];
            match rng.usize(..20) {
                0 if stalled.len() < WORKERS => stalled.push(bulkhead.charge(None, false)),
                0 => drop(stalled.swap_remove(rng.usize(..WORKERS))),
                1 if !permits.is_empty() => bulkhead.health.note([Long, BLOCKED][rng.usize(..2)]),
                _ if rng.usize(..40_000) < permits.len() => {
                    drop(permits.swap_remove(rng.usize(..permits.len())));
                }
                _ => permits.push(ask(bulkhead, if rng.bool() { NEW } else { BEGUN })),
            }
            if step % 5000 == 4999 {
                let mut granted = usize::MAX;
                // A waiter that finds no room after all has another called.
                loop {
                    let now =
                        permits.iter_mut().filter_map(|it| has_thread(it).then_some(())).count();
                    if std::mem::replace(&mut granted, now) == now {
                        break;
                    }
                }
                let loads = Vec::from_iter(bulkheads.iter().map(|it| it.load()));
                assert_eq!(loads.iter().map(|it| it.0).sum::<usize>(), granted + stalled.len());
                assert_eq!(loads.iter().map(|it| it.1).sum::<usize>(), permits.len() - granted);
                assert!(granted <= cap);
                let is_starved =
                    loads.iter().any(|&(threads, waiting)| threads == 0 && waiting > 0);
                assert!(!is_starved || granted + stalled.len() >= cap, "seed {seed}, step {step}");
            }
        }
        // If every run ends, every waiter is served.
        stalled.clear();
        while !permits.is_empty() {
            let before = permits.len();
            permits.retain_mut(|permit| !has_thread(permit));
            assert!(permits.len() < before, "seed {seed} left {before} waiting");
        }
        assert!(bulkheads.iter().all(|bulkhead| bulkhead.load() == (0, 0)));
    }
}

#[test]
fn a_runtime_that_ends_before_a_sweep_leaves_no_account() {
    let table = table(capacity(16, 1), Settings::default());
    let bulkhead = server(&table, "computes");
    bulkhead.expect_computing();
    drop(table);
    assert_eq!(Arc::strong_count(&bulkhead), 1);
}
