//! The guard fits in the process that tokio would have had.
#![expect(unsafe_code, reason = "std has no calls for limits or users")]

use std::thread;

use tokio::runtime::Builder;

use crate::support::*;

/// Lets this process have `limit` threads. The limit is on a user, and does not hold for root.
fn limit_threads(limit: u64) -> bool {
    // SAFETY: these calls change only the process's own user and limits.
    unsafe {
        let unused = 3_000_000 + std::process::id();
        let limit = libc::rlimit { rlim_cur: limit, rlim_max: libc::RLIM_INFINITY };
        let mut current = limit;
        libc::getrlimit(libc::RLIMIT_NPROC, &raw mut current);
        let limit = libc::rlimit { rlim_max: current.rlim_max, ..limit };
        (libc::getuid() == unused || libc::setuid(unused) == 0)
            && libc::setrlimit(libc::RLIMIT_NPROC, &raw const limit) == 0
    }
}

#[test]
fn under_a_limit_on_threads_it_starts_wherever_tokio_does() {
    alone("on", || {
        let before = threads().len();
        for (room, spares) in [(3, 0), (8, 1), (20, 4), (36, 8)] {
            eventually("the last runtime's threads are gone", || threads().len() == before);
            if !limit_threads(before as u64 + room) {
                return eprintln!("only root can become a user that has no other processes");
            }
            let ((runtime, _reports), (_owner, gate)) = (start(&mut workers(2)), Gate::new());
            assert_eq!(runtime.overspill().stats().tokio.unwrap().spares, spares);
            for gate in std::iter::repeat_n(gate, spares.min(2)) {
                runtime.handle().spawn(async move { gate.wait() });
            }
            assert_alive(&runtime);
        }
    });
}

#[test]
fn our_own_threads_take_no_signals_and_those_that_run_tasks_keep_the_programs_mask() {
    let blocks_sigterm = |status: &str| {
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() & 1 << (libc::SIGTERM - 1) != 0
    };
    alone("on", || {
        let (runtime, reports) = start(&mut Builder::new_current_thread());
        runtime.block_on(async { thread::sleep(100 * MS) });
        reports.at(line!() - 1);
        let ours =
            Vec::from_iter(threads().into_iter().filter(|it| it.contains("Name:\toverspill")));
        assert!(!ours.is_empty() && ours.iter().all(|it| blocks_sigterm(it)), "{ours:?}");

        // The watchdog starts the thread that takes this worker over.
        let runtime = overspill::Runtime::builder().workers(1).standby(false).build().unwrap();
        let (_owner, gate) = Gate::new();
        runtime.spawn(async move { gate.wait() });
        let status = runtime.spawn(async { std::fs::read_to_string("/proc/thread-self/status") });
        assert!(!blocks_sigterm(&status.join().unwrap().unwrap()));
    });
}
