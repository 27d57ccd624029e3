//! Tasks that hang or compute, beside healthy ones.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use overspill::runtime::{BulkheadLimits, BulkheadStats};
use overspill::task::{set_label, yield_now};
use overspill::time::{sleep, timeout};
use overspill::{Handle, JoinHandle, Runtime, block_in_place};

use crate::common::*;

fn capped(workers: usize, cap: usize) -> Runtime {
    Runtime::builder().workers(workers).max_temporary_threads(cap).build().unwrap()
}

/// The sum over the bulkheads that have this name.
fn count(runtime: &Handle, name: &str, field: fn(&BulkheadStats) -> usize) -> usize {
    runtime.bulkheads().iter().filter(|it| it.name == name).map(field).sum()
}

/// Waits until each of `tasks` tasks holds a thread or waits for one, and some do wait.
#[track_caller]
fn await_full(runtime: &Handle, name: &str, tasks: usize) {
    eventually("the bulkhead is full", || {
        count(runtime, name, |it| it.threads + it.waiting) == tasks
            && count(runtime, name, |it| it.waiting) > 0
    });
}

#[track_caller]
fn assert_healthy(runtime: &Handle) {
    finish(runtime.spawn(sleep(MS))).unwrap();
    finish(runtime.spawn(async { block_in_place(|| thread::sleep(MS)) })).unwrap();
}

#[track_caller]
fn finish_all<T>(tasks: Vec<JoinHandle<T>>) {
    tasks.into_iter().for_each(|task| _ = finish(task).unwrap());
}

#[test]
fn one_stall_marks_nothing() {
    let (runtime, gate) = (runtime(1), Gate::default());
    let stall = gate.clone();
    let task = runtime.spawn(async move {
        stall.wait();
        for _ in 0..100 {
            yield_now().await;
        }
    });
    eventually("the stall", || runtime.stats().stalls >= 1);
    gate.open();
    finish(task).unwrap();
    assert_eq!(runtime.stats().diverted_runs, 0);
}

#[test]
fn a_task_that_always_blocks_leaves_the_worker_until_it_stops() {
    let (runtime, blocks) = (runtime(1), Arc::new(AtomicBool::new(true)));
    let (still, stats) = (blocks.clone(), runtime.handle().clone());
    let task = runtime.spawn(async move {
        while still.load(SeqCst) {
            thread::sleep(if cfg!(overspill_portable) { 40 * MS } else { 2 * MS });
            yield_now().await;
        }
        let mut diverted = Vec::new();
        for _ in 0..300 {
            diverted.push(stats.stats().diverted_runs);
            yield_now().await;
        }
        diverted
    });
    eventually("its runs are diverted", || runtime.stats().diverted_runs >= 20);
    blocks.store(false, SeqCst);
    let diverted = finish(task).unwrap();
    assert_eq!(diverted[200], diverted[299], "it never came back");
}

#[test]
fn a_backlog_that_has_stopped_blocking_goes_back_to_the_workers() {
    const TASKS: usize = 2000;
    for (workers, cap, hung) in [(1, 4, 0), (2, 96, 0), (2, 96, 20)] {
        let (runtime, [outage, forever]) =
            (capped(workers, cap), [(); 2].map(|()| Gate::default()));
        let job = |gate: &Gate| {
            let gate = gate.clone();
            runtime.spawn(async move {
                gate.wait();
                // Always ready, so the queue for threads would never empty by itself.
                for _ in 0..100 {
                    yield_now().await;
                }
            })
        };
        let stuck = Vec::from_iter((0..hung).map(|_| job(&forever)));
        eventually("some hang", || forever.arrived() == hung);
        let jobs = Vec::from_iter((0..TASKS).map(|_| job(&outage)));
        await_full(&runtime, "task", TASKS + hung);
        outage.open();
        finish_all(jobs);
        let diverted = runtime.stats().diverted_runs;
        assert!(diverted < 50 * TASKS as u64, "{diverted} of {} runs", 100 * TASKS);
        forever.open();
        finish_all(stuck);
    }
}

