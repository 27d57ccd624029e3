use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use futures_lite::future::poll_once;
use overspill::pool::{self, Builder, Pool};

use crate::common::*;

pub fn unqueued(capacity: usize) -> Builder {
    Pool::builder().capacity(capacity).queue_len(0)
}

pub fn held_by(gate: &Gate) -> impl FnOnce() + Send + use<> {
    let gate = gate.clone();
    move || gate.wait()
}

#[test]
fn a_full_pool_gives_work_back_and_the_counts_say_why() {
    let (pool, gate) = (Pool::builder().capacity(2).queue_len(3).build().unwrap(), Gate::default());
    (0..5).for_each(|_| pool.try_submit(held_by(&gate)).unwrap());
    eventually("two run", || gate.arrived() == 2);

    let refused = pool.try_spawn(|| 7).unwrap_err();
    assert!(refused.is_full());
    assert_eq!(refused.into_inner()(), 7);
    let start = Instant::now();
    assert!(pool.submit_timeout(|| (), 20 * MS).unwrap_err().is_full());
    assert!(start.elapsed() >= 20 * MS);

    thread::scope(|scope| {
        let waiter = scope.spawn(|| pool.spawn(|| 8).unwrap().join().unwrap());
        eventually("it waits", || pool.stats().waiting == 1);
        let stats = pool.stats();
        assert_eq!(
            (stats.capacity, stats.busy, stats.queued, stats.idle, stats.free),
            (2, 2, 3, 0, 0)
        );
        gate.open();
        assert_eq!(waiter.join().unwrap(), 8);
    });
    pool.wait_idle();
    let stats = pool.stats();
    assert_eq!((stats.busy, stats.queued, stats.waiting, stats.free), (0, 0, 0, 2));
}

#[test]
fn waiting_submitters_are_limited() {
    for most in [0, 1] {
        let (pool, gate) = (unqueued(1).max_waiting(most).build().unwrap(), Gate::default());
        pool.submit(held_by(&gate)).unwrap();
        thread::scope(|scope| {
            (0..most).for_each(|_| drop(scope.spawn(|| pool.submit(|| ()).unwrap())));
            eventually("they wait", || pool.stats().waiting == most);
            assert!(pool.submit(|| ()).unwrap_err().is_full());
            gate.open();
        });
    }
}

