use std::thread;

use overspill::Runtime;
use overspill::pool::{IoPool, Pool};

use crate::common::*;
use crate::submitting::held_by;

fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).collect()
}

#[test]
fn an_urgent_job_passes_a_full_queue_whose_jobs_never_take_its_thread() {
    let pool = IoPool::builder().threads(2).priority_threads(1).queue_len(10).build().unwrap();
    let gate = Gate::default();
    (0..12).for_each(|_| drop(pool.try_spawn(held_by(&gate)).unwrap()));
    assert!(pool.try_spawn(|| ()).unwrap_err().is_full());
    eventually("both ordinary threads block", || gate.arrived() == 2);
    (0..50).for_each(|n| assert_eq!(finish(pool.urgent().run(move || Ok(n))).unwrap(), n));
    assert_eq!((gate.arrived(), pool.stats().queued), (2, 10));
    gate.open();
    pool.shutdown(None).unwrap();
    assert_eq!(gate.arrived(), 12);
}

#[test]
fn urgent_jobs_use_ordinary_threads_that_are_free() {
    for priority_threads in [0, 1] {
        let pool = IoPool::builder().threads(3).priority_threads(priority_threads).build().unwrap();
        let gate = Gate::default();
        (0..5).for_each(|_| drop(pool.urgent().spawn(held_by(&gate)).unwrap()));
        eventually("every thread has one", || gate.arrived() == 3 + priority_threads);
        gate.open();
        pool.wait_idle();
        assert_eq!(gate.arrived(), 5);
    }
}

#[test]
fn a_stalled_disk_starves_neither_tasks_nor_blocking_closures() {
    let pool = IoPool::builder().threads(1).queue_len(1).build().unwrap();
    let builder = Runtime::builder().workers(1).spill_over(false).io_pool(pool.clone());
    let (runtime, disk) = (builder.build().unwrap(), Gate::default());
    pool.spawn(held_by(&disk)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let writes = ["a", "b", "c"]
        .map(|name| runtime.spawn(overspill::fs::write(folder.path().join(name), name)));
    eventually("the full queue slows the writers down", || pool.stats().waiting == 2);
    assert_eq!(
        finish(runtime.spawn(async { overspill::spawn_blocking(|| 1).await })).unwrap().unwrap(),
        1
    );
    disk.open();
    writes.into_iter().for_each(|write| finish(write).unwrap().unwrap());
    drop(runtime);
    assert!(!pool.is_closed());
}

#[test]
fn its_threads_are_fixed_its_memory_follows_use_and_it_ends_with_its_runtime() {
    alone(|| {
        let before = (threads(), heap_bytes());
        let pool =
            IoPool::builder().threads(3).priority_threads(2).queue_len(1 << 30).build().unwrap();
        assert_eq!(threads(), before.0 + 5);
        assert!(heap_bytes() < before.1 + (64 << 10));
        assert_eq!(pool.cores(), [None; 5]);
        pool.shutdown(None).unwrap();

        let runtime = runtime(1);
        let own = runtime.io_pool().unwrap();
        runtime.shutdown(PATIENCE).unwrap();
        assert!(own.try_spawn(|| ()).unwrap_err().is_closed());
        eventually("no thread is left", || threads() == before.0);
        assert!(
            IoPool::builder().threads(0).build().unwrap_err().to_string().contains("`threads`")
        );
    });
}

#[test]
#[cfg_attr(overspill_portable, ignore = "needs CPU masks")]
fn only_io_threads_are_pinned_even_when_they_start_others() {
    let (allowed, runtime) = (allowed_cores(), runtime(1));
    let pool = IoPool::builder().threads(3).pin(true).build().unwrap();
    let turns = allowed.iter().copied().cycle().map(Some);
    assert_eq!(pool.cores(), turns.take(4).collect::<Vec<_>>());

    let (handle, earlier) = (runtime.handle().clone(), Pool::builder().build().unwrap());
    let from_pinned = pool.spawn(move || {
        let later = Pool::builder().build().unwrap();
        let started = [
            handle.spawn_blocking(allowed_cores),
            earlier.spawn(allowed_cores).unwrap(),
            later.spawn(allowed_cores).unwrap(),
        ];
        (allowed_cores().len(), started.map(|thread| thread.join().unwrap()))
    });
    assert_eq!(
        finish(from_pinned.unwrap()).unwrap(),
        (1, [allowed.clone(), allowed.clone(), allowed])
    );
}

#[test]
fn under_taskset_threads_stay_on_the_allowed_core() {
    let core = *core_affinity::get_core_ids().unwrap().last().unwrap();
    // A process inherits the mask of the thread that starts it, which is all that taskset does.
    let confined = thread::spawn(move || {
        assert!(core_affinity::set_for_current(core));
        alone(|| {
            let pool = IoPool::builder().threads(3).pin(true).build().unwrap();
            assert_eq!(pool.cores(), [Some(core.id); 4]);
            assert_eq!(
                Pool::builder().build().unwrap().spawn(allowed_cores).unwrap().join().unwrap(),
                [core.id]
            );
        });
    });
    confined.join().unwrap();
}
