//! Tasks that hang on a database which dies and comes back, and tasks that compute, among healthy ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use overspill::task::yield_now;
use overspill::{Handle, block_in_place};

use crate::Round;
use crate::common::*;

/// Each task that is not aborted runs exactly once, and afterwards no bulkhead holds anything.
pub fn come_and_go(round: &Round, runtime: &Handle, mut rng: Rng) {
    let has_room = runtime.stats().max_temporary_threads >= 512;
    while !round.stopping.load(SeqCst) {
        let (database, ran) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
        let start = |_| {
            let (database, ran, awaits, way) =
                (database.clone(), ran.clone(), rng.u8(..3), rng.u8(..40));
            runtime.spawn_in(["orders", "users"][rng.usize(..2)], async move {
                for _ in 0..awaits {
                    yield_now().await;
                }
                match way {
                    0 => compute(25 * MS),
                    1..10 => database.wait(),
                    10..14 => block_in_place(|| database.wait()),
                    _ => {}
                }
                ran.fetch_add(1, SeqCst);
            })
        };
        let tasks = Vec::from_iter((0..60).map(start));
        std::thread::sleep(MS * rng.u32(..30));
        tasks.iter().filter(|_| rng.u8(..5) == 0).for_each(|task| task.abort());
        if has_room {
            finish(runtime.spawn(yield_now())).expect("a healthy task ends during the outage");
        }
        database.open();
        let finished = tasks.into_iter().filter_map(|task| finish(task).ok()).count();
        assert_eq!(ran.load(SeqCst), finished);
    }
    let own =
        || runtime.bulkheads().into_iter().filter(|it| ["orders", "users"].contains(&&*it.name));
    eventually("the bulkheads are empty", || own().all(|it| it.threads + it.waiting == 0));
}
