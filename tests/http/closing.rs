//! How the server closes a connection, and when.

use std::io::{self, Write};
use std::net::Shutdown;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use futures_lite::{StreamExt, stream};
use hyper::StatusCode;
use overspill::http::Peer;
use overspill::time::sleep;

use crate::support::*;

const UPGRADE: &str = "GET /up HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n";

/// Upgrades, and then keeps the connection without using it; or, given a query, drops it.
async fn upgrade(request: Request) -> impl axum::response::IntoResponse {
    overspill::spawn(async {
        let keeps = request.uri().query().is_none();
        let _upgraded = hyper::upgrade::on(request).await;
        if keeps {
            std::future::pending::<()>().await;
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "x")])
}

async fn quiet_events() -> Body {
    Body::from_stream(stream::once(io::Result::Ok("event")).chain(stream::pending()))
}

fn http2_get() -> Vec<u8> {
    [PREFACE, &frame(4, 0, 0, &[]), &frame(1, 5, 1, b"\x82\x84\x86")].concat()
}

#[test]
fn a_late_head_gets_a_408() {
    let site = Site::new(hello(), |it| it.header_timeout(200 * MS));
    let mut second = site.send(GET);
    read_through(&second, "hello");
    second.write_all(b"GET / HT").unwrap();
    for stream in [site.send("GET / HT"), second] {
        assert!(rest(&stream).starts_with("HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n"));
    }
}

#[test]
fn an_http2_client_that_runs_out_of_time_gets_a_goaway() {
    let site = Site::new(hello(), |it| it.header_timeout(200 * MS).idle_timeout(50 * MS));
    for mut stream in [site.send(http2_get()), site.send([PREFACE, &frame(4, 0, 0, &[])].concat())]
    {
        assert_eq!(next_frame(&stream, GOAWAY).1[4..], [0; 4]);
        io::copy(&mut stream, &mut io::sink()).unwrap();
    }
}

#[test]
fn a_response_says_so_if_an_unread_body_ends_its_connection() {
    let app = hello().route("/read", post(async |_: Bytes| ()));
    let site = Site::new(app, |it| it.body_timeout(30 * MS));
    for path in ["/", "/read"] {
        let answer =
            rest(&site.send(format!("POST {path} HTTP/1.1\r\nContent-Length: 9\r\n\r\na")));
        assert!(answer.contains("connection: close"), "{answer}");
    }
    let whole = site.send(format!("POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\na{GET}"));
    assert!(!read_through(&whole, "hello").contains("close"));
}

