//! How the client shares HTTP/2 connections, replaces them, and sends refused requests again.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use axum::body::{Body, Bytes};
use futures_lite::future::poll_once;
use futures_lite::{StreamExt, stream};
use hyper::Request;
use overspill::client::Pool;
use overspill::http::{Client, ClientBuilder};
use overspill::time::timeout;

use crate::support::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const REFUSED_STREAM: [u8; 4] = [0, 0, 0, 7];

fn http2() -> ClientBuilder {
    Client::builder().http2_only(true)
}

fn run(options: ClientBuilder, test: impl AsyncFnOnce(Client) -> io::Result<()>) {
    let test = async { test(options.build()?).await };
    runtime(2).block_on(timeout(PATIENCE, test)).unwrap().unwrap();
}

/// Makes `count` requests at once.
async fn get_many(client: &Client, url: &str, count: usize) -> Vec<io::Result<String>> {
    let start = |_| {
        let (client, url) = (client.clone(), url.to_owned());
        overspill::spawn(async move { text(&client, &url).await })
    };
    let mut texts = Vec::new();
    for request in Vec::from_iter((0..count).map(start)) {
        texts.push(request.await.unwrap());
    }
    texts
}

/// Answers nobody until `count` requests have come.
fn meeting(count: usize) -> Router {
    let barrier = Arc::new(tokio::sync::Barrier::new(count));
    Router::new().route("/", get(async move || (barrier.wait().await, "met").1))
}

/// The URL of a server that runs `script` on each of its first connections, with that one's number.
fn scripted(
    connections: usize,
    script: impl Fn(usize, &TcpStream) + Send + Sync + 'static,
) -> String {
    let (listener, script) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(script));
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (number, stream) in listener.incoming().flatten().take(connections).enumerate() {
            let script = script.clone();
            thread::spawn(move || {
                (&stream).read_exact(&mut [0; PREFACE.len()]).unwrap();
                send(&stream, 4, 0, 0, &[]);
                script(number, &stream);
                io::copy(&mut &stream, &mut io::sink())
            });
        }
    });
    url
}

fn send(mut stream: &TcpStream, kind: u8, flags: u8, id: u8, payload: &[u8]) {
    stream.write_all(&frame(kind, flags, id, payload)).unwrap();
}

fn answer(stream: &TcpStream, id: u8, body: &[u8]) {
    send(stream, HEADERS, 4, id, b"\x88");
    send(stream, DATA, 1, id, body);
}

#[test]
fn a_hundred_first_requests_share_one_connection() {
    let site = Site::new(meeting(100), |it| it);
    site.run(http2(), async |client| {
        assert!(get_many(&client, &site.url("/"), 100).await.iter().all(Result::is_ok));
        let stats = client.stats();
        assert_eq!((stats.dials, stats.idle, stats.waiting), (1, 1, 0));
        Ok(())
    });
}

#[cfg(feature = "tls")]
#[test]
fn over_tls_they_share_one_if_the_server_speaks_http2_and_get_one_each_if_not() {
    let certs = certs::Certs::new();
    for (protocol, dials) in [("h2", 1), ("http/1.1", 20)] {
        let site = Site::new(meeting(20), |it| it.tls(certs.acceptor().alpn([protocol])));
        let url = format!("https://localhost:{}/", site.server.local_addr().port());
        site.run(Client::builder().tls(certs.connector()), async |client| {
            for _ in 0..2 {
                assert!(get_many(&client, &url, 20).await.iter().all(Result::is_ok));
            }
            assert!((dials..dials * 2).contains(&client.stats().dials), "{client:?}");
            Ok(())
        });
    }
}

#[test]
fn requests_past_the_servers_limit_on_streams_get_another_connection_or_else_queue() {
    let site = Site::new(meeting(450), |it| it);
    site.run(http2(), async |client| {
        assert!(get_many(&client, &site.url("/"), 450).await.iter().all(Result::is_ok));
        assert!((3..=5).contains(&client.stats().dials), "{client:?}");
        Ok(())
    });
    let site = Site::new(meeting(150), |it| it);
    site.run(http2().pool(Pool::builder().max_open_per_destination(1)), async |client| {
        assert!(get_many(&client, &site.url("/"), 450).await.iter().all(Result::is_ok));
        Ok(())
    });
}

