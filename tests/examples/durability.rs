//! `file_server` when it is killed, and when its writes and syncs fail.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::common::raw::*;
use crate::common::*;
use crate::files::{Site, failure_of};
use crate::support::*;

/// Each word of a version says which it is, and its length follows from that.
pub fn version(number: u32) -> Vec<u8> {
    number.to_le_bytes().repeat([1, 12_000, 200_000][number as usize % 3])
}

/// `OVERSPILL_KILLS` sets how often.
pub fn kills(usually: u32) -> u32 {
    env::var("OVERSPILL_KILLS").map_or(usually, |kills| kills.parse().unwrap())
}

#[test]
fn a_kill_at_any_point_loses_nothing_acknowledged_and_tears_nothing() {
    let (site, mut rng, mut stored) = (Site::new(""), fastrand::Rng::with_seed(6), [0; 4]);
    let name = |writer| format!("{}/f{writer}", writer % 2);
    for _ in 0..kills(12) {
        let server = site.start();
        let (connections, delay) = (stored.map(|_| Raw::connect(&server.addr)), rng.u32(..20_000));
        let (acknowledge, acknowledged) = std::sync::mpsc::channel();
        thread::scope(|scope| {
            for ((writer, mut raw), latest) in connections.into_iter().enumerate().zip(&mut stored)
            {
                let acknowledge = acknowledge.clone();
                scope.spawn(move || {
                    let mut put = |body: Vec<u8>| {
                        raw.0
                            .write_all(&upload(&name(writer), body.len(), &body))
                            .and(raw.try_response())
                    };
                    while let Ok(response) = put(version(*latest + 1)) {
                        assert_eq!(response["status"], "OK");
                        *latest += 1;
                        acknowledge.send(()).unwrap();
                    }
                });
            }
            let began = acknowledged.recv_timeout(PATIENCE);
            thread::sleep(MS * delay / 1000);
            server.signal(Signal::KILL);
            began.unwrap();
        });
        drop(server);
        for (writer, latest) in stored.iter_mut().enumerate() {
            let found = fs::read(site.path("data").join(name(writer))).unwrap_or(version(0));
            *latest += u32::from(found != version(*latest));
            assert!(found == version(*latest), "writer {writer} at {latest}");
        }
    }
    let _server = site.start();
    eventually("the leftovers are swept", || temporaries(&site.path("data")) == 0);
}

#[test]
fn a_kill_leaves_a_part_from_which_the_upload_resumes() {
    let (site, contents) = (Site::new(""), pattern(1 << 20));
    fs::write(site.path("local"), &contents).unwrap();
    let (server, parts) = (site.start(), site.path("data/.overspill-tmp-parts"));
    let header =
        json!({"operation": "UPLOAD", "name": "d/f", "size": contents.len(), "part": true});
    let mut raw = Raw::connect(&server.addr);
    raw.send(&frame(header, &contents[..600_000]));
    let part = || fs::File::open(parts.join(tree(&parts).first()?)).ok();
    eventually("it begins", || part().is_some_and(|it| it.metadata().unwrap().len() == 2 << 18));
    // While it is open, no other file can have its inode.
    let part = part().unwrap();
    drop(server);

    let server = site.start();
    output_of(&mut site.client(&server, "put local d/f"));
    assert_eq!(fs::metadata(site.path("data/d/f")).unwrap().ino(), part.metadata().unwrap().ino());
    assert!(site.client(&server, "get d/f -").output().unwrap().stdout == contents);
    assert_eq!(temporaries(&site.path("data")), 0);
}

/// The source changes at every other kill, so a part is as often stale as not.
#[test]
fn a_kill_during_the_upload_of_a_folder_tears_and_splices_nothing() {
    let (site, mut rng) = (Site::new(""), fastrand::Rng::with_seed(7));
    let name = |file: u32| format!("{}/f{file}", file % 3);
    let contents = |file, edition: u32| {
        edition.to_le_bytes().repeat(if file == 0 { 300_000 } else { 1 + 500 * file as usize })
    };
    let read = |folder, file| fs::read(site.path(folder).join(name(file))).ok();
    (0..3).for_each(|folder| fs::create_dir_all(site.path(&format!("in/{folder}"))).unwrap());
    for edition in (0..kills(6)).map(|kill| kill / 2) {
        let before = Vec::from_iter((0..12).map(|file| read("data/d", file)));
        for file in 0..12 {
            fs::write(site.path("in").join(name(file)), contents(file, edition)).unwrap();
        }
        let server = site.start();
        let mut client =
            site.client(&server, "put in d -j 4").stderr(Stdio::null()).spawn().unwrap();
        eventually("it begins", || {
            site.log().contains("UPLOAD") || client.try_wait().unwrap().is_some()
        });
        thread::sleep(MS * rng.u32(..60));
        drop(server);
        let status = client.wait().unwrap();
        assert!(matches!(status.code(), Some(0 | 3)), "{status}");
        for (file, before) in (0..).zip(before) {
            let found = read("data/d", file);
            assert!(found == read("in", file) || (found == before && !status.success()), "{file}");
        }
    }
    let server = site.start();
    output_of(&mut site.client(&server, "put in d"));
    output_of(&mut site.client(&server, "get d out"));
    assert!((0..12).all(|file| read("out", file) == read("in", file)));
    eventually("the leftovers are swept", || temporaries(&site.path("data/d")) == 0);
}

