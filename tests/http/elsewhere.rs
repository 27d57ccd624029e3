//! The HTTP types away from the task, the runtime and the process that made them.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::pin::pin;

use axum::extract::Request;
use futures_lite::future::poll_once;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use hyper::StatusCode;
use overspill::http::rt::Io;
use overspill::http::{self, Client};
use overspill::net::TcpListener;

use crate::support::*;

/// Runs `future` as a task of tokio's, on this thread.
fn on_tokio<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
    tokio.block_on(tokio.spawn(future)).unwrap()
}

/// Hands each request over, and answers it with `status`.
fn handing_over(status: StatusCode) -> (Router, async_channel::Receiver<Request>) {
    let (hand_over, requests) = async_channel::unbounded();
    let handler = async move |request: Request| {
        hand_over.send(request).await.unwrap();
        (status, [("connection", "upgrade"), ("upgrade", "x")])
    };
    (Router::new().fallback(handler), requests)
}

#[test]
fn a_requests_body_can_be_read_on_tokio_and_times_out_there() {
    for (limit, ends) in [(PATIENCE, true), (20 * MS, false)] {
        let (app, requests) = handing_over(StatusCode::OK);
        let site = Site::new(app, |it| it.body_timeout(limit));
        let mut stream = site.send("POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\na");
        let body = finish(requests.recv()).unwrap().into_body();
        let read = on_tokio(async move {
            let mut reading = pin!(axum::body::to_bytes(body, 9));
            assert!(poll_once(&mut reading).await.is_none());
            stream.write_all(if ends { b"b" } else { b"" }).unwrap();
            reading.await.map_err(|error| error.to_string())
        });
        let late = "no part of the body came for 20ms";
        assert_eq!(read, if ends { Ok("ab".into()) } else { Err(late.into()) });
    }
}

/// This is what axum's `WebSocketUpgrade` does.
#[test]
fn an_upgraded_connection_on_tokio_takes_about_one_poll_for_a_message() {
    const MESSAGES: usize = 1000;
    let (app, requests) = handing_over(StatusCode::SWITCHING_PROTOCOLS);
    let site = Site::new(app, |it| it);
    let mut stream = site.send("GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n");
    read_through(&stream, "\r\n\r\n");
    let client = std::thread::spawn(move || {
        (0..MESSAGES).try_for_each(|_| stream.write_all(b"x").and(stream.read_exact(&mut [0])))
    });
    let upgrade = hyper::upgrade::on(finish(requests.recv()).unwrap());
    let mut echo = Box::pin(async {
        let (mut socket, mut buffer) = (Io::new(upgrade.await.unwrap()), [0; 9]);
        while let len @ 1.. = socket.read(&mut buffer).await.unwrap() {
            socket.write_all(&buffer[..len]).await.unwrap();
        }
    });
    let mut polls = 0;
    let polls = on_tokio(poll_fn(move |cx| {
        polls += 1;
        echo.as_mut().poll(cx).map(|()| polls)
    }));
    client.join().unwrap().unwrap();
    assert!(polls < 2 * MESSAGES, "{polls}");
}

#[test]
fn a_server_can_be_awaited_and_a_client_used_on_tokio() {
    let runtime = runtime(1);
    for http2 in [false, true] {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let options = Client::builder().http2_only(http2);
        let pool = overspill::client::Pool::builder().max_open_per_destination(1);
        let client = options.pool(pool.runtime(&runtime)).build().unwrap();
        let requests = async move {
            for _ in 0..20 {
                assert_eq!(text(&client, &url).await.unwrap(), "hello");
            }
            assert_eq!(client.stats().dials, 1);
        };
        on_tokio(http::serve(listener, hello()).with_graceful_shutdown(requests).into_future())
            .unwrap();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_forked_child_leaves_its_parents_server_and_client_alone() {
    alone(|| {
        let runtime = runtime(1);
        for http2 in [false, true] {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let url = format!("http://{}/", listener.local_addr().unwrap());
            let (stop, stopped) = async_channel::bounded::<()>(1);
            let signal = async move { stopped.recv().await.unwrap_or(()) };
            let mut serving =
                http::serve(listener, hello()).with_graceful_shutdown(signal).into_future();
            assert!(finish(poll_once(&mut serving)).is_none());
            let client = runtime.block_on(async { Client::builder().http2_only(http2).build() });
            let client = client.unwrap();
            let unread = finish(client.get(&url)).unwrap();
            assert_eq!(finish(text(&client, &url)).unwrap(), "hello");

            let all = crate::fork::fork_with((serving, stop, client, unread), drop);
            let (_serving, _stop, client, unread) =
                crate::fork::fork_with(all, |(serving, stop, client, _unread)| {
                    let error = finish(client.get(&url)).unwrap_err();
                    assert!(error.to_string().contains("forked child"), "{error}");
                    drop(stop);
                    finish(serving).unwrap();
                });
            assert_eq!(finish(unread.into_body().bytes(9)).unwrap(), "hello");
            assert_eq!(finish(text(&client, &url)).unwrap(), "hello");
            assert_eq!(client.stats().dead, 0);
        }
    });
}
