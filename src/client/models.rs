//! loom's check of the credits: a return that skips the pool's state never leaves a caller waiting.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use loom::thread;

use super::shards::Shards;
use super::state::{Entered, Limits, State};
use crate::sync::{Mutex, model};

struct Fixture {
    shards: Shards<u8, char>,
    state: Mutex<State<u8, char>>,
}

impl Fixture {
    /// With `conns` lent, each having left its credits in the shard of its index.
    fn lend(conns: &[char], idle_each: usize) -> Arc<Self> {
        let limits = Limits { open_each: conns.len(), idle_each, idle: 8, waiting_each: 8 };
        let (shards, mut state) = (Shards::new(2), State::new(limits));
        for (home, &conn) in conns.iter().enumerate() {
            let Entered::Waiting(ticket) = state.enter(&shards, &0, None, Waker::noop().clone())
            else {
                unreachable!("nothing is idle")
            };
            state.collect(&shards, &0, ticket, None);
            state.dialled(&0);
            state.put(&shards, home, &0, conn, Instant::now());
            assert_eq!(shards.take(home, &0), Some(conn));
        }
        Arc::new(Self { shards, state: Mutex::new(state) })
    }

    fn release(self: &Arc<Self>, home: usize, conn: char) -> thread::JoinHandle<()> {
        let pool = self.clone();
        thread::spawn(move || {
            let stored = pool.shards.lock(home).put(&0, conn, Instant::now());
            if let Err(conn) = stored {
                pool.state.lock().put(&pool.shards, home, &0, conn, Instant::now());
            }
        })
    }
}

#[test]
fn a_caller_finds_a_returned_connection_or_is_handed_it() {
    model(|| {
        let pool = Fixture::lend(&['a'], 1);
        let returning = pool.release(0, 'a');
        let entered = pool.state.lock().enter(&pool.shards, &0, None, Waker::noop().clone());
        returning.join().unwrap();
        if let Entered::Waiting(ticket) = entered {
            let served = pool.state.lock().collect(&pool.shards, &0, ticket, None);
            assert!(matches!(served, Some(Ok('a'))));
        }
    });
}

#[test]
fn racing_returns_keep_to_the_idle_limit() {
    model(|| {
        let pool = Fixture::lend(&['a', 'b'], 1);
        [pool.release(0, 'a'), pool.release(1, 'b')]
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        let stats = pool.state.lock().stats(&pool.shards);
        assert_eq!((stats.idle, stats.evicted), (1, 1));
    });
}
