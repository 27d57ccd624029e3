//! The driver for [`Mode::Reactor`](super::Mode::Reactor): a connection is a small task.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use socket2::Socket;

use super::connection::{Connection, Inlet};
use super::wire::Wire;
use super::{CloseReason, Handler};
use crate::net::buffer::Buffer;
use crate::net::socket;
use crate::runtime::Source;

struct Driver<H: Handler, W: Wire> {
    // First, so that the descriptor is closed by the time the server counts the connection out.
    socket: Source<Socket>,
    connection: Connection<H, W>,
}

struct Reader<'a> {
    socket: &'a Source<Socket>,
    buffer: &'a mut [u8],
    /// This run has asked the worker for news. Any later news causes another run.
    asked: bool,
}

pub(super) fn drive<H: Handler, W: Wire>(
    socket: Source<Socket>,
    connection: Connection<H, W>,
) -> impl Future<Output = ()> {
    let mut driver = Driver { socket, connection };
    poll_fn(move |cx| driver.poll(cx))
}

impl<H: Handler, W: Wire> Driver<H, W> {
    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { socket, connection } = self;
        if connection.is_new() {
            socket.follow_input(cx.waker());
        }
        let size = connection.read_size();
        let buffer = &mut Buffer::take(size)[..size];
        connection.poll(cx, socket, &mut Reader { socket, buffer, asked: false })
    }
}

impl<H: Handler, W: Wire> Drop for Driver<H, W> {
    fn drop(&mut self) {
        self.connection.end(self.socket.get(), Some(CloseReason::Shutdown));
    }
}

impl Inlet for Reader<'_> {
    #[inline(always)]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        if self.socket.is_drained() && std::mem::replace(&mut self.asked, true) {
            return Poll::Pending;
        }
        socket::poll_read(self.socket, cx, self.buffer).map_ok(|len| &self.buffer[..len])
    }
}
