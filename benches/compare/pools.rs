//! The pools under test. Each run is a process of its own, so that its peak memory is its own.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use overspill::pool::Pool;
use overspill::task::TaskPool;

use crate::{heap, process, smoke};

pub const POOL: &str = "overspill Pool";
pub const FUNC_POOL: &str = "overspill FuncPool";
pub const TASK_POOL: &str = "overspill TaskPool";
pub const RAYON: &str = "rayon";
pub const THREADPOOL: &str = "threadpool";
pub const SPAWN_BLOCKING: &str = "tokio spawn_blocking";
pub const CHANNEL: &str = "crossbeam channel";
pub const THREAD_EACH: &str = "thread per task";
pub const TOKIO: &str = "tokio, unbounded";
pub const TOKIO_LIMITED: &str = "tokio + Semaphore";
pub const ANTS: &str = "ants";
pub const ANTS_FUNC: &str = "ants PoolWithFunc";
pub const ANTS_MULTI: &str = "ants MultiPool";
pub const GOROUTINES: &str = "goroutines, unbounded";

#[derive(Clone, Copy)]
pub struct Job {
    pub capacity: usize,
    pub tasks: usize,
    pub sleep_micros: usize,
    pub submitters: usize,
}

/// Tasks per second, peak MB and allocations per task. Counting those slows a Rust pool down, so
/// it does that only if asked.
pub fn run(name: &str, job: Job, count_allocations: bool) -> io::Result<[f64; 3]> {
    let job = Job { tasks: smoke::count(job.tasks), ..job };
    let go =
        [(ANTS, "ants"), (ANTS_FUNC, "ants-func"), (ANTS_MULTI, "ants-multi"), (GOROUTINES, "go")];
    let numbers =
        [job.capacity, job.tasks, job.sleep_micros, job.submitters].map(|n| n.to_string()).to_vec();
    let command_line = match go.into_iter().find(|&(peer, _)| peer == name) {
        Some((_, kind)) => [vec![process::go_program("pool")?, kind.into()], numbers].concat(),
        None => [
            process::role("pool")?,
            vec![name.into()],
            numbers,
            vec![count_allocations.to_string()],
        ]
        .concat(),
    };
    let answer = process::Process::start(&command_line, process::Core::All)?.read()?;
    Ok([answer[0], answer[1] * 1024.0 / 1e6, answer[2]])
}

static LEFT: AtomicUsize = AtomicUsize::new(0);

/// Every pool's tasks count down, as Go's do on a `WaitGroup`, and the last wakes the main thread.
fn finish(main: &thread::Thread) {
    if LEFT.fetch_sub(1, Relaxed) == 1 {
        main.unpark();
    }
}

/// The child's side: `NAME CAPACITY TASKS SLEEP_MICROSECONDS SUBMITTERS COUNT_ALLOCATIONS`.
pub fn obey(args: &[String]) -> io::Result<()> {
    let [capacity, tasks, sleep_micros, submitters] =
        [1, 2, 3, 4].map(|index| args[index].parse().unwrap());
    let job = Job { capacity, tasks, sleep_micros, submitters };
    let main: &'static thread::Thread = Box::leak(Box::new(thread::current()));
    let allocations = || if args[5] == "true" { heap::allocations() } else { 0 };
    LEFT.store(tasks, Relaxed);

    let (before, start) = (allocations(), Instant::now());
    let _running = if sleep_micros == 0 {
        closures(&args[0], job, main)
    } else {
        futures(&args[0], job, main)
    }?;
    while LEFT.load(Relaxed) > 0 {
        thread::park();
    }
    let rate = tasks as f64 / start.elapsed().as_secs_f64();
    let each = (allocations() - before) as f64 / tasks as f64;
    println!("{rate} {} {each}", process::status(std::process::id(), "VmHWM")?);
    std::process::exit(0)
}

type Running = Box<dyn std::any::Any>;

fn submit_all<P: Sync + 'static>(
    job: Job,
    pool: P,
    submit: impl Fn(&P, usize) + Sync,
) -> io::Result<Running> {
    thread::scope(|scope| {
        for _ in 0..job.submitters {
            scope.spawn(|| (0..job.tasks / job.submitters).for_each(|n| submit(&pool, n)));
        }
    });
    Ok(Box::new(pool))
}

fn closures(name: &str, job: Job, main: &'static thread::Thread) -> io::Result<Running> {
    let work = move |n: usize| {
        black_box(n);
        finish(main);
    };
    let ours = Pool::builder().capacity(job.capacity);
    match name {
        POOL => submit_all(job, ours.build()?, |pool, n| pool.submit(move || work(n)).unwrap()),
        FUNC_POOL => submit_all(job, ours.build_func(work)?, |pool, n| pool.invoke(n).unwrap()),
        RAYON => {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(job.capacity).build();
            submit_all(job, pool.map_err(io::Error::other)?, |pool, n| pool.spawn(move || work(n)))
        }
        THREADPOOL => submit_all(job, threadpool::ThreadPool::new(job.capacity), |pool, n| {
            pool.execute(move || work(n))
        }),
        SPAWN_BLOCKING => {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .max_blocking_threads(job.capacity)
                .build()?;
            submit_all(job, runtime, |runtime, n| drop(runtime.spawn_blocking(move || work(n))))
        }
        CHANNEL => {
            let (sender, jobs) = crossbeam_channel::bounded::<Box<dyn FnOnce() + Send>>(1024);
            for jobs in vec![jobs; job.capacity] {
                thread::spawn(move || jobs.iter().for_each(|job| job()));
            }
            submit_all(job, sender, |sender, n| sender.send(Box::new(move || work(n))).unwrap())
        }
        THREAD_EACH => submit_all(job, (), |(), n| drop(thread::spawn(move || work(n)))),
        _ => Err(io::Error::other(format!("unknown pool {name}"))),
    }
}

fn futures(name: &str, job: Job, main: &'static thread::Thread) -> io::Result<Running> {
    let nap = Duration::from_micros(job.sleep_micros as u64);
    if name == TASK_POOL {
        let runtime = overspill::Runtime::new()?;
        let pool = TaskPool::builder().capacity(job.capacity).runtime(&runtime).build()?;
        runtime.spawn(async move {
            for _ in 0..job.tasks {
                let task = async move {
                    overspill::time::sleep(nap).await;
                    finish(main);
                };
                pool.submit(task).await.unwrap();
            }
        });
        return Ok(Box::new(runtime));
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let limit =
        (name == TOKIO_LIMITED).then(|| Arc::new(tokio::sync::Semaphore::new(job.capacity)));
    runtime.spawn(async move {
        for _ in 0..job.tasks {
            let permit = match &limit {
                Some(limit) => limit.clone().acquire_owned().await.ok(),
                None => None,
            };
            tokio::spawn(async move {
                tokio::time::sleep(nap).await;
                finish(main);
                drop(permit);
            });
        }
    });
    Ok(Box::new(runtime))
}
