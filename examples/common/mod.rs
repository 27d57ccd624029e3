//! What is process-wide, and so no library's business: signals, the log, the descriptor limit.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Together, these keep a stop under five seconds even when a handler is stuck.
pub const DRAIN: Duration = Duration::from_millis(4500);
pub const STOP: Duration = Duration::from_millis(200);

/// Prepares the process and runs `serve`, which is given a way to wait for SIGINT or SIGTERM.
pub fn main(serve: impl FnOnce(&mut dyn FnMut()) -> io::Result<()>) -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        eprintln!("warning: cannot raise the descriptor limit: {error}");
    }
    // Once a process has threads, each doubling of its descriptor table stalls one for many
    // milliseconds. So the table is grown now.
    let highest = maximum.unwrap_or(u64::MAX).min(1 << 16) as i32 - 1;
    drop(rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest));
    let served = Signals::new([SIGINT, SIGTERM])
        .and_then(|mut signals| serve(&mut || _ = signals.forever().next()));
    if let Err(error) = served {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// A stop that had to cut something short is still a stop.
pub fn note_unfinished(result: Result<(), impl Into<io::Error>>) {
    if let Err(error) = result {
        // Not `eprintln!`, which would wait for a logger that is stuck on a full pipe.
        let line = format!("warning: {}\n", error.into());
        let (done, written) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            done.send(io::Write::write_all(&mut io::stderr(), line.as_bytes()))
        });
        let _ = written.recv_timeout(Duration::from_millis(50));
    }
}