#[test]
fn fresh_tasks_from_a_blocking_site_need_no_rescue() {
    let (runtime, gate) = (runtime(1), Gate::default());
    let block = |gate: Gate| runtime.spawn(async move { gate.wait() });
    let tasks: Vec<_> = (0..100).map(|_| block(gate.clone())).collect();
    eventually("all block at once", || gate.arrived() == 100);
    assert_eq!(runtime.stats().stalls, 3);
    gate.open();
    tasks.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn a_dead_site_takes_its_share_or_at_most_all_but_the_reserve_and_stops_no_other() {
    for (workers, awaits) in [(1, 0), (1, 1), (4, 0), (4, 10)] {
        let (runtime, database) = (capped(workers, 96), Gate::default());
        let query = |gate: Gate| async move {
            for _ in 0..awaits {
                yield_now().await;
            }
            gate.wait();
        };
        let queries = Vec::from_iter((0..5000).map(|_| runtime.spawn(query(database.clone()))));
        await_full(&runtime, "task", 5000);
        assert_healthy(&runtime);
        let most = if awaits == 0 { 24 } else { 72 } + 2 * workers;
        eventually("its share is taken", || count(&runtime, "task", |it| it.threads) >= 24);
        let threads = count(&runtime, "task", |it| it.threads);
        assert!(threads <= most, "{threads} with {workers} workers, {awaits} awaits");
        assert!(runtime.stats().rescues_refused > 0);
        database.open();
        finish_all(queries);
        eventually("all is given back", || count(&runtime, "task", |it| it.threads) == 0);
    }
}

#[test]
fn rare_hangs_among_healthy_tasks_never_use_up_the_cap() {
    for one_in in [3, 20, 1000] {
        let (runtime, database, mut tasks) = (capped(2, 16), Gate::default(), Vec::new());
        for _ in 0..40 {
            for number in 0..one_in {
                let gate = (number == 0).then(|| database.clone());
                tasks.push(runtime.spawn(async move { gate.iter().for_each(Gate::wait) }));
            }
        }
        eventually("it is full", || count(&runtime, "task", |it| it.waiting) > 0);
        assert_healthy(&runtime);
        assert!(database.arrived() < 16);
        database.open();
        finish_all(tasks);
    }
}

#[test]
fn threads_that_one_bulkhead_frees_go_to_another_that_waits() {
    let (runtime, first, second) = (capped(1, 96), Gate::default(), Gate::default());
    let block = |name, gate: Gate| runtime.spawn_in(name, async move { gate.wait() });
    let mut tasks = Vec::from_iter((0..33).map(|_| block("first", first.clone())));
    await_full(&runtime, "first", 33);
    tasks.extend((0..20).map(|_| block("second", second.clone())));
    await_full(&runtime, "second", 20);
    first.open();
    eventually("they get the threads", || second.arrived() == 20);
    second.open();
    finish_all(tasks);
}

#[test]
fn a_label_is_a_bulkhead_from_the_next_await_on() {
    let (runtime, database) = (capped(1, 64), Gate::default());
    let job = |label: &'static str, gate: Option<Gate>| {
        runtime.spawn(async move {
            set_label(label);
            yield_now().await;
            gate.iter().for_each(Gate::wait);
        })
    };
    let tasks = Vec::from_iter((0..200).map(|_| job("orders", Some(database.clone()))));
    await_full(&runtime, "orders", 200);
    finish(job("health", None)).unwrap();
    database.open();
    finish_all(tasks);
}

#[test]
fn labels_that_are_all_different_or_set_too_late_do_not_get_around_the_share() {
    for awaits in [false, true] {
        let (runtime, database) = (capped(1, 64), Gate::default());
        let job = |number: usize, gate: Gate| async move {
            set_label(if awaits { number.to_string() } else { "orders".to_owned() });
            if awaits {
                yield_now().await;
            }
            gate.wait();
        };
        let tasks = Vec::from_iter((0..500).map(|it| runtime.spawn(job(it, database.clone()))));
        let held = || runtime.bulkheads().iter().map(|it| it.threads + it.waiting).sum::<usize>();
        eventually("all hang or wait", || held() == 500);
        assert_healthy(&runtime);
        database.open();
        finish_all(tasks);
    }
}

#[test]
fn tasks_that_hold_a_blocking_pools_connections_across_awaits_all_finish() {
    for (workers, cap, awaits_first) in
        [(1, 8, false), (3, 64, false), (1, 10_000, true), (2, 10_000, true)]
    {
        let (runtime, pool) = (capped(workers, cap), BlockingPool::new(10));
        let user = |pool: BlockingPool| async move {
            if awaits_first {
                sleep(MS).await;
            }
            let _connection = pool.get();
            sleep(MS).await;
            yield_now().await;
        };
        finish_all(Vec::from_iter((0..2000).map(|_| runtime.spawn(user(pool.clone())))));
    }
}

