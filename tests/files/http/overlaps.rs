//! Requests that overlap. `tests/examples/model` tries them at random.

use std::os::unix::fs::symlink;

use super::*;

fn add_folder(front: &Front, name: &str, files: usize) {
    front.add(&format!("{name}/0"), name);
    for number in 1..files {
        let path = |number| front.path(&format!("{name}/{number}"));
        fs::hard_link(path(0), path(number)).unwrap();
    }
}

/// Sends all before it reads an answer.
fn race<const N: usize>(front: &Front, requests: [&str; N]) -> [u16; N] {
    let mut clients = requests.map(|_| front.connect());
    for (client, request) in clients.iter_mut().zip(requests) {
        client.head(request);
    }
    clients.map(|mut client| client.reply().status)
}

/// An upload of one byte, which the server has begun.
fn begin_upload(front: &Front, request: &str) -> Connection {
    let mut client = front.connect();
    client.head(&format!("{request}\nExpect: 100-continue\nContent-Length: 1"));
    assert_eq!(client.reply().status, 100);
    client
}

#[test]
fn moves_that_race_are_as_if_one_came_after_the_other() {
    for _ in 0..5 {
        let front = Front::new();
        ["a", "b", "c"].into_iter().for_each(|name| add_folder(&front, name, 200));
        let mut retried = race(&front, ["MOVE /a\nDestination: /b"; 2]);
        retried.sort();
        assert_eq!((retried, tree(&front.path("b")).len()), ([204, 404], 200));
        assert_eq!(front.ask("GET /b/199").text(), "a");

        let crossed = race(&front, ["MOVE /b\nDestination: /c", "MOVE /c\nDestination: /b"]);
        let (name, contents) = match crossed {
            [204, 201] => ("b", "a"),
            [201, 204] => ("c", "c"),
            _ => panic!("{crossed:?}"),
        };
        assert_eq!(front.ask(&format!("GET /{name}/199")).text(), contents);
        eventually("the old folders are cleared away", || front.names().len() == 201);
    }
}

#[test]
fn a_slow_upload_holds_nothing_up_and_ends_at_its_own_name() {
    for (change, status) in [
        ("MOVE /staging\nDestination: /release", 204),
        ("MOVE /release\nDestination: /staging", 204),
        ("DELETE /staging", 204),
        ("DELETE /staging\nDepth: 0", 204),
    ] {
        let front = Front::new();
        front.expect(&[("MKCOL /staging", 201), ("MKCOL /release", 201)]);
        let mut slow = begin_upload(&front, "PUT /staging/app");
        front.expect(&[(change, status)]);
        assert_eq!(front.send("PUT /release/app", b"r").status, 201);
        assert_eq!(slow.write(b"s").reply().status, 201);
        assert_eq!(
            ["release", "staging"].map(|it| front.ask(&format!("GET /{it}/app")).text()),
            ["r", "s"]
        );
        front.expect_names(["release", "release/app", "staging", "staging/app"]);
    }
}

#[test]
fn a_condition_is_checked_as_the_file_takes_its_name_whoever_else_writes() {
    let front = Front::with(Service::builder().sync_writes(false));
    front.add("d/f", "0");
    symlink("d", front.path("alias")).unwrap();
    let mut native = front.store.raw();
    for round in 0..200 {
        let tag = front.ask("HEAD /d/f").header("etag").to_owned();
        let mut conditional = begin_upload(&front, &format!("PUT /d/f\nIf-Match: {tag}"));
        let plain = upload(["d/f", "alias/f"][round % 2], 1, b"p");
        conditional.write(b"c");
        native.send(&plain).expect("OK");
        assert!(matches!(conditional.reply().status, 204 | 412));
        assert_eq!(front.ask("GET /d/f").text(), "p");
    }
}

