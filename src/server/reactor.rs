//! The driver for [`Mode::Reactor`](super::Mode::Reactor): a connection is a small task.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use rustix::net::RecvFlags;
use socket2::Socket;

use super::connection::{Connection, Inlet, READ_SIZE};
use super::output::Output;
use super::{CloseReason, Handler};
use crate::net::socket;
use crate::runtime::{Direction, Source};

thread_local! {
    /// For input and output. They are the thread's and not the worker's, because a worker can move
    /// on while a handler still reads.
    static BUFFERS: RefCell<(Vec<u8>, Output)> = RefCell::new((Vec::with_capacity(READ_SIZE), Output::default()));
}

struct Driver<H: Handler> {
    // First, so that the descriptor is closed by the time the server counts the connection out.
    socket: Source<Socket>,
    connection: Connection<H>,
}

struct Reader<'a> {
    socket: &'a Source<Socket>,
    buffer: &'a mut Vec<u8>,
}

pub(super) fn drive<H: Handler>(
    socket: Source<Socket>,
    connection: Connection<H>,
) -> impl Future<Output = ()> {
    let mut driver = Driver { socket, connection };
    poll_fn(move |cx| driver.poll(cx))
}

impl<H: Handler> Driver<H> {
    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let socket = &self.socket;
        BUFFERS.with_borrow_mut(|(buffer, spare)| {
            self.connection.poll(cx, socket, &mut Reader { socket, buffer }, spare)
        })
    }
}

impl<H: Handler> Drop for Driver<H> {
    fn drop(&mut self) {
        self.connection.end(self.socket.get(), Some(CloseReason::Shutdown));
    }
}

impl Inlet for Reader<'_> {
    #[inline(always)]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let read = |stream: &Socket| socket::recv_into(stream, self.buffer, RecvFlags::empty());
        self.socket.poll_transfer(cx, Direction::Read, READ_SIZE, read).map_ok(|_| &self.buffer[..])
    }
}
