//! `file_server` and `file_client`, from the command line.

mod folders;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::common::raw::*;
use crate::common::*;
use crate::support::*;

/// A working directory, with a `config.json` if `config` is not empty.
pub struct Site(TempDir);

impl Site {
    pub fn new(config: &str) -> Self {
        let site = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        if !config.is_empty() {
            fs::write(site.path("config.json"), config).unwrap();
        }
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The server's command line, after the words of a `wrapper`.
    pub fn server(&self, wrapper: &[&str]) -> Command {
        let server = example("file_server");
        let mut words = wrapper.iter().map(|word| word.as_ref()).chain([server.get_program()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--listen", "127.0.0.1:0"]).current_dir(&self.0);
        command
            .env_remove("OVERSPILL_TOKEN")
            .stderr(fs::File::create(self.path("stderr")).unwrap());
        command
    }

    pub fn start(&self) -> Running {
        Running::of(&mut self.server(&[]))
    }

    pub fn client(&self, server: &Running, words: &str) -> Command {
        self.client_of(&server.addr, words)
    }

    pub fn client_of(&self, addr: &str, words: &str) -> Command {
        let mut command = example("file_client");
        command.args(["--server", addr]).args(words.split(' ')).current_dir(&self.0);
        command.env_remove("OVERSPILL_TOKEN");
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap()
    }
}

/// What a command that must fail says.
#[track_caller]
pub fn failure_of(command: &mut Command) -> String {
    let output = command.stderr(std::process::Stdio::piped()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn with_no_config_they_store_list_fetch_and_remove() {
    let (site, contents) = (Site::new(""), pattern(1 << 20));
    let mut server = site.start();
    let run = |words| output_of(&mut site.client(&server, words));
    fs::write(site.path("local"), &contents).and(fs::create_dir(site.path("out"))).unwrap();
    run("put local d/a\x1b[2J");
    run("put local d/b");
    let listed = run("ls d");
    let rows: Vec<Vec<_>> = listed.lines().map(|row| row.split_whitespace().collect()).collect();
    assert!(
        matches!(&rows[0][..], ["1048576", time, "a\\u{1b}[2J"] if time.ends_with('Z')),
        "{listed}"
    );
    assert!(run("stat d").ends_with(" d/\n"));
    run("get d/b out");
    run("get d/b /dev/null");
    assert!(
        fs::read(site.path("out/b")).unwrap() == contents
            && fs::read(site.path("data/d/b")).unwrap() == contents
    );
    run("rm d/b");
    for (words, cause) in [
        ("get d/b gone", "NOT_FOUND"),
        ("put absent x", "\"absent\""),
        ("put /dev/null x", "not a regular file"),
        ("rm d", "not empty"),
    ] {
        let said = failure_of(&mut site.client(&server, words));
        assert!(said.contains(cause), "{words}: {said}");
    }
    assert!(!site.path("gone").exists());
    assert!(server.details().contains("IO thread 0: any CPU"));
    let log = site.log();
    assert!(
        [r#"UPLOAD "d/a\u{1b}[2J": 1048576 bytes"#, r#"DELETE "d/b""#, "INVALID"]
            .iter()
            .all(|it| log.contains(it)),
        "{log}"
    );
}

#[test]
fn the_load_tests_count_and_clean_up_after_themselves() {
    let site = Site::new(r#"{"UserProtoMsg": false, "SyncWrites": false}"#);
    let server = site.start();
    for test in
        ["bench 8 200", "upload 8 200 3000", "download 8 200", "download 8 200 3000", "exist 8 200"]
    {
        let shown = output_of(&mut site.client(&server, test));
        assert!(
            shown.starts_with("successes: 200\nfailures: 0\n") && shown.contains("p99"),
            "{shown}"
        );
    }
    assert!(failure_of(&mut site.client(&server, "download 2 9 2999")).contains("is not what"));
    output_of(&mut site.client(&server, "delete 8 50"));
    let said = failure_of(&mut site.client(&server, "exist 8 200"));
    assert!(said.contains("failures: 50\n") && said.contains("NOT_FOUND"), "{said}");
    for clean in ["clean 4 200", "clean"] {
        output_of(&mut site.client(&server, clean));
        assert!(tree(&site.path("data")).is_empty());
    }
}

#[test]
fn a_config_pins_the_pool_rotates_the_log_and_keeps_its_tokens_unseen() {
    let site = Site::new(
        r#"{"IoThreads": 2, "PriorIoThreads": 0, "SetCpuAffinity": "true", "LogCountPerFile": 3, // lines
            "MaxOpenFiles": 4000000000, "Token": "overridden", "ReadToken": "hunter2", "DataDir": "unused",}"#,
    );
    let mut server =
        Running::of(site.server(&[]).env("OVERSPILL_TOKEN", "s3cret").args(["--dir", "store"]));
    output_of(site.client(&server, "upload 1 6 10").env("OVERSPILL_TOKEN", "s3cret"));
    assert!(failure_of(&mut site.client(&server, "ls")).contains("token is wrong"));
    Raw::connect(&server.addr)
        .send(&frame(serde_json::json!({"size": "s3cret", "operation": "s3cret"}), b""))
        .expect("INVALID");
    let details = server.details();
    assert!(details.contains("IO thread 1: CPU ") && !details.contains("IO thread 2"), "{details}");
    assert!(site.log().contains("warning: MaxOpenFiles") && site.path("store").exists());
    let logs = tree(&site.path("logs"))
        .into_iter()
        .map(|name| fs::read_to_string(site.path("logs").join(name)).unwrap());
    let logs = Vec::from_iter(logs);
    assert!(logs.len() >= 3 && logs[..2].iter().all(|log| log.lines().count() == 3), "{logs:?}");
    let all = logs.concat() + &details + &site.log();
    assert!(["s3cret", "hunter2", "overridden"].iter().all(|token| !all.contains(token)), "{all}");
}

#[test]
fn a_log_that_nobody_reads_holds_nothing_up() {
    let site = Site::new(r#"{"SyncWrites": false}"#);
    let mut server = Running::of(site.server(&[]).stderr(std::process::Stdio::piped()));
    let mut raw = Raw::connect(&server.addr);
    (0..8000).for_each(|_| _ = raw.send(&request("STAT", "..")).expect("INVALID"));
    server.stop(Signal::TERM);
}

#[test]
fn a_bad_setting_stops_the_server_with_its_cause() {
    for (config, cause) in [
        (r#"{"IoThreds": 1}"#, r#"config.json: "IoThreds" is not a known key"#),
        (
            r#"{"TlsCert": "cert.pem"}"#,
            if cfg!(feature = "tls") { "both" } else { "feature `tls`" },
        ),
        (r#"{"DataDir": "config.json/data"}"#, "cannot open \"config.json/data\""),
    ] {
        let said = failure_of(&mut Site::new(config).server(&[]));
        assert!(said.contains(cause), "{said}");
    }
    let site = Site::new(r#"{"UserPoolIoSched": "X"}"#);
    assert!(
        site.start().details().contains("UserPoolIoSched: none")
            && site.log().contains("no pool is used")
    );
}

#[cfg(feature = "tls")]
#[test]
fn one_config_gives_both_sides_tls_and_the_client_verifies() {
    let (certs, other) = (certs::Certs::new(), certs::Certs::new());
    let config = |authority: PathBuf| {
        serde_json::json!({"TlsCert": certs.path("cert"), "TlsKey": certs.path("key"), "TlsCa": authority}).to_string()
    };
    let site = Site::new(&config(certs.path("ca")));
    let server = site.start();
    output_of(&mut site.client(&server, "upload 2 4 100000"));
    output_of(&mut site.client(&server, "download 2 4"));
    let said = failure_of(&mut Site::new(&config(other.path("ca"))).client(&server, "ls"));
    assert!(said.contains("invalid peer certificate"), "{said}");
}

#[test]
#[ignore = "needs protoc, and Python's protobuf"]
fn a_python_client_speaks_both_encodings() {
    let (site, root) =
        (Site::new(r#"{"Token": "t"}"#), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let server = site.start();
    output_of(
        Command::new("protoc")
            .current_dir(root.join("proto"))
            .arg("--python_out")
            .arg(site.path(""))
            .arg("files.proto"),
    );
    let mut python = python("files.py");
    python.env(
        "PYTHONPATH",
        std::env::join_paths([site.path(""), root.join("examples/python")]).unwrap(),
    );
    assert_eq!(output_of(python.args([server.port(), "t"])), "protobuf ok\njson ok\n");
}
