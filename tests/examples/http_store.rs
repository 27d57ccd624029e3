//! `file_server`'s HTTP port: through a kill, a reload and a stop.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::{fs, thread};

use rustix::process::Signal;

use crate::common::raw::temporaries;
use crate::common::*;
use crate::durability::{kills, version};
use crate::files::Site;
use crate::support::*;

pub struct HttpStore {
    pub server: Running,
    /// Of the HTTP port.
    pub addr: String,
    pub site: Site,
}

impl HttpStore {
    /// `keys` are further members of the config's object.
    pub fn start(keys: &str) -> Self {
        Self::under(&[], keys)
    }

    /// The server's command line follows the words of `wrapper`.
    pub fn under(wrapper: &[&str], keys: &str) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(18100);
        let port = NEXT_PORT.fetch_add(1, Relaxed);
        let site = Site::new(&format!(r#"{{"HttpPort": {port}, {keys}}}"#));
        Self::of(wrapper, site, format!("{}:{port}", own_host()))
    }

    fn of(wrapper: &[&str], site: Site, addr: String) -> Self {
        let server = example("file_server");
        let mut words = wrapper.iter().map(|word| word.as_ref()).chain([server.get_program()]);
        let mut command = std::process::Command::new(words.next().unwrap());
        command.args(words).args(["--listen", &format!("{}:0", own_host())]);
        command.current_dir(site.path(""));
        command
            .env_remove("OVERSPILL_TOKEN")
            .stderr(fs::File::create(site.path("stderr")).unwrap());
        Self { server: Running::of(&mut command), addr, site }
    }

    /// The status of the response. `headers` are whole lines.
    pub fn ask(&self, request: &str, headers: &str, body: &[u8]) -> io::Result<u16> {
        let (mut stream, mut line) = (TcpStream::connect(&self.addr)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        let head = format!(
            "{request} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat())?;
        BufReader::new(stream).read_line(&mut line)?;
        Ok(line.get(9..12).ok_or(io::ErrorKind::UnexpectedEof)?.parse().unwrap())
    }
}

/// Runs a thread for each of `writers`, and kills the server soon after some requests have been answered.
/// `step` sends a writer's next request, and gives the state that it leaves, or an error if it had no answer.
fn kill_among_writers(
    store: &HttpStore,
    rng: &mut fastrand::Rng,
    writers: &mut [[u32; 3]],
    step: impl Fn(usize, [u32; 3]) -> io::Result<[u32; 3]> + Sync,
) {
    let (acknowledge, acknowledged) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        for (writer, state) in writers.iter_mut().enumerate() {
            let (step, acknowledge) = (&step, &acknowledge);
            scope.spawn(move || {
                while let Ok(after) = step(writer, *state) {
                    *state = after;
                    acknowledge.send(()).unwrap();
                }
            });
        }
        let began = (0..4).try_for_each(|_| acknowledged.recv_timeout(PATIENCE));
        thread::sleep(MS * rng.u32(..20_000) / 1000);
        store.server.signal(Signal::KILL);
        began.unwrap();
    });
}

/// Each writer stores a new version, copies it, and moves the copy over the last one.
#[test]
fn a_kill_during_put_copy_and_move_loses_nothing_acknowledged_and_tears_nothing() {
    const PLACES: [&str; 3] = ["put", "copied", "moved"];
    let (mut store, mut rng) =
        (HttpStore::start(r#""SyncWrites": true"#), fastrand::Rng::with_seed(8));
    // For each writer, the versions in its places. 0 is none.
    let mut writers = [[0; 3]; 3];
    let after_step = |[put, copied, moved]: [u32; 3]| match () {
        _ if copied > 0 => [put, 0, copied],
        _ if put > moved => [put, put, moved],
        _ => [put + 1, 0, moved],
    };
    for _ in 0..kills(12) {
        kill_among_writers(&store, &mut rng, &mut writers, |writer, state| {
            let to = |place| format!("Destination: /{writer}/{place}\r\n");
            let status = match after_step(state) {
                [put, ..] if put > state[0] => {
                    store.ask(&format!("PUT /{writer}/put"), "", &version(put))
                }
                [_, 0, _] => store.ask(&format!("MOVE /{writer}/copied"), &to("moved"), b""),
                _ => store.ask(&format!("COPY /{writer}/put"), &to("copied"), b""),
            }?;
            assert!(matches!(status, 201 | 204), "{status}");
            Ok(after_step(state))
        });
        drop(store.server);
        for (writer, state) in writers.iter_mut().enumerate() {
            let found = PLACES
                .map(|place| fs::read(store.site.path(&format!("data/{writer}/{place}"))).ok());
            let holds = |state: [u32; 3]| found == state.map(|it| (it > 0).then(|| version(it)));
            if !holds(*state) {
                *state = after_step(*state);
            }
            assert!(holds(*state), "writer {writer} at {state:?}");
        }
        store = HttpStore::of(&[], store.site, store.addr);
    }
    eventually("the leftovers are swept", || temporaries(&store.site.path("data")) == 0);
}

/// The version of every file in a folder, if it has all of its files. 0 is no folder.
fn folder_version(store: &HttpStore, name: &str) -> Option<u32> {
    let folder = store.site.path("data").join(name);
    let read = |file| fs::read_to_string(folder.join(file)).ok()?.parse().ok();
    let first = if folder.exists() { read(FILES[0])? } else { return Some(0) };
    FILES.iter().all(|file| read(file) == Some(first)).then_some(first)
}

const FILES: [&str; 4] = ["a", "b", "deep/c", "deep/er/d"];

/// Each writer copies one of two folders, moves the copy over another folder, copies that over a third, and
/// removes the third.
#[test]
fn a_kill_during_changes_to_folders_leaves_each_whole_and_each_change_done_or_not() {
    const PLACES: [&str; 3] = ["new", "live", "backup"];
    let (mut store, mut rng) =
        (HttpStore::start(r#""SyncWrites": true"#), fastrand::Rng::with_seed(9));
    for (version, file) in [1, 2].into_iter().flat_map(|version| FILES.map(|it| (version, it))) {
        store.ask(&format!("PUT /v{version}/{file}"), "", version.to_string().as_bytes()).unwrap();
    }
    // For each writer, the versions in its places. Gives the next request, and what that leaves.
    let mut writers = [[0; 3]; 3];
    let step = |writer: usize, [new, live, backup]: [u32; 3]| {
        let (own, next) = (|place: &str| format!("{writer}{place}"), live % 2 + 1);
        match () {
            _ if new > 0 => ("MOVE", own("new"), own("live"), [0, new, backup]),
            _ if backup > 0 && backup != live => {
                ("COPY", own("live"), own("backup"), [0, live, live])
            }
            _ if backup == 2 => ("DELETE", own("backup"), own(""), [0, live, 0]),
            _ if live == 1 && backup == 0 => ("COPY", own("live"), own("backup"), [0, 1, 1]),
            _ => ("COPY", format!("v{next}"), own("new"), [next, live, backup]),
        }
    };
    for _ in 0..kills(12) {
        kill_among_writers(&store, &mut rng, &mut writers, |writer, state| {
            let (method, from, to, after) = step(writer, state);
            let request = format!("{method} /{from}");
            let status = store.ask(&request, &format!("Destination: /{to}\r\n"), b"")?;
            assert!(matches!(status, 201 | 204), "{request}: {status}");
            Ok(after)
        });
        drop(store.server);
        store = HttpStore::of(&[], store.site, store.addr);
        for (writer, state) in writers.iter_mut().enumerate() {
            let found = PLACES.map(|place| folder_version(&store, &format!("{writer}{place}")));
            if found != state.map(Some) {
                *state = step(writer, *state).3;
            }
            assert_eq!(found, state.map(Some), "writer {writer}");
        }
    }
    eventually("the leftovers are swept", || temporaries(&store.site.path("data")) == 0);
}

/// A kill at random would seldom fall between the two renames.
#[test]
#[ignore = "needs strace"]
fn a_kill_at_each_step_of_replacing_a_folder_loses_neither() {
    for (call, count, expected) in
        [("renameat", 1, [2, 1]), ("renameat", 2, [2, 1]), ("unlinkat", 1, [0, 2])]
    {
        let inject = format!("inject=/^{call}:signal=KILL:when={count}");
        // Only the pool's thread does anything in these folders.
        let words = ["strace", "-f", "-qq", "-o", "trace", "-e", &inject];
        let mut store = HttpStore::start(r#""IoThreads": 1"#);
        for (folder, version) in [("new", b"2"), ("live", b"1")] {
            for file in FILES {
                store.ask(&format!("PUT /d/{folder}/{file}"), "", version).unwrap();
            }
        }
        drop(store.server);
        let notes = store.site.path("data/.overspill-tmp-notes").display().to_string();
        let wrapper = [&words[..], &["-P", "data/d", "-P", &notes]].concat();
        store = HttpStore::of(&wrapper, store.site, store.addr);
        assert!(store.ask("MOVE /d/new", "Destination: /d/live\r\n", b"").is_err());
        store.server.child.wait().unwrap();

        store = HttpStore::of(&[], store.site, store.addr);
        assert_eq!(["d/new", "d/live"].map(|it| folder_version(&store, it)), expected.map(Some));
        eventually("the leftovers are swept", || temporaries(&store.site.path("data")) == 0);
    }
}

#[test]
fn sigterm_lets_an_http_upload_finish() {
    let (mut store, body) = (HttpStore::start(r#""SyncWrites": true"#), pattern(600_000));
    let mut stream = TcpStream::connect(&store.addr).unwrap();
    let head = "PUT /f HTTP/1.1\r\nHost: localhost\r\nContent-Length: 600000\r\n\r\n";
    stream.write_all(&[head.as_bytes(), &body[..500_000]].concat()).unwrap();
    eventually("it begins", || temporaries(&store.site.path("data")) == 1);
    store.server.signal(Signal::TERM);
    eventually("it stops accepting", || TcpStream::connect(&store.addr).is_err());
    stream.write_all(&body[500_000..]).unwrap();
    assert!(io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 201"));
    assert!(store.server.child.wait().unwrap().success());
    assert!(fs::read(store.site.path("data/f")).unwrap() == body);
}

#[cfg(feature = "tls")]
#[test]
fn sighup_renews_the_certificate_on_both_ports_and_a_bad_one_changes_nothing() {
    use crate::common::certs::Certs;

    let (old, new) = (Certs::new(), Certs::new());
    let (cert, key) = (old.path("cert"), old.path("key"));
    let store = HttpStore::start(&format!(r#""TlsCert": {cert:?}, "TlsKey": {key:?}"#));
    let trusted_by = |certs: &Certs| {
        [&store.server.addr, &store.addr].map(|addr| {
            overspill::block_on(async {
                let stream = overspill::net::TcpStream::connect(addr.as_str()).await.unwrap();
                certs.connector().connect("localhost", stream).await.is_ok()
            })
        })
    };
    assert_eq!((trusted_by(&old), trusted_by(&new)), ([true; 2], [false; 2]));
    fs::copy(new.path("cert"), &cert).unwrap();
    store.server.signal(Signal::HUP);
    eventually("it refuses a certificate without its key", || {
        store.site.log().contains("cannot reload")
    });
    assert_eq!(trusted_by(&old), [true; 2]);
    fs::copy(new.path("key"), &key).unwrap();
    store.server.signal(Signal::HUP);
    eventually("it reloads", || store.site.log().contains("reloaded"));
    assert_eq!((trusted_by(&old), trusted_by(&new)), ([false; 2], [true; 2]));
}

#[test]
fn the_config_is_not_served_from_the_folder_that_it_is_in() {
    let store = HttpStore::start(r#""DataDir": ".", "Token": "secret", "ReadToken": "reader""#);
    let with = |token: &str| format!("Authorization: Bearer {token}\r\n");
    assert_eq!(store.ask("GET /stderr", &with("reader"), b"").unwrap(), 200);
    assert_eq!(store.ask("GET /config.json", &with("reader"), b"").unwrap(), 403);
    assert_eq!(store.ask("PUT /config.json", &with("secret"), b"{}").unwrap(), 403);
}

#[test]
fn a_token_that_would_cross_the_network_in_the_clear_is_warned_of_on_both_ports() {
    let free = std::net::TcpListener::bind("0.0.0.0:0").unwrap().local_addr().unwrap().port();
    let site = Site::new(&format!(r#"{{"HttpPort": {free}, "Token": "secret"}}"#));
    let mut server = example("file_server");
    server.args(["--listen", "0.0.0.0:0"]).current_dir(site.path(""));
    let _server = Running::of(server.stderr(fs::File::create(site.path("stderr")).unwrap()));
    eventually("it warns twice", || site.log().matches("has no TLS").count() == 2);
}
