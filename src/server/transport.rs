//! How a session's bytes travel on its socket: as they are, or in TLS records.

use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use socket2::Socket;

use super::Handler;
use super::output::Output;
use super::session::{Demand, Session};
use crate::runtime::Source;
use crate::socket;
use crate::sys;

/// Pieces of output per vectored write.
pub(super) const SLICES: usize = 64;

pub(super) trait Transport: Send + 'static {
    /// Lets the session go on, with no new input from the socket.
    #[inline(always)]
    fn resume<H: Handler>(&mut self, session: &mut Session<H>, cx: &mut Context<'_>) -> Demand {
        session.offer(cx, &[])
    }

    /// Offers the session what was read from the socket. Empty `input` means the end of input.
    fn receive<H: Handler>(
        &mut self,
        session: &mut Session<H>,
        cx: &mut Context<'_>,
        input: &[u8],
    ) -> Demand;

    /// Moves some output toward the socket, and says how many bytes the socket took.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        output: &mut Output,
    ) -> Poll<io::Result<usize>>;

    /// Whether it has input that it cannot offer until more comes.
    fn holds_input(&self) -> bool {
        false
    }

    /// Whether it has output of its own that the socket has not taken.
    #[inline(always)]
    fn holds_output(&self) -> bool {
        false
    }

    /// Notes that the session will send no more. It may be called more than once.
    fn finish(&mut self) {}

    /// Likewise, for a close that cannot wait. It sends what the socket will take now.
    fn finish_at_once(&mut self, _socket: &Socket) {}
}

pub(super) struct Plain {
    /// The socket is in blocking mode. That rules out `sendfile`, which has no flag to return early.
    pub(super) blocks: bool,
}

impl Plain {
    #[inline(never)]
    fn poll_pieces(
        &self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        output: &mut Output,
    ) -> Poll<io::Result<usize>> {
        match output.file() {
            Some(range) if sys::SENDS_FILES && !self.blocks => return range.poll_send(cx, socket),
            _ => output.read_file()?,
        }
        let mut slices = [IoSlice::new(&[]); SLICES];
        let (filled, file_follows) = output.gather(&mut slices);
        socket::poll_write_vectored(socket, cx, &slices[..filled], file_follows)
    }
}

impl Transport for Plain {
    #[inline(always)]
    fn receive<H: Handler>(
        &mut self,
        session: &mut Session<H>,
        cx: &mut Context<'_>,
        input: &[u8],
    ) -> Demand {
        if input.is_empty() {
            session.end_input();
        }
        session.offer(cx, input)
    }

    #[inline(always)]
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        output: &mut Output,
    ) -> Poll<io::Result<usize>> {
        let written = match output.contiguous() {
            Some(bytes) => socket::poll_write(socket, cx, bytes),
            None => self.poll_pieces(cx, socket, output),
        };
        let written = ready!(written)?;
        output.consume(written);
        Poll::Ready(Ok(written))
    }
}
