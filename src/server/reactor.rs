//! The driver for [`Mode::Reactor`](super::Mode::Reactor): a connection is a small task.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use socket2::Socket;

use super::connection::{Connection, ReadInput};
use super::transport::Transport;
use super::{CloseReason, Handler};
use crate::runtime::Source;
use crate::socket;
use crate::socket::buffer::ReadBuffer;

struct Driver<H: Handler, T: Transport> {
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

pub(super) fn drive<H: Handler, T: Transport>(
    socket: Source<Socket>,
    connection: Connection<H, T>,
) -> impl Future<Output = ()> {
    let mut driver = Driver { socket, connection };
    poll_fn(move |cx| driver.poll(cx))
}

impl<H: Handler, T: Transport> Driver<H, T> {
    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { socket, connection } = self;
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
