//! A connector with no sockets, which counts what is open and can be made slow or faulty.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use overspill::client::{Builder, Connector, Lease, Pool};

use crate::common::*;

#[derive(Default)]
pub struct Fake {
    pub counts: Arc<Counts>,
    /// Each dial waits for a message here.
    pub permits: Option<async_channel::Receiver<()>>,
    /// Every dial whose number is a multiple of this fails; by a panic, if it is even.
    pub fail_every: Option<usize>,
}

#[derive(Default)]
pub struct Counts {
    pub dials: AtomicUsize,
    pub open: AtomicUsize,
    pub most_open: AtomicUsize,
}

pub struct Line {
    /// Counts from 1.
    pub number: usize,
    pub alive: bool,
    counts: Arc<Counts>,
}

impl Connector for Fake {
    type Key = u32;
    type Conn = Line;

    async fn connect(&self, _: &u32) -> io::Result<Line> {
        let counts = self.counts.clone();
        counts.most_open.fetch_max(counts.open.fetch_add(1, SeqCst) + 1, SeqCst);
        let line = Line { number: counts.dials.fetch_add(1, SeqCst) + 1, alive: true, counts };
        if let Some(permits) = &self.permits {
            permits.recv().await.map_err(io::Error::other)?;
        }
        match self.fail_every.filter(|&every| line.number.is_multiple_of(every)) {
            None => Ok(line),
            Some(_) if line.number.is_multiple_of(2) => std::panic::resume_unwind(Box::new(())),
            Some(_) => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }

    fn is_alive(&self, line: &mut Line) -> bool {
        line.alive
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.counts.open.fetch_sub(1, SeqCst);
    }
}

/// Runs `test` on a pool, inside a runtime.
#[track_caller]
pub fn with_pool<C: Connector>(
    options: Builder,
    connector: C,
    test: impl AsyncFnOnce(Pool<C>) -> io::Result<()>,
) {
    let test = async { test(options.build(connector)?).await };
    runtime(2).block_on(overspill::time::timeout(PATIENCE, test)).unwrap().unwrap();
}

/// Returns a connection from a new thread, and so most likely to another shard.
pub fn release_elsewhere<C: Connector>(lease: Lease<C>) {
    std::thread::spawn(|| lease.release()).join().unwrap();
}

pub async fn get_many(pool: &Pool<Fake>, key: u32, count: usize) -> io::Result<Vec<Lease<Fake>>> {
    let mut leases = Vec::new();
    for _ in 0..count {
        leases.push(pool.get(&key).await?);
    }
    Ok(leases)
}
