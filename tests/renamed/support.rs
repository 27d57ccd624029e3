//! Runtimes with their reports, things to wait for, and tests that run in a process of their own.

use std::process::Command;
use std::sync::mpsc;
use std::{env, fs};

use overspill::runtime::Stall;
use tokio::runtime::{Builder, Runtime};

pub use crate::wait::*;

pub struct Reports(pub mpsc::Receiver<Stall>);

/// Dropping it opens the gate, so that a test which fails does not hang in its runtime's drop.
pub struct OwnedGate(pub Gate);

pub fn workers(workers: usize) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(workers).enable_all();
    builder
}

pub fn start(builder: &mut Builder) -> (Runtime, Reports) {
    let (sender, reports) = mpsc::channel();
    builder.overspill(|it| it.on_stall(move |stall| _ = sender.send(stall.clone())));
    (builder.build().unwrap(), Reports(reports))
}

impl Reports {
    /// The next report whose innermost frame of the tests' own is on this line of the caller's file.
    #[track_caller]
    pub fn at(&self, line: u32) -> Stall {
        let file = std::panic::Location::caller().file();
        loop {
            let stall = self.0.recv_timeout(PATIENCE).expect("the line is reported");
            let mut frames = stall.frames().iter().filter(|it| it.is_user_code());
            let frame = frames.find(|it| it.file().is_some_and(|it| it.ends_with(file)));
            if frame.is_some_and(|it| it.line() == Some(line)) {
                return stall;
            }
        }
    }
}

impl Gate {
    pub fn new() -> (OwnedGate, Self) {
        let gate = Self::default();
        (OwnedGate(gate.clone()), gate)
    }
}

impl Drop for OwnedGate {
    fn drop(&mut self) {
        self.0.open();
    }
}

/// Waits for a task, without the help of its runtime's timers.
#[track_caller]
pub fn finish<T>(runtime: &plain::runtime::Runtime, task: tokio::task::JoinHandle<T>) -> T {
    eventually("the task ends", || task.is_finished());
    runtime.block_on(task).unwrap()
}

/// Passes only if tasks, timers and closures all work.
#[track_caller]
pub fn assert_alive(runtime: &Runtime) {
    let task = runtime.spawn(async {
        tokio::time::sleep(MS).await;
        tokio::task::spawn_blocking(|| 7).await.unwrap()
    });
    assert_eq!(finish(runtime, task), 7);
}

/// Runs the calling test's `body` in a process of its own, with `OVERSPILL` set to `mode`. Returns what that
/// wrote to standard error; in that process it does not return.
pub fn alone<F: FnOnce()>(mode: &str, body: F) -> String {
    if env::var_os("OVERSPILL_TEST_ALONE").is_some() {
        body();
        std::process::exit(0);
    }
    let path = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let (_, name) = path.split_once("::").unwrap();
    let mut test = Command::new(env::current_exe().unwrap());
    test.args([name, "--exact", "--nocapture"])
        .env("OVERSPILL_TEST_ALONE", "1")
        .env("OVERSPILL", mode);
    let output = test.output().unwrap();
    let [told, said] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success() && told.contains("running 1 test"),
        "{}: {told}{said}",
        output.status
    );
    said.into_owned()
}

/// The `/proc` status of each of this process's threads.
pub fn threads() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok()).collect()
}
