//! A tour of the pools: closures, one function, futures and files.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use overspill::pool::Pool;
use overspill::task::TaskPool;

/// Runs a little work on each kind of pool, and says what happened.
#[derive(Parser)]
struct Args {}

fn main() -> io::Result<()> {
    Args::parse();

    // Closures. With no queue, a busy pool gives work back, unless it is told to spill.
    let pool = Pool::builder().capacity(1).queue_len(0).build()?;
    let slow = pool.spawn(|| std::thread::sleep(Duration::from_millis(100)))?;
    if let Err(refused) = pool.try_submit(|| println!("ran on a temporary thread")) {
        println!("{refused}");
        pool.submit_or_spill(refused.into_inner())?;
    }
    slow.join()?;
    pool.shutdown(None)?;

    // One function, and no allocation per call.
    static SUM: AtomicU64 = AtomicU64::new(0);
    let adder = Pool::builder().build_func(|n| _ = SUM.fetch_add(n, Ordering::Relaxed))?;
    (1..=1_000_000).try_for_each(|n| adder.invoke(n))?;
    adder.wait_idle();
    println!("a million calls added up to {}", SUM.load(Ordering::Relaxed));

    overspill::block_on(async {
        // Futures: far more can wait at once than there could be threads.
        let (tasks, start) = (TaskPool::builder().capacity(50_000).build()?, Instant::now());
        for _ in 0..200_000 {
            tasks.submit(async { overspill::time::sleep(Duration::from_millis(10)).await }).await?;
        }
        tasks.wait_idle().await;
        println!("200,000 tasks slept 10 ms each, in {:.0?}", start.elapsed());

        // Files, on the runtime's IO pool.
        let program = overspill::fs::read(std::env::current_exe()?).await?;
        println!("this program is {} bytes long", program.len());
        Ok(())
    })
}
