//! A server for an axum app, and ways to talk to it.

use std::io::{self, Read, Write};
use std::net::TcpStream;

pub use axum::Router;
pub use axum::routing::{any, get, post};
use overspill::Runtime;
use overspill::http::{self, Client, ClientBuilder, Serve};
use overspill::net::TcpListener;
use overspill::server::Server;

pub use crate::common::*;

pub type Options = Serve<TcpListener, Router>;

pub struct Site {
    pub server: Server,
    pub runtime: Runtime,
}

pub fn hello() -> Router {
    Router::new().route("/", get(async || "hello"))
}

impl Site {
    pub fn new(app: Router, options: impl FnOnce(Options) -> Options) -> Self {
        Self::on(runtime(2), app, options)
    }

    pub fn on(runtime: Runtime, app: Router, options: impl FnOnce(Options) -> Options) -> Self {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        Self { server: options(http::serve(listener, app)).start(&runtime).unwrap(), runtime }
    }

    /// For a service that is no plain `Router`.
    pub fn serving<S, B>(runtime: Runtime, service: S) -> Self
    where
        S: tower::Service<
                hyper::Request<http::Body>,
                Response = hyper::Response<B>,
                Error = std::convert::Infallible,
                Future: Send,
            > + Clone
            + Send
            + 'static,
        B: hyper::body::Body<Data: Send, Error: Into<axum::BoxError>> + Send + 'static,
    {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        Self { server: http::serve(listener, service).start(&runtime).unwrap(), runtime }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.server.local_addr())
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.server.local_addr()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).and(stream.set_nodelay(true)).unwrap();
        stream.write_all(bytes.as_ref()).unwrap();
        stream
    }

    #[track_caller]
    pub fn run<T>(
        &self,
        options: ClientBuilder,
        test: impl AsyncFnOnce(Client) -> io::Result<T>,
    ) -> T {
        let test = async { test(options.build()?).await };
        self.runtime.block_on(overspill::time::timeout(PATIENCE, test)).unwrap().unwrap()
    }
}

pub async fn text(client: &Client, url: &str) -> io::Result<String> {
    let body = client.get(url).await?.into_body().bytes(usize::MAX).await?;
    Ok(String::from_utf8(body.into()).unwrap())
}

/// Reads up to and including `end`.
#[track_caller]
pub fn read_through(mut stream: &TcpStream, end: &str) -> String {
    let (mut all, mut byte) = (Vec::new(), [0]);
    while !all.ends_with(end.as_bytes()) {
        stream.read_exact(&mut byte).unwrap();
        all.push(byte[0]);
    }
    String::from_utf8_lossy(&all).into_owned()
}

#[track_caller]
pub fn rest(stream: &TcpStream) -> String {
    io::read_to_string(stream).unwrap()
}

pub const GET: &str = "GET / HTTP/1.1\r\nHost: x\r\n\r\n";

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const RST_STREAM: u8 = 3;
pub const GOAWAY: u8 = 7;
pub const CANCEL: [u8; 4] = [0, 0, 0, 8];

/// An HTTP/2 frame.
pub fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
}

/// Skips to the next HTTP/2 frame of this kind, and gives its stream and its payload.
#[track_caller]
pub fn next_frame(mut stream: impl Read, kind: u8) -> (u8, Vec<u8>) {
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        stream.read_exact(&mut payload).unwrap();
        if head[3] == kind {
            return (head[8], payload);
        }
    }
}
