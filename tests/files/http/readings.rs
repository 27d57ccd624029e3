//! Requests that would do more than their client meant, if a part of them were ignored.

use super::*;

#[test]
fn what_cannot_be_obeyed_is_refused_and_changes_nothing() {
    let front = Front::new();
    ["rel/v0", "file", "other"].into_iter().for_each(|name| front.add(name, name));
    let before = front.names();
    front.expect(&[
        ("MOVE /file\nDestination: /rel/#1.txt", 400),
        ("COPY /file\nDestination: /rel?name=v1", 400),
        ("MOVE /file\nDestination: /rel/", 409),
        ("COPY /file\nDestination: /rel/", 409),
        ("MOVE /file\nDestination: /rel//", 400),
        ("MOVE /file\nDestination: /rel/.", 400),
        ("MOVE /file\nDestination: /new/", 409),
        ("MOVE /rel\nDestination: /file/", 409),
        ("MOVE /file\nDestination: /other\nDestination: /new", 400),
        ("MOVE /file\nDestination: /other\nOverwrite: T\nOverwrite: F", 400),
        ("MOVE /rel\nDestination: /new\nDepth: 0", 409),
        ("MOVE /file/\nDestination: /new", 404),
        ("DELETE /rel/?name=v0", 400),
        ("DELETE /rel/#1.txt", 400),
        ("MOVE /rel/#1.txt\nDestination: /new", 400),
        ("DELETE /rel//", 400),
        ("DELETE /rel/.", 400),
        ("DELETE /rel%2F", 400),
        ("DELETE /rel\nIf-Unmodified-Since: Fri, 01 Jan 2100 00:00:00 GMT", 409),
        ("DELETE /file/", 404),
        ("DELETE /file\nIf: ([\"other\"])", 400),
        ("DELETE /file\nRange: bytes=0-1", 400),
        ("DELETE /file\nIf-Unmodified-Since: yesterday", 400),
        ("PUT /file?partNumber=2", 400),
        ("PUT /file\nIf: (<urn:lock>)", 400),
        ("PUT /file\nIf-None-Match: unquoted", 400),
        ("PUT /file\nX-Update-Range: append", 400),
        ("PUT /file\nContent-Encoding: gzip", 415),
        ("MKCOL /new\nIf-Match: *", 412),
        ("GET /file/", 404),
    ]);
    assert_eq!(front.send("DELETE /rel", b"name=v0").status, 415);
    let coded = "PUT /file\nTransfer-Encoding: gzip, chunked";
    assert_eq!(front.connect().head(coded).chunk(b"").reply().status, 415);

    let mut native = front.store.raw();
    for header in [
        serde_json::json!({"operation": "UPLOAD", "name": "file", "offset": 2}),
        serde_json::json!({"operation": "DELETE", "name": "file", "part": true}),
    ] {
        native.send(&frame(header, b"")).expect("INVALID");
    }
    native.send(&request("DELETE", "file/")).expect("NOT_FOUND");
    assert_eq!((front.names(), front.ask("GET /file?v=1").text()), (before, "file".into()));
}

#[test]
fn a_fragment_is_noticed_in_any_request_of_a_connection_and_nowhere_else() {
    let front = Front::new();
    let mut client = front.connect();
    for _ in 0..2 {
        client.head("PUT /d/f\nX-Note: #\nExpect: 100-continue\nContent-Length: 2");
        assert_eq!(client.reply().status, 100);
        assert!(client.write(b"#\n").reply().status < 300);
        assert_eq!(client.head("GET /d/f").reply().status, 200);
        assert_eq!(client.write(b"\r\n").head("DELETE /d/#f").reply().status, 400);
    }
}

#[test]
fn a_folder_is_a_page_only_with_its_slash() {
    let front = Front::new();
    front.add("a b/f", "");
    for method in ["GET", "HEAD"] {
        let reply = front.ask(&format!("{method} /a%20b"));
        assert_eq!((reply.status, reply.header("location")), (301, "/a%20b/"));
    }
    front.expect(&[("GET /a%20b/", 200)]);
}

#[test]
fn a_body_is_stored_only_if_it_has_the_digest_that_is_stated() {
    let front = Front::new();
    // Each is of "abc", from its algorithm's standard.
    for header in [
        "Content-MD5: kAFQmDzST7DWlj99KOF/cg==",
        "Digest: SHA=qZk+NkcGgWq6PiVxeFDCbJzQ2J0=",
        "Content-Digest: other=:AA==:, sha-256=:ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0=:",
    ] {
        front.send("PUT /f", b"old");
        for wrong in [b"abd".to_vec(), pattern(600_000)] {
            assert_eq!(front.send(&format!("PUT /f\n{header}"), &wrong).status, 400, "{header}");
        }
        assert_eq!(front.ask("GET /f").text(), "old");
        assert_eq!(front.send(&format!("PUT /f\n{header}"), b"abc").status, 204, "{header}");
    }
    front.expect(&[("PUT /f\nContent-MD5: ?", 400), ("PUT /f\nDigest: other=AA==", 400)]);
    assert_eq!(front.names(), ["f"]);
}
