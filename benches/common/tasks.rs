//! Task workloads, written once for overspill and for tokio.

use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::poll_once;

/// Operations in one run of a workload.
pub const OPERATIONS: u32 = 20_000;

pub trait Rt: 'static {
    fn start(workers: usize) -> Self;
    /// Runs `future` as a task, so that no runtime's `block_on` is what gets measured.
    fn run(&self, future: impl Future<Output = ()> + Send + 'static);
    fn spawn(future: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> + Send;
    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send;
    fn yield_now() -> impl Future<Output = ()> + Send;
}

// Not a macro, whose spawns would all count as one line, and so share a bulkhead.
impl Rt for overspill::runtime::Runtime {
    fn start(workers: usize) -> Self {
        Self::builder().workers(workers).build().unwrap()
    }

    fn run(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.block_on(self.spawn(future)).unwrap();
    }

    fn spawn(future: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> + Send {
        let task = overspill::spawn(future);
        async { task.await.unwrap() }
    }

    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
        overspill::time::sleep(duration)
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        overspill::task::yield_now()
    }
}

impl Rt for tokio::runtime::Runtime {
    fn start(workers: usize) -> Self {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .enable_all()
            .build()
            .unwrap()
    }

    fn run(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.block_on(self.spawn(future)).unwrap();
    }

    fn spawn(future: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> + Send {
        let task = tokio::spawn(future);
        async { task.await.unwrap() }
    }

    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(duration)
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        tokio::task::yield_now()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Workload {
    /// Spawn empty tasks, then await them.
    Spawn,
    /// Spawn an empty task and await it, in turn.
    #[allow(dead_code, reason = "only guarded tokio is measured with it")]
    SpawnEach,
    /// Two tasks pass a message back and forth.
    Wake,
    /// Set timers, then cancel them.
    CancelTimers,
    /// 2,000 tasks sleep 1 ms, over and over.
    FireTimers,
    /// 50 tasks take one `std::sync::Mutex` for about 200 ns, ten times between yields.
    Mutex,
    /// 40 tasks compute for about 5 µs between yields.
    Compute,
}

impl Workload {
    pub fn run<R: Rt>(self, runtime: &R) {
        match self {
            Self::Spawn => runtime.run(fan_out::<R, _>(OPERATIONS, || async {})),
            Self::SpawnEach => runtime.run(async {
                for _ in 0..OPERATIONS {
                    R::spawn(async {}).await;
                }
            }),
            Self::Wake => runtime.run(wake::<R>()),
            Self::CancelTimers => runtime.run(cancel_timers::<R>()),
            Self::FireTimers => runtime.run(fan_out::<R, _>(2_000, || async {
                for _ in 0..OPERATIONS / 2_000 {
                    R::sleep(Duration::from_millis(1)).await;
                }
            })),
            Self::Mutex => {
                let shared = Arc::new(Mutex::new(1));
                runtime.run(fan_out::<R, _>(50, move || contend::<R>(shared.clone())));
            }
            Self::Compute => runtime.run(fan_out::<R, _>(40, || async {
                for _ in 0..OPERATIONS / 40 {
                    black_box(compute(1, 2_500));
                    R::yield_now().await;
                }
            })),
        }
    }
}

async fn fan_out<R: Rt, F: Future<Output = ()> + Send + 'static>(tasks: u32, task: impl Fn() -> F) {
    let tasks: Vec<_> = (0..tasks).map(|_| R::spawn(task())).collect();
    for task in tasks {
        task.await;
    }
}

async fn wake<R: Rt>() {
    let ((ping, pings), (pong, pongs)) = (async_channel::bounded(1), async_channel::bounded(1));
    let partner = R::spawn(async move {
        while let Ok(count) = pings.recv().await {
            pong.send(count).await.unwrap();
        }
    });
    for count in 0..OPERATIONS / 2 {
        ping.send(count).await.unwrap();
        assert_eq!(pongs.recv().await, Ok(count));
    }
    drop(ping);
    partner.await;
}

async fn cancel_timers<R: Rt>() {
    let mut sleeps: Vec<_> =
        (0..OPERATIONS).map(|_| Box::pin(R::sleep(Duration::from_secs(30)))).collect();
    for (index, sleep) in sleeps.iter_mut().enumerate() {
        assert!(poll_once(sleep).await.is_none());
        if index % 100 == 0 {
            R::yield_now().await;
        }
    }
}

async fn contend<R: Rt>(shared: Arc<Mutex<u64>>) {
    for _ in 0..OPERATIONS / 50 / 10 {
        for _ in 0..10 {
            let mut value = shared.lock().unwrap();
            *value = compute(*value, 100);
        }
        R::yield_now().await;
    }
}

/// Work for a CPU, in proportion to `steps`.
#[inline(never)]
pub fn compute(seed: u64, steps: u32) -> u64 {
    (0..black_box(steps))
        .fold(black_box(seed), |x, _| (x ^ x >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) + 1)
}
