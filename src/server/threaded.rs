//! The driver for [`Mode::ThreadPerConnection`](super::Mode::ThreadPerConnection).
//!
//! A thread blocks in `recv`, and drives the connection when input comes. Whatever else can happen
//! (room to write, a waker, a deadline) wakes a companion task, which drives it likewise.

use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustix::net::RecvFlags;
use socket2::Socket;

use super::connection::{Connection, Inlet};
use super::output::Output;
use super::turns::Turns;
use super::wire::Wire;
use super::{CloseReason, Handler};
use crate::net::socket;
use crate::runtime::{Handle, Source, budget};
use crate::sync::atomic::{AtomicBool, Ordering};

/// The size of a waiting thread's buffers. It has larger ones only while input keeps coming.
const IDLE_READ_SIZE: usize = 4096;

struct Pair<H, W> {
    /// Blocking, for the thread's reads. Writes say that they must not wait.
    socket: Source<Socket>,
    turns: Turns<Box<Connection<H, W>>>,
    /// The thread has a read that the connection has not taken. Only a hint, for closing when idle.
    unclaimed: AtomicBool,
}

/// The input that the thread has read, if the driver is the thread.
struct Delivery<'a> {
    reader: Option<&'a mut Reader>,
    unclaimed: &'a AtomicBool,
    wants_input: bool,
}

#[derive(Default)]
struct Reader {
    buffer: Vec<u8>,
    /// A read that the connection has not taken yet.
    result: Option<io::Result<usize>>,
}

/// The task's hold on the pair. Dropping it ends the connection and releases the thread.
struct Companion<H: Handler, W: Wire>(Arc<Pair<H, W>>);

/// Starts the connection's thread, and returns its companion.
pub(super) fn drive<H: Handler, W: Wire>(
    runtime: &Handle,
    socket: Source<Socket>,
    connection: Connection<H, W>,
) -> io::Result<impl Future<Output = ()> + use<H, W>> {
    let turns = Turns::new(Box::new(connection));
    let pair = Arc::new(Pair { socket, turns, unclaimed: AtomicBool::new(false) });
    let companion = Companion(pair.clone());
    runtime.start_thread(move || pair.serve())?;
    Ok(poll_fn(move |cx| companion.poll(cx)))
}

impl<H: Handler, W: Wire> Pair<H, W> {
    fn serve(&self) {
        let Some((connection, task)) = self.turns.first() else { return };
        let read_size = connection.read_size();
        let (cx, mut reader) = (&mut Context::from_waker(&task), Reader::default());
        self.take_turn(cx, connection, Some(&mut reader));
        loop {
            if reader.result.is_none() && self.turns.await_hunger() {
                reader.read(self.socket.get(), read_size);
                self.unclaimed.store(true, Ordering::Relaxed);
            }
            match self.turns.take_for_thread(matches!(reader.result, Some(Err(_)))) {
                Some((connection, true)) => self.take_turn(cx, connection, Some(&mut reader)),
                // The handler paused during the read, which then used up the socket's error.
                Some((mut connection, false)) => {
                    self.turns.cancel();
                    let error = reader.result.take().and_then(Result::err);
                    connection.end(self.socket.get(), error.map(CloseReason::Io));
                }
                None => break,
            }
        }
        task.wake_by_ref();
    }

    fn take_turn(
        &self,
        cx: &mut Context<'_>,
        connection: Box<Connection<H, W>>,
        reader: Option<&mut Reader>,
    ) {
        let mut delivery = Delivery { reader, unclaimed: &self.unclaimed, wants_input: false };
        self.end(self.turns.drive(connection, |connection| {
            if delivery.reader.is_some() {
                budget::renew();
            }
            delivery.wants_input = false;
            let open = connection.poll(cx, &self.socket, &mut delivery).is_pending();
            open.then_some(delivery.wants_input)
        }));
    }

    /// Ends a connection that has come back, unless it has ended by itself.
    fn end(&self, connection: Option<Box<Connection<H, W>>>) {
        if let Some(mut connection) = connection {
            connection.end(self.socket.get(), Some(CloseReason::Shutdown));
        }
    }
}

impl<H: Handler, W: Wire> Companion<H, W> {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let pair = &self.0;
        if let Some(connection) = pair.turns.take_for_task(cx.waker()) {
            pair.take_turn(cx, connection, None);
            pair.turns.notify();
        }
        if pair.turns.is_over() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl<H: Handler, W: Wire> Drop for Companion<H, W> {
    fn drop(&mut self) {
        let pair = &self.0;
        pair.end(pair.turns.cancel());
        // Ends the thread's `recv`, and sends the peer nothing.
        let _ = pair.socket.get().shutdown(Shutdown::Read);
    }
}

impl Reader {
    fn read(&mut self, socket: &Socket, most: usize) {
        let idle_size = IDLE_READ_SIZE.min(most);
        if self.buffer.len() >= idle_size {
            self.buffer.clear();
            self.buffer.reserve_exact(most);
            if self.try_read(socket, RecvFlags::DONTWAIT) {
                return;
            }
        }
        if self.buffer.capacity() != idle_size {
            self.buffer = Vec::with_capacity(idle_size);
        }
        Output::limit_spare(IDLE_READ_SIZE);
        while !self.try_read(socket, RecvFlags::empty()) {}
    }

    fn try_read(&mut self, socket: &Socket, flags: RecvFlags) -> bool {
        use io::ErrorKind::{Interrupted, WouldBlock};
        let result = socket::recv_into(socket, &mut self.buffer, flags);
        let nothing =
            result.as_ref().is_err_and(|error| matches!(error.kind(), WouldBlock | Interrupted));
        self.result = (!nothing).then_some(result);
        !nothing
    }
}

impl Inlet for Delivery<'_> {
    fn poll_input(&mut self, _: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        if let Some(reader) = &mut self.reader
            && let Some(result) = reader.result.take()
        {
            self.unclaimed.store(false, Ordering::Relaxed);
            return Poll::Ready(result.map(|_| &reader.buffer[..]));
        }
        self.wants_input = true;
        Poll::Pending
    }

    fn holds_input(&self) -> bool {
        self.unclaimed.load(Ordering::Relaxed)
    }
}
