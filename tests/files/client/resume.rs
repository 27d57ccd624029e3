//! Transfers that are cut, and go on.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use overspill::files::{Client, Service};
use overspill::server::Server;
use serde_json::json;

use crate::support::*;

const SIZE: usize = 2 << 20;
/// Five chunks, and some.
const CUT: u64 = 1_400_000;
const KEPT: u64 = 5 << 18;

/// Runs `transfer` through a relay that closes its connection after `limit` bytes either way. Gives
/// the bytes that passed, or the transfer's error.
fn relayed<T>(
    store: &Store,
    server: SocketAddr,
    limit: u64,
    transfer: impl AsyncFnOnce(Client) -> io::Result<T>,
) -> io::Result<u64> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    let pass = move |from: &TcpStream, mut to: &TcpStream| {
        let passed = io::copy(&mut from.take(limit), &mut to).unwrap_or(0);
        let _ = (to.shutdown(Shutdown::Write), io::copy(&mut &*from, &mut io::sink()));
        passed
    };
    let relay = thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(server).unwrap());
        thread::scope(|scope| {
            let up = scope.spawn(|| pass(&near, &far));
            pass(&far, &near) + up.join().unwrap()
        })
    });
    let result = store.runtime.block_on(async { transfer(Client::builder().build(addr)?).await });
    let passed = relay.join().unwrap();
    result.map(|_| passed)
}

/// The parts beneath `folder`.
fn parts(folder: &Path) -> Vec<PathBuf> {
    let is_part = |path: &PathBuf| path.is_file() && path.to_str().unwrap().contains("-tmp-part");
    tree(folder).iter().map(|name| folder.join(name)).filter(is_part).collect()
}

fn scribble(path: &Path) {
    File::options().write(true).open(path).unwrap().write_all_at(b"other", 1000).unwrap();
}

/// Leaves a part of one chunk.
fn abandon(store: &Store, name: &str) {
    let mut raw = store.raw();
    let header = json!({"operation": "UPLOAD", "name": name, "size": SIZE, "part": true});
    raw.send(&frame(header, &pattern(300_000))).0.shutdown(Shutdown::Write).unwrap();
    raw.expect_end();
}

#[test]
fn an_upload_resumes_with_another_server_on_the_folder_unless_either_side_has_changed() {
    let store = Store::new();
    let local = store.data.with_file_name("local");
    for change in ["nothing", "the source", "the part"] {
        fs::write(&local, pattern(SIZE)).unwrap();
        let put = async |client: Client| client.upload("d/f").resume().file(&local).await;
        relayed(&store, store.server.local_addr(), CUT, put).unwrap_err();
        assert!(!store.data.join("d").exists());
        match (change, &parts(&store.data)[..]) {
            ("nothing", [_]) => {}
            ("the source", [_]) => scribble(&local),
            (_, [part]) => scribble(part),
            (_, parts) => panic!("{parts:?}"),
        }

        let restarted = Service::builder().open(&store.data).unwrap();
        let bound = Server::builder().bind("127.0.0.1:0").unwrap();
        let restarted = restarted.serve(&store.runtime, bound).unwrap();
        let sent = relayed(&store, restarted.local_addr(), u64::MAX, put).unwrap();
        let needed = SIZE as u64 - if change == "nothing" { KEPT } else { 0 };
        assert!((needed..needed + 10_000).contains(&sent), "{change}: {sent}");
        let fetched =
            store.run(Client::builder(), async |client| client.download("d/f").bytes().await);
        assert!(fetched == fs::read(&local).unwrap(), "{change}");
        fs::remove_dir_all(store.data.join("d")).unwrap();
        assert_eq!(tree(&store.data), [] as [PathBuf; 0]);
    }
}

