//! The driver for [`Mode::Reactor`](super::Mode::Reactor): a connection is a small task.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use socket2::Socket;

use super::connection::{Connection, Inlet};
use super::output::Output;
use super::wire::Wire;
use super::{CloseReason, Handler};
use crate::net::socket;
use crate::runtime::Source;

thread_local! {
    /// For input and output. They are the thread's and not the worker's, because a worker can move
    /// on while a handler still reads.
    static BUFFERS: RefCell<(Vec<u8>, Output)> = RefCell::default();
}

struct Driver<H: Handler, W: Wire> {
    // First, so that the descriptor is closed by the time the server counts the connection out.
    socket: Source<Socket>,
    connection: Connection<H, W>,
}

struct Reader<'a> {
    socket: &'a Source<Socket>,
    buffer: &'a mut [u8],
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
        let (socket, size) = (&self.socket, self.connection.read_size());
        BUFFERS.with_borrow_mut(|(buffer, spare)| {
            if buffer.len() < size {
                *buffer = vec![0; size];
            }
            self.connection.poll(
                cx,
                socket,
                &mut Reader { socket, buffer: &mut buffer[..size] },
                spare,
            )
        })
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
        socket::poll_read(self.socket, cx, self.buffer).map_ok(|len| &self.buffer[..len])
    }
}