#[test]
fn a_first_request_that_is_never_polled_again_and_unread_responses_hold_up_no_other() {
    let site = Site::new(hello().route("/large", get(async || vec![0; 3 << 20])), |it| it);
    site.run(http2(), async |client| {
        let (url, mut unread) = (site.url("/"), Vec::new());
        let mut parked = Box::pin(client.get(&url));
        assert!(poll_once(&mut parked).await.is_none());
        for _ in 0..5 {
            unread.push(client.get(&site.url("/large")).await?);
        }
        assert_eq!(text(&client, &site.url("/large")).await?.len(), 3 << 20);
        assert_eq!(client.stats().dials, 1);
        Ok(())
    });
}

// Alone, since a port that is closed could go to another test's server.
#[test]
fn all_who_wait_for_a_dial_get_its_error() {
    alone(|| {
        let addr = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        run(http2(), async |client| {
            for failed in get_many(&client, &format!("http://{addr}/"), 100).await {
                assert_eq!(failed.unwrap_err().kind(), ErrorKind::ConnectionRefused);
            }
            assert_eq!((client.stats().open, client.stats().waiting), (0, 0));
            Ok(())
        });
    });
}

#[test]
fn a_connection_that_goes_silent_is_replaced_and_its_other_streams_are_not_cut() {
    let wakes = Gate::default();
    let woken = wakes.clone();
    let url = scripted(2, move |number, stream| {
        let id = next_frame(stream, HEADERS).0;
        send(stream, HEADERS, 4, id, b"\x88");
        if number == 0 {
            woken.wait();
        }
        send(stream, DATA, 1, id, &[b'0' + number as u8]);
    });
    run(http2().pool(Pool::builder().max_open_per_destination(1)), async |client| {
        let bystander = client.get(&url).await?;
        assert!(timeout(500 * MS, client.get(&url)).await.is_err());
        assert_eq!(text(&client, &url).await?, "1");
        wakes.open();
        assert_eq!(bystander.into_body().bytes(9).await?, "0");
        Ok(())
    });
}

#[test]
fn the_clients_own_timeouts_notice_a_silent_connection_too() {
    for (options, sends_head) in
        [(http2().response_timeout(1500 * MS), false), (http2().body_timeout(100 * MS), true)]
    {
        let url =
            scripted(2, move |number, stream| match (number, next_frame(stream, HEADERS).0) {
                (0, id) if sends_head => send(stream, HEADERS, 4, id, b"\x88"),
                (0, _) => {}
                (_, id) => answer(stream, id, b""),
            });
        run(options, async |client| {
            assert_eq!(text(&client, &url).await.unwrap_err().kind(), ErrorKind::TimedOut);
            assert_eq!(client.get(&url).await?.status(), 200);
            Ok(())
        });
    }
}

#[test]
fn a_request_that_was_not_processed_is_sent_again_with_its_body() {
    let url = scripted(2, |number, stream| {
        // A body may end with an empty frame.
        let mut frames =
            std::iter::repeat_with(|| next_frame(stream, DATA)).filter(|it| it.1 != b"");
        let mut read = || {
            let [(id, first), (_, second)] = [(); 2].map(|()| frames.next().unwrap());
            (id, [first, second].concat())
        };
        let (id, body) = read();
        if number == 1 {
            return answer(stream, id, &body);
        }
        send(stream, RST_STREAM, 0, id, &REFUSED_STREAM);
        assert_eq!(read().1, body);
        send(stream, GOAWAY, 0, 0, &[0; 8]);
    });
    run(http2(), async |client| {
        let body = Body::from_stream(stream::iter(["one ", "two"]).map(io::Result::Ok));
        let response = client.request(Request::post(&url).body(body).unwrap()).await?;
        assert_eq!(response.into_body().bytes(99).await?, "one two");
        Ok(())
    });
}

