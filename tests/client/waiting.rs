//! Callers that find nothing idle.

use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::sync::atomic::Ordering::SeqCst;

use futures_lite::future::poll_once;
use overspill::client::Pool;

use crate::common::*;
use crate::support::*;

#[test]
fn waiters_are_served_in_order_past_cancelled_ones_and_dead_connections() {
    with_pool(Pool::builder().max_open_per_destination(1), Fake::default(), async |pool| {
        let mut lease = pool.get(&1).await?;
        let mut line = Vec::from_iter((0..12).map(|_| Box::pin(pool.get(&1))));
        for waiter in &mut line {
            assert!(poll_once(waiter).await.is_none());
        }
        while !line.is_empty() {
            lease.alive = !line.len().is_multiple_of(4);
            lease.release();
            // The first in line has been handed it, and gives up.
            drop(line.remove(0));
            assert!(poll_once(pool.get(&1)).await.is_none(), "a newcomer jumped the line");
            lease = line.remove(0).await?;
            assert!(lease.alive);
        }
        Ok(())
    });
}

#[test]
fn a_returned_connection_overtakes_a_dial_whose_own_is_then_kept() {
    let (permit, permits) = async_channel::unbounded();
    with_pool(Pool::builder(), Fake { permits: Some(permits), ..Fake::default() }, async |pool| {
        permit.send(()).await.unwrap();
        let (first, mut second) = (pool.get(&1).await?, Box::pin(pool.get(&1)));
        assert!(poll_once(&mut second).await.is_none());
        release_elsewhere(first);
        let second = second.await?;
        permit.send(()).await.unwrap();
        eventually("the dial ends", || pool.stats().idle == 1);
        assert_eq!((second.number, pool.get(&1).await?.number), (1, 2));
        Ok(())
    });
}

#[test]
fn callers_that_give_up_on_a_slow_dial_do_not_pile_up_dials() {
    let (permit, permits) = async_channel::unbounded();
    let fake = Fake { permits: Some(permits), ..Fake::default() };
    let counts = fake.counts.clone();
    with_pool(Pool::builder().connect_timeout(PATIENCE), fake, async |pool| {
        for _ in 0..1_000 {
            overspill::task::yield_now().await;
            assert!(poll_once(pool.get(&1)).await.is_none());
        }
        permit.send(()).await.unwrap();
        assert_eq!((pool.get(&1).await?.number, counts.dials.load(SeqCst)), (1, 1));
        Ok(())
    });
}

#[test]
fn each_wait_has_its_limit() {
    let (_permit, permits) = async_channel::unbounded();
    let silent = Fake { permits: Some(permits), ..Fake::default() };
    with_pool(Pool::builder().connect_timeout(10 * MS), silent, async |pool| {
        let error = pool.get(&1).await.unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (TimedOut, "cannot connect within 10ms"));
        assert_eq!(pool.stats().open, 0);
        Ok(())
    });
    let options = Pool::builder().max_open_per_destination(1).max_waiting(1).wait_timeout(500 * MS);
    with_pool(options, Fake::default(), async |pool| {
        let (_held, mut waiter) = (pool.get(&1).await?, Box::pin(pool.get(&1)));
        assert!(poll_once(&mut waiter).await.is_none());
        assert_eq!(pool.get(&1).await.unwrap_err().kind(), WouldBlock);
        assert_eq!(waiter.await.unwrap_err().kind(), TimedOut);
        assert_eq!((pool.stats().waiting, pool.stats().timeouts), (0, 1));
        Ok(())
    });
}