#[test]
fn a_holder_of_a_connection_goes_on_however_many_clean_runs_it_makes() {
    for awaits in [30, 150] {
        let limits = BulkheadLimits::new().max_threads(2);
        let builder = Runtime::builder().workers(1).default_bulkhead(limits).on_stall(|_| ());
        let (runtime, pool) = (builder.build().unwrap(), BlockingPool::new(1));
        let query = |pool: BlockingPool| async move {
            let _connection = pool.get();
            for _ in 0..awaits {
                yield_now().await;
            }
        };
        finish_all(Vec::from_iter((0..50).map(|_| runtime.spawn(query(pool.clone())))));
    }
}

#[test]
fn more_tasks_than_the_cap_can_block_on_a_timer() {
    for workers in [1, 3] {
        let runtime = capped(workers, 16);
        let task = || async {
            yield_now().await;
            Handle::current().block_on(sleep(2 * MS));
        };
        finish_all(Vec::from_iter((0..300).map(|_| runtime.spawn(task()))));
        assert!(runtime.stats().rescues_refused > 0);
    }
}

#[test]
fn old_tasks_that_never_end_do_not_starve_younger_ones() {
    let builder =
        Runtime::builder().workers(1).bulkhead("loops", BulkheadLimits::new().max_threads(1));
    let (runtime, rounds) =
        (builder.build().unwrap(), Arc::new([(); 12].map(|()| AtomicUsize::new(0))));
    for number in 0..12 {
        let rounds = rounds.clone();
        runtime.spawn_in("loops", async move {
            loop {
                block_in_place(|| thread::sleep(MS));
                rounds[number].fetch_add(1, SeqCst);
                yield_now().await;
            }
        });
    }
    eventually("each goes on", || rounds.iter().all(|rounds| rounds.load(SeqCst) >= 20));
}

#[test]
fn an_abort_or_a_shutdown_drops_a_waiting_task_at_once_and_unrun() {
    let (runtime, database, held) = (capped(1, 8), Gate::default(), Arc::new(()));
    let query =
        |gate: Gate, held| runtime.spawn(async move { (gate.wait(), drop::<Arc<()>>(held)) });
    let mut tasks = Vec::from_iter((0..50).map(|_| query(database.clone(), held.clone())));
    await_full(&runtime, "task", 50);
    let hung = count(&runtime, "task", |it| it.threads);

    let mut last = tasks.pop().unwrap();
    assert!(runtime.block_on(timeout(MS, &mut last)).is_err());
    last.abort();
    assert!(finish(last).unwrap_err().is_cancelled());

    eventually("those with threads hang", || database.arrived() == hung);
    assert_eq!(runtime.shutdown(500 * MS).unwrap_err().tasks().len(), hung);
    assert_eq!((Arc::strong_count(&held), database.arrived()), (1 + hung, hung));
    database.open();
}

#[test]
fn aborted_tasks_whose_destructors_hang_too_do_not_use_up_the_cap() {
    struct Rollback(Gate);
    impl Drop for Rollback {
        fn drop(&mut self) {
            self.0.wait();
        }
    }
    let (runtime, database) = (capped(1, 32), Gate::default());
    let query = |rollback: Rollback| runtime.spawn(async move { Gate::wait(&{ rollback }.0) });
    let tasks = Vec::from_iter((0..300).map(|_| query(Rollback(database.clone()))));
    await_full(&runtime, "task", 300);
    tasks.iter().for_each(JoinHandle::abort);
    assert_healthy(&runtime);
    assert!(database.arrived() < 32);
    database.open();
    tasks.into_iter().for_each(|task| _ = finish(task));
}

#[test]
fn aborted_tasks_whose_destructors_block_briefly_are_all_dropped_beside_the_hang() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            block_in_place(|| thread::sleep(2 * MS));
        }
    }
    let (runtime, database) = (capped(1, 32), Gate::default());
    let query = |gate: Gate, slow: Slow| runtime.spawn(async move { (gate.wait(), drop(slow)) });
    let tasks = Vec::from_iter((0..100).map(|_| query(database.clone(), Slow)));
    await_full(&runtime, "task", 100);
    tasks.iter().for_each(JoinHandle::abort);
    let dropped = || tasks.iter().filter(|task| task.is_finished()).count();
    eventually("each hangs or is dropped", || dropped() + database.arrived() == 100);
    database.open();
}

