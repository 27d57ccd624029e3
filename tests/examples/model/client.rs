//! A client with a connection to each port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::map::{Condition, Contents, Operation, Protocol};
use crate::common::raw::{Raw, frame, request};
use crate::http_store::HttpStore;

pub const FILE_SIZE: usize = 10;
const NO_TAG: &str = "\"none\"";

pub struct Client {
    native: Raw,
    http: BufReader<TcpStream>,
    /// Of the file that it last fetched over HTTP.
    tag: String,
}

fn body(contents: Contents) -> Vec<u8> {
    format!("{contents:FILE_SIZE$}").into_bytes()
}

fn file(body: &[u8]) -> String {
    format!("file {}", String::from_utf8_lossy(body).trim_start())
}

impl Client {
    pub fn connect(store: &HttpStore) -> Self {
        let http = BufReader::new(Raw::connect(&store.addr).0);
        Self { native: Raw::connect(&store.server.addr), http, tag: NO_TAG.into() }
    }

    pub fn forget_tag(&mut self) {
        self.tag = NO_TAG.into();
    }

    pub fn evictions(&mut self) -> u64 {
        let usage = self.native.send(&request("USAGE", "")).expect("OK");
        usage["usage"]["evictions"].as_str().map_or(0, |count| count.parse().unwrap())
    }

    /// The answer, as the map words it.
    pub fn send(&mut self, protocol: Protocol, operation: &Operation) -> String {
        match protocol {
            Protocol::Http => self.send_http(operation),
            Protocol::Native => self.send_native(operation),
        }
    }

    fn send_native(&mut self, operation: &Operation) -> String {
        let bytes = match operation {
            Operation::Get(name) => request("DOWNLOAD", name),
            Operation::Delete(name, _) => request("DELETE", name),
            Operation::MakeFolder(name) => request("MAKE_DIRECTORY", name),
            Operation::Put(name, contents, condition) => {
                let if_absent = *condition == Condition::Absent;
                let header = json!({"operation": "UPLOAD", "name": name, "size": FILE_SIZE, "ifAbsent": if_absent});
                frame(header, &body(*contents))
            }
            Operation::Move { from, to, overwrite } => frame(
                json!({"operation": "MOVE", "name": from, "to": to, "ifAbsent": !overwrite}),
                b"",
            ),
            Operation::Copy { .. } => unreachable!("only HTTP copies"),
        };
        let response: Value = self.native.send(&bytes).try_response().unwrap();
        if matches!(operation, Operation::Get(_)) && response["status"] == "OK" {
            let mut body = [0; FILE_SIZE];
            self.native.0.read_exact(&mut body).unwrap();
            return file(&body);
        }
        response["status"].as_str().unwrap().to_owned()
    }

    fn send_http(&mut self, operation: &Operation) -> String {
        let condition = |condition: &Condition| match condition {
            Condition::None => String::new(),
            Condition::Absent => "If-None-Match: *\r\n".into(),
            Condition::Fetched => format!("If-Match: {}\r\n", self.tag),
        };
        let target = |to: &str, overwrite: bool| {
            format!("Destination: /{to}\r\nOverwrite: {}\r\n", if overwrite { "T" } else { "F" })
        };
        let (method, name, headers) = match operation {
            Operation::Get(name) => ("GET", name, String::new()),
            Operation::Put(name, _, wanted) => ("PUT", name, condition(wanted)),
            Operation::Delete(name, wanted) => ("DELETE", name, condition(wanted)),
            Operation::MakeFolder(name) => ("MKCOL", name, String::new()),
            Operation::Move { from, to, overwrite } => ("MOVE", from, target(to, *overwrite)),
            Operation::Copy { from, to, overwrite } => ("COPY", from, target(to, *overwrite)),
        };
        let body =
            if let Operation::Put(_, contents, _) = operation { body(*contents) } else { vec![] };
        let len = body.len();
        let head = format!(
            "{method} /{name} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len}\r\n\r\n"
        );
        self.http.get_mut().write_all(&[head.as_bytes(), &body].concat()).unwrap();

        let mut lines = (&mut self.http).lines().map(Result::unwrap);
        let status = lines.next().unwrap()[9..12].to_owned();
        let headers = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let header = |name: &str| headers.iter().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ").map_or(0, |it| it.parse().unwrap())];
        self.http.read_exact(&mut body).unwrap();
        match &*status {
            "200" => {
                self.tag = header("etag: ").unwrap().to_owned();
                file(&body)
            }
            "301" => "folder".into(),
            _ => status,
        }
    }
}
