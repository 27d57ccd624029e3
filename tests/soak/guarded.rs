//! Guarded tokio, with tasks that block, hang, compute, panic and are aborted among its sockets and timers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use overspill::tokio::Builder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::Round;
use crate::common::*;

const TASKS: usize = 24;

/// Each task that is not aborted runs exactly once, and healthy ones end while others hang. Returns the
/// number of rescues.
pub fn come_and_go(round: &Round, mut rng: Rng) -> u64 {
    let options = Builder::new_multi_thread().worker_threads(rng.usize(1..=3)).spares(2 * TASKS);
    let runtime = options.overspill(|it| it.on_stall(|stall| _ = format!("{stall:#}"))).build();
    let runtime = runtime.unwrap();
    while !round.stopping.load(SeqCst) {
        let (database, ran) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
        let start = |_| {
            let (database, ran, way) = (database.clone(), ran.clone(), rng.u8(..24));
            let (len, ours) = (rng.usize(1..1 << 12), runtime.overspill().clone());
            runtime.handle().spawn(async move {
                exchange(len).await.unwrap();
                match way {
                    0 => compute(15 * MS),
                    1 | 2 => database.wait(),
                    3 => tokio::task::block_in_place(|| database.wait()),
                    4..7 => std::thread::sleep(MS),
                    7 => std::panic::resume_unwind(Box::new(())),
                    8 => ours.spawn(overspill::time::sleep(MS)).await.unwrap(),
                    _ => {}
                }
                ran.fetch_add(1, SeqCst);
            })
        };
        let tasks = Vec::from_iter((0..TASKS).map(start));
        std::thread::sleep(MS * rng.u32(..30));
        tasks.iter().filter(|_| rng.u8(..5) == 0).for_each(|task| task.abort());
        let len = rng.usize(1..1 << 20);
        finish(runtime.handle().spawn(exchange(len))).unwrap().unwrap();
        round.bytes.fetch_add(len as u64, SeqCst);
        database.open();
        let finished = tasks.into_iter().filter_map(|task| finish(task).ok()).count();
        assert_eq!(ran.load(SeqCst), finished);
    }
    let held = || runtime.overspill().bulkheads().iter().map(|it| it.threads).sum::<usize>();
    eventually("the stalls are over", || held() == 0);
    let rescues = runtime.overspill().stats().rescues;
    runtime.shutdown(PATIENCE).map(|()| rescues).unwrap()
}

/// Needs tokio's timers and sockets. It is one task, since another might be left in the LIFO slot of a
/// stalled worker, from which nobody can take it.
async fn exchange(len: usize) -> io::Result<()> {
    let ((mut writer, mut reader), sent, mut heard) =
        (UnixStream::pair()?, pattern(len), vec![0; len]);
    let write = async { (tokio::time::sleep(MS).await, writer.write_all(&sent).await).1 };
    tokio::try_join!(write, reader.read_exact(&mut heard))?;
    assert!(heard == sent);
    Ok(())
}

/// tokio keeps the descriptors for its signals for good. So does parking_lot its table, which grows with
/// the most threads that have waited in it at once.
pub fn make_what_tokio_keeps() {
    const MORE_THAN_IN_A_ROUND: usize = 700;
    let mut options = tokio::runtime::Builder::new_multi_thread();
    let tokio = options.worker_threads(1).enable_all().build().unwrap();
    let all = std::sync::Barrier::new(MORE_THAN_IN_A_ROUND);
    std::thread::scope(|scope| {
        for _ in 0..MORE_THAN_IN_A_ROUND {
            scope.spawn(|| {
                tokio.block_on(async { tokio::time::sleep(10 * MS).await });
                all.wait();
            });
        }
    });
}
