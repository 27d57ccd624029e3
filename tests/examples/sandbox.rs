//! The example servers under a service manager or in a container: with system calls refused, with
//! their CPUs changed from outside, and with their memory watched.
#![cfg(all(feature = "config", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod filter;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Pid, Signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::NamedTempFile;

use self::filter::Sandbox;
#[cfg(feature = "files")]
use crate::common::raw::*;
use crate::common::*;
#[cfg(feature = "files")]
use crate::files::Site;
use crate::support::*;

const UNIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ops/overspill-files.service");

/// A server with one worker, and its log.
fn start(name: &str, flags: &str, sandbox: Sandbox) -> (Running, NamedTempFile) {
    let (mut command, log) = (example(name), NamedTempFile::new().unwrap());
    command.args(["--listen", "127.0.0.1:0", "--workers", "1"]).args(flags.split_whitespace());
    (Running::of(sandbox.confine(command.stderr(log.reopen().unwrap()))), log)
}

#[track_caller]
fn await_report_of_a_sleep(log: &NamedTempFile) {
    // Without /proc, a report has only the task.
    let sign = if cfg!(overspill_portable) { "its thread" } else { "nanosleep" };
    eventually("the stall is reported", || fs::read_to_string(log).unwrap().contains(sign));
}

fn thread_ids(server: &Running) -> Vec<Pid> {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap();
    Vec::from_iter(
        tasks.filter_map(|it| Pid::from_raw(it.ok()?.file_name().to_str()?.parse().ok()?)),
    )
}

#[test]
fn the_filter_kills_or_fails_a_call_that_is_not_allowed() {
    for (sandbox, signal) in [(Sandbox::Systemd, Some(libc::SIGSYS)), (Sandbox::Docker, None)] {
        let mut nice = Command::new("nice");
        let output = sandbox.confine(nice.args(["-n", "1", "true"])).output().unwrap();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&output.status), signal);
        assert_eq!(output.stderr.is_empty(), signal.is_some());
    }
}

#[test]
fn echo_serves_and_reports_a_stall_in_each_sandbox() {
    for sandbox in Sandbox::ALL {
        for flags in ["", "--api async", "--mode thread-per-connection"] {
            let (mut echo, log) = start("echo", &format!("--block-ms 200 {flags}"), sandbox);
            assert_eq!([echo.exchange(b"B"), echo.exchange(b"ping")], ["B", "ping"], "{sandbox:?}");
            if !flags.contains("thread") {
                await_report_of_a_sleep(&log);
            }
            echo.stop(Signal::TERM);
        }
    }
}

#[test]
#[cfg(feature = "http")]
fn http_serves_and_reports_a_stall_in_each_sandbox() {
    for sandbox in Sandbox::ALL {
        let (mut http, log) = start("http", "", sandbox);
        let get = |path| http.exchange(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes());
        let _blocked = http.send(b"GET /block?ms=300 HTTP/1.0\r\n\r\n");
        assert!(get("/").ends_with("hello\n"), "{sandbox:?}");
        let pooled = b"POST /reverse HTTP/1.0\r\nContent-Length: 3\r\n\r\nabc";
        assert!(http.exchange(pooled).ends_with("cba"));
        #[cfg(feature = "metrics")]
        assert!([get("/metrics"), get("/blocked")].iter().all(|it| it.starts_with("HTTP/1.0 200")));
        await_report_of_a_sleep(&log);
        http.stop(Signal::TERM);
    }
}

