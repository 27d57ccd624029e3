//! Thousands of requests at once, from a runtime of their own.

use std::net::SocketAddr;
use std::sync::Mutex;

use axum::body::Body;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use overspill::http::rt::{Executor, Io};
use overspill::net::TcpStream;
use overspill::{Handle, JoinHandle, Runtime};

use crate::support::*;

const STREAMS: usize = 100;

pub type Answer = JoinHandle<Response<()>>;

pub enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

pub struct Crowd {
    addr: SocketAddr,
    http2: bool,
    /// The HTTP/2 connection that is being filled, and the streams that it has been given.
    shared: Mutex<Option<(http2::SendRequest<Body>, usize)>>,
    runtime: Runtime,
}

impl Crowd {
    pub fn new(site: &Site, http2: bool) -> Self {
        Self::at(site.server.local_addr(), http2)
    }

    pub fn at(addr: SocketAddr, http2: bool) -> Self {
        Self { addr, http2, shared: Mutex::default(), runtime: runtime(1) }
    }

    pub fn connect(&self) -> Connection {
        self.runtime.block_on(async {
            let stream = Io::new(TcpStream::connect(self.addr).await.unwrap());
            if self.http2 {
                let (sender, connection) = http2::handshake(Executor::new(), stream).await.unwrap();
                overspill::spawn(connection);
                return Connection::Http2(sender);
            }
            let (sender, connection) = http1::handshake(stream).await.unwrap();
            overspill::spawn(connection);
            Connection::Http1(sender)
        })
    }

    /// Starts a request. In HTTP/1 it has a new connection.
    pub fn send(&self, request: Request<Body>) -> Answer {
        let mut shared = self.shared.lock().unwrap();
        let (mut connection, streams) = match shared.take() {
            Some((sender, streams @ ..STREAMS)) => (Connection::Http2(sender), streams),
            _ => (self.connect(), 0),
        };
        if let Connection::Http2(sender) = &connection {
            *shared = Some((sender.clone(), streams + 1));
        }
        self.runtime.spawn(async move { connection.exchange(request).await })
    }

    pub fn get(&self, path: &str, count: usize) -> Vec<Answer> {
        Vec::from_iter((0..count).map(|_| self.send(request(path, Body::empty()))))
    }

    /// Asks for each path on one connection, when the last is answered.
    pub fn get_in_turn(
        &self,
        paths: impl Iterator<Item = &'static str> + Send + 'static,
    ) -> JoinHandle<()> {
        let mut connection = self.connect();
        self.runtime.spawn(async move {
            for path in paths {
                assert_eq!(connection.exchange(request(path, Body::empty())).await.status(), 200);
            }
        })
    }

    /// Asks for `path` on `kept`, and on a new connection.
    #[track_caller]
    pub fn assert_answers(&self, kept: &mut Connection, path: &str) {
        for connection in [kept, &mut self.connect()] {
            assert_eq!(finish(connection.exchange(request(path, Body::empty()))).status(), 200);
        }
    }
}

impl Connection {
    /// Reads the whole response, and keeps its head.
    pub async fn exchange(&mut self, request: Request<Body>) -> Response<()> {
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await.unwrap();
                sender.send_request(request).await
            }
            Self::Http2(sender) => sender.send_request(request).await,
        };
        let (head, body) = response.unwrap().into_parts();
        axum::body::to_bytes(Body::new(body), usize::MAX).await.unwrap();
        Response::from_parts(head, ())
    }
}

pub fn request(path: &str, body: Body) -> Request<Body> {
    Request::builder().uri(format!("http://localhost{path}")).body(body).unwrap()
}

#[track_caller]
pub fn assert_all_served(answers: Vec<Answer>) {
    answers.into_iter().for_each(|answer| assert_eq!(finish(answer).unwrap().status(), 200));
}

/// The threads that the bulkheads of this name hold, and their waiting requests.
pub fn load(runtime: &Handle, name: &str) -> (usize, usize) {
    let own = runtime.bulkheads().into_iter().filter(|it| it.name == name);
    own.fold((0, 0), |sum, it| (sum.0 + it.threads, sum.1 + it.waiting))
}

/// Waits until each of so many requests holds a thread or waits for one, and some do wait.
#[track_caller]
pub fn await_full(runtime: &Handle, name: &str, requests: usize) {
    await_load(runtime, name, |threads, waiting| threads + waiting == requests && waiting > 0);
}

/// Waits until the [`load`] is as expected. Returns how many requests then wait.
#[track_caller]
pub fn await_load(runtime: &Handle, name: &str, expected: impl Fn(usize, usize) -> bool) -> usize {
    let start = std::time::Instant::now();
    loop {
        let (threads, waiting) = load(runtime, name);
        if expected(threads, waiting) {
            return waiting;
        }
        assert!(start.elapsed() < PATIENCE, "{name} never filled: {:#?}", runtime.bulkheads());
        std::thread::sleep(5 * MS);
    }
}
