//! `file_client` on folders, pipes and permissions.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{Site, failure_of};
use crate::common::raw::*;
use crate::common::*;

const UNSYNCED: &str = r#"{"SyncWrites": false}"#;

fn write(path: PathBuf, contents: impl AsRef<[u8]>, mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).and(fs::write(&path, contents)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode(path: PathBuf) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

/// Each name beneath `folder`, with a file's contents and whether it is executable.
fn snapshot(folder: PathBuf) -> Vec<(PathBuf, Option<Vec<u8>>, bool)> {
    let describe = |name: PathBuf| {
        (name.clone(), fs::read(folder.join(&name)).ok(), mode(folder.join(name)) & 0o100 != 0)
    };
    tree(&folder).into_iter().map(describe).collect()
}

/// What a command that must succeed says on standard error.
#[track_caller]
fn said_by(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && output.stdout.is_empty(), "{said}");
    said
}

#[test]
fn a_folder_goes_up_moves_comes_down_and_is_removed() {
    let site = Site::new(UNSYNCED);
    let server = site.start();
    let run = |words| said_by(&mut site.client(&server, words));
    (0..40).for_each(|n| write(site.path(&format!("in/{}/é {n}", n % 3)), pattern(n), 0o644));
    write(site.path("in/a/b/tool"), pattern(1_200_000), 0o755);
    fs::create_dir_all(site.path("in/empty/too")).unwrap();

    assert_eq!(run("put in builds/1"), "41 copied, 0 already there\n");
    assert!(snapshot(site.path("data/builds/1")) == snapshot(site.path("in")));
    run("mv builds/1 kept/1");
    assert_eq!(run("get kept/1 out -j 3"), "41 copied, 0 already there\n");
    assert!(snapshot(site.path("out")) == snapshot(site.path("in")));

    assert!(failure_of(&mut site.client(&server, "rm kept")).contains("rm -r"));
    for root in ["rm -r ", "rm -r .", "rm -r ./"] {
        assert!(failure_of(&mut site.client(&server, root)).contains("whole store"));
    }
    run("rm -r kept");
    assert_eq!(tree(&site.path("data")), [Path::new("builds")]);
}

#[test]
fn only_what_is_the_same_is_skipped() {
    let site = Site::new(UNSYNCED);
    let server = site.start();
    let run = |words| said_by(&mut site.client(&server, words));
    for name in ["same", "collides", "executable", "plain", "private"] {
        write(site.path("in").join(name), "plumless", if name == "plain" { 0o755 } else { 0o644 });
    }
    run("put in d");
    run("get d out");
    assert_eq!(run("put in d"), "0 copied, 5 already there\n");
    assert_eq!(run("get d out"), "0 copied, 5 already there\n");

    // These two words have one length and one CRC-32.
    let time = fs::metadata(site.path("in/collides")).unwrap().modified().unwrap();
    write(site.path("in/collides"), "buckeroo", 0o644);
    fs::File::open(site.path("in/collides")).unwrap().set_modified(time).unwrap();
    for (name, mode) in [("executable", 0o755), ("plain", 0o644), ("private", 0o600)] {
        write(site.path("in").join(name), "plumless", mode);
    }
    assert_eq!(run("put in d"), "4 copied, 1 already there\n");
    assert_eq!(mode(site.path("data/d/private")), 0o600);
    assert_eq!(run("get d out"), "1 copied, 4 already there\n");
    assert_eq!(snapshot(site.path("out")), snapshot(site.path("in")));
}

#[test]
fn a_private_folder_stays_private() {
    let site = Site::new(UNSYNCED);
    let server = site.start();
    write(site.path("in/keys/open/inner/f"), "secret", 0o644);
    let private = ["", "keys", "keys/open/inner"];
    for folder in private {
        fs::set_permissions(site.path("in").join(folder), Permissions::from_mode(0o700)).unwrap();
    }
    said_by(&mut site.client(&server, "put in up/d"));
    said_by(&mut site.client(&server, "get up/d down/d"));
    let usual = mode(site.path("in/keys/open"));
    for above in ["data/up", "down"].map(|it| site.path(it)) {
        assert_eq!(private.map(|folder| mode(above.join("d").join(folder))), [0o700; 3]);
        assert_eq!([mode(above.join("d/keys/open")), mode(above)], [usual; 2]);
    }
}