#[test]
#[cfg(feature = "files")]
fn file_server_stores_and_serves_and_stays_confined_in_each_sandbox() {
    let configs = ["", r#"{"use_netpoll_mode": false}"#, r#"{"UserPoolIoSched": "none"}"#];
    for (sandbox, config) in Sandbox::ALL.into_iter().flat_map(|it| configs.map(|how| (it, how))) {
        let site = Site::new(config);
        let mut server = Running::of(sandbox.confine(&mut site.server(&[])));
        let mut client = Raw::connect(&server.addr);
        for body in [pattern(10), pattern(100_000), pattern(1 << 20)] {
            client.send(&upload("builds/1/app", body.len(), &body)).expect("OK");
            assert!(client.send(&request("DOWNLOAD", "builds/1/app")).expect_body() == body);
        }
        for (operation, name) in
            [("STAT", "builds/1"), ("LIST", "builds"), ("DELETE", "builds/1/app")]
        {
            client.send(&request(operation, name)).expect("OK");
        }
        std::os::unix::fs::symlink(site.path("stderr"), site.path("data/out")).unwrap();
        let refusal = client.send(&request("DOWNLOAD", "out")).try_response().unwrap();
        assert_ne!(refusal["status"], "OK", "{sandbox:?} {config}");
        drop(client);
        server.stop(Signal::TERM);
    }
}

#[test]
fn new_threads_stay_on_the_cpus_that_were_set_from_outside() {
    let echo = Running::start("echo", "--mode thread-per-connection");
    let (allowed, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set((0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap());
    let has_it = |thread| sched_getaffinity(Some(thread)).map_or(true, |cpus| cpus == one);
    // What `taskset -a -p` does, again if it has missed a thread that was starting.
    eventually("all threads are moved", || {
        thread_ids(&echo).into_iter().for_each(|thread| _ = sched_setaffinity(Some(thread), &one));
        thread_ids(&echo).into_iter().all(has_it)
    });
    let before = thread_ids(&echo).len();
    let served = |_| {
        let mut client = echo.send(b"x");
        client.read_exact(&mut [0]).unwrap();
        client
    };
    let _clients = Vec::from_iter((0..4).map(served));
    let threads = thread_ids(&echo);
    assert!(threads.len() > before && threads.into_iter().all(has_it));
}

#[test]
#[cfg(all(feature = "files", target_env = "gnu"))]
fn file_server_gives_memory_back_when_stalled_uploads_have_gone() {
    let site = Site::new("");
    let server = site.start();
    let (megabytes, start) = (|| server.status("RssAnon") / 1024, server.status("RssAnon") / 1024);
    let stalled = |number| {
        let mut client = TcpStream::connect(&server.addr).unwrap();
        client.write_all(&upload(&format!("{number}"), 1 << 20, &[7; 200_000])).unwrap();
        client
    };
    let mut clients = Vec::from_iter((0..400).map(stalled));
    eventually("it holds their bytes", || megabytes() > start + 60);
    // Those that stay keep the heaps from shrinking by themselves.
    let _staying = Vec::from_iter(clients.drain(..).skip(19).step_by(20));
    eventually("the rest is given back", || megabytes() < start + 30);
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit_rates_it_safe_and_allows_what_these_tests_allow() {
    let analyze = |words: &[&str]| output_of(Command::new("systemd-analyze").args(words));
    let (folder, unit) = (tempfile::tempdir().unwrap(), fs::read_to_string(UNIT).unwrap());
    // It checks that the programs exist.
    let copy = folder.path().join("overspill-files.service");
    let programs = ["/usr/local/bin/file_server", "/bin/kill"];
    fs::write(&copy, programs.iter().fold(unit.clone(), |it, path| it.replace(path, "/bin/true")))
        .unwrap();
    let verified = Command::new("systemd-analyze").arg("verify").arg(copy).output().unwrap();
    let complaints = String::from_utf8(verified.stderr).unwrap();
    assert!(verified.status.success() && !complaints.contains("overspill-files"), "{complaints}");
    analyze(&["security", "--offline=true", "--threshold=15", UNIT]);

    let calls_in = |groups: &str| {
        let (mut names, mut calls) = (Vec::from_iter(groups.split(' ').map(String::from)), vec![]);
        while let Some(name) = names.pop() {
            match name.strip_prefix('@') {
                Some(_) => names.extend(
                    analyze(&["syscall-filter", &name]).lines().skip(1).map(|it| it.trim().into()),
                ),
                None => calls.push(name),
            }
        }
        calls
    };
    let filters =
        Vec::from_iter(unit.lines().filter_map(|it| it.strip_prefix("SystemCallFilter=")));
    let [allowed, denied] = [filters[0], filters[1].strip_prefix('~').unwrap()].map(calls_in);
    for (name, _) in filter::allowed() {
        let is_named = |call: &String| call == name;
        assert!(allowed.iter().any(is_named) && !denied.iter().any(is_named), "{name}");
    }
}
