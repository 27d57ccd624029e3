//! What stands between a session's bytes and its socket: nothing, or TLS.

use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use socket2::Socket;

use super::Handler;
use super::output::Output;
use super::session::{Appetite, Session};
use crate::net::socket;
use crate::runtime::Source;
use crate::sys;

/// Pieces of output per vectored write.
pub(super) const SLICES: usize = 64;

pub(super) trait Wire: Send + 'static {
    /// Lets the session go on, with no new input from the socket.
    #[inline(always)]
    fn resume<H: Handler>(&mut self, session: &mut Session<H>, cx: &mut Context<'_>) -> Appetite {
        session.offer(cx, &[])
    }

    /// Offers what a read carried. An empty one is the end.
    fn receive<H: Handler>(
        &mut self,
        session: &mut Session<H>,
        cx: &mut Context<'_>,
        input: &[u8],
    ) -> Appetite;

    /// Moves some output toward the socket, and says how much that took.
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

    /// The session will send no more. It may be told more than once.
    fn finish(&mut self) {}
}

pub(super) struct Plain {
    /// The socket blocks, and `sendfile` cannot be told not to.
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

impl Wire for Plain {
    #[inline(always)]
    fn receive<H: Handler>(
        &mut self,
        session: &mut Session<H>,
        cx: &mut Context<'_>,
        input: &[u8],
    ) -> Appetite {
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