#[test]
fn a_download_resumes_unless_either_side_has_changed() {
    let store = Store::new();
    let (stored, folder) = (store.data.join("f"), store.data.with_file_name("out"));
    fs::create_dir(&folder).unwrap();
    for change in ["nothing", "the stored file", "the part", "its length"] {
        store.raw().send(&upload("f", SIZE, &pattern(SIZE))).expect("OK");
        fs::write(folder.join("f"), "old").unwrap();
        let get = async |client: Client| client.download("f").resume().file(folder.join("f")).await;
        relayed(&store, store.server.local_addr(), CUT, get).unwrap_err();
        assert_eq!(fs::read(folder.join("f")).unwrap(), b"old");
        match (change, &parts(&folder)[..]) {
            ("nothing", [_]) => {}
            ("the stored file", [_]) => {
                store.raw().send(&upload("f", SIZE, &vec![7; SIZE])).expect("OK");
            }
            ("the part", [part]) => scribble(part),
            (_, [_]) => fs::write(&stored, &pattern(SIZE)[..100]).unwrap(),
            (_, parts) => panic!("{parts:?}"),
        }

        let received = relayed(&store, store.server.local_addr(), u64::MAX, get).unwrap();
        let whole = fs::read(&stored).unwrap();
        let needed = match change {
            "nothing" => SIZE as u64 - KEPT,
            "its length" => 0,
            _ => SIZE as u64,
        };
        assert!((needed..needed + 10_000).contains(&received), "{change}: {received}");
        assert!(fs::read(folder.join("f")).unwrap() == whole && parts(&folder).is_empty());
    }
}

#[test]
fn a_part_that_has_changed_since_it_was_compared_is_not_continued() {
    let store = Store::new();
    let compare = || {
        let (request, mut found) =
            (json!({"operation": "DIGEST", "name": "f", "part": true}), json!(0));
        eventually("the part is free", || {
            found = store.raw().send(&frame(request.clone(), b"")).try_response().unwrap();
            found["status"] == "OK"
        });
        found["version"].clone()
    };
    let go_on = |version, offset: u64| {
        let header = json!({"operation": "UPLOAD", "name": "f", "size": 1, "part": true, "offset": offset, "partVersion": version});
        store.raw().send(&frame(header, b"x")).try_response().unwrap()["status"].clone()
    };
    abandon(&store, "f");
    let first = compare();
    abandon(&store, "f");
    let second = compare();
    assert_eq!(go_on(first, 5), "NOT_FOUND");
    assert_eq!(go_on(second.clone(), 300_000), "NOT_FOUND");
    assert_eq!(go_on(second.clone(), u64::MAX), "TOO_LARGE");
    assert_eq!(go_on(second, 5), "OK");
    assert_eq!(fs::read(store.data.join("f")).unwrap(), [&pattern(300_000)[..5], b"x"].concat());
}

#[test]
fn two_resumable_uploads_to_one_name_do_not_mix() {
    let store = Store::new();
    let header = json!({"operation": "UPLOAD", "name": "f", "size": 600_000, "part": true});
    let uploads = [1, 2].map(|byte| {
        let mut raw = store.raw();
        raw.send(&frame(header.clone(), &vec![byte; 400_000]));
        // The folder of parts counts as one.
        eventually("it begins", || temporaries(&store.data) == 1 + usize::from(byte));
        (raw, byte)
    });
    for (mut raw, byte) in uploads {
        raw.send(&vec![byte; 200_000]).expect("OK");
        assert!(fs::read(store.data.join("f")).unwrap() == vec![byte; 600_000]);
    }
    assert_eq!(tree(&store.data).len(), 1);
}

#[test]
fn abandoned_parts_expire_and_are_limited_in_number_and_size() {
    let root = folder_on_disk();
    let folder = root.path().join("data/.overspill-tmp-parts");
    fs::create_dir_all(&folder).unwrap();
    let plant = |name: &str, size: u64, minutes_old: u64| {
        let part = File::create(folder.join(name)).unwrap();
        let time = SystemTime::now() - Duration::from_secs(60 * minutes_old);
        part.set_len(size).and(part.set_modified(time)).unwrap();
    };
    let goes = |name: &str| eventually(name, || !folder.join(name).exists());
    plant("expired", 1, 25 * 60);
    plant("recent", 1, 23 * 60);
    let store = Store::in_folder(root, Service::builder(), Server::builder());
    goes("expired");
    assert!(folder.join("recent").exists());

    (0..1000).for_each(|number| plant(&number.to_string(), 1, 60 + number));
    abandon(&store, "f");
    ["999", "recent"].into_iter().for_each(goes);
    assert!(folder.join("998").exists());

    plant("large", 40 << 30, 1);
    plant("larger", 50 << 30, 2);
    abandon(&store, "f");
    ["larger", "0"].into_iter().for_each(goes);
    assert!(folder.join("large").exists());
}
