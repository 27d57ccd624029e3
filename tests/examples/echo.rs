//! The examples, run as their users run them.
#![cfg(feature = "config")]

mod common;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use common::*;
use rustix::process::{Pid, Signal, kill_process};

/// `cargo test` builds the examples beside the tests; `--test examples` alone does not.
fn example(name: &str) -> Command {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "run `cargo build --examples` first");
    Command::new(path)
}

struct Echo(Child, String);

impl Echo {
    fn start(flags: &str) -> Self {
        let mut command = example("echo");
        command.args(["--listen", "127.0.0.1:0", "--workers", "1"]).args(flags.split_whitespace());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, line.strip_prefix("listening on ").unwrap().to_owned())
    }

    fn send(&self, message: &[u8]) -> TcpStream {
        let mut client = TcpStream::connect(&self.1).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(message).unwrap();
        client
    }

    fn ping(&self) -> TcpStream {
        let (mut client, mut answer) = (self.send(b"ping"), [0; 4]);
        client.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"ping");
        client
    }

    /// How many of its threads have this name and are in `nanosleep`, or just have the name.
    fn threads(&self, name: &str, blocked: bool) -> usize {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
        let has = |task: &fs::DirEntry, file, text| {
            fs::read_to_string(task.path().join(file)).is_ok_and(|it| it.contains(text))
        };
        tasks
            .flatten()
            .filter(|task| has(task, "comm", name) && (!blocked || has(task, "wchan", "nanosleep")))
            .count()
    }

    fn stop(&mut self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        assert_eq!(self.0.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn echo_answers_past_a_blocked_request_and_drains_it_on_a_signal() {
    for (flags, signal) in [
        ("", Signal::INT),
        ("--api async", Signal::TERM),
        ("--mode thread-per-connection", Signal::TERM),
    ] {
        let mut echo = Echo::start(&format!("--block-ms 1500 {flags}"));
        let mut blocked = echo.send(b"B");
        eventually("it blocks", || echo.threads("overspill", true) == 1);
        let _idle = echo.ping();
        assert_eq!(echo.threads("overspill", true), 1, "the ping waited for it");
        echo.stop(signal);
        let mut answer = String::new();
        blocked.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "B", "{flags}");
    }
}

#[test]
fn echo_exits_cleanly_with_a_handler_stuck() {
    let mut echo = Echo::start("--block-ms 600000");
    let (_stuck, start) = (echo.send(b"B"), Instant::now());
    eventually("it blocks", || echo.threads("overspill", true) == 1);
    echo.stop(Signal::TERM);
    assert!(start.elapsed() < PATIENCE);
}

#[test]
fn echo_takes_its_mode_from_the_config_unless_a_flag_overrides_it() {
    let mut config = tempfile::NamedTempFile::new().unwrap();
    config.write_all(br#"{"servers": [{"use_netpoll_mode": false,}]}"#).unwrap();
    for (flags, connection_threads) in [("", 1), ("--mode reactor", 0)] {
        let echo = Echo::start(&format!("--config {} {flags}", config.path().display()));
        let _client = echo.ping();
        assert_eq!(echo.threads("overspill-conn", false), connection_threads);
    }
}

#[test]
fn echo_says_what_is_wrong_with_its_arguments() {
    for (flags, cause) in [
        ("--api async --mode thread-per-connection", "no thread mode"),
        ("--workers 0", "`workers` must be"),
        ("--listen 9999", "cannot resolve \"9999\""),
        ("--config absent.json", "absent.json"),
    ] {
        let output = example("echo").args(flags.split(' ')).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(cause), "{flags}: {message}");
    }
}

#[test]
fn rescue_shows_both_rows_and_names_the_culprit() {
    let shown = String::from_utf8(example("rescue").output().unwrap().stdout).unwrap();
    assert!(["\noff ", "\non ", "rescue::Shop"].iter().all(|part| shown.contains(part)), "{shown}");
}

#[test]
fn pool_runs_its_tour() {
    let output = example("pool").output().unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && shown.contains("added up to 500000500000"), "{shown}");
}
