//! TLS on a connection whose handshake is done.
//!
//! Output is encrypted only when the socket has taken what came before. So what waits for a slow
//! reader is the plain queue, whose shared `Bytes` stay shared.

use std::io::{self, BufRead, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::ServerConnection;
use socket2::Socket;

use super::output::Output;
use super::session::{Demand, Session};
use super::transport::{SLICES, Transport};
use super::{CloseReason, Handler};
use crate::runtime::Source;
use crate::socket;

pub(super) struct Tls {
    connection: ServerConnection,
    /// Whether application data that came with the handshake's last read has been offered.
    drained: bool,
    records: Records,
}

/// Follows the bounds of the records in the input, since rustls does not say when it holds part of one.
#[derive(Default)]
pub(super) struct Records {
    /// How much of the next header has been seen. Its last two bytes are the record's length.
    header: u8,
    len: u16,
    /// The bytes of the current record's body that are still to come.
    unseen: u16,
}

/// The socket during the handshake, when the records' bounds must already be followed.
pub(super) struct Handshaking {
    pub(super) source: Source<Socket>,
    pub(super) records: Records,
}

impl Records {
    fn pass(&mut self, mut input: &[u8]) {
        loop {
            let body = usize::from(self.unseen).min(input.len());
            self.unseen -= body as u16;
            let [byte, rest @ ..] = &input[body..] else { return };
            (self.header, self.len, input) =
                ((self.header + 1) % 5, self.len << 8 | u16::from(*byte), rest);
            self.unseen = if self.header == 0 { self.len } else { 0 };
        }
    }
}

impl Handshaking {
    pub(super) fn new(source: Source<Socket>) -> Self {
        Self { source, records: Records::default() }
    }
}

impl futures_io::AsyncRead for Handshaking {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let len = ready!(socket::poll_read(&self.source, cx, buf))?;
        self.records.pass(&buf[..len]);
        Poll::Ready(Ok(len))
    }
}

crate::net::macros::impl_async_write!(Handshaking);

impl Tls {
    pub(super) fn new(connection: ServerConnection, records: Records) -> Self {
        Self { connection, drained: false, records }
    }

    /// Offers what has been decrypted. `None` if there is nothing.
    fn drain<H: Handler>(
        &mut self,
        session: &mut Session<H>,
        cx: &mut Context<'_>,
    ) -> Option<Demand> {
        let (mut reader, mut demand) = (self.connection.reader(), None);
        while !session.input_has_ended() {
            let Ok(plain) = reader.fill_buf() else { break };
            if plain.is_empty() {
                session.end_input();
            }
            let len = plain.len();
            demand = Some(session.offer(cx, plain));
            reader.consume(len);
        }
        demand
    }

    fn decrypt(&mut self, input: &mut &[u8]) -> io::Result<()> {
        if input.is_empty() {
            let cause = "the peer closed without TLS's closing message";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
        self.connection.read_tls(input)?;
        let processed = self.connection.process_new_packets();
        processed.map(drop).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

impl Transport for Tls {
    #[inline]
    fn resume<H: Handler>(&mut self, session: &mut Session<H>, cx: &mut Context<'_>) -> Demand {
        let drained = std::mem::replace(&mut self.drained, true);
        let demand = if drained { None } else { self.drain(session, cx) };
        demand.unwrap_or_else(|| session.offer(cx, &[]))
    }

    fn receive<H: Handler>(
        &mut self,
        session: &mut Session<H>,
        cx: &mut Context<'_>,
        mut input: &[u8],
    ) -> Demand {
        let (mut demand, ended) = (Demand::More, input.is_empty());
        self.records.pass(input);
        loop {
            let decrypted = self.decrypt(&mut input);
            demand = self.drain(session, cx).unwrap_or(demand);
            if let Err(error) = decrypted {
                // Not `on_eof`: whoever cut the connection may have cut a request short.
                session.fail(CloseReason::Io(error));
                if ended {
                    session.end_input();
                }
                return Demand::Done;
            }
            if input.is_empty() || session.input_has_ended() {
                return demand;
            }
        }
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        output: &mut Output,
    ) -> Poll<io::Result<usize>> {
        if self.holds_output() {
            return match self.connection.write_tls(&mut Sink { socket, cx }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
                written => Poll::Ready(written),
            };
        }
        output.read_file()?;
        let taken = match output.contiguous() {
            Some(bytes) => self.connection.writer().write(bytes),
            None => {
                let mut slices = [IoSlice::new(&[]); SLICES];
                let (filled, _) = output.gather(&mut slices);
                self.connection.writer().write_vectored(&slices[..filled])
            }
        };
        output.consume(taken?);
        Poll::Ready(Ok(0))
    }

    fn holds_input(&self) -> bool {
        self.records.header > 0 || self.records.unseen > 0
    }

    fn holds_output(&self) -> bool {
        self.connection.wants_write()
    }

    fn finish(&mut self) {
        self.connection.send_close_notify();
    }

    fn finish_at_once(&mut self, socket: &Socket) {
        self.finish();
        let mut farewell = Vec::new();
        if self.connection.write_tls(&mut farewell).is_ok_and(|len| len > 0) {
            let _ = socket::send(socket, &farewell);
        }
    }
}

/// The socket as an `io::Write` for rustls: `Pending` becomes `WouldBlock`.
struct Sink<'a, 'b> {
    socket: &'a Source<Socket>,
    cx: &'a mut Context<'b>,
}

impl Write for Sink<'_, '_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(buf)])
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        match socket::poll_write_vectored(self.socket, self.cx, bufs, false) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
