use std::future::pending;
use std::time::{Duration, Instant};

use futures_lite::future::poll_once;
use overspill::spawn;
use overspill::time::{interval, sleep, sleep_until, timeout, timeout_at};

use crate::common::*;

#[test]
fn no_sleep_ends_early() {
    let (runtime, mut rng) = (runtime(2), fastrand::Rng::with_seed(4));
    let start = |duration| {
        runtime.spawn(async move {
            let start = Instant::now();
            sleep(duration).await;
            start.elapsed() >= duration
        })
    };
    let random = (0..2_000).map(|_| Duration::from_micros(rng.u64(..20_000)));
    let tasks: Vec<_> =
        random.chain([Duration::ZERO, Duration::from_nanos(1)]).map(start).collect();
    assert!(tasks.into_iter().all(|task| finish(task).unwrap()));
}

#[test]
fn timeouts_of_zero_a_moment_and_for_ever_work() {
    let runtime = runtime(1);
    let task = runtime.spawn(async {
        assert_eq!(timeout(Duration::ZERO, async { 1 }).await, Ok(1));
        assert!(timeout(Duration::ZERO, pending::<()>()).await.is_err());
        assert!(timeout(MS / 10, sleep(Duration::MAX)).await.is_err());
        assert!(timeout(Duration::MAX, sleep(MS)).await.is_ok());
        let elapsed = timeout_at(Instant::now() - MS, pending::<()>()).await.unwrap_err();
        std::io::Error::from(elapsed).kind()
    });
    assert_eq!(finish(task).unwrap(), std::io::ErrorKind::TimedOut);
}

#[test]
fn a_future_that_spends_every_budget_still_times_out() {
    let busy = async {
        loop {
            sleep(Duration::ZERO).await;
        }
    };
    let runtime = runtime(1);
    assert!(finish(runtime.spawn(timeout(5 * MS, busy))).unwrap().is_err());
}

#[test]
fn a_sleep_can_be_reset_and_moved_to_another_task() {
    let runtime = runtime(2);
    let task = runtime.spawn(async {
        let mut sleep = sleep(Duration::MAX);
        assert!(poll_once(&mut sleep).await.is_none());
        let deadline = Instant::now() + 20 * MS;
        sleep.reset(deadline);
        poll_once(&mut sleep).await;
        spawn(sleep).await.unwrap();
        Instant::now() >= deadline
    });
    assert!(finish(task).unwrap());
}

#[test]
fn an_interval_keeps_its_schedule_and_skips_what_it_missed() {
    let period = 5 * MS;
    let runtime = runtime(1);
    let task = runtime.spawn(async move {
        let mut ticks = interval(period);
        let first = ticks.tick().await;
        sleep_until(first + 10 * period).await;
        [first, ticks.tick().await, ticks.tick().await]
    });
    let [first, late, next] = finish(task).unwrap();
    assert!([late, next].iter().all(|&tick| (tick - first).as_nanos() % period.as_nanos() == 0));
    assert!(next > first + 10 * period);
}

#[test]
fn cancelled_timers_keep_no_memory_and_a_distant_one_causes_no_wake_ups() {
    alone(|| {
        let runtime = runtime(1);
        runtime.spawn(sleep(Duration::MAX));
        let before = heap_bytes();
        let task = runtime.spawn(async {
            let mut sleeps: Vec<_> =
                (0..200_000).map(|n| sleep(PATIENCE + MS * (n % 5_000))).collect();
            for sleep in &mut sleeps {
                assert!(poll_once(sleep).await.is_none());
            }
        });
        finish(task).unwrap();
        assert!(heap_bytes() < before + (256 << 10), "{} bytes kept", heap_bytes() - before);
        assert_goes_quiet();
    });
}

#[test]
fn a_loop_of_zero_timeouts_yields_and_is_not_fooled_by_the_budget() {
    let runtime = overspill::Runtime::builder().workers(1).spill_over(false).build().unwrap();
    let task = runtime.spawn(async {
        let mut other = spawn(async {});
        while timeout(Duration::ZERO, &mut other).await.is_err() {}
        for _ in 0..200 {
            timeout(Duration::ZERO, sleep(Duration::ZERO)).await?;
        }
        std::io::Result::Ok(())
    });
    finish(task).unwrap().unwrap();
}
