//! A mailbox between other threads and a connection. Senders never touch the socket, so they can
//! neither block on it nor reach a descriptor that has been reused.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::{fmt, mem};

use bytes::Bytes;

use crate::error::Refused;
use crate::sync::{Mutex, MutexGuard};
use crate::unwind;
use crate::wait::{Ticket, WaitGuard, WaitQueue};

/// Counted for each message on top of its length, so that tiny ones cannot outgrow the limit.
const OVERHEAD: usize = size_of::<Bytes>();

/// Tells connections apart. Unlike a descriptor or a port, it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(u64);

impl ConnId {
    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for ConnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What the handler or a handle has asked of the connection. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Intent {
    Serve,
    CloseWhenIdle,
    Close,
    Abort,
}

/// Sends to a connection, or closes it, from any thread. No method blocks.
///
/// Messages go out whole, and each sender's in order. They have no order relative to what the
/// handler sends in the meantime.
///
/// ```
/// use std::io;
///
/// use overspill::server::{Conn, Handler, Server};
///
/// struct Countdown;
///
/// impl Handler for Countdown {
///     fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
///         let handle = conn.handle();
///         overspill::spawn(async move {
///             for number in ["3", "2", "1"] {
///                 if handle.send(number).await.is_err() {
///                     return; // the client has gone
///                 }
///             }
///             handle.close();
///         });
///         Ok(())
///     }
/// #   fn on_data(&mut self, _: &mut Conn, data: &[u8]) -> io::Result<usize> { Ok(data.len()) }
///     // ...
/// }
///
/// # let runtime = overspill::Runtime::new()?;
/// let server = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || Countdown)?;
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// assert_eq!(io::read_to_string(client)?, "321");
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct ConnHandle(Arc<Shared>);

struct Shared {
    id: ConnId,
    high_water_mark: usize,
    mailbox: Mutex<Mailbox>,
}

struct Mailbox {
    messages: Vec<Bytes>,
    size: usize,
    intent: Intent,
    connection: Option<Waker>,
    senders: WaitQueue,
}

impl ConnHandle {
    pub(super) fn new(id: ConnId, high_water_mark: usize) -> Self {
        let (messages, size, connection, senders) = Default::default();
        let mailbox = Mailbox { messages, size, intent: Intent::Serve, connection, senders };
        Self(Arc::new(Shared { id, high_water_mark, mailbox: Mutex::new(mailbox) }))
    }

    /// The connection's [id](super::Conn::id).
    pub fn id(&self) -> ConnId {
        self.0.id
    }

    /// Queues a whole message, of any size, unless the
    /// [high-water mark](super::Builder::high_water_mark) of earlier ones is still waiting.
    ///
    /// # Errors
    /// Gives the message back if the queue is full or the connection is closing.
    pub fn try_send(&self, message: impl Into<Bytes>) -> Result<(), Refused<Bytes>> {
        let message = message.into();
        self.enqueue(self.0.mailbox.lock(), message)
    }

    /// Waits for room, and queues a whole message. Cancelling queues nothing.
    ///
    /// # Errors
    /// Gives the message back if the connection is closing.
    pub async fn send(&self, message: impl Into<Bytes>) -> Result<(), Refused<Bytes>> {
        let mut message = message.into();
        let mut guard = WaitGuard::new(|ticket| self.0.mailbox.lock().senders.remove(ticket));
        poll_fn(|cx| {
            let mut mailbox = self.0.mailbox.lock();
            if mailbox.intent >= Intent::Close || mailbox.size <= self.0.high_water_mark {
                return Poll::Ready(self.enqueue(mailbox, mem::take(&mut message)));
            }
            let ticket = *guard.key.get_or_insert_with(Ticket::next);
            let replaced = mailbox.senders.insert(ticket, cx.waker().clone());
            drop((mailbox, replaced));
            Poll::Pending
        })
        .await
    }

    /// Sends what is queued, and closes. See [`Conn::close`](super::Conn::close).
    pub fn close(&self) {
        self.intend(Intent::Close);
    }

    /// Drops what is queued, and resets the connection: the way to be rid of a slow reader.
    pub fn abort(&self) {
        self.intend(Intent::Abort);
    }

    /// Whether the connection is closing or has closed.
    pub fn is_closed(&self) -> bool {
        self.0.mailbox.lock().intent >= Intent::Close
    }

    fn enqueue(
        &self,
        mut mailbox: MutexGuard<'_, Mailbox>,
        message: Bytes,
    ) -> Result<(), Refused<Bytes>> {
        if mailbox.intent >= Intent::Close {
            return Err(Refused::closed(message));
        }
        if mailbox.size > self.0.high_water_mark {
            return Err(Refused::full(message));
        }
        mailbox.size += message.len() + OVERHEAD;
        mailbox.messages.push(message);
        wake_connection(mailbox);
        Ok(())
    }

    fn intend(&self, intent: Intent) {
        let mut mailbox = self.0.mailbox.lock();
        mailbox.intent = mailbox.intent.max(intent);
        wake_connection(mailbox);
    }

    /// Called by the connection. Raises its `intent` and the handles' to the later of the two, and takes
    /// the messages if it `has_room` for them or is closing. `waker` is woken by the next change.
    pub(super) fn collect(
        &self,
        intent: &mut Intent,
        has_room: bool,
        waker: Option<&Waker>,
    ) -> Vec<Bytes> {
        let mut mailbox = self.0.mailbox.lock();
        mailbox.intent = mailbox.intent.max(*intent);
        *intent = mailbox.intent;
        if mailbox.connection.is_none() || waker.is_none() {
            mailbox.connection = waker.cloned();
        }
        if !has_room && *intent < Intent::Close {
            return Vec::new();
        }
        mailbox.size = 0;
        let messages = mem::take(&mut mailbox.messages);
        let senders: Vec<Waker> = mailbox.senders.pop_all().collect();
        drop(mailbox);
        senders.into_iter().for_each(|sender| unwind::contain(|| sender.wake()));
        messages
    }
}

fn wake_connection(mut mailbox: MutexGuard<'_, Mailbox>) {
    let connection = mailbox.connection.take();
    drop(mailbox);
    connection.into_iter().for_each(Waker::wake);
}

impl fmt::Debug for ConnHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnHandle").field(&self.0.id).finish()
    }
}
