//! Runs each scenario in a process group of its own, and holds each of its steps to a deadline.
//!
//! The scenario's standard input is a socket, on which it announces each step and then its verdict.
//! Silence past the deadline fails it, wherever it is stuck, so no other wait needs a timeout.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, thread};

use rustix::process::{self as sys, Pid, Signal, WaitOptions};

use crate::process;

pub enum Verdict {
    /// With a word on its targets.
    Ran(String),
    Skipped(String),
    Failed(String),
}

/// Starts this program again, with the same arguments, to run the scenario `name`. On return, all of
/// its processes and temporary files are gone.
pub fn run(name: &str, deadline: Duration) -> io::Result<Verdict> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(deadline))?;
    // In the target directory, since /tmp may not be on a disk.
    let temporary = tempfile::tempdir_in(process::scratch(""))?;
    // The scenario's orphans become our children, so that we can wait for them.
    sys::set_child_subreaper(Some(sys::getpid()))?;
    let mut scenario = Command::new(env::current_exe()?)
        .args(["--scenario", name])
        .args(env::args_os().skip(1))
        .env("TMPDIR", temporary.path())
        .stdin(OwnedFd::from(theirs))
        .process_group(0)
        .spawn()?;

    let mut step = "starting".to_owned();
    let heard = listen(&ours, &mut step);

    let group = Pid::from_child(&scenario);
    sys::kill_process_group(group, Signal::KILL)?;
    let status = scenario.wait()?;
    while sys::waitpgid(group, WaitOptions::empty()).is_ok() {}

    let why = match heard {
        Ok(Some(Verdict::Failed(why))) => why,
        Ok(Some(verdict)) => return Ok(verdict),
        Ok(None) => format!("it crashed ({status})"),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            format!("not done in {deadline:?}")
        }
        Err(error) => return Err(error),
    };
    Ok(Verdict::Failed(format!("{step}: {why}")))
}

/// Keeps `step` up to date until the verdict. `None` if the scenario ends without one.
fn listen(socket: &UnixStream, step: &mut String) -> io::Result<Option<Verdict>> {
    for line in BufReader::new(socket).lines() {
        let (kind, text): (String, String) = serde_json::from_str(&line?)?;
        match kind.as_str() {
            "step" => *step = text,
            "ran" => return Ok(Some(Verdict::Ran(text))),
            "skipped" => return Ok(Some(Verdict::Skipped(text))),
            _ => return Ok(Some(Verdict::Failed(text))),
        }
    }
    Ok(None)
}

/// The scenario's side.
pub fn obey(scenario: impl FnOnce() -> Verdict) -> io::Result<()> {
    // Ctrl-C reaches only the supervisor's group. Its end of the socket then closes.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        sys::kill_current_process_group(Signal::KILL)
    });
    match scenario() {
        Verdict::Ran(text) => tell("ran", text),
        Verdict::Skipped(text) => tell("skipped", text),
        Verdict::Failed(text) => tell("failed", text),
    }
}

/// Begins a step: it gets the whole deadline, and a failure from here on is put down to it.
pub fn step(what: impl fmt::Display) -> io::Result<()> {
    tell("step", what.to_string())
}

fn tell(kind: &str, text: String) -> io::Result<()> {
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    writeln!(socket, "{}", serde_json::to_string(&(kind, text))?)
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ran(targets) => f.write_str(targets),
            Self::Skipped(why) => write!(f, "skipped: {why}"),
            Self::Failed(why) => write!(f, "FAILED: {why}"),
        }
    }
}