#[test]
fn a_request_that_may_have_been_processed_is_not_sent_again() {
    let endings: [fn(&TcpStream, u8); 3] = [
        |stream, id| send(stream, RST_STREAM, 0, id, &CANCEL),
        |stream, id| send(stream, GOAWAY, 0, 0, &[0, 0, 0, id, 0, 0, 0, 0]),
        |stream, id| send(stream, GOAWAY, 0, 0, &[0, 0, 0, id, 0, 0, 0, 2]),
    ];
    for ending in endings {
        let url = scripted(1, move |_, stream| {
            ending(stream, next_frame(stream, HEADERS).0);
            stream.shutdown(std::net::Shutdown::Write).unwrap();
        });
        run(http2(), async |client| {
            assert!(client.get(&url).await.is_err());
            assert_eq!((client.stats().dials, client.stats().reused), (1, 0));
            Ok(())
        });
    }
}

#[test]
fn refusals_without_end_and_a_body_too_long_to_keep_are_errors_that_say_so() {
    let refusals = Arc::new(AtomicUsize::new(0));
    let counted = refusals.clone();
    let url = scripted(2, move |number, stream| {
        if number == 1 {
            send(stream, 8, 0, 0, &[1, 0, 0, 0]);
            send(stream, 8, 0, next_frame(stream, HEADERS).0, &[1, 0, 0, 0]);
            (0..40).for_each(|_| drop(next_frame(stream, DATA)));
            return send(stream, RST_STREAM, 0, 1, &REFUSED_STREAM);
        }
        while counted.load(SeqCst) < 16 {
            let id = next_frame(stream, HEADERS).0;
            counted.fetch_add(1, SeqCst);
            send(stream, RST_STREAM, 0, id, &REFUSED_STREAM);
        }
    });
    run(http2(), async |client| {
        let error = client.get(&url).await.unwrap_err();
        assert!(error.to_string().contains("not processed in 16 attempts"), "{error}");
        assert_eq!(refusals.load(SeqCst), 16);

        let endless = stream::repeat(Bytes::from(vec![0; 16 << 10])).map(io::Result::Ok);
        let upload = Request::post(&url).body(Body::from_stream(endless)).unwrap();
        let error = http2().build()?.request(upload).await.unwrap_err();
        assert!(error.to_string().contains("too much of the body"), "{error}");
        Ok(())
    });
}

#[test]
#[ignore = "needs nginx"]
fn no_request_fails_at_the_goaways_of_nginx() {
    let addr = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let paths = paths.map(|it| format!("{it}_temp_path {it};")).concat();
    let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ {paths} access_log off; server {{ listen {addr} http2; return 200 hello; }} }}"
        );
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let mut nginx = std::process::Command::new("nginx");
    nginx.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "log"]);
    let _nginx = Killed(nginx.spawn().unwrap());
    eventually("nginx listens", || TcpStream::connect(addr).is_ok());

    for (callers, each) in [(100, 100), (1500, 1)] {
        let options = http2().response_timeout(PATIENCE).body_timeout(PATIENCE);
        let load = async {
            let client = options.build()?;
            let start = |caller: usize| {
                let (client, body) = (client.clone(), "x".repeat(caller % 2));
                overspill::spawn(async move {
                    for _ in 0..each {
                        let method = if body.is_empty() { "GET" } else { "POST" };
                        let request = Request::builder().method(method);
                        let request = request.uri(format!("http://{addr}/")).body(body.clone());
                        let response = client.request(request.unwrap()).await?;
                        assert_eq!(response.into_body().bytes(99).await?, "hello");
                    }
                    io::Result::Ok(())
                })
            };
            for caller in Vec::from_iter((0..callers).map(start)) {
                caller.await??;
            }
            // It takes 1,000 requests on a connection.
            assert!((2..=50).contains(&client.stats().dials), "{client:?}");
            io::Result::Ok(())
        };
        runtime(2).block_on(load).unwrap();
    }
}
