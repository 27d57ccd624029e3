//! Today's server in the place of the release's, and then today's client.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::process::Stdio;

use prost::Message;
use serde_json::{Value, json};

use crate::common::*;
use crate::support::*;
use crate::{copy_data, fixture};

/// One connection each. Those with a `command` were made by the release's `file_client`.
fn exchanges(encoding: &str) -> Vec<Value> {
    let lines = fs::read_to_string(fixture(&format!("{encoding}.jsonl"))).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A recording has a character for each byte.
fn bytes(recorded: &Value) -> Vec<u8> {
    recorded.as_str().unwrap().chars().map(|c| u8::try_from(c).unwrap()).collect()
}

/// The messages as the release knew them.
#[derive(Message)]
struct Response {
    #[prost(int32, tag = 1)]
    status: i32,
    #[prost(string, tag = 2)]
    message: String,
    #[prost(uint64, tag = 3)]
    size: u64,
    #[prost(message, repeated, tag = 4)]
    entries: Vec<Entry>,
    #[prost(bool, tag = 5)]
    more: bool,
    #[prost(uint64, tag = 6)]
    version: u64,
    #[prost(int64, tag = 7)]
    modified_unix_ms: i64,
    #[prost(bool, tag = 8)]
    directory: bool,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint64, tag = 2)]
    size: u64,
    #[prost(bool, tag = 3)]
    directory: bool,
    #[prost(int64, tag = 4)]
    modified_unix_ms: i64,
}

/// A response's header, as a client of the release reads it, and its body. Times and versions differ
/// between copies, and a message is for people, so of those it keeps only whether they are there.
fn meaning(encoding: &str, response: &[u8]) -> (Value, Vec<u8>) {
    let (len, rest) = response.split_first_chunk().unwrap();
    let (header, body) = rest.split_at(u32::from_be_bytes(*len) as usize);
    let header = if encoding == "json" {
        let it: Value = serde_json::from_slice(header).unwrap();
        let entries = it["entries"].as_array().into_iter().flatten().map(|it| {
            json!([it["name"], it["size"], it["directory"], it["modifiedUnixMs"].is_string()])
        });
        let present = ["message", "version", "modifiedUnixMs"].map(|key| it[key].is_string());
        json!([
            it["status"],
            it["size"],
            it["more"],
            it["directory"],
            present,
            Vec::from_iter(entries)
        ])
    } else {
        let it = Response::decode(header).unwrap();
        let entries = it
            .entries
            .iter()
            .map(|it| json!([it.name, it.size, it.directory, it.modified_unix_ms > 0]));
        let present = [!it.message.is_empty(), it.version != 0, it.modified_unix_ms > 0];
        json!([it.status, it.size, it.more, it.directory, present, Vec::from_iter(entries)])
    };
    (header, body.to_vec())
}

#[test]
fn the_server_answers_its_requests_as_it_did() {
    for (encoding, reactor) in
        [("json", true), ("json", false), ("protobuf", true), ("protobuf", false)]
    {
        let site = tempfile::tempdir().unwrap();
        copy_data(&site.path().join("data"));
        let config = json!({
            "Token": "write-token", "ReadToken": "read-token", "MaxFileSize": 1 << 20, "use_netpoll_mode": reactor,
        });
        fs::write(site.path().join("config.json"), config.to_string()).unwrap();
        let mut server = example("file_server");
        server.args(["--listen", "127.0.0.1:0"]).current_dir(&site).stderr(Stdio::null());
        let server = Running::of(server.env_remove("OVERSPILL_TOKEN"));

        for exchange in exchanges(encoding) {
            let (mut client, mut response) =
                (server.send(&bytes(&exchange["request"])), Vec::new());
            client.shutdown(Shutdown::Write).and(client.read_to_end(&mut response)).unwrap();
            let expected = meaning(encoding, &bytes(&exchange["response"]));
            assert_eq!(meaning(encoding, &response), expected, "{exchange}");
        }
    }
}

/// Requests are compared byte for byte, since the release's server refuses a JSON field that is new.
#[test]
fn the_client_asks_as_its_client_did_and_reads_its_answers() {
    for encoding in ["json", "protobuf"] {
        let site = tempfile::tempdir().unwrap();
        let config = json!({"Token": "write-token", "UserProtoMsg": encoding == "protobuf"});
        fs::write(site.path().join("config.json"), config.to_string()).unwrap();
        fs::write(site.path().join("local"), b"new \x00\xff\n").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();

        for exchange in exchanges(encoding) {
            let Some(words) = exchange["command"].as_str() else { continue };
            let mut client = example("file_client");
            client.args(["--server", &listener.local_addr().unwrap().to_string()]);
            client.args(words.split(' ')).current_dir(&site).env_remove("OVERSPILL_TOKEN");
            let client = client.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let mut accepted = None;
            eventually("the client connects", || {
                accepted = listener.accept().ok();
                accepted.is_some()
            });
            let (mut stream, expected) = (accepted.unwrap().0, bytes(&exchange["request"]));
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let mut request = vec![0; expected.len()];
            stream.read_exact(&mut request).unwrap();
            stream.write_all(&bytes(&exchange["response"])).unwrap();
            assert_eq!(request, expected, "{encoding}: {words}");
            assert_eq!(stream.read(&mut [0]).unwrap(), 0, "{encoding}: {words} sent more");

            let output = client.wait_with_output().unwrap();
            assert_eq!(exchange["printed"], String::from_utf8(output.stdout).unwrap());
            assert_eq!(exchange["code"], output.status.code().unwrap(), "{encoding}: {words}");
            if let Some(got) = exchange.get("got") {
                assert_eq!(fs::read(site.path().join("got")).unwrap(), bytes(got));
            }
        }
    }
}
