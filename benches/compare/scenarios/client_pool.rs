//! Taking and returning pooled connections, in this process. They have no sockets, so that the pool
//! is all that is measured.

use std::convert::Infallible;
use std::time::Instant;
use std::{io, thread};

use deadpool::managed::{self, Metrics, RecycleResult};
use overspill::Runtime;
use overspill::client::{Builder, Connector, Pool};

use super::{Scenario, scenario};
use crate::smoke;
use crate::table::Bound::AtLeast;
use crate::table::Table;

const SHARDED: &str = "overspill client";
const ONE_SHARD: &str = "overspill client, one shard";
const DEADPOOL: &str = "deadpool";
const BATCH: u32 = 1024;

struct Counters;

impl Connector for Counters {
    type Key = String;
    type Conn = u64;

    async fn connect(&self, _: &String) -> io::Result<u64> {
        Ok(0)
    }

    fn is_alive(&self, _: &mut u64) -> bool {
        true
    }
}

impl managed::Manager for Counters {
    type Type = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn recycle(&self, _: &mut u64, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

pub fn scenarios() -> Vec<Scenario> {
    let on = |threads| {
        scenario(format!("client-{threads}-threads"), 7, move |rounds| take(threads, rounds))
    };
    [2, 8].map(on).into()
}

fn take(threads: usize, rounds: u32) -> io::Result<Table> {
    let runtime = Runtime::new()?;
    let ours = |options: Builder| {
        let (pool, runtime) =
            (runtime.block_on(async { options.build(Counters) })?, runtime.handle().clone());
        let batch = move || {
            runtime.block_on(async {
                for _ in 0..BATCH {
                    let mut conn = pool.get("127.0.0.1:9999").await.unwrap();
                    *conn += 1;
                    conn.release();
                }
            })
        };
        io::Result::Ok(Box::new(batch) as Box<dyn Fn() + Sync>)
    };
    let theirs = managed::Pool::<Counters>::builder(Counters).max_size(1024).build().unwrap();
    let theirs = move || {
        futures_lite::future::block_on(async {
            for _ in 0..BATCH {
                *theirs.get().await.unwrap() += 1;
            }
        })
    };
    let mut contestants = [
        (SHARDED, ours(Pool::builder())?),
        (ONE_SHARD, ours(Pool::builder().shards(1))?),
        (DEADPOOL, Box::new(theirs)),
    ];
    let title = format!("{threads} threads take and return connections to one destination");
    let mut table = Table::new(title, &["million loans/s"], ONE_SHARD);
    table.measure(&mut contestants, rounds, |batch, _| {
        let start = Instant::now();
        let work = || {
            (0..)
                .take_while(|_| start.elapsed().as_secs_f64() < smoke::seconds(0.2))
                .map(|_| batch())
                .count()
        };
        let batches: usize = thread::scope(|scope| {
            let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            workers.into_iter().map(|worker| worker.join().unwrap()).sum()
        });
        Ok(vec![batches as f64 * f64::from(BATCH) / start.elapsed().as_secs_f64() / 1e6])
    })?;
    table.target(&[SHARDED], 0, AtLeast(3.0), &[ONE_SHARD]);
    table.target(&[SHARDED], 0, AtLeast(1.0), &[DEADPOOL]);
    Ok(table)
}
