//! Requests and responses, as the protocol states them.

use std::collections::HashSet;
use std::fs;

use overspill::files::Service;
use overspill::server::Server;
use serde_json::json;

use crate::support::*;

#[test]
fn pipelined_requests_are_carried_out_in_order_however_they_are_cut() {
    in_every_setup(|service, server| {
        for read_size in [1, 5, 65_536] {
            let store = Store::with(service.clone(), server.clone().read_size(read_size));
            let (mut raw, body) = (store.raw(), pattern(700));
            let requests = [
                upload("a/b/c", 700, &body),
                upload("../refused", 700, &body),
                request("DOWNLOAD", "a/b/c"),
                upload("a/b/c", 0, b""),
                request("DOWNLOAD", "a/b/c"),
                request("DELETE", "a/b"),
                request("DELETE", "a/b/c"),
                request("STAT", "a/b/c"),
                request("DELETE", "a/b"),
                request("STAT", "a"),
            ];
            raw.send(&requests.concat()).0.shutdown(std::net::Shutdown::Write).unwrap();
            assert_eq!(raw.expect("OK")["size"], "700");
            raw.expect("INVALID");
            assert_eq!(raw.expect_body(), body);
            raw.expect("OK");
            assert_eq!(raw.expect_body(), b"");
            ["INVALID", "OK", "NOT_FOUND", "OK"]
                .into_iter()
                .for_each(|status| _ = raw.expect(status));
            assert_eq!(raw.expect("OK")["directory"], true);
            raw.expect_end();
            let stats = store.service.stats();
            assert_eq!(
                (stats.requests, stats.refused, stats.uploads, stats.downloaded_bytes),
                (10, 3, 2, 700)
            );
        }
    });
}

#[test]
fn any_range_comes_right_from_the_cache_the_disk_or_both() {
    in_every_setup(|service, server| {
        let (store, file) = (Store::with(service, server), pattern(1_500_000));
        let (mut raw, mut rng) = (store.raw(), fastrand::Rng::with_seed(5));
        raw.send(&upload("f", file.len(), &file)).expect("OK");
        for turn in 0..24 {
            if turn % 2 == 1 {
                evict(store.data.join("f"), rng.u64(..2) << 20);
            }
            let (offset, length) = (rng.usize(..1_600_000), 3 << rng.u32(..21));
            raw.send(&frame(
                json!({"operation": "DOWNLOAD", "name": "f", "offset": offset, "length": length}),
                b"",
            ));
            assert!(
                raw.expect_body()
                    == file[offset.min(file.len())..(offset + length).min(file.len())]
            );
        }
        for (offset, length, expected) in
            [(0, 0, 0), (1, u64::MAX, file.len() - 1), (u64::MAX, u64::MAX, 0)]
        {
            raw.send(&frame(
                json!({"operation": "DOWNLOAD", "name": "f", "offset": offset, "length": length}),
                b"",
            ));
            assert_eq!(raw.expect_body().len(), expected);
        }
    });
}

#[test]
fn every_replacement_has_a_version_of_its_own() {
    let store = Store::with(Service::builder().sync_writes(false), Server::builder());
    let (mut raw, mut versions) = (store.raw(), HashSet::new());
    for _ in 0..300 {
        raw.send(&[upload("f", 0, b""), request("STAT", "f"), request("DOWNLOAD", "f")].concat())
            .expect("OK");
        let stat = raw.expect("OK");
        assert_eq!(raw.expect("OK"), stat);
        assert!(versions.insert(stat["version"].to_string()));
    }
}

#[test]
fn a_wrong_checksum_or_a_taken_name_stores_nothing() {
    let store = Store::new();
    let mut raw = store.raw();
    raw.send(&upload("taken", 3, b"old")).expect("OK");
    for body in [pattern(10), pattern(900_000)] {
        let size = body.len();
        raw.send(&frame(
            json!({"operation": "UPLOAD", "name": "a/b/c", "size": size, "crc32": 0}),
            &body,
        ));
        raw.expect("CHECKSUM_MISMATCH");
        raw.send(&frame(
            json!({"operation": "UPLOAD", "name": "taken", "size": size, "ifAbsent": true}),
            &body,
        ));
        raw.expect("EXISTS");
    }
    assert_eq!(tree(&store.data), ["taken"].map(std::path::PathBuf::from));
    assert_eq!(raw.send(&request("DOWNLOAD", "taken")).expect_body(), b"old");
    // The check value of zlib's CRC-32.
    raw.send(&frame(
        json!({"operation": "UPLOAD", "name": "n", "size": 9, "crc32": 0xcbf43926u32}),
        b"123456789",
    ));
    raw.expect("OK");
}

