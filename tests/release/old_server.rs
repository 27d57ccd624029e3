//! Today's client, asking the release's server for what that cannot do.

use std::io::{self, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::common::raw::*;
use crate::common::*;
use crate::support::*;

const OPERATIONS: &str = "PING UPLOAD DOWNLOAD STAT DELETE LIST";
const REQUEST_FIELDS: &str = "operation name size crc32 offset length after token ifAbsent";
const RESPONSE_FIELDS: &str =
    "status message size entries more version modifiedUnixMs directory name";

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

fn strip(message: &mut Value) {
    let fields = message.as_object_mut().unwrap();
    fields.retain(|name, _| is_among(RESPONSE_FIELDS, name));
    fields.get_mut("entries").and_then(Value::as_array_mut).into_iter().flatten().for_each(strip);
}

/// Stands before today's server, and makes it the release's: that closes the connection at a field
/// or an operation that it does not know, and its responses have only its own fields.
fn relay(mut client: Raw, mut server: Raw) -> io::Result<()> {
    let body = |raw: &mut Raw, header: &Value, follows: bool| {
        let size = header["size"].as_str().filter(|_| follows).map_or(0, |it| it.parse().unwrap());
        let mut body = vec![0; size];
        raw.0.read_exact(&mut body).map(|()| body)
    };
    loop {
        let request = client.try_response()?;
        let operation = request["operation"].as_str().unwrap();
        let mut fields = request.as_object().unwrap().keys();
        if !is_among(OPERATIONS, operation) || !fields.all(|it| is_among(REQUEST_FIELDS, it)) {
            client.send(&frame(json!({"status": "INVALID", "message": request.to_string()}), b""));
            return Ok(());
        }
        let sent = body(&mut client, &request, operation == "UPLOAD")?;
        let mut response = server.send(&frame(request.clone(), &sent)).try_response()?;
        strip(&mut response);
        let received = body(&mut server, &response, operation == "DOWNLOAD")?;
        client.send(&frame(response, &received));
    }
}

#[test]
fn the_client_does_what_its_server_can_and_says_what_it_cannot() {
    let site = tempfile::tempdir().unwrap();
    let path = |name: &str| site.path().join(name);
    fs::write(path("config.json"), r#"{"UserProtoMsg": false, "SyncWrites": false}"#).unwrap();
    fs::create_dir_all(path("in/empty")).and(fs::write(path("in/tool"), pattern(1 << 20))).unwrap();
    fs::set_permissions(path("in/tool"), fs::Permissions::from_mode(0o700)).unwrap();
    let mut server = example("file_server");
    server.args(["--listen", "127.0.0.1:0"]).current_dir(&site).stderr(Stdio::null());
    let server = Running::of(server.env_remove("OVERSPILL_TOKEN"));
    let (listener, behind) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.addr.clone());
    let addr = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, server) = (Raw(client.unwrap()), Raw::connect(&behind));
            thread::spawn(|| relay(client, server));
        }
    });

    for (words, code, lacks) in [
        ("put in d", 0, ["keep permissions", "resume", "make an empty directory"].as_slice()),
        ("put in d", 0, &["compare files"]),
        ("put in/tool d/tool", 0, &["keep permissions"]),
        ("get d out", 0, &["keep checksums", "resume"]),
        ("get d out", 0, &["compare files"]),
        ("put - d/input", 0, &[]),
        ("get d/input -", 0, &["keep checksums"]),
        ("mv d e", 1, &["move files"]),
        ("usage", 1, &["report its usage"]),
        ("rm -r d", 0, &[]),
    ] {
        let mut client = example("file_client");
        client.args(["--server", &addr]).args(words.split(' ')).current_dir(&site);
        let output = client.env_remove("OVERSPILL_TOKEN").output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{words}: {said}");
        for lack in lacks {
            assert_eq!(said.matches(&format!("too old to {lack}")).count(), 1, "{words}: {said}");
        }
    }
    assert!(fs::read(path("out/tool")).unwrap() == pattern(1 << 20));
    assert!(tree(&path("data")).is_empty());
}
