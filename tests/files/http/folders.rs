//! WebDAV's methods, and a store that is mounted under a prefix.

use std::os::unix::fs::{FileExt, PermissionsExt, symlink};

use axum::Router;

use super::*;

#[test]
fn a_folder_is_made_once_and_only_in_another() {
    let front = Front::new();
    front.expect(&[("MKCOL /a/", 201), ("MKCOL /a", 405), ("MKCOL /", 405), ("MKCOL /b/c", 409)]);
    front.expect(&[("PUT /a/f", 201), ("MKCOL /a/f", 405), ("MKCOL /a/f/g", 409)]);
    assert_eq!(front.send("MKCOL /b", b"body").status, 415);
    assert_eq!(front.names(), ["a", "a/f"]);
    assert_eq!(front.ask("OPTIONS /").header("dav"), "1");
}

#[test]
fn propfind_gives_what_was_asked_for() {
    let front = Front::new();
    front.add("d/f", "12345");
    front.add("d/sub/g", "");
    let (file, head) = (front.ask("PROPFIND /d/f\nDepth: 0"), front.ask("HEAD /d/f"));
    assert_eq!(file.between("<D:getcontentlength>", "<"), ["5"]);
    assert_eq!(file.between("<D:getlastmodified>", "<"), [head.header("last-modified")]);
    assert_eq!(file.between("<D:getetag>", "<"), [head.header("etag")]);
    assert_eq!(front.ask("PROPFIND /d\nDepth: 0").between("<D:getlastmodified>", "<").len(), 1);
    let folder = front.ask("PROPFIND /d\nDepth: 1");
    assert_eq!(folder.hrefs(), ["/d/", "/d/f", "/d/sub/"]);
    assert_eq!(
        folder.between("<D:resourcetype>", "</"),
        ["<D:collection/>", "", "<D:collection/>"]
    );
    front.expect(&[("PROPFIND /d", 403), ("PROPFIND /d\nDepth: 2", 400), ("PROPFIND /e", 404)]);

    let ask = |inside: &str| {
        front.send(
            "PROPFIND /d/f",
            format!(r#"<propfind xmlns="DAV:">{inside}</propfind>"#).as_bytes(),
        )
    };
    let named = ask(r#"<prop><getcontentlength/><x:own xmlns:x='a"&amp;b'/></prop>"#);
    let expected =
        ["<D:getcontentlength>5</D:getcontentlength>", r#"<own xmlns="a&quot;&amp;b"/>"#];
    assert_eq!(named.between("<D:prop>", "</D:prop>"), expected);
    assert_eq!(named.between("HTTP/1.1 ", " "), ["200", "404"]);
    assert!(ask("<propname/>").text().contains("<D:getcontentlength/>"));
    let repeated = format!(r#"<prop xmlns:x="{}">{}</prop>"#, "n".repeat(5000), "<x:a/>".repeat(9));
    for bad in ["<prop>", "</propfind>", "<prop><x:a/></prop>", "<prop><a&b/></prop>", &repeated] {
        assert_eq!(ask(bad).status, 400, "{bad}");
    }
    assert_eq!(ask(&" ".repeat(20_000)).status, 413);
}

#[test]
fn a_folder_of_several_pages_is_listed_moved_and_removed_whole() {
    let front = Front::with(Service::builder().sync_writes(false));
    let names = Vec::from_iter((0..2100).map(|number| format!("/d/{number:04}")));
    front.add(&names[0][1..], "");
    for name in &names[1..] {
        fs::hard_link(front.path("d/0000"), front.path(&name[1..])).unwrap();
    }
    assert_eq!(front.ask("PROPFIND /d/\nDepth: 1").hrefs()[1..], names);
    assert_eq!(front.ask("GET /d/").between("href=\"", "\"")[1..], names);
    front.expect(&[("MOVE /d\nDestination: /longer", 201), ("GET /longer/2099", 200)]);
    front.expect(&[("DELETE /longer\nDepth: 0", 409), ("DELETE /longer/", 204)]);
    front.expect_names([]);
}

#[test]
fn move_and_copy_replace_only_when_allowed() {
    for method in ["MOVE", "COPY"] {
        for (from, to) in [("file", "old"), ("file", "olds"), ("tree", "old"), ("tree", "olds")] {
            let front = Front::new();
            ["file", "tree/a/b", "old", "olds/c"].iter().for_each(|name| front.add(name, name));
            let (before, request) =
                (front.names(), format!("{method} /{from}\nDestination: /{to}"));
            front.expect(&[
                (&format!("{request}\nOverwrite: F"), 412),
                (&format!("{request}/missing/x"), 409),
                (&format!("{method} /missing\nDestination: /{to}"), 404),
                (&format!("{method} /{from}"), 400),
            ]);
            assert_eq!(front.names(), before);
            front.expect(&[(&request, 204)]);
            let inside = if from == "tree" { "/a/b" } else { "" };
            assert_eq!(front.ask(&format!("GET /{to}{inside}")).text(), format!("{from}{inside}"));
            assert!(!front.path(to).join("c").exists());
            assert_eq!(front.path(from).exists(), method == "COPY");
            front.expect(&[(&format!("{method} /{to}\nDestination: /new\nOverwrite: F"), 201)]);
        }
    }
}

#[test]
fn nothing_is_moved_or_copied_onto_or_into_itself_by_any_name() {
    let front = Front::new();
    front.add("a/b/f", "x");
    symlink("a", front.path("alias")).unwrap();
    let before = front.names();
    for (from, to) in [
        ("a", "a"),
        ("a", "a/b/new"),
        ("a/b", "a"),
        ("a/b/f", "a"),
        ("a", "alias/new"),
        ("alias/b", "a"),
        ("alias/b/f", "a/b"),
        ("alias/b/f", "a/b/f"),
        ("alias/b", "a/b"),
        ("alias", "a"),
    ] {
        for method in ["MOVE", "COPY"] {
            front.expect(&[(&format!("{method} /{from}\nDestination: /{to}"), 403)]);
        }
    }
    assert_eq!(front.names(), before);
}

#[test]
fn a_tree_is_not_moved_to_where_its_names_would_be_out_of_reach() {
    let front = Front::with(Service::builder().sync_writes(false));
    let deepest = format!("/a{}", "/d".repeat(127));
    front.expect(&[(&format!("PUT {deepest}"), 201), ("MKCOL /b", 201)]);
    front.expect(&[("MOVE /a\nDestination: /b/a", 400), ("COPY /a\nDestination: /b/a", 400)]);
    front.expect(&[("COPY /a\nDestination: /c", 201), ("DELETE /a", 204), ("DELETE /c", 204)]);
    front.expect_names(["b"]);
}

#[test]
fn nor_does_a_series_of_short_moves_put_a_name_out_of_reach() {
    let front = Front::with(Service::builder().sync_writes(false));
    front.expect(&[("PUT /0/f", 201)]);
    for (number, status) in (1..).zip([201, 201, 201, 201, 400]) {
        let below = format!("/{number}{}", "/d".repeat(28));
        front.expect(&[(&format!("PUT {below}/f"), 201)]);
        front.expect(&[(&format!("MOVE /{}\nDestination: {below}/in", number - 1), status)]);
    }
}

#[test]
fn a_removed_folder_is_cleared_away_though_one_in_it_is_read_only() {
    let front = Front::new();
    front.add("d/read-only/f", "x");
    fs::set_permissions(front.path("d/read-only"), fs::Permissions::from_mode(0o555)).unwrap();
    front.expect(&[("DELETE /d", 204)]);
    front.expect_names([]);
}

#[test]
fn a_copy_keeps_permissions_and_does_not_hide_damage() {
    let (front, contents) = (Front::new(), pattern(600_000));
    front.send("PUT /d/f", &contents);
    for name in ["d", "d/f"] {
        fs::set_permissions(front.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    front.expect(&[("COPY /d\nDestination: /e", 201), ("COPY /d\nDestination: /z\nDepth: 0", 201)]);
    assert_eq!(front.names(), ["d", "d/f", "e", "e/f", "z"]);
    assert!(fs::read(front.path("e/f")).unwrap() == contents);
    for name in ["e", "e/f"] {
        assert_eq!(front.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }

    let file = fs::File::options().write(true).open(front.path("e/f")).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"rot", 9).and(file.set_modified(modified)).unwrap();
    // Where the file system keeps no checksum, there is nothing to go by.
    if rustix::fs::flistxattr(&file, &mut [0u8; 256][..]).is_ok_and(|len| len > 0) {
        front.expect(&[("COPY /e/f\nDestination: /g", 500), ("GET /g", 404)]);
    }
}

#[test]
fn the_bound_follows_files_that_are_moved_copied_and_removed() {
    let front = Front::with(Service::builder().max_store_size(1 << 20));
    let files = |count| {
        eventually("they are counted", || front.store.service.stats().stored_files == Some(count))
    };
    files(0);
    assert_eq!(front.send("PUT /large", &vec![0; (1 << 20) + 1]).status, 413);
    front.send("PUT /a/f", &vec![0; 400_000]);
    front.expect(&[("MOVE /a\nDestination: /b", 201), ("COPY /b\nDestination: /c", 201)]);
    files(2);
    front.expect(&[("COPY /c\nDestination: /d", 201)]);
    eventually("the oldest goes", || !front.path("b/f").exists());
    front.expect(&[("DELETE /c", 204), ("GET /d/f", 200)]);
    files(1);
}

#[test]
fn under_a_prefix_links_and_destinations_follow() {
    let front = Front::start(Service::builder().allow_anyone(true), |store, listener| {
        let inner = Router::new().nest_service("/store", store.service.http());
        overspill::http::serve(listener, Router::new().nest("/{team}", inner)).start(&store.runtime)
    });
    assert_eq!(front.send("PUT /t/store/store/f", &pattern(50_000)).status, 201);
    for root in ["/t/store", "/t/store/"] {
        let found = front.ask(&format!("PROPFIND {root}\nDepth: 1"));
        assert_eq!(found.hrefs(), ["/t/store/", "/t/store/store/"]);
    }
    assert_eq!(front.ask("GET /t/store").header("location"), "/t/store/");
    assert_eq!(front.ask("GET /t/store/").between("href=\"", "\""), ["/t/store/store/"]);
    assert_eq!(front.ask("PROPFIND /a'&/store/store/f").hrefs(), ["/a%27%26/store/store/f"]);
    let copy =
        |rest: &str| format!("COPY /t/store/store/f\nHost: localhost:1\nDestination: {rest}");
    front.expect(&[
        (&copy("/g"), 502),
        (&copy("/t/storeg"), 502),
        (&copy("http://localhost:2/t/store/g"), 502),
        (&copy("http://other.example/t/store/g"), 502),
        (&copy("https://localhost:1/t/store/g%20h"), 201),
        (&copy("https://public.example/t/store/i\nX-Forwarded-Host: public.example"), 201),
    ]);
    assert_eq!(front.names(), ["g h", "i", "store", "store/f"]);
    assert!(front.ask("GET /t/store/i").body == pattern(50_000));
}
