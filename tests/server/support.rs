//! A server whose handler is a closure, and which records why each connection closed.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Context, Poll};

use overspill::Runtime;
use overspill::server::{Builder, CloseReason, Conn, Handler, Mode, Server};

use crate::common::*;

pub fn here(test: impl FnOnce()) {
    test();
}

pub fn options(mode: Mode) -> Builder {
    Server::builder().mode(mode)
}

/// `on_data` alone, as a closure.
#[derive(Clone)]
pub struct OnData<F>(F);

pub fn on_data<F>(f: F) -> OnData<F>
where
    F: FnMut(&mut Conn, &[u8]) -> io::Result<usize> + Send + 'static,
{
    OnData(f)
}

impl<F: FnMut(&mut Conn, &[u8]) -> io::Result<usize> + Send + 'static> Handler for OnData<F> {
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        self.0(conn, data)
    }
}

pub fn echo() -> impl Handler + Clone + Sync {
    on_data(|conn, data| {
        conn.send(data);
        Ok(data.len())
    })
}

struct Recorded<H>(H, Sender<CloseReason>);

impl<H: Handler> Handler for Recorded<H> {
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        self.0.on_open(conn)
    }

    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        self.0.on_data(conn, data)
    }

    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_ready(conn, cx)
    }

    fn on_eof(&mut self, conn: &mut Conn, unused: &[u8]) -> io::Result<()> {
        self.0.on_eof(conn, unused)
    }

    fn on_shutdown(&mut self, conn: &mut Conn) -> io::Result<()> {
        self.0.on_shutdown(conn)
    }

    fn on_close(&mut self, _: &Conn, reason: CloseReason) {
        let _ = self.1.send(reason);
    }
}

pub struct Fixture {
    pub server: Server,
    pub closes: Closes,
    pub runtime: Runtime,
}

pub struct Closes(pub Receiver<CloseReason>);

pub fn serve(options: Builder, handler: impl Handler + Clone + Sync) -> Fixture {
    serve_with(options, move || handler.clone())
}

pub fn serve_with<H: Handler>(
    options: Builder,
    make: impl Fn() -> H + Send + Sync + 'static,
) -> Fixture {
    let (runtime, (sender, closes)) = (runtime(2), mpsc::channel());
    let bound = options.bind("127.0.0.1:0").unwrap();
    let server = bound.serve(&runtime, move || Recorded(make(), sender.clone())).unwrap();
    Fixture { server, closes: Closes(closes), runtime }
}

impl Fixture {
    pub fn connect(&self) -> TcpStream {
        connect(&self.server)
    }
}

impl Closes {
    /// Why the next connection to close did, in its `Debug` form.
    #[track_caller]
    pub fn next(&self) -> String {
        format!("{:?}", self.0.recv_timeout(PATIENCE).expect("no connection closed"))
    }
}

pub fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.local_addr()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

#[track_caller]
pub fn expect(mut stream: &TcpStream, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    stream.read_exact(&mut received).unwrap();
    assert!(
        received == expected,
        "got {:?}",
        received[..received.len().min(64)].escape_ascii().to_string()
    );
}

#[track_caller]
pub fn round_trip(mut stream: &TcpStream, message: &[u8]) {
    stream.write_all(message).unwrap();
    expect(stream, message);
}

/// Everything up to an orderly end.
#[track_caller]
pub fn rest(mut stream: &TcpStream) -> Vec<u8> {
    let mut all = Vec::new();
    stream.read_to_end(&mut all).unwrap();
    all
}

#[track_caller]
pub fn expect_reset(mut stream: &TcpStream) {
    let error = io::copy(&mut stream, &mut io::sink()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
}

pub fn reset(stream: TcpStream) {
    socket2::SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
}
