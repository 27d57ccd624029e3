//! One connection to a file service, with a limit on every wait.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};

use crate::client::{Connector, Tcp, Unix};
use crate::files::wire::{self, LONGEST_RESPONSE, Response};
use crate::net::{TcpStream, UnixStream};
use crate::time;

/// Holds most responses whole, and a small file's body with its header.
const BUFFER_SIZE: usize = 4096;

#[derive(Clone, Debug)]
pub(super) struct Dialler {
    pub(super) timeout: Duration,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::client::Tls>,
}

enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    #[cfg(feature = "tls")]
    Tls(crate::tls::TlsStream<TcpStream>),
}

trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

pub(super) struct Connection {
    stream: Stream,
    timeout: Duration,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

/// Whether all of a request was sent before the server replied.
#[derive(PartialEq)]
pub(super) enum Sent {
    Whole,
    Interrupted,
}

impl Dialler {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    async fn dial(&self, server: &String) -> io::Result<Stream> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connect(server).await.map(Stream::Tls);
        }
        match server.strip_prefix("unix:") {
            Some(path) => UnixStream::connect(path).await.map(Stream::Unix),
            None => Tcp::new().connect(server).await.map(Stream::Tcp),
        }
    }
}

impl Connector for Dialler {
    type Key = String;
    type Conn = Connection;

    async fn connect(&self, server: &String) -> io::Result<Connection> {
        let stream = self.dial(server).await.map_err(not_connected)?;
        Ok(Connection { stream, timeout: self.timeout, buffer: vec![0; BUFFER_SIZE], unread: 0..0 })
    }

    fn is_alive(&self, conn: &mut Connection) -> bool {
        conn.unread.is_empty()
            && match &mut conn.stream {
                Stream::Tcp(stream) => Tcp::new().is_alive(stream),
                Stream::Unix(stream) => Unix::new().is_alive(stream),
                #[cfg(feature = "tls")]
                Stream::Tls(stream) => self.tls.as_ref().is_some_and(|tls| tls.is_alive(stream)),
            }
    }
}

/// Keeps a failure to connect from passing for a refusal, as a missing Unix socket's `NotFound` would.
fn not_connected(error: io::Error) -> io::Error {
    use io::ErrorKind::*;
    match error.kind() {
        ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable | TimedOut
        | UnexpectedEof | InvalidData | InvalidInput => error,
        _ => io::Error::new(NotConnected, error),
    }
}

/// Keeps a lost connection from passing for a local pipe that was closed.
fn lost(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => io::Error::new(io::ErrorKind::ConnectionReset, error),
        _ => error,
    }
}

impl Stream {
    fn io(&mut self) -> Pin<&mut dyn Io> {
        Pin::new(match self {
            Self::Tcp(stream) => stream,
            Self::Unix(stream) => stream,
            #[cfg(feature = "tls")]
            Self::Tls(stream) => stream,
        })
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let closed =
            || io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection");
        let len = ready!(self.io().poll_read(cx, buf))?;
        Poll::Ready(if len > 0 { Ok(len) } else { Err(closed()) })
    }
}

impl Connection {
    /// Writes `head` and `body`, unless the server replies first: it may refuse an upload at any point,
    /// and its reason is worth more than the error that further writes would end in.
    pub(super) async fn send(&mut self, head: &[u8], body: &[u8]) -> io::Result<Sent> {
        let (mut pieces, mut checks_for_reply) =
            ([IoSlice::new(head), IoSlice::new(body)], head.is_empty());
        let mut pieces = &mut pieces[..];
        IoSlice::advance_slices(&mut pieces, 0);
        loop {
            let write = |conn: &mut Self, cx: &mut Context<'_>| {
                if std::mem::replace(&mut checks_for_reply, true) && conn.poll_fill(cx)?.is_ready()
                {
                    return Poll::Ready(Ok(None));
                }
                match pieces.is_empty() {
                    true => conn.stream.io().poll_flush(cx).map_ok(|()| Some(0)),
                    false => conn.stream.io().poll_write_vectored(cx, pieces).map_ok(Some),
                }
            };
            match self.with_timeout(write).await {
                Ok(None) => return Ok(Sent::Interrupted),
                Ok(Some(_)) if pieces.is_empty() => return Ok(Sent::Whole),
                Ok(Some(len)) => IoSlice::advance_slices(&mut pieces, len),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
                Err(error) => {
                    return self
                        .with_timeout(Self::poll_fill)
                        .await
                        .map(|()| Sent::Interrupted)
                        .or(Err(lost(error)));
                }
            }
            // Once everything is written, a reply is the normal response and not an interruption.
            checks_for_reply = !pieces.is_empty();
        }
    }

    pub(super) async fn response(&mut self) -> io::Result<Response> {
        let foreign = |why| {
            io::Error::other(format!(
                "cannot read the response ({why}); does the server use TLS, or another protocol?"
            ))
        };
        // One limit for the whole header, so that a server cannot extend it by sending a byte at a time.
        let read = |conn: &mut Self, cx: &mut Context<'_>| loop {
            let arrived = &conn.buffer[conn.unread.clone()];
            if let Some(header) = wire::header(arrived, LONGEST_RESPONSE).map_err(foreign)? {
                conn.unread.start += 4 + header.len();
                return Poll::Ready(wire::decode(header).map_err(foreign));
            }
            ready!(conn.poll_fill(cx))?;
        };
        self.with_timeout(read).await
    }

    /// Fills `buf` with the next part of a body.
    pub(super) async fn read_exact(&mut self, buf: &mut [u8]) -> io::Result<()> {
        let mut filled = buf.len().min(self.unread.len());
        buf[..filled].copy_from_slice(&self.buffer[self.unread.start..][..filled]);
        self.unread.start += filled;
        while filled < buf.len() {
            filled +=
                self.with_timeout(|conn, cx| conn.stream.poll_read(cx, &mut buf[filled..])).await?;
        }
        Ok(())
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = 0..0;
            self.buffer.truncate(BUFFER_SIZE);
            self.buffer.shrink_to_fit();
        } else if self.unread.end == self.buffer.len() {
            self.buffer.resize(2 * self.buffer.len(), 0);
        }
        self.unread.end += ready!(self.stream.poll_read(cx, &mut self.buffer[self.unread.end..]))?;
        Poll::Ready(Ok(()))
    }

    async fn with_timeout<T>(
        &mut self,
        mut poll: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let timeout = self.timeout;
        let late = |_| {
            Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("the server stalled for {timeout:?}"),
            ))
        };
        time::timeout(timeout, poll_fn(|cx| poll(self, cx))).await.unwrap_or_else(late)
    }
}
