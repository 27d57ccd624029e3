use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_lite::future::poll_once;
use overspill::spawn;
use overspill::task::{TaskPool, yield_now};
use overspill::time::sleep;

use crate::common::*;

fn with_pool<F>(capacity: usize, test: impl FnOnce(TaskPool) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let runtime = runtime(2);
    let pool = TaskPool::builder().capacity(capacity).runtime(&runtime).build().unwrap();
    finish(runtime.spawn(test(pool))).unwrap().unwrap();
}

#[test]
fn no_more_than_the_capacity_are_alive() {
    with_pool(50, |pool| async move {
        let counts = Arc::new([0, 0, 0].map(AtomicUsize::new));
        for _ in 0..2_000 {
            let counts = counts.clone();
            pool.submit(async move {
                let [alive, most, done] = &*counts;
                most.fetch_max(alive.fetch_add(1, SeqCst) + 1, SeqCst);
                sleep(MS).await;
                alive.fetch_sub(1, SeqCst);
                done.fetch_add(1, SeqCst);
            })
            .await?;
        }
        pool.wait_idle().await;
        assert!((2..=50).contains(&counts[1].load(SeqCst)));
        assert_eq!(counts[2].load(SeqCst), 2_000);
        Ok(())
    });
}

#[test]
fn no_place_is_lost_to_a_panic_an_abort_or_a_cancelled_submitter() {
    with_pool(1, |pool| async move {
        assert!(
            pool.submit(async { panic!("pooled") })
                .await?
                .await
                .is_err_and(|error| error.is_panic())
        );
        let holder = pool.try_submit(pending::<()>())?;
        assert!(pool.submit_timeout(async {}, MS).await.unwrap_err().is_full());
        let mut quitter = Box::pin(pool.submit(async {}));
        assert!(poll_once(&mut quitter).await.is_none());
        assert_eq!((pool.stats().busy, pool.stats().waiting, pool.stats().free), (1, 1, 0));
        holder.abort();
        assert!(holder.await.unwrap_err().is_cancelled());
        drop(quitter);
        assert_eq!(pool.try_submit(async { 1 })?.await?, 1);
        Ok(())
    });
}

#[test]
fn growing_admits_waiters_and_shrinking_cancels_nothing() {
    with_pool(1, |pool| async move {
        let (release, released) = async_channel::bounded::<()>(1);
        let submit = |_| {
            let (pool, released) = (pool.clone(), released.clone());
            spawn(async move {
                pool.submit(async move { released.recv().await.is_err() }).await.unwrap().await
            })
        };
        let tasks = [(); 4].map(submit);
        while pool.stats().waiting < 3 {
            yield_now().await;
        }
        pool.resize(4)?;
        while pool.stats().busy < 4 {
            yield_now().await;
        }
        pool.resize(1)?;
        assert!(pool.try_submit(async {}).unwrap_err().is_full());
        drop(release);
        for task in tasks {
            assert!(task.await??);
        }
        Ok(())
    });
}

#[test]
fn a_task_that_submits_to_its_own_full_pool_is_refused() {
    with_pool(1, |pool| async move {
        let own = pool.clone();
        let task = pool.submit(async move {
            (own.submit(async { 5 }).await.unwrap_err(), own.shutdown(None).await)
        });
        let (refused, shutdown) = task.await?.await?;
        assert!(refused.is_full());
        assert_eq!(
            (refused.into_inner().await, shutdown.unwrap_err().kind()),
            (5, io::ErrorKind::Deadlock)
        );
        Ok(())
    });
}

#[test]
fn shutdown_refuses_new_futures_and_waits_for_the_rest() {
    with_pool(2, |pool| async move {
        let (release, released) = async_channel::bounded::<()>(1);
        let task = pool.submit(async move { released.recv().await }).await?;
        assert_eq!(pool.shutdown(MS).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(pool.is_closed() && pool.submit(async {}).await.unwrap_err().is_closed());
        release.send(()).await.unwrap();
        pool.shutdown(None).await?;
        assert_eq!(task.await?, Ok(()));
        Ok(())
    });
}

#[test]
fn a_runtime_that_ends_frees_the_places() {
    let runtime = runtime(1);
    let pool = TaskPool::builder().capacity(1).max_waiting(0).runtime(&runtime).build().unwrap();
    pool.try_submit(pending::<()>()).unwrap();
    assert!(finish(pool.submit(async {})).unwrap_err().is_full());
    drop(runtime);
    assert!(pool.is_closed() && pool.try_submit(async {}).unwrap_err().is_closed());
    assert_eq!(pool.stats().free, 1);
    assert!(
        TaskPool::builder().capacity(0).build().unwrap_err().to_string().contains("`capacity`")
    );
}

#[test]
fn a_wait_for_idleness_ends_though_the_pool_is_busy_again_when_it_is_next_polled() {
    let runtime = runtime(1);
    let pool = TaskPool::builder().runtime(&runtime).build().unwrap();
    let first = pool.try_submit(pending::<()>()).unwrap();
    let mut slow = Box::pin(pool.wait_idle());
    assert!(finish(poll_once(&mut slow)).is_none());
    first.abort();
    finish(pool.wait_idle());
    let _second = pool.try_submit(pending::<()>()).unwrap();
    assert!(finish(poll_once(slow)).is_some());
}