#[test]
fn clients_that_have_left_a_quiet_response_are_gone_after_the_idle_timeout() {
    let app = Router::new().route("/events", get(quiet_events));
    let app = app.route("/poll", get(std::future::pending::<()>));
    let site = Site::new(app, |it| it.idle_timeout(100 * MS));
    let listen = || {
        let stream = site.send(GET.replace(" / ", " /events "));
        (read_through(&stream, "event\r\n"), stream).1
    };
    let stays = listen();
    for _ in 0..10 {
        drop((listen(), site.send(GET.replace(" / ", " /poll "))));
    }
    eventually("only the one that stayed is left", || {
        (site.server.stats().accepted, site.server.stats().connections) == (21, 1)
    });
    stays.set_nonblocking(true).unwrap();
    assert_eq!(stays.peek(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_client_that_half_closes_gets_a_response_that_takes_longer_than_the_idle_timeout() {
    let app = Router::new().route("/", get(async || (sleep(300 * MS).await, "hello").1));
    let site = Site::new(app, |it| it.idle_timeout(20 * MS));
    let stream = site.send(GET);
    stream.shutdown(Shutdown::Write).unwrap();
    let answer = rest(&stream);
    assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("hello"), "{answer}");
}

#[test]
fn one_connection_can_have_a_longer_idle_timeout_and_knows_its_own_address() {
    let login = async |Extension(peer): Extension<Peer>| {
        peer.set_idle_timeout(None);
        format!("<{}>", peer.local_addr().unwrap())
    };
    let site = Site::new(hello().route("/login", get(login)), |it| {
        it.idle_timeout(100 * MS).peer_as(Peer::clone)
    });
    let mut kept = site.send(GET.replace(" / ", " /login "));
    assert!(read_through(&kept, ">").ends_with(&format!("<{}>", site.server.local_addr())));
    // The ends of these show that the server's own timeout has passed.
    (0..2).for_each(|_| assert!(rest(&site.send(GET)).ends_with("hello")));
    kept.write_all(GET.as_bytes()).unwrap();
    read_through(&kept, "hello");
}

#[test]
fn a_kept_peer_can_shorten_the_idle_timeout_from_any_thread_and_holds_no_socket() {
    let (keep, peers) = std::sync::mpsc::channel();
    let site = Site::new(hello().route("/up", get(upgrade)), |it| {
        it.peer_as(move |peer| keep.send(peer.clone()).unwrap())
    });
    for request in [GET, UPGRADE] {
        let stream = site.send(request);
        read_through(&stream, "\r\n\r\n");
        let peer = peers.recv().unwrap();
        peer.set_idle_timeout(10 * MS);
        rest(&stream);
        eventually("it closes", || site.server.stats().connections == 0);
    }
}

#[cfg(feature = "tls")]
mod tls {
    use futures_lite::{AsyncReadExt, AsyncWriteExt};
    use overspill::net::TcpStream;
    use overspill::tls::TlsStream;

    use super::*;

    struct Secure(Site, certs::Certs);

    impl Secure {
        fn new(options: impl FnOnce(Options) -> Options) -> Self {
            let fails = async || {
                let error = stream::once_future(async {
                    (sleep(20 * MS).await, Err(io::Error::other("failed"))).1
                });
                Body::from_stream(stream::once(Ok("part")).chain(error))
            };
            let app = hello().route("/up", get(upgrade)).route("/fails", get(fails));
            let certs = certs::Certs::new();
            Self(Site::new(app, |it| options(it.tls(certs.acceptor()))), certs)
        }

        /// The client is on `runtime`.
        fn send(&self, runtime: &overspill::Runtime, bytes: &[u8]) -> TlsStream<TcpStream> {
            let protocol = if bytes.starts_with(PREFACE) { "h2" } else { "http/1.1" };
            let send = async {
                let stream = TcpStream::connect(self.0.server.local_addr()).await?;
                let connector = self.1.connector().alpn([protocol]);
                let mut stream = connector.connect("localhost", stream).await?;
                stream.write_all(bytes).await.and(stream.flush().await).map(|()| stream)
            };
            runtime.block_on(send).unwrap()
        }
    }

    /// An error unless the input ends with `close_notify`.
    fn to_end(mut stream: TlsStream<TcpStream>) -> io::Result<Vec<u8>> {
        let mut all = Vec::new();
        finish(stream.read_to_end(&mut all)).map(|_| all)
    }

    #[test]
    fn each_timeout_ends_with_close_notify() {
        let site = Secure::new(|it| {
            it.header_timeout(1000 * MS).idle_timeout(50 * MS).upgraded_idle_timeout(50 * MS)
        });
        let dropped = UPGRADE.replace("/up", "/up?drop");
        let cases = [("", ""), ("GET /", "408"), (GET, "200"), (UPGRADE, "101"), (&dropped, "101")];
        let http2 = site.send(&site.0.runtime, &http2_get());
        for (stream, status) in cases.map(|it| (site.send(&site.0.runtime, it.0.as_bytes()), it.1))
        {
            assert_eq!(to_end(stream).unwrap().get(9..12).unwrap_or(&[]), status.as_bytes());
        }
        next_frame(&to_end(http2).unwrap()[..], GOAWAY);
    }

    #[test]
    fn a_shutdown_ends_with_close_notify_with_time_or_without_and_so_does_the_runtimes() {
        let clients = runtime(1);
        for timeout in [Some(300 * MS), Some(std::time::Duration::ZERO), None] {
            let site = Secure::new(|it| it);
            let streams = [GET.as_bytes(), UPGRADE.as_bytes(), &http2_get()].map(|request| {
                let (mut stream, mut seen) = (site.send(&clients, request), Vec::new());
                while !seen.ends_with(b"hello") && !seen.ends_with(b" 101 ") {
                    seen.push(0);
                    finish(stream.read_exact(seen.last_chunk_mut::<1>().unwrap())).unwrap();
                }
                stream
            });
            match timeout {
                Some(timeout) => drop(site.0.server.shutdown(timeout)),
                None => drop(site.0.runtime),
            }
            let [_, _, http2] = streams.map(|stream| to_end(stream).unwrap());
            timeout.inspect(|_| drop(next_frame(&http2[..], GOAWAY)));
        }
    }

    #[test]
    fn a_response_that_fails_does_not_look_complete() {
        let site = Secure::new(|it| it);
        let stream = site.send(&site.0.runtime, b"GET /fails HTTP/1.0\r\n\r\n");
        assert_eq!(to_end(stream).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
