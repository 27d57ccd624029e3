//! loom's check of the credits: a return that skips the ledger never leaves a caller waiting.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use loom::thread;

use super::ledger::{Entered, Ledger, Limits};
use super::shards::Shards;
use crate::sync::{Mutex, model};

struct Books {
    shards: Shards<u8, char>,
    ledger: Mutex<Ledger<u8, char>>,
}

impl Books {
    /// With `conns` lent, each having left its credits in the shard of its index.
    fn lend(conns: &[char], idle_each: usize) -> Arc<Self> {
        let limits = Limits { open_each: conns.len(), idle_each, idle: 8, waiting_each: 8 };
        let (shards, mut ledger) = (Shards::new(2), Ledger::new(limits));
        for (home, &conn) in conns.iter().enumerate() {
            let Entered::Waiting(ticket) = ledger.enter(&shards, &0, None, Waker::noop().clone())
            else {
                unreachable!("nothing is idle")
            };
            ledger.collect(&shards, &0, ticket, None);
            ledger.dialled(&0);
            ledger.put(&shards, home, &0, conn, Instant::now());
            assert_eq!(shards.take(home, &0), Some(conn));
        }
        Arc::new(Self { shards, ledger: Mutex::new(ledger) })
    }

    fn release(self: &Arc<Self>, home: usize, conn: char) -> thread::JoinHandle<()> {
        let books = self.clone();
        thread::spawn(move || {
            let rested = books.shards.lock(home).put(&0, conn, Instant::now());
            if let Err(conn) = rested {
                books.ledger.lock().put(&books.shards, home, &0, conn, Instant::now());
            }
        })
    }
}

#[test]
fn a_caller_finds_a_returned_connection_or_is_handed_it() {
    model(|| {
        let books = Books::lend(&['a'], 1);
        let returning = books.release(0, 'a');
        let entered = books.ledger.lock().enter(&books.shards, &0, None, Waker::noop().clone());
        returning.join().unwrap();
        if let Entered::Waiting(ticket) = entered {
            let served = books.ledger.lock().collect(&books.shards, &0, ticket, None);
            assert!(matches!(served, Some(Ok('a'))));
        }
    });
}

#[test]
fn racing_returns_keep_to_the_idle_limit() {
    model(|| {
        let books = Books::lend(&['a', 'b'], 1);
        [books.release(0, 'a'), books.release(1, 'b')]
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        let stats = books.ledger.lock().stats(&books.shards);
        assert_eq!((stats.idle, stats.evicted), (1, 1));
    });
}