#[test]
fn sixty_four_submitters_race_for_four_places() {
    let (running, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let runs: Arc<Vec<_>> = Arc::new((0..64 * 100).map(|_| AtomicUsize::new(0)).collect());
    let (peak, counts) = (most.clone(), runs.clone());
    let count = move |task: usize| {
        peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::yield_now();
        counts[task].fetch_add(1, SeqCst);
        running.fetch_sub(1, SeqCst);
    };
    let pool = unqueued(4).build_func(count).unwrap();
    let submit = |mut task| match task % 3 {
        0 => pool.invoke(task).unwrap(),
        1 => finish(pool.invoke_async(task)).unwrap(),
        _ => {
            while let Err(refused) = pool.invoke_timeout(task, MS / 10) {
                task = refused.into_inner();
            }
        }
    };
    thread::scope(|scope| {
        (0..64).for_each(|n| drop(scope.spawn(move || (n * 100..n * 100 + 100).for_each(submit))))
    });
    pool.shutdown(PATIENCE).unwrap();
    assert!(most.load(SeqCst) <= 4 && runs.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn tasks_that_submit_to_their_own_full_pool_are_refused_rather_than_hang() {
    let (pool, gate) = (unqueued(2).build().unwrap(), Gate::default());
    let (both_in, both_done) = (gate.clone(), Arc::new(std::sync::Barrier::new(2)));
    let parent = |_| {
        let (own, start, end) = (pool.clone(), both_in.clone(), both_done.clone());
        pool.spawn(move || {
            start.wait();
            let refused = own.submit(|| ()).is_err_and(|refused| refused.is_full());
            end.wait();
            refused
        })
    };
    let parents = [(); 2].map(parent);
    gate.open();
    assert!(parents.into_iter().all(|parent| finish(parent.unwrap()).unwrap()));

    let own = pool.clone();
    let error = finish(pool.spawn(move || own.wait_idle()).unwrap()).unwrap_err();
    assert!(error.to_string().contains("own task cannot wait"));
    let own = pool.clone();
    let error = finish(pool.spawn(move || own.shutdown(None)).unwrap()).unwrap().unwrap_err();
    assert!(error.kind() == std::io::ErrorKind::Deadlock && pool.is_closed());
}

#[test]
fn spilling_uses_temporary_threads_then_the_queue_and_then_refuses() {
    let builder = Pool::builder().capacity(2).max_temporary_threads(3).queue_len(1);
    let (pool, gate) = (builder.build().unwrap(), Gate::default());
    (0..6).for_each(|_| pool.submit_or_spill(held_by(&gate)).unwrap());
    assert!(pool.submit_or_spill(|| ()).unwrap_err().is_full());
    eventually("five run at once", || gate.arrived() == 5);
    assert_eq!((pool.stats().busy, pool.stats().queued), (5, 1));
    gate.open();
    pool.shutdown(None).unwrap();
    assert_eq!(gate.arrived(), 6);
    assert!(pool.submit_or_spill(|| ()).unwrap_err().is_closed());
}

#[test]
fn a_cancelled_submitter_loses_no_place() {
    let (pool, gate) = (unqueued(1).build().unwrap(), Gate::default());
    pool.submit(held_by(&gate)).unwrap();
    let mut first = Box::pin(pool.submit_async(|| unreachable!()));
    assert!(finish(poll_once(&mut first)).is_none());
    thread::scope(|scope| {
        let second = scope.spawn(|| finish(pool.spawn_async(|| 2)).unwrap());
        eventually("both wait", || pool.stats().waiting == 2);
        gate.open();
        eventually("the place is free", || pool.stats().free == 1);
        drop(first);
        assert_eq!(finish(second.join().unwrap()).unwrap(), 2);
    });
}

#[test]
fn panics_are_reported_while_submitters_wait_and_capacity_is_intact() {
    let (sender, reports) = mpsc::channel();
    let report = move |payload: Box<dyn std::any::Any + Send>| {
        sender.send(*payload.downcast::<usize>().unwrap()).unwrap();
        std::panic::resume_unwind(Box::new("the handler panics too"));
    };
    let pool = unqueued(2).on_panic(report).build().unwrap();
    let submit = |n: usize| pool.submit(move || std::panic::resume_unwind(Box::new(n))).unwrap();
    thread::scope(|scope| (0..20).for_each(|n| drop(scope.spawn(move || submit(n)))));
    assert!(
        pool.spawn(|| panic!("to the handle")).unwrap().join().is_err_and(|error| error.is_panic())
    );
    pool.wait_idle();
    let mut reported: Vec<usize> = reports.try_iter().collect();
    reported.sort();
    assert_eq!((reported, pool.stats().panics), ((0..20).collect(), 20));

    let gate = Gate::default();
    (0..2).for_each(|_| pool.try_submit(held_by(&gate)).unwrap());
    eventually("two run at once", || gate.arrived() == 2);
    gate.open();
}

#[test]
fn the_default_pool_needs_no_setup() {
    let (sender, ran) = mpsc::channel();
    pool::submit(move || sender.send(1).unwrap()).unwrap();
    assert_eq!(ran.recv_timeout(PATIENCE), Ok(1));
}

#[test]
fn a_func_pool_allocates_nothing_per_call() {
    alone(|| {
        let pool = Pool::builder()
            .capacity(2)
            .prestart(2)
            .queue_len(1000)
            .build_func(|_: u64| ())
            .unwrap();
        let burst = || {
            (0..1000).for_each(|n| pool.invoke(n).unwrap());
            while pool.stats().free < 2 {
                thread::yield_now();
            }
        };
        let before = allocations();
        (0..100).for_each(|_| burst());
        // The queue's two ends each double up to their size, once.
        assert!(allocations() - before < 50, "{} allocations", allocations() - before);
    });
}

#[test]
fn invalid_options_are_named() {
    let message = |builder: Builder| builder.build().unwrap_err().to_string();
    assert!(message(Pool::builder().capacity(0)).contains("`capacity`"));
    assert!(message(Pool::builder().capacity(1).prestart(2)).contains("`prestart`"));
    assert!(message(Pool::builder().thread_name("a\0b")).contains("`thread_name`"));
    let huge = Pool::builder().capacity(usize::MAX).queue_len(usize::MAX).build().unwrap();
    assert_eq!(huge.spawn(|| 1).unwrap().join().unwrap(), 1);
    assert!(huge.resize(0).unwrap_err().to_string().contains("`capacity`"));
}

#[test]
fn a_task_never_gets_a_handle_to_work_that_is_queued_behind_it() {
    for capacity in [1, 2] {
        let pool = Pool::builder().capacity(capacity).build().unwrap();
        let own = pool.clone();
        let parent = pool.spawn(move || own.spawn(|| 1).ok().map(|child| child.join().unwrap()));
        assert_eq!(finish(parent.unwrap()).unwrap(), (capacity == 2).then_some(1));
    }
}
