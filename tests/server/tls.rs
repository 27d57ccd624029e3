//! Handlers under TLS.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::{fs, thread};

use futures_lite::{AsyncReadExt, AsyncWriteExt, future};
use overspill::net::{TcpListener, TcpStream};
use overspill::server::{Bytes, Conn, Handler, Mode};
use overspill::tls::{Acceptor, Connector, TlsStream};

use crate::common::certs::Certs;
use crate::common::*;
use crate::support::*;

in_both_modes!(
    a_large_echo_survives_a_half_close,
    the_handler_learns_the_protocol_and_its_last_words_arrive,
    a_request_that_comes_with_the_handshake_is_served,
    a_cut_without_the_closing_message_is_no_end_of_input,
    a_failed_or_slow_handshake_gets_no_handler,
    shutdown_does_not_wait_for_a_handshake,
    closing_when_idle_waits_for_the_rest_of_a_record,
    a_client_that_reads_nothing_fills_its_queue_and_times_out,
    every_close_that_loses_nothing_sends_the_closing_message,
);

async fn connect(connector: &Connector, fixture: &Fixture) -> io::Result<TlsStream<TcpStream>> {
    connector.connect("localhost", TcpStream::connect(fixture.server.local_addr()).await?).await
}

#[track_caller]
fn run<T>(fixture: &Fixture, client: impl Future<Output = io::Result<T>>) -> T {
    fixture.runtime.block_on(overspill::time::timeout(PATIENCE, client)).unwrap().unwrap()
}

/// Sends all of `data` and the closing message, while reading to the end.
async fn stream_through(stream: TlsStream<TcpStream>, data: &[u8]) -> io::Result<Vec<u8>> {
    let ((mut reader, mut writer), mut received) = (futures_lite::io::split(stream), Vec::new());
    let send = async { writer.write_all(data).await.and(writer.close().await) };
    future::try_zip(send, reader.read_to_end(&mut received)).await?;
    Ok(received)
}

fn a_large_echo_survives_a_half_close(mode: Mode) {
    let (certs, sent) = (Certs::new(), pattern(8 << 20));
    let fixture = serve(options(mode).tls(certs.acceptor()), echo());
    let client =
        async { stream_through(connect(&certs.connector(), &fixture).await?, &sent).await };
    assert!(run(&fixture, client) == sent);
    assert_eq!(fixture.closes.next(), "PeerClosed");
}

fn the_handler_learns_the_protocol_and_its_last_words_arrive(mode: Mode) {
    #[derive(Clone)]
    struct Greet;
    impl Handler for Greet {
        fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
            let info = conn.tls().unwrap().clone();
            conn.send(info.alpn_protocol().unwrap());
            conn.send_bytes(pattern(1 << 20));
            conn.send(info.server_name().unwrap().as_bytes());
            conn.close();
            Ok(())
        }

        fn on_data(&mut self, _: &mut Conn, _: &[u8]) -> io::Result<usize> {
            unreachable!("it has closed")
        }
    }
    let certs = Certs::new();
    let fixture = serve(options(mode).tls(certs.acceptor().alpn(["b", "a"])), Greet);
    let received = run(&fixture, async {
        assert!(connect(&certs.connector().alpn(["c"]), &fixture).await.is_err());
        let mut stream = connect(&certs.connector().alpn(["a", "b"]), &fixture).await?;
        assert_eq!(stream.info().alpn_protocol(), Some(&b"b"[..]));
        let mut received = Vec::new();
        stream.read_to_end(&mut received).await.map(|_| received)
    });
    assert!(received == [b"b", &pattern(1 << 20)[..], b"localhost"].concat());
}

#[allow(deprecated, reason = "ring is the only provider in this build")]
fn a_request_that_comes_with_the_handshake_is_served(mode: Mode) {
    use overspill::tls::rustls::pki_types::{CertificateDer, pem::PemObject};
    use overspill::tls::rustls::{self, ClientConfig, ClientConnection, RootCertStore};

    let certs = Certs::new();
    let fixture = serve(options(mode).tls(certs.acceptor()), echo());
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certs.path("ca")).unwrap()).unwrap();
    for version in rustls::ALL_VERSIONS {
        let config = ClientConfig::builder_with_protocol_versions(&[version]);
        let config = config.with_root_certificates(roots.clone()).with_no_client_auth();
        let mut tls =
            ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        // Queued now, it leaves in one write with the client's last handshake message.
        tls.writer().write_all(b"early").unwrap();
        let (mut socket, mut answer) = (fixture.connect(), [0; 5]);
        io::Read::read_exact(&mut rustls::Stream::new(&mut tls, &mut socket), &mut answer).unwrap();
        assert_eq!(&answer, b"early");
    }
}