#[test]
fn a_reader_never_finds_a_folder_missing_or_half_there_while_it_is_replaced() {
    let front = Front::with(Service::builder().sync_writes(false));
    add_folder(&front, "live", 20);
    add_folder(&front, "next", 20);
    symlink("live", front.path("alias")).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..30 {
                front.expect(&[
                    ("COPY /next\nDestination: /live", 204),
                    ("COPY /next\nDestination: /new", 201),
                    ("MOVE /new\nDestination: /live", 204),
                ]);
            }
        });
        let mut reader = front.connect();
        while !writer.is_finished() {
            for request in ["GET /live/19", "GET /alias/0"] {
                assert_eq!(reader.head(request).reply().status, 200);
            }
            let listed = reader.head("PROPFIND /\nDepth: 1").reply().hrefs();
            assert!(listed.contains(&"/live/".into()), "{listed:?}");
        }
    });
}

/// A lease on a file in the source keeps the copy from ending.
#[test]
#[cfg(all(target_os = "linux", not(overspill_portable)))]
fn a_long_copy_holds_up_only_the_writers_of_its_own_names() {
    let pool = overspill::pool::IoPool::builder().threads(2).build().unwrap();
    let front = Front::with(Service::builder().disk(overspill::files::Disk::Io(pool)));
    ["from/leased", "from/other", "to/old"].into_iter().for_each(|name| front.add(name, name));
    let (lease, mut copy) =
        (crate::systems::Lease::take(&front.path("from/leased")), front.connect());
    copy.head("COPY /from\nDestination: /to");
    lease.await_request();

    let mut writers = Vec::from_iter((0..8).map(|_| front.connect()));
    for (number, writer) in writers.iter_mut().enumerate() {
        writer.head(&format!("PUT /from/{number}\nContent-Length: 0"));
    }
    front.expect(&[
        ("MKCOL /", 405),
        ("MKCOL /from", 405),
        ("PUT /elsewhere/f", 201),
        ("MOVE /elsewhere\nDestination: /moved", 201),
        ("GET /from/other", 200),
        ("GET /to/old", 200),
        ("GET /to/other", 404),
        ("GET /from/0", 404),
    ]);
    drop(lease);
    assert_eq!(copy.reply().status, 204);
    assert!(writers.iter_mut().all(|writer| writer.reply().status == 201));
    assert_eq!(tree(&front.path("to")), ["leased", "other"].map(PathBuf::from));
}

#[test]
#[cfg(all(target_os = "linux", not(overspill_portable)))]
fn uploads_do_not_outrun_eviction_during_a_long_copy() {
    let front = Front::with(Service::builder().sync_writes(false).max_store_size(1000));
    add_folder(&front, "d", 400);
    eventually("they are counted", || front.store.service.stats().stored_files == Some(400));
    let (lease, mut copy) = (crate::systems::Lease::take(&front.path("d/0")), front.connect());
    copy.head("COPY /d\nDestination: /e");
    lease.await_request();
    for number in 0..10 {
        assert_eq!(front.send(&format!("PUT /x/{number}"), &[0; 300]).status, 201);
    }
    eventually("the others go", || tree(&front.path("x")).len() == 2);
    drop(lease);
    assert_eq!(copy.reply().status, 201);
    assert_eq!(["d", "e"].map(|name| tree(&front.path(name)).len()), [400; 2]);
}

#[test]
fn a_copy_that_fails_leaves_its_destination_as_it_was() {
    let front = Front::with(Service::builder().max_file_size(10));
    ["from/a", "from/much too large", "to/old"].into_iter().for_each(|name| front.add(name, name));
    let before = front.names();
    front.expect(&[("COPY /from\nDestination: /to", 413)]);
    assert_eq!(front.names(), before);

    front.expect(&[("DELETE /from/much%20too%20large", 204)]);
    front.send("PUT /from/damaged", b"12345");
    fs::write(front.path("from/damaged"), "54321").unwrap();
    front.expect(&[("COPY /from\nDestination: /to", 500)]);
    front.expect_names(["from", "from/a", "from/damaged", "to", "to/old"]);
}
