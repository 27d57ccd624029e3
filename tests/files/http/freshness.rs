//! A client gets no stale or damaged bytes.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn add_aged(front: &Front, name: &str, days: u32) {
    front.add(name, name);
    let file = fs::File::open(front.path(name)).unwrap();
    file.set_modified(SystemTime::now() - days * DAY).unwrap();
}

fn date_of(front: &Front, name: &str) -> String {
    front.ask(&format!("HEAD /{name}")).header("last-modified").to_owned()
}

fn get_if_changed(front: &Front, name: &str, since: &str) -> Reply {
    front.ask(&format!("GET /{name}\nIf-Modified-Since: {since}"))
}

#[test]
fn an_older_file_that_takes_a_name_has_changed_it_even_after_a_restart() {
    for change in [
        "MOVE /old/deep/f\nDestination: /live/deep/f",
        "MOVE /old\nDestination: /live",
        "PUT /live/deep/f\nX-OC-Mtime: 1000000000",
    ] {
        let front = Front::new();
        add_aged(&front, "old/deep/f", 2);
        add_aged(&front, "live/deep/f", 1);
        let date = date_of(&front, "live/deep/f");
        assert_eq!(get_if_changed(&front, "live/deep/f", &date).status, 304);
        front.expect(&[(change, 204)]);

        let store = front.store.restart(Service::builder());
        let listener = store.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let http = store.service.http().serve(listener).unwrap().start(&store.runtime).unwrap();
        let front = Front { http, store };
        let changed = get_if_changed(&front, "live/deep/f", &date);
        assert_eq!(changed.status, 200, "{change}");
        let again = get_if_changed(&front, "live/deep/f", changed.header("last-modified"));
        assert_eq!(again.status, 304, "{change}");
        front.expect(&[
            (&format!("GET /live/deep/f\nRange: bytes=1-\nIf-Range: {date}"), 200),
            (&format!("PUT /live/deep/f\nIf-Unmodified-Since: {date}"), 412),
        ]);
    }
}

#[test]
fn a_change_within_the_same_second_is_a_change() {
    let front = Front::with(Service::builder().sync_writes(false));
    front.expect(&[("PUT /d/f", 201)]);
    for changes in [
        &["PUT /d/f"][..],
        &["PUT /d/f"],
        &["DELETE /d/f", "PUT /d/f"],
        &["PUT /g", "MOVE /g\nDestination: /d/f"],
        &["PUT /e/f", "COPY /e\nDestination: /d"],
        &["MOVE /e\nDestination: /d"],
    ] {
        let date = date_of(&front, "d/f");
        assert!(changes.iter().all(|change| front.ask(change).status < 300));
        assert_eq!(get_if_changed(&front, "d/f", &date).status, 200, "{changes:?}");
    }
    eventually("its date settles", || {
        get_if_changed(&front, "d/f", &date_of(&front, "d/f")).status == 304
    });
}

#[test]
fn a_stated_time_is_the_files_and_does_not_age_it() {
    let front = Front::with(Service::builder().max_age(DAY));
    let stated = "X-OC-Mtime: 1000000000.5";
    let mut tags = std::collections::HashSet::new();
    for request in ["PUT /f", "PUT /f", "PUT /f", "COPY /f\nDestination: /g"] {
        assert_eq!(front.ask(&format!("{request}\n{stated}")).header("x-oc-mtime"), "accepted");
        tags.insert(front.ask("HEAD /f").header("etag").to_owned());
    }
    assert_eq!(tags.len(), 3);
    assert_eq!(front.path("g").metadata().unwrap().mtime(), 1_000_000_000);
    let listed = front.ask("PROPFIND /f").between("<D:getlastmodified>", "<");
    assert_eq!(listed, ["Sun, 09 Sep 2001 01:46:40 GMT"]);
    front.expect(&[("PUT /f\nX-OC-Mtime: noon", 400)]);

    // The second shows that a whole scan has come after the uploads.
    for _ in 0..2 {
        add_aged(&front, "old", 2);
        front.expect_names(["f", "g"]);
    }
}

#[test]
fn a_damaged_file_is_never_a_complete_200_and_can_be_stored_again() {
    let changes: [fn(&fs::File) -> _; 3] =
        [|it| it.write_all_at(b"rot", 5), |it| it.set_len(9), |it| it.set_len(0)];
    for (size, change) in
        [10, 50_000, 1_500_000].into_iter().flat_map(|it| changes.map(|c| (it, c)))
    {
        let (front, contents) = (Front::new(), pattern(size));
        front.send("PUT /f", &contents);
        assert!(front.ask("GET /f").body == contents);
        let file = fs::File::options().write(true).open(front.path("f")).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        change(&file).and(file.set_modified(modified)).unwrap();

        let mut client = front.connect();
        let status = client.head("GET /f").reply_head().status;
        if status != 404 {
            let mut received = Vec::new();
            let _ = client.0.read_to_end(&mut received);
            assert!(status == 200 && size > 256 << 10 && received.len() < size);
        }
        front.expect(&[("HEAD /f", 404), ("GET /f", 404), ("GET /f\nRange: bytes=1-", 404)]);
        assert!(front.path("f").exists());
        assert_eq!(front.send("PUT /f\nIf-None-Match: *", &contents).status, 204);
        assert!(front.ask("GET /f").body == contents);
    }
}