#[test]
fn a_failed_write_says_so_keeps_the_old_file_and_stops_nothing() {
    let site = Site::new("");
    let server = Running::of(&mut site.server(&["sh", "-c", r#"ulimit -f 100 && exec "$0" "$@""#]));
    let mut raw = Raw::connect(&server.addr);
    raw.send(&upload("f", 3, b"old")).expect("OK");
    for size in [200_000, 20 << 20] {
        fs::write(site.path("local"), vec![0; size]).unwrap();
        assert!(failure_of(&mut site.client(&server, "put local f")).contains("File too large"));
        raw.send(&upload("f", size, &vec![0; size])).expect("TOO_LARGE");
        assert_eq!(raw.send(&request("DOWNLOAD", "f")).expect_body(), b"old");
    }
    assert_eq!(tree(&site.path("data")).len(), 1);
}

#[test]
fn sigterm_lets_an_upload_finish_and_removes_one_that_does_not() {
    let (site, body) = (Site::new(""), pattern(600_000));
    let mut server = site.start();
    let [mut finishing, mut stuck, mut idle] = [(); 3].map(|()| Raw::connect(&server.addr));
    idle.send(&request("PING", "")).expect("OK");
    finishing.send(&upload("a", body.len(), &body[..400_000]));
    stuck.send(&upload("b", body.len(), &body[..400_000]));
    eventually("both begin", || temporaries(&site.path("data")) == 2);
    server.signal(Signal::TERM);
    idle.expect_end();
    finishing.send(&body[400_000..]).expect("OK");
    assert!(server.child.wait().unwrap().success());
    let _restarted = site.start();
    eventually("only the whole one is left", || tree(&site.path("data")).len() == 1);
}

/// A server under strace, which writes `trace`. Killing strace alone would leave the server running.
struct Traced(Running);

impl Traced {
    fn start(site: &Site, options: &str) -> Self {
        fs::create_dir_all(site.path("data")).unwrap();
        let wrapper =
            Vec::from_iter("strace -f -y -qq -o trace".split(' ').chain(options.split(' ')));
        Self(Running::of(&mut site.server(&wrapper)))
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        let id = self.0.child.id();
        let server = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        kill_process(Pid::from_raw(server.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
        self.0.child.wait().unwrap();
    }
}

/// A kill cannot show a missing sync, since the page cache outlives the process.
#[test]
#[ignore = "needs strace"]
fn each_sync_comes_before_the_acknowledgement() {
    let site = Site::new("");
    let server = Traced::start(&site, "-e trace=fsync,renameat,renameat2,unlinkat,sendto,mkdirat");
    let mut raw = Raw::connect(&server.0.addr);
    for bytes in [upload("a/b/f", 1, b"x"), upload("a/b/g", 1, b"x"), request("DELETE", "a/b/f")] {
        raw.send(&bytes).expect("OK");
    }
    drop((raw, server));
    let brief = |line: &str| {
        // The start-up sweep may take a temporary file before it is locked. The upload makes another.
        if line.contains("unlinkat(") && line.contains("-tmp-") {
            return None;
        }
        let (call, arguments) = line.split_once(' ')?.1.trim().split_once('(')?;
        let path = arguments.split_once('>')?.0.rsplit_once("/data").map_or("", |it| it.1);
        let call = Some(call.trim_end_matches('2'))
            .filter(|&it| it != "sendto" || line.contains("status"))?;
        Some(format!("{call} {}", path.split("-tmp-").next()?).trim().to_owned())
    };
    let calls =
        Vec::from_iter(fs::read_to_string(site.path("trace")).unwrap().lines().filter_map(brief));
    let expected = "fsync /.overspill, mkdirat, mkdirat /a, renameat, fsync /a/b, fsync /a, fsync, sendto, \
        fsync /a/b/.overspill, renameat /a/b, fsync /a/b, sendto, unlinkat /a/b, fsync /a/b, sendto";
    assert_eq!(calls.join(", "), expected);
}

#[test]
#[ignore = "needs strace"]
fn a_failed_sync_is_an_error_and_is_not_retried() {
    // With one thread, the first call is the file's sync and the second its directory's.
    for (fault, status, cause, kept) in [
        ("ENOSPC:when=1", "NO_SPACE", "No space", b"old"),
        ("EIO:when=2", "FAILED", "Input/output", b"new"),
    ] {
        let site = Site::new(r#"{"IoThreads": 1}"#);
        let server = Traced::start(&site, &format!("-e trace=fsync -e inject=fsync:error={fault}"));
        fs::write(site.path("data/f"), "old").unwrap();
        let mut raw = Raw::connect(&server.0.addr);
        assert!(
            raw.send(&upload("f", 3, b"new")).expect(status)["message"].to_string().contains(cause)
        );
        assert_eq!(raw.send(&request("DOWNLOAD", "f")).expect_body(), kept);
        raw.send(&upload("f", 1, b"x")).expect("OK");
        assert_eq!(tree(&site.path("data")).len(), 1);
    }
}
