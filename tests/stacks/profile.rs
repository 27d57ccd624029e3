//! Stalled time goes to where it is spent.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use overspill::Runtime;
use overspill::runtime::Stall;

use crate::support::*;

/// The stalls and the time of one line, in any task.
fn on_line(runtime: &Runtime, line: u32) -> (u64, Duration) {
    let culprits = runtime.culprits();
    let lines = culprits.iter().flat_map(|culprit| culprit.lines());
    let lines = Vec::from_iter(lines.filter(|it| it.frame().line() == Some(line)));
    (lines.iter().map(|it| it.stalls()).sum(), lines.iter().map(|it| it.duration()).sum())
}

fn quiet() -> Runtime {
    Runtime::builder().workers(1).report_to_stderr(false).build().unwrap()
}

#[test]
fn a_hang_after_a_brief_call_gets_its_own_time_and_the_last_report() {
    let watched = Watched::new();
    let ((cache, asked), (database, queried)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
    let (first, ask) = plant!(asked.recv());
    let (second, query) = plant!(queried.recv());
    let task = start(&watched.runtime, "order", move || _ = (ask(), query()));
    watched.report(|stall| line_of(stall) == Some(first));
    drop(cache);
    until("the database is seen", || (on_line(&watched.runtime, second).0 == 1).then_some(()));
    let cached = on_line(&watched.runtime, first);
    until("it has more time", || {
        (on_line(&watched.runtime, second).1 > 2 * cached.1).then_some(())
    });
    drop(database);
    task.join().unwrap();
    assert_eq!(line_of(&watched.report(Stall::is_over)), Some(second));
    assert_eq!(on_line(&watched.runtime, first), cached);
}

#[test]
fn the_time_of_threads_that_hang_rises_while_they_do() {
    let (runtime, (sender, receiver)) = (quiet(), mpsc::channel::<()>());
    let receiver = &*Box::leak(Box::new(std::sync::Mutex::new(receiver)));
    let (line, hang) = plant!(receiver.lock().unwrap().recv());
    let tasks = [(); 30].map(|()| start(&runtime, "hung", hang));
    until("all are seen", || (on_line(&runtime, line).0 == 30).then_some(()));
    let before = on_line(&runtime, line).1;
    thread::sleep(10 * MS);
    assert!(on_line(&runtime, line).1 >= before + 30 * 10 * MS);
    drop(sender);
    tasks.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn the_runs_that_are_not_sampled_are_shared_out_like_those_that_are() {
    let runtime = quiet();
    let (first, ask) = plant!(thread::sleep(2 * MS));
    let (second, query) = plant!(thread::sleep(18 * MS));
    let run = || runtime.spawn_in("job", async move { _ = (ask(), query()) });
    // Far more than are followed.
    for _ in 0..100 {
        [(); 10].map(|()| run()).into_iter().for_each(|task| task.join().unwrap());
    }
    let (all, runtime) = (runtime.culprits()[0].duration(), &runtime);
    let placed = |line| on_line(runtime, line).1;
    until("most time has a line", || (placed(first) + placed(second) > all / 2).then_some(()));
    assert!(placed(second) > placed(first), "{:#?}", runtime.culprits());
}

#[test]
fn a_call_that_computes_all_over_a_library_is_one_line() {
    let watched = Watched::new();
    let (line, sort) =
        plant!(vec![[7u8; 40_000]; 100].into_iter().rev().collect::<Vec<_>>().sort());
    let (done, is_done) = mpsc::channel::<()>();
    let task = start(&watched.runtime, "sort", move || {
        while is_done.try_recv() == Err(mpsc::TryRecvError::Empty) {
            sort();
        }
    });
    until("it is sampled", || (on_line(&watched.runtime, line).1 > 300 * MS).then_some(()));
    drop(done);
    task.join().unwrap();
    assert_eq!(watched.runtime.culprits()[0].lines()[0].frame().line(), Some(line));
}