#[test]
fn a_file_that_fails_does_not_stop_the_others() {
    let site = Site::new(r#"{"MaxFileSize": 10}"#);
    let server = site.start();
    for (name, size) in [("a", 1), ("big", 11), ("c", 1)] {
        write(site.path("in").join(name), pattern(size), 0o644);
    }
    symlink("a", site.path("in/link")).unwrap();
    let said = failure_of(&mut site.client(&server, "put in d -j 1"));
    assert!(["\"d/big\"", "in/link", "1 failed"].iter().all(|it| said.contains(it)), "{said}");
    assert_eq!(tree(&site.path("data/d")), ["a", "c"].map(PathBuf::from));
    failure_of(&mut site.client(&server, "put -L in d"));
    assert_eq!(fs::read(site.path("data/d/link")).unwrap(), pattern(1));
}

#[test]
#[cfg(not(overspill_portable))]
fn links_in_the_store_are_not_followed_for_ever_nor_emptied() {
    let site = Site::new(UNSYNCED);
    let server = site.start();
    write(site.path("data/v1/f"), "kept", 0o644);
    write(site.path("data/d/g"), "", 0o644);
    for (target, link) in [("../v1", "latest"), (".", "self"), (".", "again")] {
        symlink(target, site.path("data/d").join(link)).unwrap();
    }
    assert!(said_by(&mut site.client(&server, "get d out")).contains("\"d/self\" is left out"));
    assert_eq!(tree(&site.path("out")), ["g", "latest", "latest/f"].map(PathBuf::from));
    said_by(&mut site.client(&server, "rm -r d"));
    assert_eq!(tree(&site.path("data")), ["v1", "v1/f"].map(PathBuf::from));
}

#[test]
fn a_local_link_does_not_lead_get_out_of_its_folder() {
    let site = Site::new(UNSYNCED);
    let server = site.start();
    for name in ["data/d/sub/f", "data/d/file", "data/d/good"] {
        write(site.path(name), "theirs", 0o644);
    }
    write(site.path("outside/f"), "mine", 0o644);
    fs::create_dir(site.path("out")).unwrap();
    symlink("../outside", site.path("out/sub"))
        .and(symlink("../outside/f", site.path("out/file")))
        .unwrap();
    assert!(failure_of(&mut site.client(&server, "get d out")).contains("2 failed"));
    assert_eq!(fs::read(site.path("outside/f")).unwrap(), b"mine");
    assert_eq!(fs::read(site.path("out/good")).unwrap(), b"theirs");
}

#[test]
fn a_listed_name_does_not_lead_get_out_of_its_folder() {
    let site = Site::new(r#"{"UserProtoMsg": false}"#);
    let absolute = site.path("escaped").display().to_string();
    for name in ["../escaped", &absolute, "..", "a/../../escaped", "", "."] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap().to_string();
        let listing = json!({"status": "OK", "entries": [{"name": name, "size": 1}]});
        let answer = move |request: Value| match (&request["operation"], request["name"] == "d") {
            (operation, _) if operation == "LIST" => frame(listing.clone(), b""),
            (operation, _) if operation == "STAT" => {
                frame(json!({"status": "OK", "directory": true}), b"")
            }
            (_, true) => frame(json!({"status": "INVALID"}), b""),
            (_, false) => frame(json!({"status": "OK", "size": 1}), b"x"),
        };
        // One connection for the refused download, and one for the rest.
        let server = std::thread::spawn(move || {
            for mut raw in listener.incoming().take(2).map(|stream| Raw(stream.unwrap())) {
                while let Ok(request) = raw.try_response() {
                    raw.send(&answer(request));
                }
            }
        });
        let said = failure_of(&mut site.client_of(&addr, "get d out"));
        assert!(said.contains("which no file can be called"), "{said}");
        assert_eq!(tree(&site.path("")), ["config.json", "out"].map(PathBuf::from));
        server.join().unwrap();
    }
}

#[test]
fn a_dash_is_standard_input_or_output() {
    let (site, contents) = (Site::new(UNSYNCED), pattern(1_500_000));
    let server = site.start();
    let mut put = site.client(&server, "put - f").stdin(Stdio::piped()).spawn().unwrap();
    put.stdin.take().unwrap().write_all(&contents).unwrap();
    assert!(put.wait().unwrap().success());
    assert!(site.client(&server, "get f -").output().unwrap().stdout == contents);

    write(site.path("secret"), "one ", 0o600);
    said_by(site.client(&server, "put - g").stdin(fs::File::open(site.path("secret")).unwrap()));
    assert_eq!(mode(site.path("data/g")), 0o600);
    let appending = fs::File::options().append(true).open(site.path("secret")).unwrap();
    said_by(site.client(&server, "get g -").stdout(appending));
    assert_eq!(fs::read(site.path("secret")).unwrap(), b"one one ");

    let mut get = site.client(&server, "get f -");
    let mut get = get.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    get.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(get.wait().unwrap().code(), Some(1), "a closed pipe is not a lost server");
}

#[test]
fn a_script_can_tell_a_missing_file_from_a_missing_server() {
    let site = Site::new("");
    let mut server = site.start();
    write(site.path("data/there"), "", 0o644);
    let status =
        |addr: &str, words: &str| site.client_of(addr, words).output().unwrap().status.code();
    let commands = ["get f out", "get f -", "stat f", "rm f", "rm -r f", "ls f", "mv f g"];
    for words in commands {
        assert_eq!(status(&server.addr, words), Some(1), "{words}");
        assert_eq!(status(&server.addr, &format!("{words} --not-found-status 44")), Some(44));
    }
    assert_eq!(status(&server.addr, "get there no/folder --not-found-status 44"), Some(1));
    server.details();
    // Its port may be another test's by now, and a Unix socket's path cannot be.
    drop(std::os::unix::net::UnixListener::bind(site.path("s")));
    for words in commands.into_iter().chain(["put data d", "put data/there f", "usage"]) {
        assert_eq!(
            [status("unix:s", words), status("unix:absent", words)],
            [Some(3); 2],
            "{words}"
        );
    }
}

#[test]
fn usage_shows_the_stores_use_hits_misses_and_evictions() {
    let site = Site::new(r#"{"MaxStoreSize": 25000, "SyncWrites": false}"#);
    let server = site.start();
    let usage = || output_of(&mut site.client(&server, "usage"));
    eventually("it has counted", || usage().starts_with("files: 0\n"));
    write(site.path("local"), pattern(10_000), 0o644);
    for words in ["put local a", "put local b", "put local c", "get c out", "get b out"] {
        said_by(&mut site.client(&server, words));
    }
    failure_of(&mut site.client(&server, "get a out"));
    let expected = "files: 2\nbytes: 20000\nmax bytes: 25000\nhits: 2\nmisses: 1\nevictions: 1\n\
        evicted bytes: 10000\n";
    assert_eq!(usage(), expected);
}
