//! Each kind of server that shares the acceptor, telling its clients who it takes them to be.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use overspill::server::Mode;

use crate::common::*;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Callbacks(Mode),
    #[cfg(feature = "http")]
    Http,
}

#[cfg(feature = "tls")]
impl Kind {
    pub fn all() -> Vec<Self> {
        vec![
            Self::Callbacks(Mode::Reactor),
            Self::Callbacks(Mode::ThreadPerConnection),
            #[cfg(feature = "http")]
            Self::Http,
        ]
    }
}

/// Starts a server of this kind, with the options that follow. It answers [`ASK`] with its peer's address
/// in brackets.
macro_rules! start {
    ($kind:expr, $runtime:expr, $($options:tt)*) => {
        match $kind {
            crate::kinds::Kind::Callbacks(mode) => {
                let bound = crate::support::options(mode) $($options)* .bind("127.0.0.1:0").unwrap();
                bound.serve($runtime, || crate::support::on_data(crate::kinds::tell_peer)).unwrap()
            }
            #[cfg(feature = "http")]
            crate::kinds::Kind::Http => {
                let tell = async |peer: axum::Extension<std::net::SocketAddr>| format!("<{}>", peer.0);
                let app = axum::Router::new().route("/", axum::routing::get(tell));
                let listener = $runtime.block_on(overspill::net::TcpListener::bind("127.0.0.1:0"));
                let server = overspill::http::serve(listener.unwrap(), app).peer_addr_as(|it| it);
                server $($options)* .start($runtime).unwrap()
            }
        }
    };
}

pub(crate) use start;

pub const ASK: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";

pub fn tell_peer(conn: &mut overspill::server::Conn, data: &[u8]) -> io::Result<usize> {
    if !data.ends_with(b"\r\n\r\n") {
        return Ok(0);
    }
    if data != ASK {
        return Err(io::Error::other("not a request"));
    }
    conn.send_bytes(format!("<{}>", conn.peer_addr().unwrap()));
    Ok(data.len())
}

/// Who the server says that this client is. `None` if it closes instead.
#[track_caller]
pub fn ask(mut stream: impl Read + Write) -> Option<SocketAddr> {
    stream.write_all(ASK).ok()?;
    answer(stream)
}

#[track_caller]
pub fn answer(mut stream: impl Read) -> Option<SocketAddr> {
    let (mut text, mut buf) = (String::new(), [0; 512]);
    while !text.ends_with('>') {
        match stream.read(&mut buf) {
            Ok(len @ 1..) => text += str::from_utf8(&buf[..len]).unwrap(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("no answer came"),
            _ => return None,
        }
    }
    Some(text.trim_end_matches('>').rsplit_once('<').unwrap().1.parse().unwrap())
}

/// Connects from 127.0.0.`host`.
pub fn connect_from(host: u8, server: SocketAddr) -> TcpStream {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
    socket.connect(&server.into()).unwrap();
    socket.set_tcp_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.into()
}

/// A TLS client for a test's own thread.
#[cfg(feature = "tls")]
#[derive(Debug)]
pub struct Secured(pub overspill::tls::TlsStream<overspill::net::TcpStream>);

#[cfg(feature = "tls")]
mod secured {
    use futures_lite::{AsyncReadExt, AsyncWriteExt};
    use overspill::{Runtime, tls::Connector};

    use super::*;

    impl Secured {
        pub fn over(
            stream: TcpStream,
            runtime: &Runtime,
            connector: &Connector,
            name: &str,
        ) -> io::Result<Self> {
            let opening = async {
                connector.connect(name, overspill::net::TcpStream::from_std(stream)?).await
            };
            runtime.block_on(opening).map(Self)
        }
    }

    impl Read for Secured {
        fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
            finish(self.0.read(buf))
        }
    }

    impl Write for Secured {
        fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
            finish(self.0.write(buf))
        }

        fn flush(&mut self) -> io::Result<()> {
            finish(self.0.flush())
        }
    }
}
