//! Stalls summed by line, and the threads that are blocked right now.

use std::sync::{Mutex, mpsc};

use crate::support::*;

#[test]
fn the_holder_of_a_lock_outranks_those_that_wait_for_it() {
    static LOCK: Mutex<()> = Mutex::new(());
    let (watched, (sender, receiver)) = (Watched::new(), mpsc::channel::<()>());
    let (slow_line, slow) = plant!((LOCK.lock(), receiver.recv()));
    let began = std::time::Instant::now();
    let holder = start(&watched.runtime, "holder", slow);
    watched.report(|stall| line_of(stall) == Some(slow_line));
    let (waiting_line, wait) = plant!(LOCK.lock().is_ok());
    let waiters = [(); 2].map(|()| start(&watched.runtime, "waiter", wait));
    for _ in &waiters {
        watched.report(|stall| line_of(stall) == Some(waiting_line));
    }
    let page = watched.runtime.blocked_threads();
    let [holding, waiting] =
        ["\n1 of holder", "\n2 of waiter"].map(|it| page.find(it).expect(&page));
    assert!(holding < waiting, "{page}");

    // From here on, the waiters' time adds up to more than the holder's.
    std::thread::sleep(began.elapsed());
    drop(sender);
    waiters.into_iter().chain([holder]).for_each(|task| task.join().unwrap());
    (0..3).for_each(|_| _ = watched.report(|stall| stall.is_over()));
    let culprits = watched.runtime.culprits();
    let summary = |index: usize| {
        let (task, line) = (culprits[index].task().unwrap(), &culprits[index].lines()[0]);
        assert_eq!(line.duration(), culprits[index].duration());
        (task.label().unwrap(), line.frame().line().unwrap(), line.is_waiter(), line.stalls())
    };
    assert!(culprits[1].duration() > culprits[0].duration());
    assert_eq!(summary(0), ("holder", slow_line, false, 1));
    assert_eq!(summary(1), ("waiter", waiting_line, true, 2));
}

#[test]
fn blocked_threads_are_grouped_by_stack_and_hold_no_descriptor() {
    if let Some(child) = as_child() {
        stderr_of(child);
        return;
    }
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let (watched, gate) = (Watched::new(), Gate::default());
    assert_eq!(watched.runtime.blocked_threads(), "0 thread(s) blocked\n");
    let before = descriptors();
    let hang = |gate: Gate| move || gate.wait();
    let mut tasks =
        Vec::from_iter((0..100).map(|_| start(&watched.runtime, "many", hang(gate.clone()))));
    let announced = gate.clone();
    tasks.push(start(&watched.runtime, "one\n", move || {
        overspill::block_in_place(|| announced.wait())
    }));
    let page = until("all are blocked", || {
        Some(watched.runtime.blocked_threads())
            .filter(|page| page.contains("\n100 of many, the oldest"))
            .filter(|page| page.starts_with("101 thread(s) blocked\n"))
    });
    assert!(page.contains("\n1 of one\\n, the oldest for "), "{page}");
    assert_eq!(page.matches("<- your code").count(), 2, "{page}");
    until("no more descriptors", || (descriptors() == before).then_some(()));
    gate.open();
    tasks.into_iter().for_each(|task| task.join().unwrap());
    until("none is", || watched.runtime.blocked_threads().starts_with("0 ").then_some(()));
}
