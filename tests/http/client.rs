//! The HTTP client and its pool.

use std::io::{ErrorKind, Write};
use std::thread;

use axum::extract::Request;
use overspill::client::Pool;
use overspill::http::Client;

use crate::support::*;

#[test]
fn a_connection_is_reused_after_a_whole_response_of_any_kind() {
    let chunked = async || {
        axum::body::Body::from_stream(futures_lite::stream::iter(
            ["a", "b"].map(std::io::Result::Ok),
        ))
    };
    let seen =
        async |request: Request| format!("{} {:?}", request.uri(), request.headers()["host"]);
    let app = hello()
        .route("/empty", get(async || ()))
        .route("/chunked", get(chunked))
        .route("/seen", get(seen));
    let site = Site::new(app, |it| it);
    site.run(Client::builder().pool(Pool::builder().max_open_per_destination(1)), async |client| {
        for _ in 0..50 {
            assert_eq!(text(&client, &site.url("")).await?, "hello");
            assert_eq!(text(&client, &site.url("/chunked")).await?, "ab");
            client.get(&site.url("/empty")).await?;
        }
        assert_eq!(
            text(&client, &site.url("/seen?q")).await?,
            format!("/seen?q \"{}\"", site.server.local_addr())
        );
        assert_eq!(client.stats().dials, 1);
        Ok(())
    });
}

#[test]
fn a_response_that_is_left_unread_takes_its_connection_with_it() {
    let site = Site::new(hello().route("/large", get(async || vec![b'x'; 8 << 20])), |it| it);
    site.run(Client::builder(), async |client| {
        let error =
            client.get(&site.url("/large")).await?.into_body().bytes(1000).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::FileTooLarge);
        assert_eq!(
            (text(&client, &site.url("/")).await?, client.stats().dials),
            ("hello".into(), 2)
        );
        Ok(())
    });
}

#[test]
fn http2_requests_share_a_connection() {
    let barrier = std::sync::Arc::new(tokio::sync::Barrier::new(20));
    let site = Site::new(
        Router::new().route("/", get(async move || (barrier.wait().await, "met").1)),
        |it| it,
    );
    site.run(
        Client::builder().http2_only(true).pool(Pool::builder().max_open_per_destination(1)),
        async |client| {
            let request = |_| {
                let (client, url) = (client.clone(), site.url("/"));
                overspill::spawn(async move { text(&client, &url).await })
            };
            for request in Vec::from_iter((0..20).map(request)) {
                assert_eq!(request.await??, "met");
            }
            Ok(())
        },
    );
}

#[test]
fn a_request_that_the_server_drops_is_an_error_and_is_not_sent_again() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        read_through(&stream, "\r\n\r\n");
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        read_through(&stream, "\r\n\r\n");
        listener
    });
    let dials = runtime(1).block_on(async {
        let client =
            Client::builder().pool(Pool::builder().max_open_per_destination(1)).build().unwrap();
        assert!(client.get(&url).await.is_ok() && client.get(&url).await.is_err());
        client.stats().dials
    });
    assert_eq!((dials, server.join().is_ok()), (1, true));
}

#[test]
fn each_wait_has_a_limit_and_each_bad_uri_a_reason() {
    let stalls = async || {
        axum::body::Body::from_stream(futures_lite::stream::pending::<std::io::Result<String>>())
    };
    let site = Site::new(
        Router::new().route("/", get(std::future::pending::<()>)).route("/body", get(stalls)),
        |it| it,
    );
    for (options, url, cause) in [
        (Client::builder().response_timeout(20 * MS), site.url("/"), "no response within 20ms"),
        (Client::builder().body_timeout(20 * MS), site.url("/body"), "no part of the body came"),
        (Client::builder(), site.url("0000/"), "port is not a number"),
        (Client::builder(), "/path".into(), "must start with"),
        (Client::builder(), site.url("/").replace("//", "//me:secret@"), "Authorization"),
        (Client::builder(), site.url("/").replace("http", "https"), "needs the feature"),
    ] {
        let error = site.run(options, async |client| Ok(text(&client, &url).await.unwrap_err()));
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_upload_that_times_out_leaves_no_task() {
    let (deaf, runtime) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), runtime(1));
    let request = hyper::Request::post(format!("http://{}/", deaf.local_addr().unwrap()));
    let upload = async {
        let client = Client::builder()
            .response_timeout(50 * MS)
            .pool(Pool::builder().idle_timeout(80 * MS))
            .build()?;
        client.request(request.body("x".repeat(32 << 20)).unwrap()).await
    };
    assert_eq!(runtime.block_on(upload).unwrap_err().kind(), ErrorKind::TimedOut);
    eventually("its connection ends", || runtime.stats().tasks == 0);
}

