//! A program that blocks on two known lines, and reports that on standard error.

use std::hint::black_box;
use std::time::{Duration, Instant};

const LONG: Duration = Duration::from_millis(300);

async fn save_order() {
    std::thread::sleep(LONG); // It sleeps here.
    black_box(());
}

#[inline(never)]
fn hash(start: Instant) {
    while start.elapsed() < 2 * LONG {} // It computes here.
}

fn main() -> std::io::Result<()> {
    let runtime = overspill::Runtime::new()?;
    runtime.spawn(save_order()).join()?;
    runtime.spawn(async { hash(Instant::now()) }).join()?;
    Ok(())
}
