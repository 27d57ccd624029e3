//! The driver for [`Mode::Reactor`](super::Mode::Reactor): a connection is a small task.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::Socket;

use super::connection::{Connection, ReadInput};
use super::transport::Transport;
use super::{CloseReason, Handler};
use crate::runtime::{Hangup, Source, Standing};
use crate::socket;
use crate::socket::buffer::ReadBuffer;

pub(super) struct Driver<H: Handler, T: Transport> {
    // First, so that the descriptor is closed before the connection's permit is released.
    socket: Source<Socket>,
    connection: Connection<H, T>,
}

struct Reader<'a> {
    socket: &'a Source<Socket>,
    buffer: &'a mut [u8],
    /// This run has asked the worker's table whether input has come. Once is enough, since any later
    /// input wakes the task again.
    asked: bool,
}

impl<H: Handler, T: Transport> Driver<H, T> {
    pub(super) fn new(socket: Source<Socket>, connection: Connection<H, T>) -> Self {
        Self { socket, connection }
    }

    /// For a connection that needs a thread. Only a reset while it waits makes it unwanted: if the peer has merely
    /// closed, the handler is still owed the input.
    pub(super) fn standing(&mut self, waiting: Option<&mut Context<'_>>) -> Standing {
        if let Some(cx) = waiting
            && self.socket.watch_hangup(cx) == Hangup::Full
            && let Some(error) = self.socket.get().take_error().unwrap_or_else(Some)
        {
            self.connection.fail(CloseReason::Io(error));
            return Standing::Unwanted;
        }
        if self.connection.is_paused() { Standing::Unknown } else { Standing::BetweenMessages }
    }
}

/// The handler is never pinned.
impl<H: Handler, T: Transport> Unpin for Driver<H, T> {}

impl<H: Handler, T: Transport> Future for Driver<H, T> {
    type Output = ();

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { socket, connection } = self.get_mut();
        if connection.is_new() {
            socket.follow_input(cx.waker());
        }
        let size = connection.read_size();
        let buffer = &mut ReadBuffer::take(size)[..size];
        connection.poll(cx, socket, &mut Reader { socket, buffer, asked: false })
    }
}

impl<H: Handler, T: Transport> Drop for Driver<H, T> {
    fn drop(&mut self) {
        self.connection.end(self.socket.get(), Some(CloseReason::Shutdown));
    }
}

impl ReadInput for Reader<'_> {
    #[inline(always)]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        if self.socket.is_drained() && std::mem::replace(&mut self.asked, true) {
            return Poll::Pending;
        }
        socket::poll_read(self.socket, cx, self.buffer).map_ok(|len| &self.buffer[..len])
    }
}
