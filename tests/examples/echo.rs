use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use rustix::process::Signal;

use crate::common::*;
use crate::support::*;

fn start(flags: &str) -> Running {
    Running::start("echo", &format!("--workers 1 {flags}"))
}

impl Running {
    fn ping(&self) -> TcpStream {
        let (mut client, mut answer) = (self.send(b"ping"), [0; 4]);
        client.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"ping");
        client
    }

    /// How many of its threads have this name and are in `nanosleep`, or just have the name.
    fn threads(&self, name: &str, blocked: bool) -> usize {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let has = |task: &fs::DirEntry, file, text| {
            fs::read_to_string(task.path().join(file)).is_ok_and(|it| it.contains(text))
        };
        tasks
            .flatten()
            .filter(|task| has(task, "comm", name) && (!blocked || has(task, "wchan", "nanosleep")))
            .count()
    }

    /// Sends a request that blocks, and waits until it does. The runtime's own threads sleep
    /// briefly too as they deal with the stall, so the number of sleepers means nothing.
    fn block(&self) -> TcpStream {
        let client = self.send(b"B");
        eventually("it blocks", || self.threads("overspill", true) > 0);
        client
    }
}

fn has_an_answer(client: &TcpStream) -> bool {
    client.set_nonblocking(true).unwrap();
    let has_one = client.peek(&mut [0]).is_ok();
    client.set_nonblocking(false).unwrap();
    has_one
}

#[test]
fn it_answers_past_a_blocked_request_and_drains_it_on_a_signal() {
    for (flags, signal) in [
        ("", Signal::INT),
        ("--api async", Signal::TERM),
        ("--mode thread-per-connection", Signal::TERM),
    ] {
        let mut echo = start(&format!("--block-ms 1500 {flags}"));
        let mut blocked = echo.block();
        let _idle = echo.ping();
        assert!(!has_an_answer(&blocked), "{flags}: the ping waited for it");
        echo.stop(signal);
        let mut answer = String::new();
        blocked.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "B", "{flags}");
    }
}

#[test]
fn it_exits_cleanly_with_a_handler_stuck() {
    let mut echo = start("--block-ms 600000");
    let (_stuck, began) = (echo.block(), Instant::now());
    echo.stop(Signal::TERM);
    assert!(began.elapsed() < PATIENCE);
}

#[test]
fn it_takes_its_mode_from_the_config_unless_a_flag_overrides_it() {
    let mut config = tempfile::NamedTempFile::new().unwrap();
    config.write_all(br#"{"servers": [{"use_netpoll_mode": false,}]}"#).unwrap();
    for (flags, connection_threads) in [("", 1), ("--mode reactor", 0)] {
        let echo = start(&format!("--config {} {flags}", config.path().display()));
        let _client = echo.ping();
        assert_eq!(echo.threads("overspill-conn", false), connection_threads);
    }
}

#[test]
fn it_says_what_is_wrong_with_its_arguments() {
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
