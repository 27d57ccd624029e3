//! The store over HTTP, spoken with none of the crate's code.

mod access;
mod bound;
mod files;
mod folders;
mod freshness;
mod overlaps;
mod readings;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use overspill::files::{Service, ServiceBuilder};
use overspill::net::TcpListener;
use overspill::server::Server;

use crate::support::*;

/// A store with an HTTP server in front.
struct Front {
    http: Server,
    store: Store,
}

struct Connection(BufReader<TcpStream>, SocketAddr);

#[derive(Debug)]
struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Front {
    fn new() -> Self {
        Self::with(Service::builder())
    }

    fn with(service: ServiceBuilder) -> Self {
        Self::start(service, |store, listener| {
            store.service.http().serve(listener)?.start(&store.runtime)
        })
    }

    /// The store is at `/store` in an app.
    fn mounted(service: ServiceBuilder) -> Self {
        Self::start(service, |store, listener| {
            let app = axum::Router::new().nest_service("/store", store.service.http());
            overspill::http::serve(listener, app).start(&store.runtime)
        })
    }

    fn start(
        service: ServiceBuilder,
        serve: impl FnOnce(&Store, TcpListener) -> std::io::Result<Server>,
    ) -> Self {
        let store = Store::with(service, Server::builder());
        let listener = store.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        Self { http: serve(&store, listener).unwrap(), store }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.store.data.join(name)
    }

    /// Puts a file there by hand.
    fn add(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn names(&self) -> Vec<String> {
        tree(&self.store.data).iter().map(|name| name.display().to_string()).collect()
    }

    /// It waits, since a folder that has been removed is cleared away later.
    #[track_caller]
    fn expect_names<const N: usize>(&self, expected: [&str; N]) {
        eventually(&format!("the store holds {expected:?}"), || self.names() == expected);
    }

    fn connect(&self) -> Connection {
        Connection::to(self.http.local_addr())
    }

    /// `request` is a method and a path, and then any headers, each on a line.
    #[track_caller]
    fn ask(&self, request: &str) -> Reply {
        self.send(request, b"")
    }

    #[track_caller]
    fn send(&self, request: &str, body: &[u8]) -> Reply {
        let mut connection = self.connect();
        connection.head(&format!("{request}\nContent-Length: {}", body.len())).write(body);
        if request.starts_with("HEAD") { connection.reply_head() } else { connection.reply() }
    }

    #[track_caller]
    fn expect(&self, cases: &[(&str, u16)]) {
        for (request, status) in cases {
            let reply = self.ask(request);
            assert_eq!(reply.status, *status, "{request}: {}", reply.text());
        }
    }
}

impl Connection {
    fn to(addr: SocketAddr) -> Self {
        Self(BufReader::new(Raw::connect(addr).0), addr)
    }

    fn head(&mut self, request: &str) -> &mut Self {
        let mut lines = Vec::from_iter(request.lines().map(str::to_owned));
        lines[0] += " HTTP/1.1";
        if !request.contains("\nHost:") {
            lines.push(format!("Host: {}", self.1));
        }
        self.write((lines.join("\r\n") + "\r\n\r\n").as_bytes())
    }

    fn write(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    fn chunk(&mut self, bytes: &[u8]) -> &mut Self {
        self.write(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.0.read_line(&mut line).unwrap() > 0, "the server closed");
        line.trim_end().to_owned()
    }

    fn take(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn reply_head(&mut self) -> Reply {
        let status = self.line()[9..12].parse().unwrap();
        let header = || self.line().split_once(": ").map(|(name, it)| (name.into(), it.into()));
        Reply { status, headers: std::iter::from_fn(header).collect(), body: Vec::new() }
    }

    fn reply(&mut self) -> Reply {
        let mut reply = self.reply_head();
        reply.body = self.take(reply.header("content-length").parse().unwrap_or(0));
        while reply.header("transfer-encoding") == "chunked" {
            let len = usize::from_str_radix(&self.line(), 16).unwrap();
            reply.body.extend(&self.take(len + 2)[..len]);
            if len == 0 {
                break;
            }
        }
        reply
    }
}

impl Reply {
    /// Empty if it is missing.
    fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|header| header.0 == name).map_or("", |header| &header.1)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Each piece of the body that lies between these.
    fn between(&self, start: &str, end: &str) -> Vec<String> {
        self.text().split(start).skip(1).map(|it| it.split_once(end).unwrap().0.into()).collect()
    }

    fn hrefs(&self) -> Vec<String> {
        assert_eq!(self.status, 207, "{}", self.text());
        self.between("<D:href>", "</D:href>")
    }
}