#[test]
fn a_diverted_run_that_hangs_is_reported_while_it_hangs_and_under_its_own_name() {
    let (sender, reports) = mpsc::channel();
    let builder =
        Runtime::builder().workers(1).on_stall(move |stall| _ = sender.send(stall.clone()));
    let (runtime, database) = (builder.build().unwrap(), Gate::default());
    let job = |gate: Option<Gate>| {
        runtime.spawn(async move {
            set_label(if gate.is_some() { "hung" } else { "harmless" });
            gate.map_or_else(|| thread::sleep(30 * MS), |gate| gate.wait());
        })
    };
    eventually("it has a habit", || (finish(job(None)), runtime.stats().diverted_runs > 1).1);
    let (stalls, hung) = (runtime.stats().stalls, job(Some(database.clone())));
    let mut reports = std::iter::repeat_with(|| reports.recv_timeout(PATIENCE).unwrap())
        .filter(|stall| stall.task().unwrap().label() == Some("hung"));
    assert!(!reports.next().unwrap().is_over());
    assert_eq!(runtime.stats().stalls, stalls, "it held a worker up");
    database.open();
    assert!(reports.next().unwrap().is_over());
    finish(hung).unwrap();
    let culprits = runtime.culprits();
    let own = culprits.iter().filter(|it| it.task().unwrap().label() == Some("hung"));
    assert_eq!(own.map(|it| it.stalls()).sum::<u64>(), 1);
}

#[test]
fn threads_that_hang_keep_no_descriptor_open_and_nothing_awake() {
    alone(|| {
        let (runtime, database) = (runtime(1), Gate::default());
        let before = descriptors();
        // Runs of different ages must be sampled together too, or the watchdog never rests.
        let query = |gate: Gate| {
            thread::sleep(20 * MS);
            runtime.spawn(async move { gate.wait() })
        };
        let tasks = Vec::from_iter((0..100).map(|_| query(database.clone())));
        eventually("all hang", || database.arrived() == 100);
        assert_goes_quiet();
        assert_eq!(descriptors(), before);
        database.open();
        finish_all(tasks);
    });
}