#[test]
fn if_absent_loses_to_an_upload_that_ends_first() {
    let (store, body) = (Store::new(), pattern(600_000));
    let mut slow = store.raw();
    slow.send(&frame(
        json!({"operation": "UPLOAD", "name": "f", "size": body.len(), "if_absent": true}),
        &body[..400_000],
    ));
    eventually("it begins", || temporaries(&store.data) == 1);
    store.raw().send(&upload("f", 5, b"first")).expect("OK");
    slow.send(&body[400_000..]).expect("EXISTS");
    assert_eq!(
        (fs::read(store.data.join("f")).unwrap(), temporaries(&store.data)),
        (b"first".into(), 0)
    );
}

#[test]
fn a_listing_comes_in_byte_order_and_in_pages_that_fit() {
    let store = Store::new();
    // In JSON, each of these bytes takes six.
    let long = |number| format!("{}{number}", "\u{1}".repeat(250));
    let mut names = Vec::from_iter((0..900).map(long).chain((0..1500).map(|n| format!("é{n}"))));
    names.iter().for_each(|name| fs::write(store.data.join(name), "abc").unwrap());
    names.sort();
    for same_connection in [true, false] {
        let (mut raw, mut listed, mut more) = (store.raw(), Vec::<String>::new(), true);
        while more {
            raw = if same_connection { raw } else { store.raw() };
            let page = raw
                .send(&frame(
                    json!({"operation": "LIST", "after": listed.last().map_or("", |it| it)}),
                    b"",
                ))
                .expect("OK");
            for entry in page["entries"].as_array().unwrap() {
                assert!(entry["size"] == "3" && entry["modifiedUnixMs"].is_string());
                listed.push(entry["name"].as_str().unwrap().to_owned());
            }
            more = page["more"] == true;
        }
        assert!(listed == names);
    }
    store.raw().send(&request("LIST", "absent")).expect("NOT_FOUND");
    store.raw().send(&request("LIST", "é1")).expect("INVALID");
}

