//! Where reports go when there is no hook. Each test's program is a child process.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::thread;

use overspill::Runtime;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::support::*;

/// Stalls on one line, for long enough to be seen however busy the machine is.
fn stall(runtime: &Runtime, times: u64) {
    for _ in 0..times {
        let seen = || runtime.stats().stalls + runtime.stats().diverted_runs;
        let (before, gate) = (seen(), Gate::default());
        let waits = gate.clone();
        let task = start(runtime, "GET /a", move || waits.wait());
        until("the stall", || (seen() > before).then_some(()));
        until("its sample", || runtime.blocked_threads().contains("futex").then_some(()));
        thread::sleep(20 * MS);
        gate.open();
        task.join().unwrap();
    }
}

fn reports(stderr: &str) -> usize {
    stderr.matches("overspill: GET /a ").count()
}

#[test]
fn standard_error_hears_of_each_place_once() {
    let Some(child) = as_child() else { return stall(&Runtime::new().unwrap(), 6) };
    let stderr = stderr_of(child);
    assert_eq!(reports(&stderr), 1, "{stderr}");
    assert!(stderr.contains("support.rs:") && stderr.contains("<- your code"), "{stderr}");
    assert!(!stderr.contains("line-tables-only"), "{stderr}");
}

#[test]
fn standard_error_hears_of_a_stall_that_never_ends() {
    let Some(mut child) = as_child() else {
        let runtime = Runtime::new().unwrap();
        return start(&runtime, "GET /a", || _ = std::io::stdin().lines().count()).join().unwrap();
    };
    child.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = child.spawn().unwrap();
    let first = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.starts_with("overspill: GET /a has blocked its thread for "), "{first}");
    assert!(first.contains(", in read on pipe:"), "{first}");
    assert!(child.wait().unwrap().success());
}

#[test]
fn an_option_or_a_hook_keeps_standard_error_quiet() {
    let Some(child) = as_child() else {
        stall(&Runtime::builder().report_to_stderr(false).build().unwrap(), 1);
        return stall(&Watched::new().runtime, 1);
    };
    assert_eq!(stderr_of(child), "");
}

#[test]
fn a_subscriber_gets_fields_and_standard_error_nothing_more() {
    let Some(child) = as_child() else {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        return stall(&Runtime::new().unwrap(), 1);
    };
    let stderr = stderr_of(child);
    assert_eq!(reports(&stderr), 0, "{stderr}");
    let fields =
        ["label=\"GET /a\"", "file=\"tests/stacks/../common/wait.rs\" line=", "syscall=\"futex\""];
    for field in fields.into_iter().chain(["waiter=false", "over=", "duration_ms=", "stack="]) {
        assert!(stderr.contains(field), "{field}: {stderr}");
    }
}

#[test]
fn a_subscriber_that_filters_the_event_out_does_not_hide_it() {
    let Some(child) = as_child() else {
        let filter: Targets = "shop=debug,tower_http=debug".parse().unwrap();
        tracing_subscriber::registry().with(filter).with(tracing_subscriber::fmt::layer()).init();
        return stall(&Runtime::new().unwrap(), 1);
    };
    assert_eq!(reports(&stderr_of(child)), 1);
}

#[test]
fn a_full_pipe_holds_nothing_up() {
    let Some(mut child) = as_child() else {
        // It fills the pipe, and then hangs with the lock on standard error.
        thread::spawn(|| std::io::stderr().write_all(&vec![0; 16 << 20]));
        let runtime = Runtime::new().unwrap();
        until("a report is dropped", || {
            stall(&runtime, 1);
            (runtime.stats().reports_dropped > 0).then_some(())
        });
        runtime.shutdown(PATIENCE).unwrap();
        std::process::exit(0);
    };
    let mut child = child.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_subscriber_hears_once_of_a_place_that_keeps_stalling_and_the_hook_each_time() {
    let Some(child) = as_child() else {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let watched = Watched::new();
        for round in 0..20 {
            // Each label is a new bulkhead, whose first run stalls a worker.
            let job = async move {
                overspill::task::set_label(format!("job {round}"));
                thread::sleep(40 * MS);
            };
            watched.runtime.spawn(job).join().unwrap();
        }
        let stalls = watched.runtime.stats().stalls;
        assert!(stalls > 1);
        return (0..stalls).for_each(|_| _ = watched.report(|stall| stall.is_over()));
    };
    let stderr = stderr_of(child);
    assert_eq!(stderr.matches("file=\"tests/stacks/output.rs\"").count(), 1, "{stderr}");
}

#[test]
fn an_event_is_in_the_span_around_its_bulkhead() {
    use tracing::Instrument;

    let Some(child) = as_child() else {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let runtime = Runtime::new().unwrap();
        let query =
            async { overspill::bulkhead("orders", async { thread::sleep(300 * MS) }).await };
        let task = runtime.spawn(query.instrument(tracing::info_span!("request", id = 7)));
        return task.join().unwrap();
    };
    let stderr = stderr_of(child);
    assert!(stderr.contains(" WARN request{id=7}: overspill::stall: "), "{stderr}");
}
