//! The driver for [`Mode::ThreadPerConnection`](super::Mode::ThreadPerConnection).
//!
//! A thread blocks in `recv`, and drives the connection when input comes. Whatever else can happen
//! (room to write, a waker, a deadline) wakes a companion task, which drives it likewise.

use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustix::event::{PollFd, PollFlags};
use rustix::net::RecvFlags;
use socket2::Socket;

use super::connection::{Connection, ReadInput};
use super::drive_lock::DriveLock;
use super::output::Output;
use super::transport::Transport;
use super::{CloseReason, Handler};
use crate::runtime::{Handle, Source, budget};
use crate::socket::buffer::ReadBuffer;
use crate::sync::atomic::{AtomicBool, Ordering};

/// The size of a waiting thread's buffers. It has larger ones only while input keeps coming.
const IDLE_READ_SIZE: usize = 4096;

/// What the thread and the companion task share.
struct Shared<H, T> {
    /// It may [block](super::Mode::blocks), for the thread's reads. Writes never wait.
    socket: Source<Socket>,
    lock: DriveLock<Box<Connection<H, T>>>,
    /// The thread has a read that the connection has not taken. Only a hint, for closing when idle.
    unclaimed: AtomicBool,
}

/// Hands the connection what the thread has read. When the task drives, there is no `reader`.
struct ThreadInput<'a> {
    reader: Option<&'a mut Reader>,
    unclaimed: &'a AtomicBool,
    wants_input: bool,
}

struct Reader {
    buffer: ReadBuffer,
    /// A read that the connection has not taken yet.
    result: Option<io::Result<()>>,
}

/// The companion task's state. Dropping it ends the connection and releases the thread.
struct Companion<H: Handler, T: Transport>(Arc<Shared<H, T>>);

/// Starts the connection's thread, and returns its companion.
pub(super) fn drive<H: Handler, T: Transport>(
    runtime: &Handle,
    socket: Source<Socket>,
    connection: Connection<H, T>,
) -> io::Result<impl Future<Output = ()> + use<H, T>> {
    let lock = DriveLock::new(Box::new(connection));
    let shared = Arc::new(Shared { socket, lock, unclaimed: AtomicBool::new(false) });
    let companion = Companion(shared.clone());
    runtime.start_thread(move || shared.serve())?;
    Ok(poll_fn(move |cx| companion.poll(cx)))
}

impl<H: Handler, T: Transport> Shared<H, T> {
    fn serve(&self) {
        let Some((connection, task)) = self.lock.first() else { return };
        let read_size = connection.read_size();
        let cx = &mut Context::from_waker(&task);
        let mut reader = Reader { buffer: ReadBuffer::take(0), result: None };
        self.drive(cx, connection, Some(&mut reader));
        loop {
            if reader.result.is_none() && self.lock.await_demand() {
                reader.read(self.socket.get(), read_size);
                self.unclaimed.store(true, Ordering::Relaxed);
            }
            match self.lock.take_for_thread(matches!(reader.result, Some(Err(_)))) {
                Some((connection, true)) => self.drive(cx, connection, Some(&mut reader)),
                // The read failed after the handler had paused. A socket reports its error only once,
                // so the connection would never find it: end it here.
                Some((mut connection, false)) => {
                    self.lock.cancel();
                    let error = reader.result.take().and_then(Result::err);
                    connection.end(self.socket.get(), error.map(CloseReason::Io));
                }
                None => break,
            }
        }
        task.wake_by_ref();
    }

    fn drive(
        &self,
        cx: &mut Context<'_>,
        connection: Box<Connection<H, T>>,
        reader: Option<&mut Reader>,
    ) {
        let mut input = ThreadInput { reader, unclaimed: &self.unclaimed, wants_input: false };
        self.end(self.lock.drive(connection, |connection| {
            if input.reader.is_some() {
                budget::renew();
            }
            input.wants_input = false;
            let open = connection.poll(cx, &self.socket, &mut input).is_pending();
            open.then_some(input.wants_input)
        }));
    }

    /// Finishes a connection that the lock has returned. It does nothing if that has already ended.
    fn end(&self, connection: Option<Box<Connection<H, T>>>) {
        if let Some(mut connection) = connection {
            connection.end(self.socket.get(), Some(CloseReason::Shutdown));
        }
    }
}

impl<H: Handler, T: Transport> Companion<H, T> {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let shared = &self.0;
        if let Some(connection) = shared.lock.take_for_task(cx.waker()) {
            shared.drive(cx, connection, None);
            shared.lock.notify();
        }
        if shared.lock.is_over() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl<H: Handler, T: Transport> Drop for Companion<H, T> {
    fn drop(&mut self) {
        let shared = &self.0;
        shared.end(shared.lock.cancel());
        // Ends the thread's `recv`, and sends the peer nothing.
        let _ = shared.socket.get().shutdown(Shutdown::Read);
    }
}

impl Reader {
    /// Blocks until there is input. A large buffer is used only for input that has already arrived.
    fn read(&mut self, socket: &Socket, most: usize) {
        let idle_size = IDLE_READ_SIZE.min(most);
        let more_is_likely = self.buffer.len() >= idle_size;
        if more_is_likely && self.try_read(socket, most, RecvFlags::DONTWAIT) {
            return;
        }
        Output::limit_spare(IDLE_READ_SIZE);
        while !self.try_read(socket, idle_size, RecvFlags::empty()) {
            // Where the socket does not block. An error here is a signal, or shows in the next read.
            let _ = rustix::event::poll(&mut [PollFd::new(socket, PollFlags::IN)], None);
        }
    }

    fn try_read(&mut self, socket: &Socket, size: usize, flags: RecvFlags) -> bool {
        use io::ErrorKind::{Interrupted, WouldBlock};
        let result = self.buffer.recv(socket, size, flags);
        let nothing =
            result.as_ref().is_err_and(|error| matches!(error.kind(), WouldBlock | Interrupted));
        self.result = (!nothing).then_some(result);
        !nothing
    }
}

impl ReadInput for ThreadInput<'_> {
    fn poll_input(&mut self, _: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        if let Some(reader) = &mut self.reader
            && let Some(result) = reader.result.take()
        {
            self.unclaimed.store(false, Ordering::Relaxed);
            return Poll::Ready(result.map(|()| &reader.buffer[..]));
        }
        self.wants_input = true;
        Poll::Pending
    }

    fn holds_input(&self) -> bool {
        self.unclaimed.load(Ordering::Relaxed)
    }
}