#[test]
fn a_header_that_cannot_be_read_is_answered_and_ends_the_connection() {
    let store = Store::new();
    let padded = |len: usize| {
        let header = format!("{:len$}", r#"{"operation":"PING"}"#);
        [&(len as u32).to_be_bytes(), header.as_bytes()].concat()
    };
    store.raw().send(&padded(16_384)).expect("OK");
    for (bytes, cause) in [
        (padded(16_385), "may have 16384"),
        (b"\xff\xff\xff\xff{".to_vec(), "claims 4294967295 bytes"),
        (b"\0\0\0\x02{]".to_vec(), "cannot read the header"),
        (frame(json!({"operation": "UPLOAD", "crc": 1}), b""), "unknown field `crc`"),
        (frame(json!({"size": 5}), b""), "missing or unknown"),
    ] {
        let mut raw = store.raw();
        let message = raw.send(&bytes).expect("INVALID")["message"].to_string();
        assert!(message.contains(cause), "{message}");
        raw.expect_end();
    }
}

#[test]
fn a_json_header_may_take_every_form_of_protobufs_mapping() {
    let store = Store::new();
    let text = |header: &str| [&(header.len() as u32).to_be_bytes(), header.as_bytes()].concat();
    let mut raw = store.raw();
    let sizes = r#"10 10.0 1e1 1E+1 100e-1 0.010e3 "10" "10.00" "1e1" "\u00310""#;
    for (size, operation) in sizes.split(' ').zip([r#""UPLOAD""#, "2", "2.0", r#""2""#].repeat(3)) {
        let header =
            format!(r#"{{"operation":{operation},"name":"1e1","size":{size},"token":null}}"#);
        assert_eq!(raw.send(&text(&header)).send(b"0123456789").expect("OK")["size"], "10");
    }
    let fields = "size crc32 offset length after token if_absent ifAbsent mode part partVersion to";
    for field in fields.split(' ') {
        raw.send(&text(&format!(r#"{{"operation":"DOWNLOAD","name":"1e1","{field}": null }}"#)));
        assert_eq!(raw.expect_body(), b"0123456789", "{field}");
    }
    raw.send(&text(
        r#"{"operation":3,"name":"1e1","offset":-0,"length":1.8446744073709551615e19}"#,
    ));
    assert_eq!(raw.expect_body(), b"0123456789");
    raw.send(&text(r#"{"operation":"LIST","name":null}"#)).expect("OK");
    raw.send(&text(r#"{"operation":null}"#)).expect("INVALID");

    for member in [
        r#""size":1.5"#,
        r#""size":-1.0"#,
        r#""size":"""#,
        r#""size":1.8446744073709551616e19"#,
        r#""size":1e999999999999"#,
        r#""size":1e2000000000"#,
        r#""crc32":5e9"#,
        r#""name":1"#,
        r#""ifAbsent":1"#,
        r#""size":1.0,"size":2"#,
        r#""misspelt":null"#,
    ] {
        store.raw().send(&text(&format!(r#"{{"operation":"PING",{member}}}"#))).expect("INVALID");
    }
}

#[test]
fn a_digest_is_the_siphash_of_a_range() {
    let store = Store::new();
    let mut raw = store.raw();
    raw.send(&upload("f", 5, b"01234")).expect("OK");
    let mut digest = |offset: u64, key: u64| {
        let request = json!({"operation": "DIGEST", "name": "f", "offset": offset, "key": key});
        raw.send(&frame(request, b"")).expect("OK")["digest"].as_str().unwrap().parse::<u64>()
    };
    // As `openssl mac -macopt hexkey:0700..0700.. -macopt size:8 SIPHASH` gives it, little-endian.
    assert_eq!(digest(2, 7), Ok(u64::swap_bytes(0xb685ad7405f277f5)));
    assert_ne!(digest(2, 7), digest(2, 8));
    assert_eq!(digest(5, 7), digest(u64::MAX, 7));
}

#[test]
fn tokens_decide_who_reads_and_who_writes() {
    let store =
        Store::with(Service::builder().token("write").read_token("read"), Server::builder());
    let ask = |token: &str, operation: &str| {
        let body: &[u8] = if operation == "UPLOAD" { b"abc" } else { b"" };
        frame(
            json!({"operation": operation, "name": "f", "size": body.len(), "token": token}),
            body,
        )
    };
    let mut raw = store.raw();
    raw.send(&ask("write", "UPLOAD")).expect("OK");
    raw.send(&ask("read", "UPLOAD")).expect("DENIED");
    for operation in ["DELETE", "MOVE", "MAKE_DIRECTORY"] {
        raw.send(&ask("read", operation)).expect("DENIED");
    }
    let part = json!({"operation": "DIGEST", "name": "f", "part": true, "token": "read"});
    raw.send(&frame(part, b"")).expect("DENIED");
    assert_eq!(raw.send(&ask("read", "DOWNLOAD")).expect_body(), b"abc");
    for (token, operation) in [("", "PING"), ("writ", "DOWNLOAD"), ("writer", "UPLOAD")] {
        let mut raw = store.raw();
        raw.send(&[ask(token, operation), ask("write", "DELETE")].concat()).expect("DENIED");
        raw.expect_end();
    }
    raw.send(&ask("write", "DELETE")).expect("OK");
    assert!(!format!("{:?}", Service::builder().token("secret")).contains("secret"));
}

#[test]
fn beyond_loopback_it_refuses_to_serve_without_a_token() {
    let store = Store::new();
    let error = store.service.serve(&store.runtime, Server::builder().bind("0.0.0.0:0").unwrap());
    assert!(error.unwrap_err().to_string().contains("needs a token"));
}

#[test]
fn the_answer_to_a_ping_states_the_revision() {
    let store = Store::new();
    assert_eq!(store.raw().send(&request("PING", "")).expect("OK")["revision"], 1);
}
