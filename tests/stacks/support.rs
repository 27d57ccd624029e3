use std::hint::black_box;
use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, thread};

use overspill::runtime::Stall;
use overspill::{JoinHandle, Runtime};

pub use crate::wait::{Gate, MS, PATIENCE};

/// Leaves the return addresses of finished calls where the next frames will be.
#[inline(never)]
pub fn litter(depth: u32) -> String {
    if depth == 0 { format!("{:?}", Instant::now()) } else { black_box(litter(depth - 1)) + "x" }
}

#[track_caller]
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        thread::sleep(MS);
    }
}

/// A runtime with one worker, and its reports.
pub struct Watched {
    pub runtime: Runtime,
    reports: mpsc::Receiver<Stall>,
}

impl Watched {
    pub fn new() -> Self {
        let (sender, reports) = mpsc::channel();
        let builder = Runtime::builder().workers(1).on_stall(move |it| _ = sender.send(it.clone()));
        Self { runtime: builder.build().unwrap(), reports }
    }

    /// The next report that is `wanted`.
    #[track_caller]
    pub fn report(&self, wanted: impl Fn(&Stall) -> bool) -> Stall {
        let mut others = String::new();
        loop {
            match self.reports.recv_timeout(PATIENCE) {
                Ok(stall) if wanted(&stall) => return stall,
                Ok(stall) => others += &format!("{stall:#}\n"),
                Err(_) => panic!("no such report, only these:\n{others}"),
            }
        }
    }

    /// Runs a planted call, and checks its report. `release` must then make it return.
    #[track_caller]
    pub fn catch(
        &self,
        (line, call): (u32, impl FnOnce() + Send + 'static),
        release: impl FnOnce(),
    ) -> Stall {
        let task = start(&self.runtime, "planted", call);
        let stall = self.report(|stall| line_of(stall) == Some(line));
        release();
        task.join().unwrap();
        assert_true(&stall, std::panic::Location::caller().file());
        stall
    }
}

/// Calls `call` in a labelled task, by way of two frames that a report must show.
pub fn start(
    runtime: &Runtime,
    label: &'static str,
    call: impl FnOnce() + Send + 'static,
) -> JoinHandle<()> {
    runtime.spawn(async move {
        overspill::task::set_label(label);
        outer(call);
    })
}

#[inline(never)]
fn outer(call: impl FnOnce()) {
    inner(call);
    black_box(());
}

#[inline(never)]
fn inner(call: impl FnOnce()) {
    call();
    black_box(());
}

pub fn line_of(stall: &Stall) -> Option<u32> {
    stall.user_frame()?.line()
}

/// The user's frames are exactly the planted closure and the way to it.
#[track_caller]
pub fn assert_true(stall: &Stall, file: &str) {
    let frames = Vec::from_iter(stall.frames().iter().filter(|frame| frame.is_user_code()));
    let [planted, inner, outer, task] = frames[..] else { panic!("{stall:#}") };
    assert_eq!(planted.file(), Some(file), "{stall:#}");
    assert_eq!(inner.function(), "stacks::support::inner", "{stall:#}");
    assert_eq!(outer.function(), "stacks::support::outer", "{stall:#}");
    assert_eq!(task.file(), Some(file!()), "{stall:#}");
    // Nothing that `litter` called is there either.
    let is_stale = |name: &str| name.contains("fmt") || name.contains("alloc::string");
    assert!(
        !stall.frames().iter().any(|frame| is_stale(frame.function())),
        "{:#?}",
        stall.frames()
    );
}

/// In the test's own process, a command that runs it again as a child. `None` in that child.
pub fn as_child() -> Option<Command> {
    const MARK: &str = "OVERSPILL_TEST_CHILD";
    let mut command = Command::new(env::current_exe().unwrap());
    let test = thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(MARK, "1");
    env::var_os(MARK).is_none().then_some(command)
}

/// Runs a child, which must pass. Gives its standard error.
pub fn stderr_of(mut child: Command) -> String {
    let output = child.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
    stderr
}