fn a_cut_without_the_closing_message_is_no_end_of_input(mode: Mode) {
    let certs = Certs::new();
    let fixture = serve(options(mode).tls(certs.acceptor()), echo());
    for (garbage, reason) in [(&b""[..], "closing message"), (b"\x17\x03\x03\0\x01x", "Decrypt")] {
        run(&fixture, async {
            let mut stream = connect(&certs.connector(), &fixture).await?;
            stream.write_all(b"ping").await.and(stream.read_exact(&mut [0; 4]).await)?;
            stream.get_ref().try_write(garbage)?;
            stream.get_ref().shutdown(std::net::Shutdown::Write)?;
            assert_eq!(stream.read(&mut [0]).await.is_ok(), garbage.is_empty());
            Ok(())
        });
        let closed = fixture.closes.next();
        assert!(closed.starts_with("Io") && closed.contains(reason), "{closed}");
    }
}

fn a_failed_or_slow_handshake_gets_no_handler(mode: Mode) {
    let certs = Certs::new();
    let fixture = serve(options(mode).tls(certs.acceptor().handshake_timeout(50 * MS)), echo());
    for opening in [&b""[..], b"\x16\x03\x01\x10\0\x01", b"GET / HTTP/1.1\r\n\r\n"] {
        let mut client = fixture.connect();
        client.write_all(opening).unwrap();
        assert!(rest(&client).len() <= 7, "at most an alert");
    }
    eventually("all are counted out", || {
        let stats = fixture.server.stats();
        (stats.refused, stats.connections) == (3, 0)
    });
    assert!(fixture.closes.0.try_recv().is_err());
}

fn shutdown_does_not_wait_for_a_handshake(mode: Mode) {
    let acceptor = Certs::new().acceptor().handshake_timeout(2 * PATIENCE);
    let fixture = serve(options(mode).tls(acceptor), echo());
    let _silent = fixture.connect();
    eventually("it is accepted", || fixture.server.stats().connections == 1);
    fixture.server.shutdown(PATIENCE).unwrap();
}

fn closing_when_idle_waits_for_the_rest_of_a_record(mode: Mode) {
    let (certs, request) = (Certs::new(), pattern(10_000));
    let handler = on_data(|conn, data| {
        conn.send(data);
        conn.close_when_idle();
        Ok(data.len())
    });
    let fixture = serve(options(mode).tls(certs.acceptor()).read_size(1000), handler);
    let sent = [b"first", &request[..]].concat();
    let received = run(&fixture, async {
        let (mut stream, mut received) = (connect(&certs.connector(), &fixture).await?, Vec::new());
        // Corked, so that the second record begins in the read that ends the first.
        let cork =
            |stream: &TlsStream<_>, on| socket2::SockRef::from(stream.get_ref()).set_tcp_cork(on);
        cork(&stream, true)?;
        stream.write_all(b"first").await.and(stream.write_all(&request).await)?;
        cork(&stream, false)?;
        assert_eq!(stream.read(&mut []).await?, 0);
        stream.read_to_end(&mut received).await.map(|_| received)
    });
    assert!(received == sent);
}

fn a_client_that_reads_nothing_fills_its_queue_and_times_out(mode: Mode) {
    let (certs, (sender, handles)) = (Certs::new(), std::sync::mpsc::channel());
    let handler = on_data(move |conn, data| Ok((sender.send(conn.handle()), data.len()).1));
    let fixture = serve(options(mode).tls(certs.acceptor()).write_timeout(200 * MS), handler);
    let _deaf = run(&fixture, async {
        let mut stream = connect(&certs.connector(), &fixture).await?;
        stream.write_all(b"!").await.map(|()| stream)
    });
    let (handle, message) =
        (handles.recv_timeout(PATIENCE).unwrap(), Bytes::from(pattern(1 << 20)));
    let mut accepted = 0;
    while finish(handle.send(message.clone())).is_ok() {
        accepted += 1;
        assert!(accepted < 32);
    }
    assert_eq!(fixture.closes.next(), "WriteTimeout");
}

