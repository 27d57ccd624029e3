//! Generated apps, run on plain tokio and on each of our ways. Only outcomes are checked:
//!
//! - No harm. Each request and job gets plain tokio's answer, which says what context it found. None is
//!   refused or dropped halfway, and a runtime's drop waits for `spawn_blocking`.
//! - Isolation. While some parts hang, the healthy ones answer.
//! - Recovery. Afterwards the bulkheads are empty, and the temporary threads expire.
//!
//! `OVERSPILL_SEEDS` picks a range such as `0..1000`, or one seed. `OVERSPILL_PATIENCE` is how many
//! seconds to wait for what should happen at once. With `--nocapture`, failures show as they are found.

#[path = "../common/mod.rs"]
mod common;

mod app;
mod client;
mod generate;
mod interpret;
mod server;
mod trial;
mod way;
mod world;

use std::ops::Range;
use std::time::Duration;
use std::{env, thread};

use crate::app::App;
use crate::trial::Answers;
use crate::way::Way;

const DEFAULT_SEEDS: Range<u64> = 0..20;
/// A request calls `block_in_place`, gives a lock to the next, and hangs.
const HANDS_ON_A_LOCK: u64 = 871;

#[test]
fn generated_apps_do_as_on_tokio_and_survive_an_outage() {
    // Both ends of a crowd, on every way at once.
    common::limit_descriptors(8192);
    let mut failed = Vec::new();
    for seed in seeds() {
        let app = generate::app(seed);
        let failures = failures(&app);
        for (way, why) in &failures {
            eprintln!("Seed {seed} fails on {way:?}: {why}");
        }
        if !failures.is_empty() {
            eprintln!("{app}");
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed; OVERSPILL_SEEDS=N runs one again");
}

fn failures(app: &App) -> Vec<(Way, String)> {
    // A trial mostly sleeps, so they run side by side.
    let outcomes = thread::scope(|scope| {
        let trials = Way::ALL.map(|way| scope.spawn(move || trial::run(app, way, patience())));
        trials.map(|trial| trial.join().unwrap_or_else(|_| Err("the trial panicked".to_owned())))
    });
    let [control, ..] = &outcomes;
    let control = match control {
        Ok(control) => control,
        Err(why) => return vec![(Way::PlainTokio, why.clone())],
    };

    let mut failures = Vec::new();
    for (way, outcome) in Way::ALL.into_iter().zip(&outcomes) {
        let failure = match outcome {
            Ok(answers) => difference(app, way, answers, control),
            Err(why) => Some(why.clone()),
        };
        if let Some(why) = failure {
            failures.push((way, why));
        }
    }
    failures
}

/// The first answer that is not plain tokio's. If plain tokio's own differ, the generator is at fault.
fn difference(app: &App, way: Way, answers: &Answers, control: &Answers) -> Option<String> {
    for (part, (answers, control)) in answers.iter().zip(control).enumerate() {
        let expected = interpret::expected_on(way, control.first().expect("every part has run"));
        if let Some(answer) = answers.iter().find(|answer| **answer != expected) {
            return Some(format!("{} answered {answer:?}, and not {expected:?}", app.name(part)));
        }
    }
    None
}

fn seeds() -> Vec<u64> {
    let Ok(text) = env::var("OVERSPILL_SEEDS") else {
        return DEFAULT_SEEDS.chain([HANDS_ON_A_LOCK]).collect();
    };
    let number = |text: &str| text.parse().expect("OVERSPILL_SEEDS is like `7` or `0..1000`");
    let seeds = match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "OVERSPILL_SEEDS is an empty range");
    seeds.collect()
}

fn patience() -> Duration {
    let Ok(text) = env::var("OVERSPILL_PATIENCE") else { return common::PATIENCE };
    Duration::from_secs_f64(text.parse().expect("OVERSPILL_PATIENCE is a number of seconds"))
}
