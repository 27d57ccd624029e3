//! The driver for [`Mode::ThreadPerConnection`](super::Mode::ThreadPerConnection).
//!
//! A thread blocks in `recv`, and drives the connection when input comes. Whatever else can happen
//! (room to write, a waker, a deadline) wakes a companion task, which drives it likewise. Whoever
//! drives takes the connection out of the slot, so no lock is held around the handler. The thread
//! waits for its turn; the task never does, and leaves word to drive again instead.

use std::future::poll_fn;
use std::net::Shutdown;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{io, mem};

use rustix::net::RecvFlags;
use socket2::Socket;

use super::connection::{Connection, Inlet};
use super::output::Output;
use super::wire::Wire;
use super::{CloseReason, Handler};
use crate::net::socket;
use crate::runtime::{Handle, Source, budget};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Condvar, Mutex, MutexGuard};

/// The size of a waiting thread's buffers. It has larger ones only while input keeps coming.
const IDLE_READ_SIZE: usize = 4096;

struct Pair<H, W> {
    /// Blocking, for the thread's reads. Writes say that they must not wait.
    socket: Source<Socket>,
    slot: Mutex<Slot<H, W>>,
    /// Signalled when the task has driven the connection.
    driven: Condvar,
    /// The thread has a read that the connection has not taken. Only a hint, for closing when idle.
    unclaimed: AtomicBool,
}

struct Slot<H, W> {
    /// Out while it is being driven, and after its end.
    connection: Option<Box<Connection<H, W>>>,
    /// Left by the task's first poll, for the thread to drive with.
    task: Option<Waker>,
    /// The thread takes the first turn, so that the handler is made and opened there.
    opened: bool,
    wants_input: bool,
    /// The task was woken while the connection was out.
    again: bool,
    /// The connection has ended, or its task has been cancelled.
    over: bool,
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
    spare: Output,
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
    let connection = Some(Box::new(connection));
    let slot = Slot {
        connection,
        task: None,
        opened: false,
        wants_input: false,
        again: false,
        over: false,
    };
    let pair = Arc::new(Pair {
        socket,
        slot: Mutex::new(slot),
        driven: Condvar::default(),
        unclaimed: AtomicBool::new(false),
    });
    let companion = Companion(pair.clone());
    runtime.start_thread(move || pair.serve())?;
    Ok(poll_fn(move |cx| companion.poll(cx)))
}

impl<H: Handler, W: Wire> Pair<H, W> {
    fn serve(&self) {
        let started = |slot: &Slot<H, W>| slot.over || slot.task.is_some();
        let mut slot = self.driven.wait_until(self.slot.lock(), None, started);
        let (Some(task), Some(connection)) = (slot.task.take(), slot.connection.take()) else {
            return;
        };
        slot.opened = true;
        drop(slot);
        let read_size = connection.read_size();
        let (cx, mut reader) = (&mut Context::from_waker(&task), Reader::default());
        slot = self.take_turn(cx, connection, Some(&mut reader));
        loop {
            let failed = matches!(reader.result, Some(Err(_)));
            let ready = |slot: &Slot<H, W>| {
                slot.over || slot.connection.is_some() && (slot.wants_input || failed)
            };
            slot = self.driven.wait_until(slot, None, ready);
            if slot.over {
                break;
            }
            if reader.result.is_none() {
                drop(slot);
                reader.read(self.socket.get(), read_size);
                self.unclaimed.store(true, Ordering::Relaxed);
                slot = self.slot.lock();
            } else if !slot.wants_input {
                // The handler paused during the read, which then used up the socket's error.
                let error = reader.result.take().and_then(Result::err).expect("it failed");
                slot = self.end(slot, CloseReason::Io(error));
            } else if let Some(connection) = slot.connection.take() {
                drop(slot);
                slot = self.take_turn(cx, connection, Some(&mut reader));
            }
        }
        drop(slot);
        task.wake_by_ref();
    }

    /// Drives the connection until nobody has asked for more, and puts it back unless it is over.
    fn take_turn(
        &self,
        cx: &mut Context<'_>,
        mut connection: Box<Connection<H, W>>,
        mut reader: Option<&mut Reader>,
    ) -> MutexGuard<'_, Slot<H, W>> {
        let mut spare =
            reader.as_mut().map(|reader| mem::take(&mut reader.spare)).unwrap_or_default();
        let mut delivery = Delivery { reader, unclaimed: &self.unclaimed, wants_input: false };
        loop {
            if delivery.reader.is_some() {
                budget::renew();
            }
            delivery.wants_input = false;
            let ended = connection.poll(cx, &self.socket, &mut delivery, &mut spare).is_ready();
            let mut slot = self.slot.lock();
            if ended || slot.over {
                slot.connection = Some(connection);
                return self.end(slot, CloseReason::Shutdown);
            }
            if !mem::take(&mut slot.again) {
                slot.wants_input = delivery.wants_input;
                slot.connection = Some(connection);
                if let Some(reader) = delivery.reader {
                    reader.spare = spare;
                }
                return slot;
            }
        }
    }

    /// Marks the pair as over, and ends the connection if it is in the slot and has not ended.
    fn end<'a>(
        &'a self,
        mut slot: MutexGuard<'a, Slot<H, W>>,
        reason: CloseReason,
    ) -> MutexGuard<'a, Slot<H, W>> {
        slot.over = true;
        let connection = slot.connection.take();
        drop(slot);
        if let Some(mut connection) = connection {
            connection.end(self.socket.get(), Some(reason));
        }
        self.slot.lock()
    }
}

impl<H: Handler, W: Wire> Companion<H, W> {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let pair = &self.0;
        let mut slot = pair.slot.lock();
        if !slot.opened {
            slot.task = Some(cx.waker().clone());
            pair.driven.notify_all();
            return Poll::Pending;
        }
        match slot.connection.take() {
            None => slot.again = true,
            Some(connection) => {
                drop(slot);
                slot = pair.take_turn(cx, connection, None);
                pair.driven.notify_all();
            }
        }
        if slot.over { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl<H: Handler, W: Wire> Drop for Companion<H, W> {
    fn drop(&mut self) {
        let pair = &self.0;
        // If the connection is out, the thread ends it when the handler returns.
        pair.end(pair.slot.lock(), CloseReason::Shutdown).task = None;
        pair.driven.notify_all();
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
        self.spare.limit(IDLE_READ_SIZE);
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
