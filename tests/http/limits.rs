//! Clients that are slow, silent or too many.

use std::io::{self, Write};
use std::time::Instant;

use axum::body::{Body, Bytes};
use futures_lite::StreamExt;
use overspill::http::Client;
use overspill::time::sleep;

use crate::support::*;

fn all_closed(site: &Site, accepted: u64) {
    eventually("it closes", || {
        (site.server.stats().accepted, site.server.stats().connections) == (accepted, 0)
    });
}

#[test]
fn a_head_that_never_comes_or_trickles_is_timed_out() {
    let site = Site::new(hello(), |it| it.header_timeout(50 * MS));
    assert_eq!(rest(&site.send("")), "");
    for first in ["", GET] {
        let mut stream = site.send(format!("{first}GET / HTTP/1.1\r\nA: "));
        eventually("it closes", || stream.write(b"a").is_err());
    }
}

#[test]
fn a_head_past_its_limit_is_refused() {
    let site = Site::new(hello(), |it| it);
    for (len, status) in [(60_000, "200"), (70_000, "431")] {
        let stream = site.send(format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(len)));
        assert!(read_through(&stream, "\r\n").contains(status));
    }
}

#[test]
fn only_a_connection_with_no_request_under_way_is_idle() {
    let app = Router::new().route("/", get(async || (sleep(400 * MS).await, "hello").1));
    let site = Site::new(app, |it| it.idle_timeout(100 * MS));
    let (start, stream) = (Instant::now(), site.send(GET));
    assert!(rest(&stream).ends_with("hello") && start.elapsed() >= 450 * MS);
    drop(stream);
    site.run(Client::builder().http2_only(true), async |client| {
        assert_eq!(text(&client, &site.url("/")).await?, "hello");
        all_closed(&site, 2);
        Ok(())
    });
}

#[test]
fn the_header_timeout_does_not_run_between_requests() {
    let site = Site::new(hello(), |it| it.header_timeout(300 * MS));
    let mut kept = site.send(GET);
    read_through(&kept, "hello");
    assert_eq!(rest(&site.send("")), "");
    kept.write_all(GET.as_bytes()).unwrap();
    read_through(&kept, "hello");
}

#[test]
fn a_body_that_stops_fails_its_reader() {
    let site = Site::new(Router::new().route("/", post(async |_: Bytes| ())), |it| {
        it.body_timeout(30 * MS)
    });
    let answer = rest(&site.send("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"));
    assert!(
        answer.starts_with("HTTP/1.1 400") && answer.contains("no part of the body came"),
        "{answer}"
    );
}

#[test]
fn a_client_that_takes_nothing_is_reset_in_both_versions() {
    let chunk = Bytes::from(vec![0; 1 << 16]);
    let endless =
        async || Body::from_stream(futures_lite::stream::repeat(chunk).map(io::Result::Ok));
    let site = Site::new(Router::new().route("/", get(endless)), |it| it.write_timeout(100 * MS));
    let mut deaf = site.send(GET);
    all_closed(&site, 1);
    assert_eq!(
        io::copy(&mut deaf, &mut io::sink()).unwrap_err().kind(),
        io::ErrorKind::ConnectionReset
    );
    assert_eq!(next_frame(get_with_window(&site, 100), RST_STREAM), (1, CANCEL.into()));
}

#[test]
fn a_client_past_the_limit_is_disconnected_and_a_panic_costs_one_connection() {
    async fn panics() {
        std::panic::resume_unwind(Box::new(()))
    }
    let site = Site::new(hello().route("/panic", get(panics)), |it| it.max_connections(1));
    let mut first = site.send(GET);
    read_through(&first, "hello");
    assert_eq!((rest(&site.send("")), site.server.stats().refused), (String::new(), 1));
    first.write_all(b"GET /panic HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(rest(&first), "");
    all_closed(&site, 2);
    read_through(&site.send(GET), "hello");
}

/// Opens HTTP/2 with this window for each stream, and asks for `/`.
fn get_with_window(site: &Site, window: u8) -> std::net::TcpStream {
    let (settings, get) =
        (frame(4, 0, 0, &[0, 4, 0, 0, 0, window]), frame(1, 5, 1, b"\x82\x84\x86"));
    site.send([PREFACE, &settings, &get].concat())
}

#[test]
fn pings_do_not_excuse_an_http2_client_that_keeps_its_window_shut() {
    for window in [0, 1] {
        let site = Site::new(hello(), |it| it.write_timeout(100 * MS).idle_timeout(100 * MS));
        let mut stream = get_with_window(&site, window);
        eventually("it closes", || stream.write_all(&frame(6, 0, 0, &[0; 8])).is_err());
    }
    let site = Site::new(hello(), |it| it.header_timeout(50 * MS).idle_timeout(None));
    io::copy(&mut site.send("PRI"), &mut io::sink()).unwrap();
}

#[test]
fn an_http2_client_that_reads_slowly_is_not_cut() {
    let frames = async || {
        Body::from_stream(futures_lite::stream::repeat(vec![b'x'; 20_000]).map(io::Result::Ok))
    };
    let site = Site::new(Router::new().route("/", get(frames)), |it| it.write_timeout(500 * MS));
    let (start, mut stream) = (Instant::now(), get_with_window(&site, 100));
    while start.elapsed() < 1000 * MS {
        let mut taken = 0;
        while taken < 100 {
            taken += next_frame(&stream, 0).1.len();
        }
        std::thread::sleep(10 * MS);
        stream.write_all(&frame(8, 0, 1, &[0, 0, 0, 100])).unwrap();
    }
    assert!(!next_frame(&stream, 0).1.is_empty());
}

#[test]
fn a_body_that_outlasts_its_response_is_not_taken_for_a_head() {
    let (sender, lengths) = std::sync::mpsc::channel();
    let accept = async move |body: Body| {
        overspill::spawn(async move {
            sender.send(axum::body::to_bytes(body, 99).await.map(|it| it.len()))
        });
        "accepted"
    };
    let site = Site::new(Router::new().route("/", post(accept)), |it| it.header_timeout(300 * MS));
    let mut stream = site.send("POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n");
    read_through(&stream, "accepted");
    stream.write_all(b"a").unwrap();
    // The end of this one shows that the header timeout has passed.
    assert_eq!([rest(&site.send("")), rest(&site.send(""))].concat(), "");
    stream.write_all(b"b").unwrap();
    assert_eq!(lengths.recv_timeout(PATIENCE).unwrap().unwrap(), 2);
}

#[test]
fn an_upgraded_connection_on_which_nothing_moves_is_ended() {
    let upgrade = async |request: axum::extract::Request| {
        overspill::spawn(async {
            (hyper::upgrade::on(request).await, std::future::pending::<()>().await)
        });
        (hyper::StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "x")])
    };
    let site =
        Site::new(Router::new().route("/", get(upgrade)), |it| it.upgraded_idle_timeout(50 * MS));
    let stream = site.send("GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n");
    assert!(rest(&stream).starts_with("HTTP/1.1 101"));
}
