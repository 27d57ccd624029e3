//! The strict mode on tokio. The tests in `cases` are meant to fail, and run in a child process.

use std::process::Command;
use std::{env, fs};

mod cases {
    use std::thread;

    use crate::support::*;

    /// A busy machine may hide any one sleep, so this has many.
    pub const BLOCKS: u32 = line!() + 3;
    async fn blocks() {
        for _ in 0..20 {
            thread::sleep(10 * MS);
            tokio::task::yield_now().await;
        }
    }

    /// The same as `blocks`, but for its name.
    async fn is_known() {
        for _ in 0..20 {
            thread::sleep(10 * MS);
            tokio::task::yield_now().await;
        }
    }

    macro_rules! cases {
        ($($name:ident: #[$attribute:meta] $body:expr;)+) => {$(
            #[$attribute]
            async fn $name() {
                if std::env::var_os("OVERSPILL_TEST_CASE").is_some() {
                    let _ = $body.await;
                }
            }
        )+};
    }

    cases! {
        body: #[tokio::test(strict)] blocks();
        task: #[tokio::test(strict)] tokio::spawn(blocks());
        library: #[overspill::tokio::test(strict)] plain::spawn(blocks());
        multi_body: #[tokio::test(strict, flavor = "multi_thread")] blocks();
        multi_task: #[tokio::test(flavor = "multi_thread", strict)] tokio::spawn(blocks());
        multi_library: #[overspill::tokio::test(flavor = "multi_thread", strict)] plain::spawn(blocks());
        local: #[tokio::test(flavor = "local", strict)] tokio::task::spawn_local(blocks());
        ours: #[overspill::test(tokio, strict)] plain::spawn(blocks());
        unmarked: #[tokio::test] blocks();
        unmarked_guarded: #[overspill::tokio::test] blocks();
        unmarked_ours: #[overspill::test] blocks();
        exempt: #[tokio::test(strict = false)] blocks();
        known: #[tokio::test(strict)] is_known();
        diverted: #[tokio::test(flavor = "multi_thread", strict)] tokio::spawn(async {
            // It blocks for long enough that its polls are moved into the guard's `block_in_place`.
            is_known().await;
            blocks().await;
        });
        deadlocks_late: #[tokio::test(flavor = "multi_thread", strict)] async {
            static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
            std::mem::forget(LOCK.lock());
            let (begins, has_begun) = tokio::sync::oneshot::channel();
            tokio::spawn(async { begins.send(()).map(|()| drop(LOCK.lock())) });
            has_begun.await
        };
        hangs: #[tokio::test(strict)] async { (std::io::stderr().lock(), thread::sleep(PATIENCE)) };
    }
}

/// Runs one case, with these variables and this list of allowed functions. `Err` is its output.
fn run(case: &str, variables: &[(&str, &str)], allowed: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("overspill-allow.txt"), allowed).unwrap();
    let mut test = Command::new(env::current_exe().unwrap());
    test.args([&format!("strict::cases::{case}"), "--exact"]).env_remove("OVERSPILL_STRICT");
    test.env("OVERSPILL_TEST_CASE", "1").env("CARGO_MANIFEST_DIR", folder.path().join("member"));
    let output = test.envs(variables.iter().copied()).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(said.contains("running 1 test"), "{said}");
    if output.status.success() { Ok(()) } else { Err(said) }
}

#[track_caller]
fn assert_blames_the_line(outcome: Result<(), String>) {
    let said = outcome.expect_err("it passed");
    assert!(said.contains(&format!("strict.rs:{}    <- your code", cases::BLOCKS)), "{said}");
    let advice = "add `renamed::strict::cases::blocks` to overspill-allow.txt";
    assert!(said.contains("`spawn_blocking`") && said.contains(advice), "{said}");
}

#[test]
fn a_body_or_any_task_that_blocks_fails_on_every_flavor_and_in_every_mode() {
    for case in "body task library multi_body multi_task multi_library local ours".split(' ') {
        for mode in ["on", "off"] {
            println!("{case}, {mode}");
            assert_blames_the_line(run(case, &[("OVERSPILL", mode)], ""));
        }
    }
}

#[test]
fn the_variable_makes_each_test_strict_that_does_not_say_otherwise() {
    for case in ["unmarked", "unmarked_guarded", "unmarked_ours"] {
        assert_eq!(run(case, &[], ""), Ok(()));
        assert_blames_the_line(run(case, &[("OVERSPILL_STRICT", "1")], ""));
    }
    assert_eq!(run("exempt", &[("OVERSPILL_STRICT", "1")], ""), Ok(()));
    let said = run("unmarked", &[("OVERSPILL_STRICT", "yes please")], "").unwrap_err();
    assert!(said.contains("`OVERSPILL_STRICT` must be 1 or 0"), "{said}");
}

#[test]
fn a_listed_function_may_block_and_a_new_one_may_not() {
    let listed = "renamed::strict::cases::is_known\n";
    assert_eq!(run("known", &[], listed), Ok(()));
    assert_blames_the_line(run("diverted", &[], listed));
    let said = run("known", &[], "strict.rs:23").unwrap_err();
    assert!(said.contains("overspill-allow.txt: line 1: "), "{said}");
}

#[test]
fn a_task_that_deadlocks_as_the_body_ends_fails_the_test() {
    let said = run("deadlocks_late", &[], "").unwrap_err();
    assert!(said.contains("unannounced, as a waiter for a lock"), "{said}");
}

#[test]
fn a_test_whose_own_thread_hangs_fails_and_says_why() {
    let said = run("hangs", &[], "").unwrap_err();
    assert!(said.contains("<- your code") && said.contains("has not come back"), "{said}");
}
