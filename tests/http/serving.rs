//! Protocols, listeners, upgrades and shutdown.

use std::io::{self, Read, Write};
use std::net::Shutdown;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::Request;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use overspill::http::rt::Io;
use overspill::http::{self, Client, Peer};
use overspill::net::{TcpListener, TcpStream, UnixListener};
use overspill::time::sleep;

use crate::support::*;

fn version() -> Router {
    Router::new().route("/", get(async |request: Request| format!("{:?}", request.version())))
}

#[test]
fn one_port_speaks_both_versions_and_carries_large_bodies() {
    let app = version().route("/echo", post(async |request: Request| request.into_body()));
    let (site, body) = (Site::new(app, |it| it), Bytes::from(pattern(6 << 20)));
    for (http2, expected) in [(false, "HTTP/1.1"), (true, "HTTP/2.0")] {
        site.run(Client::builder().http2_only(http2), async |client| {
            assert_eq!(text(&client, &site.url("/")).await?, expected);
            let request =
                hyper::Request::post(site.url("/echo")).body(axum::body::Body::from(body.clone()));
            assert!(
                client.request(request.unwrap()).await?.into_body().bytes(6 << 20).await? == body
            );
            Ok(())
        });
    }
}

#[test]
fn a_request_that_starts_like_http2_is_still_read_a_byte_at_a_time() {
    let site = Site::new(Router::new().route("/", any(async || "hello")), |it| it);
    let mut stream = site.send("");
    for byte in "PROPFIND / HTTP/1.0\r\n\r\n".bytes() {
        stream.write_all(&[byte]).unwrap();
        std::thread::sleep(MS);
    }
    assert!(rest(&stream).ends_with("hello"));
}

#[test]
fn a_client_that_half_closes_gets_every_pipelined_response_unless_that_is_off() {
    let site = Site::new(
        Router::new().route("/", get(async || (sleep(20 * MS).await, "hello").1)),
        |it| it,
    );
    let client = site.send(GET.repeat(3));
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&client).matches("hello").count(), 3);

    let site = Site::new(Router::new().route("/", get(std::future::pending::<()>)), |it| {
        it.half_close(false)
    });
    drop(site.send(GET));
    eventually("its handler is cancelled", || {
        (site.server.stats().accepted, site.server.stats().connections) == (1, 0)
    });
}

#[test]
fn a_refusal_arrives_although_the_body_was_not_read() {
    let site = Site::new(Router::new().route("/", post(async |_: Bytes| ())), |it| it);
    let head = format!("POST / HTTP/1.1\r\nHost: x\r\nContent-Length: {}\r\n\r\n", 12 << 20);
    let stream = site.send([head.as_bytes(), &vec![0; 12 << 20]].concat());
    assert!(rest(&stream).starts_with("HTTP/1.1 413"));
}

#[test]
fn a_request_knows_its_peer_on_tcp_and_on_a_unix_socket() {
    let app = Router::new()
        .route("/", get(async |Extension(peer): Extension<Peer>| format!("<{:?}>", peer.addr())));
    let site = Site::new(app.clone(), |it| it.peer_as(Peer::clone));
    let stream = site.send(GET);
    assert!(
        read_through(&stream, ">").ends_with(&format!("<Some({})>", stream.local_addr().unwrap()))
    );

    let folder = tempfile::tempdir().unwrap();
    let listener =
        site.runtime.block_on(async { UnixListener::bind(folder.path().join("socket")) });
    let server =
        http::serve(listener.unwrap(), app).peer_as(Peer::clone).start(&site.runtime).unwrap();
    let mut stream = std::os::unix::net::UnixStream::connect_addr(&server.local_addr()).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(io::read_to_string(stream).unwrap().ends_with("<None>"));
}

#[cfg(feature = "tls")]
#[test]
fn tls_agrees_on_a_version_and_the_client_verifies() {
    let certs = certs::Certs::new();
    let name = async |Extension(peer): Extension<Peer>| {
        peer.tls().unwrap().server_name().unwrap().to_owned()
    };
    let site = Site::new(version().route("/name", get(name)), |it| {
        it.tls(certs.acceptor()).peer_as(Peer::clone)
    });
    let url = format!("https://localhost:{}/", site.server.local_addr().port());
    for (connector, expected) in
        [(certs.connector(), "HTTP/2.0"), (certs.connector().alpn(["http/1.1"]), "HTTP/1.1")]
    {
        site.run(Client::builder().tls(connector), async |client| {
            assert_eq!(text(&client, &url).await?, expected);
            assert_eq!(text(&client, &format!("{url}name")).await?, "localhost");
            Ok(())
        });
    }
    let stranger = Client::builder().tls(certs::Certs::new().connector());
    let error = site.run(stranger, async |client| Ok(client.get(&url).await.unwrap_err()));
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
}

