//! The longest thing that is accepted, and the shortest that is not.

use std::io::{self, Read, Write};
use std::net::TcpListener;

use overspill::files::Client;
use overspill::server::framing::{FrameHandler, Framed, LengthPrefix};
use overspill::server::{Conn, Mode};
use serde_json::json;

use crate::common::raw::{frame, request, upload};
use crate::common::*;
use crate::files::Store;
use crate::http::{Site, hello, read_through};
use crate::{cap_memory, server};

const MODES: [Mode; 2] = [Mode::Reactor, Mode::ThreadPerConnection];

fn send_zeros(mut stream: impl Write, len: u64) -> io::Result<u64> {
    io::copy(&mut io::repeat(0).take(len), &mut stream)
}

#[test]
fn unused_input() {
    alone(|| {
        cap_memory(192);
        for mode in MODES {
            let fixture = server::serve(server::options(mode), server::on_data(|_, _| Ok(0)));
            for (len, reason) in
                [(16 << 20, "PeerClosed"), ((16 << 20) + 1, "InputLimit"), (1 << 28, "InputLimit")]
            {
                send_zeros(fixture.connect(), len).unwrap();
                assert_eq!(fixture.closes.next(), reason);
            }
        }
    });
}

#[test]
fn a_frame() {
    struct Measure;
    impl FrameHandler for Measure {
        fn on_frame(&mut self, conn: &mut Conn, message: &[u8]) -> io::Result<()> {
            conn.send(message.len().to_string().as_bytes());
            Ok(())
        }
    }
    alone(|| {
        cap_memory(64);
        for mode in MODES {
            let fixture = server::serve_with(server::options(mode), || {
                Framed::new(LengthPrefix::big_endian(4), Measure)
            });
            let mut client = fixture.connect();
            client
                .write_all(&(8u32 << 20).to_be_bytes())
                .and(send_zeros(&client, 8 << 20))
                .unwrap();
            server::expect(&client, b"8388608");
            client.write_all(&((8u32 << 20) + 1).to_be_bytes()).unwrap();
            assert_eq!(server::rest(&client), b"");
            assert!(fixture.closes.next().contains("longer than 8388608"));
        }
    });
}

#[test]
fn a_file_requests_header_name_and_size() {
    alone(|| {
        cap_memory(96);
        let store = Store::new();
        let padded = |len: usize| {
            let header = format!("{:len$}", r#"{"operation": "PING"}"#);
            [&(len as u32).to_be_bytes(), header.as_bytes()].concat()
        };
        store.raw().send(&padded(16 << 10)).expect("OK");
        store.raw().send(&padded((16 << 10) + 1)[..5]).expect("INVALID");

        let longest = vec!["a".repeat(249); 16].join("/") + "a";
        for name in ["p".repeat(255), vec!["d"; 128].join("/"), longest] {
            store.raw().send(&upload(&name, 0, b"")).expect("OK");
            let longer = if name.starts_with('d') { format!("e/{name}") } else { name + "a" };
            store.raw().send(&upload(&longer, 0, b"")).expect("INVALID");
        }

        // A taken name is refused only after the size has been accepted.
        for (size, status) in [(64u64 << 30, "EXISTS"), ((64 << 30) + 1, "TOO_LARGE")] {
            let header = json!({"operation": "UPLOAD", "name": "p".repeat(255), "size": size, "if_absent": true});
            store.raw().send(&frame(header, &[0; 256 << 10])).expect(status);
        }
    });
}

#[test]
fn a_page_of_a_listing() {
    alone(|| {
        cap_memory(96);
        let store = Store::new();
        for (names, more) in [(0..1000, None), (1000..1001, Some(true))] {
            names.for_each(|name| std::fs::write(store.data.join(name.to_string()), "").unwrap());
            let page = store.raw().send(&request("LIST", "")).expect("OK");
            assert_eq!(
                (page["entries"].as_array().unwrap().len(), page["more"].as_bool()),
                (1000, more)
            );
        }
    });
}

#[test]
fn a_file_responses_header() {
    alone(|| {
        cap_memory(64);
        let (runtime, listener) = (runtime(1), TcpListener::bind("127.0.0.1:0").unwrap());
        for (len, accepted) in [(1 << 20, true), ((1 << 20) + 1, false), (u32::MAX, false)] {
            let addr = listener.local_addr().unwrap();
            let ping = runtime.spawn(async move { Client::builder().build(addr)?.ping().await });
            let (mut stream, _) = listener.accept().unwrap();
            stream.read_exact(&mut [0; 4]).and(stream.write_all(&len.to_be_bytes())).unwrap();
            if accepted {
                let header = br#"{"status": "OK"}"#;
                stream
                    .write_all(&[&header[..], &vec![b' '; len as usize - header.len()]].concat())
                    .unwrap();
            }
            let answer = finish(ping).unwrap();
            assert_eq!(answer.is_ok(), accepted, "{answer:?}");
        }
    });
}

#[test]
fn a_download_into_memory() {
    alone(|| {
        cap_memory(1024 + 128);
        let store = Store::new();
        std::fs::File::create(store.data.join("f")).unwrap().set_len((1 << 30) + 1).unwrap();
        store.run(Client::builder(), async |client| {
            let refused = client.download("f").bytes().await.unwrap_err();
            assert_eq!(refused.kind(), io::ErrorKind::FileTooLarge);
            assert_eq!(client.download("f").range(1..).bytes().await?.len(), 1 << 30);
            Ok(())
        });
    });
}

#[test]
fn an_http_requests_head() {
    alone(|| {
        cap_memory(64);
        let site = Site::new(hello(), |it| it);
        let status = |fields: String| {
            read_through(&site.send(format!("GET / HTTP/1.1\r\n{fields}\r\n")), "\r\n")[9..12]
                .to_owned()
        };
        // The request line, the field's name and the line ends take 23 bytes.
        let head = |len: usize| format!("A: {}\r\n", "a".repeat(len - 23));
        assert_eq!([64 << 10, (64 << 10) + 1].map(head).map(status), ["200", "431"]);
        assert_eq!([100, 101].map(|count| "A: a\r\n".repeat(count)).map(status), ["200", "431"]);
    });
}
