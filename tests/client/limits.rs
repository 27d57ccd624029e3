//! Reuse, and the limits on open and idle connections.

use std::sync::atomic::Ordering::SeqCst;

use overspill::client::Pool;

use crate::common::*;
use crate::support::*;

#[test]
fn other_shards_are_searched_before_a_dial_and_destinations_stay_apart() {
    with_pool(Pool::builder().shards(16), Fake::default(), async |pool| {
        for turn in 0..40 {
            let lease = pool.get(&1).await?;
            assert_eq!((lease.number, lease.is_reused()), (1, turn > 0));
            release_elsewhere(lease);
        }
        assert_eq!(pool.get(&2).await?.number, 2);
        let stats = pool.stats();
        assert_eq!((stats.dials, stats.reused, stats.idle, stats.open), (2, 39, 1, 1));
        Ok(())
    });
}

#[test]
fn past_a_destinations_idle_limit_the_oldest_go() {
    with_pool(Pool::builder().max_idle_per_destination(3), Fake::default(), async |pool| {
        get_many(&pool, 1, 10).await?.into_iter().for_each(release_elsewhere);
        assert_eq!((pool.stats().idle, pool.stats().evicted), (3, 7));
        let mut kept: Vec<_> =
            get_many(&pool, 1, 3).await?.iter().map(|line| line.number).collect();
        kept.sort();
        assert_eq!(kept, [8, 9, 10]);
        Ok(())
    });
}

#[test]
fn past_the_pools_idle_limit_the_least_recently_used_goes() {
    with_pool(Pool::builder().max_idle(3), Fake::default(), async |pool| {
        for key in [1, 2, 3, 1, 4] {
            release_elsewhere(pool.get(&key).await?);
        }
        for (key, kept) in [(1, true), (2, false), (3, true), (4, true)] {
            assert_eq!(pool.get(&key).await?.is_reused(), kept, "{key}");
        }
        Ok(())
    });
}

#[test]
fn a_pool_that_keeps_nothing_idle_still_works() {
    for options in [Pool::builder().max_idle(0), Pool::builder().max_idle_per_destination(0)] {
        with_pool(options, Fake::default(), async |pool| {
            pool.get(&1).await?.release();
            assert_eq!((pool.stats().open, pool.get(&1).await?.number), (0, 2));
            Ok(())
        });
    }
}

#[test]
fn idle_connections_expire_again_and_again_and_leave_no_task() {
    with_pool(Pool::builder().idle_timeout(40 * MS), Fake::default(), async |pool| {
        for round in 1..=3 {
            pool.get(&1).await?.release();
            eventually("it expires", || pool.stats().open == 0);
            eventually("the reaper ends", || overspill::Handle::current().stats().tasks == 0);
            assert_eq!(pool.stats().evicted, round);
        }
        Ok(())
    });
}

#[test]
fn dropping_the_pool_closes_what_is_idle_and_what_comes_back() {
    let fake = Fake::default();
    let counts = fake.counts.clone();
    with_pool(Pool::builder(), fake, async |pool| {
        let mut leases = get_many(&pool, 1, 2).await?;
        leases.remove(0).release();
        drop(pool);
        assert_eq!(counts.open.load(SeqCst), 1);
        leases.remove(0).release();
        assert_eq!(counts.open.load(SeqCst), 0);
        Ok(())
    });
}

#[test]
fn every_limit_holds_while_callers_race_fail_and_give_up() {
    for (cap, destinations) in [(1, 1), (5, 4)] {
        let fake = Fake { fail_every: Some(3), ..Fake::default() };
        let counts = fake.counts.clone();
        let options = Pool::builder().max_open_per_destination(cap).max_idle(6);
        with_pool(options.max_idle_per_destination(2), fake, async |pool| {
            let caller = |seed| {
                let (pool, mut rng) = (pool.clone(), fastrand::Rng::with_seed(seed));
                overspill::spawn(async move {
                    for _ in 0..100 {
                        let (key, patience) = (
                            rng.u32(..destinations),
                            [std::time::Duration::ZERO, MS, PATIENCE][rng.usize(..3)],
                        );
                        let got = overspill::time::timeout(patience, pool.get(&key)).await;
                        assert!(got.is_ok() || patience < PATIENCE);
                        let Ok(Ok(mut lease)) = got else { continue };
                        assert!(lease.alive);
                        overspill::task::yield_now().await;
                        lease.alive = rng.u8(..8) > 0;
                        if rng.u8(..8) > 0 {
                            lease.release();
                        }
                    }
                })
            };
            for caller in Vec::from_iter((0..100).map(caller)) {
                caller.await?;
            }
            eventually("the dials end", || pool.stats().open == pool.stats().idle);
            let stats = pool.stats();
            assert!(
                stats.idle <= 6.min(2 * destinations as usize) && stats.waiting == 0,
                "{stats:?}"
            );
            assert!(stats.reused > 0 && stats.dead > 0 && stats.failed_dials > 0, "{stats:?}");
            assert!(counts.most_open.load(SeqCst) <= cap * destinations as usize);
            drop(pool);
            assert_eq!(counts.open.load(SeqCst), 0);
            Ok(())
        });
    }
}

#[test]
fn destinations_that_are_no_longer_used_keep_no_memory() {
    alone(|| {
        // Each shard that a new thread comes to use grows a table, so there are few.
        with_pool(Pool::builder().max_idle(64).shards(2), Fake::default(), async |pool| {
            // In a task, or each of its dials would wait for two threads to get a CPU.
            let visit_all = async move {
                let mut before = 0;
                for key in 0..20_000 {
                    before = if key == 1_000 { heap_bytes() } else { before };
                    pool.get(&key).await?.release();
                    drop(pool.get(&(key - key % 2)).await?);
                }
                assert!(heap_bytes() < before + 64 * 1024, "{before} to {}", heap_bytes());
                Ok(())
            };
            overspill::spawn(visit_all).await?
        });
    });
}
