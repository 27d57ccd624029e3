//! A pool that outlives the runtime that it was built on, as one in a static does.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::atomic::Ordering::SeqCst;

use futures_lite::AsyncReadExt;
use futures_lite::future::poll_once;
use overspill::client::{Pool, Tcp};

use crate::common::*;
use crate::support::*;

#[test]
fn a_pool_works_on_each_runtime_in_turn_and_keeps_no_socket_of_the_last() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap().to_string();
    let mut pool = None;
    for _ in 0..3 {
        let mut server = runtime(1).block_on(async {
            let pool = pool.get_or_insert_with(|| Pool::builder().build(Tcp::new()).unwrap());
            let mut conn = pool.get(&addr).await.unwrap();
            let (mut server, _) = listener.accept().unwrap();
            server.write_all(b"x").unwrap();
            conn.read_exact(&mut [0]).await.unwrap();
            conn.release();
            server
        });
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(server.read(&mut [0]).unwrap(), 0, "the idle connection was closed");
    }
}

#[test]
fn a_connection_that_outlives_its_runtime_is_not_lent_again() {
    let (first, second) = (runtime(1), runtime(1));
    let pool = Pool::builder().runtime(&first).build(Fake::default()).unwrap();
    let old = first.block_on(pool.get(&1)).unwrap();
    drop(first);
    second.block_on(async {
        old.release();
        assert_eq!(pool.get(&1).await.unwrap().number, 2);
    });
}

#[test]
fn idle_connections_expire_on_the_second_runtime_too() {
    let first = runtime(1);
    let options = Pool::builder().runtime(&first).idle_timeout(200 * MS);
    let pool = options.build(Fake::default()).unwrap();
    first.block_on(pool.get(&1)).unwrap().release();
    drop(first);
    let second = runtime(1);
    second.block_on(async { pool.get(&2).await.unwrap().release() });
    eventually("it expires", || pool.stats().open == 0);
}

#[test]
fn a_dial_that_ends_with_its_runtime_is_made_again_on_the_callers() {
    let (first, second) = (runtime(1), runtime(1));
    let (permit, permits) = async_channel::unbounded();
    let slow = Fake { permits: Some(permits), ..Fake::default() };
    let counts = slow.counts.clone();
    let pool = Pool::builder().runtime(&first).build(slow).unwrap();
    let mut waiter = Box::pin(pool.get(&1));
    assert!(second.block_on(poll_once(&mut waiter)).is_none());
    eventually("the dial begins", || counts.dials.load(SeqCst) == 1);
    drop(first);
    permit.try_send(()).unwrap();
    assert_eq!(second.block_on(waiter).unwrap().number, 2);
}

#[test]
fn a_pool_with_no_runtime_left_says_so() {
    let pool = Pool::builder().runtime(&runtime(1)).build(Fake::default()).unwrap();
    let error = finish(pool.get(&1)).unwrap_err();
    assert!(error.to_string().contains("shut down"), "{error}");
}
