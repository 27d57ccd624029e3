//! Waiting for conditions, and measuring a process that runs one test alone.
#![allow(dead_code, reason = "each test program uses its own part")]

#[cfg(feature = "tls")]
pub mod certs;
pub mod raw;
mod wait;

use std::alloc::System;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use overspill::Runtime;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

pub use self::wait::*;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub fn runtime(workers: usize) -> Runtime {
    // A test that runs alone counts bytes, and a chance stall would add those of the symbols.
    let stacks = env::var_os("OVERSPILL_TEST_ALONE").is_none();
    let builder = Runtime::builder().workers(workers).keep_alive(100 * MS);
    builder.capture_stacks(stacks).report_to_stderr(false).build().unwrap()
}

/// Runs a future on this thread, which fails the test rather than hang.
#[track_caller]
pub fn finish<F: Future>(future: F) -> F::Output {
    let late = async {
        smol::Timer::after(PATIENCE).await;
        None
    };
    smol::block_on(futures_lite::future::or(async { Some(future.await) }, late)).expect("it hung")
}

/// A pool of database connections, for which a caller blocks its thread.
#[derive(Clone)]
pub struct BlockingPool(Arc<(Mutex<usize>, Condvar)>);

impl BlockingPool {
    pub fn new(connections: usize) -> Self {
        Self(Arc::new((Mutex::new(connections), Condvar::new())))
    }

    pub fn get(&self) -> impl Drop + Send + use<> {
        struct Connection(BlockingPool);
        impl Drop for Connection {
            fn drop(&mut self) {
                *self.0.0.0.lock().unwrap() += 1;
                self.0.0.1.notify_one();
            }
        }
        *self.0.1.wait_while(self.0.0.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
        Connection(self.clone())
    }
}

/// Uses this much CPU time.
pub fn compute(time: Duration) {
    use rustix::time::{ClockId, clock_gettime};
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let start = used();
    while used() - start < time {}
}

/// Sets the soft limit on descriptors, which only a test that runs [`alone`] may do.
pub fn limit_descriptors(limit: u64) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limits = Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limits)
        .expect("this test needs a higher hard limit on descriptors");
}

/// Runs the calling test's `body` in a process of its own, where it can count threads and bytes.
pub fn alone<F: FnOnce()>(body: F) {
    if env::var_os("OVERSPILL_TEST_ALONE").is_some() {
        // Starts `finish`'s thread and opens its descriptors, so that they are in every baseline.
        finish(futures_lite::future::poll_once(smol::Timer::after(PATIENCE)));
        return body();
    }
    let path = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let (_, name) = path.split_once("::").unwrap();
    let mut test = Command::new(env::current_exe().unwrap());
    test.args([name, "--exact", "--include-ignored"]).env("OVERSPILL_TEST_ALONE", "1");
    let output = test.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
}

pub fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn sockets() -> usize {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

pub fn heap_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

pub fn allocations() -> usize {
    HEAP.stats().allocations + HEAP.stats().reallocations
}

/// A number from a `/proc` status file.
pub fn status_field(status: &str, name: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// The CPU nanoseconds and the times scheduled, summed over the crate's threads.
pub fn activity() -> (u64, u64) {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let ours = tasks.filter(|task| {
        fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("overspill"))
    });
    let stats = ours.filter_map(|task| fs::read_to_string(task.join("schedstat")).ok());
    stats.fold((0, 0), |sum, line| {
        let fields: Vec<u64> =
            line.split_whitespace().map(|field| field.parse().unwrap()).collect();
        (sum.0 + fields[0], sum.1 + fields[2])
    })
}

/// Waits for a stretch in which none of the crate's threads runs at all.
#[track_caller]
pub fn assert_goes_quiet() {
    eventually("the threads stop waking", || {
        let before = activity();
        thread::sleep(200 * MS);
        activity() == before
    });
}

/// Bytes in which any loss, repetition or reordering shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// Makes the OS refuse any thread with a stack of `stack_size`, until the guard is dropped.
pub fn refuse_threads(stack_size: usize) -> impl Drop {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    struct Restore(Rlimit);
    impl Drop for Restore {
        fn drop(&mut self) {
            setrlimit(Resource::As, self.0).unwrap();
        }
    }
    let mapped = status_field(&fs::read_to_string("/proc/self/status").unwrap(), "VmSize") * 1024;
    let before = getrlimit(Resource::As);
    setrlimit(Resource::As, Rlimit { current: Some(mapped + stack_size as u64 * 3 / 4), ..before })
        .unwrap();
    Restore(before)
}

/// A process that is killed when this is dropped.
pub struct Killed(pub std::process::Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    let [shown, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{command:?}: {shown}{errors}");
    shown
}
