//! Child processes: pinned, spoken to a line at a time, and measured.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, thread};

use crate::smoke;

#[derive(Clone, Copy)]
pub enum Core {
    Server,
    Load,
    All,
}

impl Core {
    /// Does `work` on a thread that is pinned here. The processes that it starts inherit that.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let cores = core_affinity::get_core_ids().filter(|cores| cores.len() >= 2);
        let cores = cores.ok_or_else(|| unsupported("the server and the load need a core each"))?;
        let pin = match self {
            Self::Server => cores.last(),
            Self::Load => cores.first(),
            Self::All => None,
        };
        let pinned = || {
            assert!(pin.is_none_or(|&core| core_affinity::set_for_current(core)), "cannot pin");
            work()
        };
        Ok(thread::scope(|scope| scope.spawn(pinned).join().unwrap()))
    }
}

pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

/// The error for which a scenario or a peer is skipped.
pub fn unsupported(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, why.into())
}

/// A smoke run skips nothing, since it is there to show that everything works.
pub fn may_skip(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Unsupported && !smoke::is_on()
}

/// The command line that starts this program in a role.
pub fn role(role: &str) -> io::Result<Vec<String>> {
    Ok(vec![env::current_exe()?.display().to_string(), "--role".into(), role.into()])
}

pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// The children's standard error, with their stall reports, from the last run.
pub fn log() -> PathBuf {
    scratch("compare.log")
}

pub fn require_program(program: &str, probe: &str) -> io::Result<()> {
    let found = Command::new(program).arg(probe).output();
    found.map(drop).map_err(|_| unsupported(format!("{program} is not installed")))
}

/// Builds one of the programs in `benches/go`.
pub fn go_program(name: &str) -> io::Result<String> {
    let (program, mut go) = (scratch(&format!("go-{name}")), Command::new("go"));
    go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/go"));
    go.args(["build", "-buildvcs=false", "-o"]).arg(&program).arg(format!("./{name}"));
    build_once(program, go)
}

/// Builds `benches/eager`, optimised if this program is. Its flags need a target directory of their own.
pub fn eager_tokio_program() -> io::Result<String> {
    let (profile, folder) =
        if cfg!(debug_assertions) { ("dev", "debug") } else { ("bench", "release") };
    let (target, mut cargo) = (scratch("eager"), Command::new(env!("CARGO")));
    let flags = env::var("RUSTFLAGS").unwrap_or_default() + " --cfg tokio_unstable";
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/eager")).env("RUSTFLAGS", flags);
    cargo.args(["build", "--quiet", "--locked", "--profile", profile, "--target-dir"]).arg(&target);
    build_once(target.join(folder).join("eager"), cargo)
}

/// Once for each scenario.
fn build_once(program: PathBuf, mut build: Command) -> io::Result<String> {
    static BUILT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    if !BUILT.lock().unwrap().contains(&program) {
        let tool = build.get_program().display().to_string();
        let built = build.output().map_err(|_| unsupported(format!("{tool} is not installed")))?;
        if !built.status.success() {
            let why = String::from_utf8_lossy(&built.stderr);
            return Err(unsupported(format!("{tool} build failed: {why}")));
        }
        BUILT.lock().unwrap().push(program.clone());
    }
    Ok(program.display().to_string())
}

/// Spins on the server's core, giving way to any other work, until dropped. A virtual machine's core
/// that has halted can take milliseconds to wake, which would drown the latencies being compared.
pub fn keep_server_core_awake() -> io::Result<Process> {
    require_program("chrt", "--version")?;
    let lowest_priority = ["chrt", "--idle", "0"].map(String::from);
    Process::start(&[&lowest_priority[..], &role("spin")?].concat(), Core::Server)
}

/// The child's side. It ends with its standard input, so it cannot outlive the parent.
pub fn spin() -> io::Result<()> {
    thread::spawn(|| {
        loop {
            thread::yield_now()
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

impl Process {
    pub fn start(command_line: &[String], core: Core) -> io::Result<Self> {
        let mut command = Command::new(&command_line[0]);
        command.args(&command_line[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(fs::File::options().create(true).append(true).open(log())?);
        let mut child = core
            .run(|| command.spawn())?
            .map_err(|error| io::Error::other(format!("{}: {error}", command_line[0])))?;
        Ok(Self { output: BufReader::new(child.stdout.take().unwrap()), child })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a line, and reads a line of numbers.
    pub fn ask(&mut self, line: &str) -> io::Result<Vec<f64>> {
        // If the child has gone, reading says why.
        let _ = writeln!(self.child.stdin.as_ref().unwrap(), "{line}");
        self.read()
    }

    pub fn read(&mut self) -> io::Result<Vec<f64>> {
        let mut answer = String::new();
        if self.output.read_line(&mut answer)? == 0 {
            let (status, log) = (self.child.wait()?, log());
            return Err(io::Error::other(format!(
                "a child ended ({status}); see {}",
                log.display()
            )));
        }
        // A child that fails says why, in place of the numbers.
        let numbers = answer.split_whitespace().map(str::parse).collect::<Result<_, _>>();
        numbers.map_err(|_| io::Error::other(answer.trim_end()))
    }

    /// Fails, with its last words, if it has ended.
    pub fn check_running(&mut self) -> io::Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |_| self.read().map(drop))
    }

    #[cfg(feature = "http")]
    pub fn read_to_end(mut self) -> io::Result<String> {
        io::read_to_string(&mut self.output)
    }

    /// Closes its input, on which a Rust server exits, and waits.
    pub fn finish(mut self) -> io::Result<()> {
        self.child.wait().map(drop)
    }

    /// Returns once it uses under a quarter of a core.
    pub fn wait_until_quiet(&self) {
        const WINDOW: Duration = Duration::from_millis(40);
        while !smoke::is_on() {
            let before = cpu_time(self.id());
            thread::sleep(WINDOW);
            if cpu_time(self.id()) - before < WINDOW / 4 {
                break;
            }
        }
    }

    /// How often its threads have been given a CPU.
    pub fn wake_ups(&self) -> io::Result<f64> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id()))?;
        let stats =
            tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("schedstat")).ok());
        Ok(stats.filter_map(|line| line.split_whitespace().nth(2)?.parse::<f64>().ok()).sum())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// A number from `/proc/PID/status`.
pub fn status(pid: u32, field: &str) -> io::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let number = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("no {field} in /proc")))
}

/// A process's user and system time, to the nanosecond, exited threads included.
#[expect(unsafe_code, reason = "rustix cannot read another process's clock")]
pub fn cpu_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to live values of the types that the calls write.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    assert!(read, "process {pid} has gone");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
