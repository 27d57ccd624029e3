//! HTTP/2 streams, each of which has a fate of its own.

use std::io::{self, Write};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use futures_lite::{AsyncReadExt, AsyncWriteExt, StreamExt, stream};
use overspill::http::Client;
use overspill::http::rt::Io;
use overspill::time::sleep;

use crate::support::*;

/// Opens HTTP/2 and sends `frames`.
fn open(site: &Site, frames: &[Vec<u8>]) -> std::net::TcpStream {
    site.send([PREFACE, &frame(4, 0, 0, &[]), &frames.concat()].concat())
}

/// The head of a GET of `path`.
fn get_frame(stream: u8, path: &str) -> Vec<u8> {
    frame(1, 5, stream, &[b"\x82\x86\x04", &[path.len() as u8][..], path.as_bytes()].concat())
}

#[test]
fn a_stream_that_is_left_unread_is_reset_alone_whatever_its_body() {
    let chunks = |len| stream::repeat(Bytes::from(vec![0; len])).map(io::Result::Ok);
    let (answer, answered) = async_channel::bounded::<()>(1);
    let app = Router::new()
        .route("/poll", get(async move || (answered.recv().await, "news").1))
        .route("/whole", get(async || vec![0; 1 << 20]))
        .route("/last", get(async move || Body::from_stream(chunks(1 << 20).take(1))))
        .route("/endless", get(async move || Body::from_stream(chunks(100))));
    let site = Site::new(app, |it| it.write_timeout(100 * MS));
    let requests = [(1, "/poll"), (3, "/whole"), (5, "/last"), (7, "/endless")]
        .map(|it| get_frame(it.0, it.1));
    let mut stream = open(&site, &requests);
    let mut resets = [(); 3].map(|()| next_frame(&stream, RST_STREAM));
    resets.sort();
    assert_eq!(resets, [3, 5, 7].map(|id| (id, CANCEL.to_vec())));

    stream.write_all(&frame(8, 0, 0, &[0, 0, 0, 100])).unwrap();
    drop(answer);
    assert_eq!(next_frame(&stream, 0), (1, b"news".to_vec()));
}

/// Sends the total of each upload to `totals`. A tunnel sends nothing back.
fn counting(totals: async_channel::Sender<u64>) -> Router {
    Router::new().fallback(async move |request: Request| {
        overspill::spawn(async move {
            let total = if request.method() == "CONNECT" {
                let tunnel = Io::new(hyper::upgrade::on(request).await.unwrap());
                futures_lite::io::copy(tunnel, futures_lite::io::sink()).await.ok()
            } else {
                axum::body::to_bytes(request.into_body(), 99).await.ok().map(|it| it.len() as u64)
            };
            totals.send(total.unwrap_or(0)).await
        });
    })
}

#[test]
fn a_tunnel_lives_while_bytes_move_and_rests_under_the_timeout_for_upgrades() {
    let (totals, total) = async_channel::unbounded();
    let site =
        Site::new(counting(totals), |it| it.idle_timeout(50 * MS).upgraded_idle_timeout(600 * MS));
    site.run(Client::builder().http2_only(true), async |client| {
        let request = hyper::Request::connect(site.url("")).body(String::new()).unwrap();
        let mut tunnel = Io::new(hyper::upgrade::on(client.request(request).await?).await.unwrap());
        for _ in 0..10 {
            sleep(90 * MS).await;
            tunnel.write_all(b"x").await?;
        }
        tunnel.close().await?;
        assert_eq!(total.recv().await, Ok(10));

        let request = hyper::Request::connect(site.url("")).body(String::new()).unwrap();
        let mut quiet = Io::new(hyper::upgrade::on(client.request(request).await?).await.unwrap());
        assert!(!matches!(quiet.read(&mut [0]).await, Ok(1..)));
        Ok(())
    });
}

#[test]
fn an_upload_that_outlasts_its_response_is_not_idle() {
    let (totals, total) = async_channel::unbounded();
    let site = Site::new(counting(totals), |it| it.idle_timeout(30 * MS));
    let mut stream = open(&site, &[frame(1, 4, 1, b"\x83\x84\x86")]);
    for last in [0, 0, 0, 1] {
        std::thread::sleep(60 * MS);
        stream.write_all(&frame(0, last, 1, b"x")).unwrap();
    }
    assert_eq!(finish(total.recv()), Ok(4));
}

#[test]
fn a_body_that_is_longer_than_it_said_is_a_protocol_error_even_after_its_response() {
    let site = Site::new(hello(), |it| it);
    let mut stream = open(&site, &[frame(1, 4, 1, b"\x83\x84\x86\x0f\x0d\x011")]);
    next_frame(&stream, 1);
    stream.write_all(&frame(0, 0, 1, b"long")).unwrap();
    assert_eq!(next_frame(&stream, RST_STREAM), (1, vec![0, 0, 0, 1]));
}

#[test]
fn an_unread_request_that_never_ends_is_reset_without_an_error() {
    let site = Site::new(hello(), |it| it);
    let stream = open(&site, &[frame(1, 4, 1, b"\x83\x84\x86")]);
    assert_eq!(next_frame(&stream, RST_STREAM), (1, vec![0; 4]));
}

#[test]
fn a_preface_that_goes_wrong_closes_the_connection() {
    let site = Site::new(hello(), |it| it);
    let mut stream = site.send("PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n");
    next_frame(&stream, 4);
    assert_eq!(io::copy(&mut stream, &mut io::sink()).unwrap(), 0);
}
