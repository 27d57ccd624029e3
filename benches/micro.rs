//! criterion benchmarks of spawning, waking and timers, to compare one commit with the next.
//!
//! The ratios to tokio in the docs come from `compare`, which interleaves its rounds.

#[path = "common/tasks.rs"]
mod tasks;

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tasks::{OPERATIONS, Rt, Workload};

fn workloads(criterion: &mut Criterion) {
    use Workload::*;
    let (ours, theirs) = (overspill::Runtime::start(2), tokio::runtime::Runtime::start(2));
    for workload in [Spawn, Wake, CancelTimers, FireTimers, Mutex, Compute] {
        let mut group = criterion.benchmark_group(format!("{workload:?}").to_lowercase());
        group.throughput(Throughput::Elements(OPERATIONS.into())).sample_size(10);
        group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
        group.bench_function("overspill", |bencher| bencher.iter(|| workload.run(&ours)));
        group.bench_function("tokio", |bencher| bencher.iter(|| workload.run(&theirs)));
    }
}

criterion_group!(benches, workloads);
criterion_main!(benches);
