//! Tasks and jobs that are cancelled, panic, or have their pool resized under them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use futures_lite::{AsyncReadExt, AsyncWriteExt, future};
use overspill::client::{self, Tcp};
use overspill::pool::Pool;
use overspill::task::TaskPool;
use overspill::time::{sleep, timeout};

use crate::common::*;
use crate::{Round, clients};

/// Each accepted job runs exactly once.
pub fn jobs(round: &Round, pool: &Pool, mut rng: Rng) {
    let (ran, mut accepted) = (Arc::new(AtomicU64::new(0)), 0);
    while !round.stopping.load(SeqCst) {
        let (ran, panics) = (ran.clone(), rng.u8(..20) == 0);
        let job = move || {
            ran.fetch_add(1, SeqCst);
            if panics {
                std::panic::resume_unwind(Box::new(()));
            }
        };
        accepted += u64::from(match rng.u8(..5) {
            0 => pool.try_spawn(job).is_ok(),
            1 => future::block_on(future::poll_once(pool.spawn_async(job)))
                .is_some_and(|it| it.is_ok()),
            _ => pool.spawn(job).map(|job| assert_eq!(job.join().is_err(), panics)).is_ok(),
        });
        if rng.u8(..20) == 0 {
            pool.resize(rng.usize(1..6)).unwrap();
            std::thread::sleep(MS);
        }
    }
    eventually("every job has run", || ran.load(SeqCst) >= accepted);
    assert_eq!(ran.load(SeqCst), accepted);
}

/// Exchanges on pooled connections, cut short at any point. None may get another's answer.
pub async fn tasks(round: Arc<Round>, server: String, mut rng: Rng) {
    let options =
        client::Pool::builder().max_open_per_destination(rng.usize(1..6)).max_idle(rng.usize(..4));
    let connections =
        options.idle_timeout(10 * MS).wait_timeout(PATIENCE).build(Tcp::new()).unwrap();
    let (tasks, wrong) =
        (TaskPool::builder().capacity(8).build().unwrap(), Arc::new(AtomicU64::new(0)));
    while !round.stopping.load(SeqCst) {
        let (connections, server, wrong) = (connections.clone(), server.clone(), wrong.clone());
        let frame = clients::frame(b"ebt"[rng.usize(..3)], &mut rng);
        let exchange = async move {
            let (mut conn, mut answer) = (connections.get(&server).await?, vec![0; frame.len()]);
            socket2::SockRef::from(&*conn).set_linger(Some(std::time::Duration::ZERO))?;
            conn.write_all(&frame).await?;
            conn.read_exact(&mut answer).await?;
            conn.release();
            io::Result::Ok(answer == frame)
        };
        let patience = [MS, 2 * PATIENCE][rng.usize(..2)];
        let task = tasks.submit(async move {
            let failed =
                timeout(patience, exchange).await.is_ok_and(|right| !matches!(right, Ok(true)));
            wrong.fetch_add(failed.into(), SeqCst);
        });
        let task = task.await.unwrap();
        match rng.u8(..12) {
            0 | 1 => task.abort(),
            2 => tasks.resize(rng.usize(1..16)).unwrap(),
            3..6 => sleep(MS).await,
            _ => {}
        }
    }
    tasks.wait_idle().await;
    assert_eq!(wrong.load(SeqCst), 0);
}