fn every_close_that_loses_nothing_sends_the_closing_message(mode: Mode) {
    let (certs, clients) = (Certs::new(), runtime(1));
    // It leaves a `?` unused, and so is never idle again.
    let handler = on_data(|conn, data| {
        match data {
            b"?" => return Ok(0),
            b"idle" => conn.set_idle_timeout(20 * MS),
            _ => {}
        }
        conn.send(b".");
        Ok(data.len())
    });
    for (request, reason) in [("idle", "IdleTimeout"), ("cut", "Shutdown"), ("runtime", "Shutdown")]
    {
        let fixture = serve(options(mode).tls(certs.acceptor()), handler.clone());
        let opening = async {
            let mut stream = connect(&certs.connector(), &fixture).await?;
            stream.write_all(request.as_bytes()).await.and(stream.read_exact(&mut [0]).await)?;
            if request == "cut" {
                stream.write_all(b"?").await?;
            }
            io::Result::Ok(stream)
        };
        let mut stream = clients.block_on(opening).unwrap();
        match request {
            "cut" => assert!(fixture.server.shutdown(200 * MS).is_err()),
            "runtime" => fixture.runtime.shutdown(PATIENCE).unwrap(),
            _ => {}
        }
        assert_eq!(finish(stream.read(&mut [0])).unwrap(), 0, "{request}");
        assert_eq!(fixture.closes.next(), reason);
    }
}

#[test]
fn async_streams_work_on_both_sides_and_the_client_verifies() {
    let (certs, sent, runtime) = (Certs::new(), pattern(1 << 20), runtime(2));
    let (acceptor, strangers) = (certs.acceptor(), Certs::new().connector());
    let test = async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let addr = listener.local_addr()?;
        overspill::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = acceptor.accept(stream).await else { continue };
                let (reader, mut writer) = futures_lite::io::split(stream);
                futures_lite::io::copy(reader, &mut writer).await.unwrap();
                writer.close().await.unwrap();
            }
        });
        for (connector, host) in [(&strangers, "localhost"), (&certs.connector(), "other.test")] {
            let error = connector.connect(host, TcpStream::connect(addr).await?).await.unwrap_err();
            assert!(error.to_string().contains("invalid peer certificate"), "{error}");
        }
        let stream =
            certs.connector().connect("127.0.0.1", TcpStream::connect(addr).await?).await?;
        assert_eq!(stream.info().peer_certificates().len(), 1);
        stream_through(stream, &sent).await
    };
    assert!(runtime.block_on(overspill::time::timeout(PATIENCE, test)).unwrap().unwrap() == sent);
}

#[test]
fn pem_files_load_as_people_save_them_or_say_what_is_wrong() {
    let (certs, other) = (Certs::new(), Certs::new());
    let [cert, key, both] = ["cert", "key", "both"].map(|name| certs.path(name));
    let [cert_text, key_text] = [&cert, &key].map(|path| fs::read_to_string(path).unwrap());
    fs::write(&both, format!("\u{feff}{key_text}a note\n{cert_text}").replace('\n', "\r\n"))
        .unwrap();
    Acceptor::from_pem_files(&both, &both).unwrap();
    for (chain, key, cause) in [
        (&key, &cert, "key.pem: it holds no certificate"),
        (&cert, &cert, "cert.pem: it holds no private key"),
        (&cert, &other.path("key"), "cannot use"),
        (&cert, &certs.path("absent"), "absent.pem: "),
    ] {
        let error = Acceptor::from_pem_files(chain, key).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs openssl"]
fn openssl_talks_to_both_modes_in_both_versions() {
    let (certs, sent) = (Certs::new(), [&pattern(300_000)[..], b"the end"].concat());
    let until_the_end = on_data(|conn, data| {
        if data.ends_with(b"the end") {
            conn.send(conn.tls().unwrap().clone().alpn_protocol().unwrap());
            conn.send(data);
            conn.close();
        }
        Ok(0)
    });
    for mode in [Mode::Reactor, Mode::ThreadPerConnection] {
        let fixture = serve(options(mode).tls(certs.acceptor().alpn(["x"])), until_the_end.clone());
        for version in ["-tls1_2", "-tls1_3"] {
            let mut client = Command::new("openssl");
            client.args(["s_client", "-quiet", "-verify_return_error", "-verify_ip", "127.0.0.1"]);
            client.args([
                version,
                "-alpn",
                "x",
                "-connect",
                &fixture.server.local_addr().to_string(),
            ]);
            client.arg("-CAfile").arg(certs.path("ca")).stderr(Stdio::piped());
            let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let (mut input, sent) = (client.stdin.take().unwrap(), &sent);
            let output = thread::scope(|scope| {
                scope.spawn(move || input.write_all(sent).unwrap());
                client.wait_with_output().unwrap()
            });
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            assert!(output.stdout == [b"x", &sent[..]].concat());
        }
    }
}
