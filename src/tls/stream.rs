use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use futures_rustls::TlsStream as Side;
use rustls::pki_types::CertificateDer;
use rustls::{CommonState, ConnectionCommon, ServerConnection};

use crate::net::TcpStream;

/// A stream under TLS, on either side.
///
/// A write may stay in a buffer until a `flush`. `close` sends TLS's closing message; if
/// the peer's input ends without one, a read fails with `UnexpectedEof`.
///
/// A client that only writes must still read to the end before it drops the stream. The server sends
/// session tickets, and closing a socket with unread input destroys what has not been delivered.
#[derive(Debug)]
pub struct TlsStream<S>(pub(super) Box<Side<S>>);

/// What a handshake settled.
#[derive(Clone, Debug)]
pub struct Info {
    alpn_protocol: Option<Box<[u8]>>,
    server_name: Option<Box<str>>,
    peer_certificates: Box<[CertificateDer<'static>]>,
}

impl<S> TlsStream<S> {
    /// The stream beneath.
    pub fn get_ref(&self) -> &S {
        self.0.get_ref().0
    }

    /// What the handshake settled.
    pub fn info(&self) -> Info {
        match &*self.0 {
            Side::Client(stream) => Info::new(stream.get_ref().1, None),
            Side::Server(stream) => Info::of_server(stream.get_ref().1),
        }
    }
}

impl TlsStream<TcpStream> {
    /// Whether it is open, with nothing to read but TLS's own messages, such as session tickets.
    pub(crate) fn is_quiet(&mut self) -> bool {
        fn is_quiet<D>(stream: &TcpStream, tls: &mut ConnectionCommon<D>) -> bool {
            let mut arrived = Arrived(stream).take(64 * 1024);
            while tls.process_new_packets().is_ok() && tls.wants_read() {
                match tls.read_tls(&mut arrived) {
                    Ok(1..) => {}
                    read => return read.is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock),
                }
            }
            false
        }
        match &mut *self.0 {
            Side::Client(side) => {
                let (stream, tls) = side.get_mut();
                is_quiet(stream, tls)
            }
            Side::Server(side) => {
                let (stream, tls) = side.get_mut();
                is_quiet(stream, tls)
            }
        }
    }
}

/// Reads what has arrived, without waiting.
struct Arrived<'a>(&'a TcpStream);

impl Read for Arrived<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buf)
    }
}

impl Info {
    fn new(state: &CommonState, server_name: Option<&str>) -> Self {
        Self {
            alpn_protocol: state.alpn_protocol().map(Box::from),
            server_name: server_name.map(Box::from),
            peer_certificates: state.peer_certificates().unwrap_or_default().into(),
        }
    }

    pub(crate) fn of_server(connection: &ServerConnection) -> Self {
        Self::new(connection, connection.server_name())
    }

    /// The application protocol that both sides agreed on.
    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.alpn_protocol.as_deref()
    }

    /// On a server, the host name that the client asked for.
    pub fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    /// The peer's verified chain, its own certificate first. Empty if none was asked for.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        &self.peer_certificates
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        // futures-rustls would take a read of nothing for the end.
        if buf.is_empty() {
            return Poll::Ready(Ok(0));
        }
        // In TLS 1.3, a client learns only here that its certificate was refused.
        Pin::new(&mut *self.0).poll_read(cx, buf).map_err(super::advice::advise)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut *self.0 {
            Side::Client(side) => Pin::new(side).poll_write_vectored(cx, bufs),
            Side::Server(side) => Pin::new(side).poll_write_vectored(cx, bufs),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_close(cx)
    }
}