#[test]
fn an_old_servers_folded_and_padded_headers_are_read() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}?query", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let request = read_through(&stream, "\r\n\r\n");
        stream.write_all(b"HTTP/1.0 200 OK\r\nA: one\r\n two\r\nB : three\r\n\r\n").unwrap();
        request
    });
    let response =
        runtime(1).block_on(async { Client::builder().build()?.get(&url).await }).unwrap();
    assert_eq!([&response.headers()["a"], &response.headers()["b"]], ["one two", "three"]);
    assert!(server.join().unwrap().starts_with("GET /?query HTTP/1.1"));
}

#[cfg(feature = "tls")]
#[test]
fn a_connection_that_idles_out_or_is_given_up_ends_with_close_notify() {
    use futures_lite::{AsyncReadExt, AsyncWriteExt};

    let (certs, runtime) = (certs::Certs::new(), runtime(2));
    let http2_answer = [frame(4, 0, 0, &[]), frame(1, 5, 1, b"\x88")].concat();
    let cases: [(_, &[u8], &[u8]); 3] = [
        ("http/1.1", b"\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n"),
        ("http/1.1", b"\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nunread"),
        ("h2", b"\x01\x05\0\0\0\x01", &http2_answer),
    ];
    for (protocol, request_mark, answer) in cases {
        let test = async {
            let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
            let url = format!("https://localhost:{}/", listener.local_addr()?.port());
            let options = Client::builder().pool(Pool::builder().idle_timeout(20 * MS));
            let client = options.tls(certs.connector()).build()?;
            let asking = client.clone();
            let asked = overspill::spawn(async move { asking.get(&url).await.map(drop) });

            let acceptor = certs.acceptor().alpn([protocol]);
            let (mut stream, mut seen) =
                (acceptor.accept(listener.accept().await?.0).await?, vec![]);
            while !seen.ends_with(request_mark) {
                seen.push(0);
                stream.read_exact(seen.last_chunk_mut::<1>().unwrap()).await?;
            }
            stream.write_all(answer).await.and(stream.flush().await).and(asked.await?)?;
            // Without `close_notify` this is an error.
            stream.read_to_end(&mut seen).await.map(|_| seen)
        };
        let seen = runtime.block_on(overspill::time::timeout(PATIENCE, test)).unwrap().unwrap();
        assert!(protocol != "h2" || seen.ends_with(&frame(GOAWAY, 0, 0, &[0; 8])));
    }
}

#[test]
fn a_client_works_on_each_runtime_in_turn() {
    let site = Site::new(hello(), |it| it);
    for http2 in [false, true] {
        let mut client = None;
        for _ in 0..3 {
            let answer = runtime(1).block_on(async {
                let build = || Client::builder().http2_only(http2).build().unwrap();
                text(client.get_or_insert_with(build), &site.url("/")).await
            });
            assert_eq!(answer.unwrap(), "hello");
        }
    }
}

#[test]
fn a_request_that_waits_for_a_connection_outlives_the_clients_first_runtime() {
    let site = Site::new(hello(), |it| it);
    for http2 in [false, true] {
        // Its only worker is held until the shutdown has begun, so it dials nothing.
        let first = overspill::Runtime::builder().workers(1).spill_over(false).build().unwrap();
        let (gate, handle) = (Gate::default(), first.handle().clone());
        let held = gate.clone();
        first.spawn(async move { held.wait() });
        eventually("the worker is held", || gate.arrived() == 1);

        let options = Client::builder().http2_only(http2).pool(Pool::builder().runtime(&first));
        let (client, url) = (options.build().unwrap(), site.url("/"));
        let mut request = Box::pin(text(&client, &url));
        assert!(site.runtime.block_on(futures_lite::future::poll_once(&mut request)).is_none());
        let stopping = thread::spawn(|| drop(first));
        eventually("it refuses tasks", || handle.spawn(async {}).is_finished());
        gate.open();
        stopping.join().unwrap();
        assert_eq!(site.runtime.block_on(request).unwrap(), "hello");
    }
}