#[test]
#[cfg_attr(overspill_portable, ignore = "needs thread states")]
fn tasks_that_compute_get_a_thread_per_core_even_if_more_are_idle() {
    let cores = thread::available_parallelism().unwrap().get();
    let runtime = Runtime::builder().workers(1).keep_alive(PATIENCE).build().unwrap();
    let (gate, spinning, stop) =
        (Gate::default(), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let block = |gate: Gate| runtime.spawn(async move { gate.wait() });
    let blocked = Vec::from_iter((0..8).map(|_| block(gate.clone())));
    eventually("all block", || gate.arrived() == 8);
    gate.open();
    finish_all(blocked);

    let spin = |spinning: Arc<AtomicUsize>, stop: Arc<AtomicBool>| async move {
        spinning.fetch_add(1, SeqCst);
        while !stop.load(SeqCst) {}
    };
    let start = |_| runtime.spawn_in("spin", spin(spinning.clone(), stop.clone()));
    let tasks = Vec::from_iter((0..cores + 6).map(start));
    await_full(&runtime, "spin", cores + 6);
    assert_healthy(&runtime);
    eventually("every core is used", || spinning.load(SeqCst) >= cores);
    assert_eq!(count(&runtime, "spin", |it| it.threads), cores);
    stop.store(true, SeqCst);
    finish_all(tasks);
}

#[test]
#[cfg_attr(overspill_portable, ignore = "needs thread states")]
fn a_queue_of_runs_that_each_compute_too_briefly_for_a_rescue_leaves_the_worker() {
    let runtime = runtime(1);
    for _ in 0..20 {
        runtime.spawn(async {
            loop {
                compute(8 * MS);
                yield_now().await;
            }
        });
    }
    eventually("they are diverted", || runtime.stats().diverted_runs > 20);
}

#[test]
#[cfg_attr(overspill_portable, ignore = "needs mallopt")]
fn under_a_limit_on_address_space_the_cap_is_lowered_and_nothing_aborts() {
    alone(|| {
        use rustix::process::{Resource, Rlimit, setrlimit};
        setrlimit(Resource::As, Rlimit { current: Some(512 << 20), maximum: None }).unwrap();
        let (runtime, database) = (runtime(2), Gate::default());
        let query = |gate: Gate| move || (vec![1_u8; 50_000], gate.wait()).0.len();
        let start =
            |query: Box<dyn FnOnce() -> usize + Send>| runtime.spawn(async move { query() });
        let mut tasks = Vec::from_iter((0..3000).map(|_| start(Box::new(query(database.clone())))));
        tasks.extend((0..600).map(|_| runtime.spawn_blocking(query(database.clone()))));
        await_full(&runtime, "task", 3000);
        assert_healthy(&runtime);
        assert!(runtime.stats().max_temporary_threads < 128);
        assert_eq!(std::hint::black_box(vec![1_u8; 32 << 20]).len(), 32 << 20);
        database.open();
        finish_all(tasks);
    });
}

#[test]
fn the_cap_fits_the_limits_on_processes_and_descriptors() {
    alone(|| {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        for (resource, limit) in [(Resource::Nofile, 200), (Resource::Nproc, 4000)] {
            let before = getrlimit(resource);
            setrlimit(resource, Rlimit { current: Some(limit), ..before }).unwrap();
            let cap = runtime(1).stats().max_temporary_threads as u64;
            assert!(cap <= limit.min(2000), "{cap} under {resource:?}");
            setrlimit(resource, before).unwrap();
        }
    });
}

#[test]
fn the_cap_follows_a_limit_on_descriptors_that_is_raised_later() {
    alone(|| {
        limit_descriptors(100);
        let (runtime, database) = (runtime(1), Gate::default());
        let query = |gate: Gate| runtime.spawn(async move { gate.wait() });
        limit_descriptors(4000);
        assert_eq!(runtime.stats().max_temporary_threads, 4000);
        let tasks = Vec::from_iter((0..300).map(|_| query(database.clone())));
        eventually("all have threads", || database.arrived() == 300);
        database.open();
        finish_all(tasks);
    });
}

#[test]
fn one_call_of_spawn_blocking_may_use_all_of_a_limit_that_was_set() {
    let runtime = Runtime::builder().workers(1).max_blocking_threads(8).build().unwrap();
    let disk = Gate::default();
    let write = |disk: Gate| runtime.spawn_blocking(move || disk.wait());
    let closures = Vec::from_iter((0..20).map(|_| write(disk.clone())));
    eventually("the pool is full", || disk.arrived() == 8);
    assert_eq!(runtime.stats().blocking_threads, 8);
    disk.open();
    finish_all(closures);
}

#[test]
fn a_marked_bulkhead_works_under_an_executor_of_the_tasks_own() {
    let runtime = runtime(1);
    let query = || overspill::bulkhead("orders", async { thread::sleep(20 * MS) });
    eventually("it is marked", || {
        finish(runtime.spawn(query())).unwrap();
        runtime.stats().diverted_runs > 0
    });
    finish(runtime.spawn(async move { futures_lite::future::block_on(query()) })).unwrap();
    finish(runtime.spawn(async move { Handle::current().block_on(query()) })).unwrap();
    runtime.block_on(query());
    assert_eq!(count(&runtime, "orders", |it| it.threads + it.waiting), 0);
}

#[test]
fn a_waiter_that_its_task_does_not_poll_keeps_nobody_out() {
    let limits = BulkheadLimits::new().max_threads(1);
    let runtime = Runtime::builder().workers(1).bulkhead("orders", limits).build().unwrap();
    let database = Gate::default();
    let gate = database.clone();
    let first = runtime.spawn_in("orders", async move { gate.wait() });
    eventually("it hangs", || count(&runtime, "orders", |it| it.threads) == 1);
    let task = runtime.spawn(async move {
        let mut set_aside = std::pin::pin!(overspill::bulkhead("orders", async { 1 }));
        assert_eq!(futures_lite::future::poll_once(&mut set_aside).await, None);
        database.open();
        overspill::bulkhead("orders", async { 2 }).await + set_aside.await
    });
    assert_eq!(finish(task).unwrap(), 3);
    finish(first).unwrap();
}

#[test]
fn a_task_pool_outlives_the_runtime_that_it_was_made_on() {
    let pool = runtime(1).block_on(async { overspill::task::TaskPool::builder().build().unwrap() });
    let seven = runtime(1).block_on(async { pool.submit(async { 7 }).await.ok()?.await.ok() });
    assert_eq!(seven, Some(7));
}

#[test]
fn a_bulkhead_with_no_threads_is_refused_by_name() {
    let builder = Runtime::builder().bulkhead("none", BulkheadLimits::new().max_threads(0));
    assert_eq!(builder.build().unwrap_err().to_string(), "`max_threads` must be at least 1");
}

#[test]
fn an_empty_label_is_no_label() {
    let (runtime, gate) = (capped(1, 64), Gate::default());
    let job = |gate: Gate| async move {
        set_label("first");
        set_label("");
        yield_now().await;
        gate.wait();
    };
    let tasks = vec![runtime.spawn(job(gate.clone())), runtime.spawn_in("", job(gate.clone()))];
    eventually("both hang", || runtime.bulkheads().iter().map(|it| it.threads).sum::<usize>() == 2);
    assert_eq!(count(&runtime, "", |_| 1) + count(&runtime, "first", |it| it.threads), 0);
    gate.open();
    finish_all(tasks);
}