#[test]
fn an_upgraded_connection_outlives_the_timeouts_keeps_its_place_and_is_cut_at_the_deadline() {
    let upgrade = async |request: Request| {
        overspill::spawn(async {
            let (reader, writer) =
                futures_lite::io::split(Io::new(hyper::upgrade::on(request).await.unwrap()));
            futures_lite::io::copy(reader, writer).await
        });
        (hyper::StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")])
    };
    let site = Site::new(hello().route("/up", get(upgrade)), |it| it.idle_timeout(20 * MS));
    let [mut leaves, mut stays] = [(); 2].map(|()| {
        site.send("GET /up HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\nearly")
    });
    // This one's end shows that the idle timeout has passed.
    assert!(rest(&site.send(GET)).ends_with("hello"));
    for stream in [&mut leaves, &mut stays] {
        stream.write_all(b" late").unwrap();
        assert!(read_through(stream, "early late").starts_with("HTTP/1.1 101"));
    }
    drop(leaves);
    eventually("one is left", || site.server.stats().connections == 1);
    assert!(site.server.shutdown(20 * MS).unwrap_err().to_string().contains("cut 1 "));
    assert_eq!(stays.read(&mut [0]).unwrap(), 0);
}

#[test]
fn shutdown_finishes_requests_in_both_versions_and_closes_idle_connections() {
    let (gate, runtime) = (Gate::default(), runtime(2));
    let ((stop, signal), blocked) = (async_channel::bounded::<()>(1), gate.clone());
    let app = hello().route("/slow", get(async move || (blocked.wait(), "slow").1));
    let test = async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let addr = listener.local_addr()?;
        let serving = http::serve(listener, app)
            .with_graceful_shutdown(async move { _ = signal.recv().await });
        let serving = overspill::spawn(serving.into_future());
        let (mut silent, mut idle) =
            (TcpStream::connect(addr).await?, TcpStream::connect(addr).await?);
        idle.write_all(GET.as_bytes()).await.and(idle.readable().await)?;
        let slow = [false, true].map(|http2| {
            overspill::spawn(async move {
                let response = Client::builder()
                    .http2_only(http2)
                    .build()?
                    .get(&format!("http://{addr}/slow"))
                    .await?;
                assert_eq!(response.headers().contains_key("connection"), !http2);
                response.into_body().bytes(4).await
            })
        });
        eventually("both block", || gate.arrived() == 2);
        drop(stop);
        silent.read_to_end(&mut Vec::new()).await.and(idle.read_to_end(&mut Vec::new()).await)?;
        assert!(!serving.is_finished());
        gate.open();
        for request in slow {
            assert_eq!(request.await??, "slow");
        }
        serving.await?
    };
    runtime.block_on(overspill::time::timeout(PATIENCE, test)).unwrap().unwrap();
}

#[test]
fn clients_in_the_backlog_at_shutdown_are_served() {
    let (runtime, gate) = (
        overspill::Runtime::builder().workers(1).spill_over(false).build().unwrap(),
        Gate::default(),
    );
    let (site, stuck) = (Site::on(runtime, hello(), |it| it), gate.clone());
    site.runtime.spawn(async move { stuck.wait() });
    eventually("the only worker is stuck", || gate.arrived() == 1);
    let waiting = Vec::from_iter((0..20).map(|_| site.send(GET)));
    let draining = site.server.shutdown_async(PATIENCE);
    gate.open();
    waiting.into_iter().for_each(|stream| assert!(rest(&stream).ends_with("hello")));
    finish(draining).unwrap();
}

#[test]
fn dropping_the_future_stops_the_server() {
    alone(|| {
        let runtime = runtime(1);
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (addr, serving) = (listener.local_addr().unwrap(), http::serve(listener, hello()));
        assert!(runtime.block_on(overspill::time::timeout(10 * MS, serving)).is_err());
        eventually("it stops listening", || std::net::TcpStream::connect(addr).is_err());
    });
}

#[test]
fn hyper_runs_on_the_adapters_with_its_own_timeout() {
    let test = async {
        let (ours, _silent) = overspill::net::UnixStream::pair().unwrap();
        let service = hyper::service::service_fn(|_| {
            std::future::ready(io::Result::Ok(hyper::Response::new(String::new())))
        });
        let mut options = hyper::server::conn::http1::Builder::new();
        options.timer(http::rt::Timer::new()).header_read_timeout(10 * MS);
        options.serve_connection(Io::new(ours), service).await
    };
    assert!(
        runtime(1)
            .block_on(overspill::time::timeout(PATIENCE, test))
            .unwrap()
            .unwrap_err()
            .is_timeout()
    );
}
