//! A third driver, for tests: the test is the client, and there is no socket.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use bytes::{Buf, BytesMut};

use super::conn::NO_SOCKET;
use super::conn_handle::Intent;
use super::remote::Remote;
use super::session::{Demand, Session};
use super::{Builder, CloseReason, Conn, Handler, Server};
use crate::accept::ServerState;
use crate::runtime::{Handle, Runtime};
use crate::socket::deadline::{Deadline, Wait};
use crate::sync::Mutex;

/// Runs a [`Handler`] with no socket: feed it bytes, read what it sent, and see how it closed.
///
/// The callbacks come in the order that a server gives them, but on the test's thread, so a panic in one
/// fails the test. They may spawn tasks and use timers, on the current runtime or else on one that the
/// tester starts.
///
/// ```
/// use std::io;
///
/// use overspill::server::{CloseReason, Conn, Handler, Tester};
///
/// struct Shout;
///
/// impl Handler for Shout {
///     fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
///         let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return Ok(0) };
///         conn.send(&data[..=end].to_ascii_uppercase());
///         Ok(end + 1)
///     }
/// }
///
/// let mut client = Tester::new(Shout);
/// assert_eq!(client.feed("hel").output(), b"");
/// assert_eq!(client.feed("lo\n").output(), b"HELLO\n");
/// assert!(matches!(client.end_input().close_reason(), Some(CloseReason::PeerClosed)));
/// ```
pub struct Tester<H: Handler> {
    session: Session<H>,
    /// What has been fed, and a server would not have read yet.
    unread: BytesMut,
    input_ends: bool,
    output: Vec<u8>,
    idle: Deadline,
    /// The handler after its `on_close`, and what it was told.
    closed: Option<(H, CloseReason)>,
    runtime: Handle,
    _own_runtime: Option<Runtime>,
}

impl<H: Handler> Tester<H> {
    /// Opens a connection to `handler` from 127.0.0.1:49152, with a server's default options.
    ///
    /// # Panics
    /// If there is no current runtime, and none can be started.
    pub fn new(handler: H) -> Self {
        Self::with_options(Server::builder(), ([127, 0, 0, 1], 49152).into(), handler)
    }

    /// Like [`new`](Self::new), from `peer`. Of the options, `read_size`, `max_input`,
    /// `high_water_mark` and `idle_timeout` apply.
    pub fn with_options(options: Builder, peer: SocketAddr, handler: H) -> Self {
        let start = || Runtime::builder().workers(1).build().expect("a runtime for the tester");
        let own_runtime = Handle::try_current().is_err().then(start);
        let runtime = own_runtime.as_deref().map_or_else(Handle::current, Handle::clone);
        let permit = ServerState::new(1, options.settings).admit().expect("it is the first");
        let conn = Conn::new(NO_SOCKET, Remote::new(Some(peer), None), permit);
        let handler = Mutex::new(Some(handler));
        let factory = move || handler.lock().take().expect("it is asked for one handler");
        let mut tester = Self {
            session: Session::new(Arc::new(Box::new(factory)), conn),
            unread: BytesMut::new(),
            input_ends: false,
            output: Vec::new(),
            idle: Deadline::default(),
            closed: None,
            runtime,
            _own_runtime: own_runtime,
        };
        tester.run();
        tester
    }

    /// Sends it bytes, which arrive in one piece. They wait while the handler is paused.
    pub fn feed(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.unread.extend_from_slice(bytes.as_ref());
        self.run()
    }

    /// Finishes sending, as a client does when it closes.
    pub fn end_input(&mut self) -> &mut Self {
        self.input_ends = true;
        self.run()
    }

    /// Tells it that the server is shutting down.
    pub fn shutdown(&mut self) -> &mut Self {
        self.runtime.within(|| self.session.tell_of_shutdown());
        self.run()
    }

    /// Takes what it has sent so far, without waiting.
    pub fn output(&mut self) -> Vec<u8> {
        mem::take(&mut self.run().output)
    }

    /// Waits until it has sent something, and takes that. Empty once it has closed.
    ///
    /// Use it for a reply that comes from a job, a timer or a [`ConnHandle`](super::ConnHandle). On a
    /// [paused clock](crate::time#a-paused-clock), timeouts take no time.
    pub async fn next_output(&mut self) -> Vec<u8> {
        poll_fn(|cx| {
            self.drive(cx);
            let has_news = !self.output.is_empty() || self.closed.is_some();
            if has_news { Poll::Ready(mem::take(&mut self.output)) } else { Poll::Pending }
        })
        .await
    }

    /// What `on_close` was told. `None` while it is open.
    pub fn close_reason(&self) -> Option<&CloseReason> {
        self.closed.as_ref().map(|(_, reason)| reason)
    }

    /// Whether it was [aborted](Conn::abort), so that a client would see a reset.
    pub fn was_reset(&self) -> bool {
        self.session.conn.intent == Intent::Abort
    }

    /// The handler, which stays after its connection has closed.
    pub fn handler(&self) -> &H {
        let closed = self.closed.as_ref().map(|(handler, _)| handler);
        closed.or(self.session.handler()).expect("it is open or closed")
    }

    /// The handler's side of the connection.
    pub fn conn(&self) -> &Conn {
        &self.session.conn
    }

    fn run(&mut self) -> &mut Self {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self
    }

    /// Does all that can be done now.
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.runtime.clone().within(|| {
            self.session.open();
            while self.closed.is_none() && self.step(cx) {}
        });
    }

    /// Says whether anything happened.
    fn step(&mut self, cx: &mut Context<'_>) -> bool {
        let demand = self.session.offer_kept(cx, &[]);
        // A handle keeps the first waker that it is given, but a test's changes.
        self.session.collect_messages(None);
        self.session.collect_messages(Some(cx.waker()));
        let sent = !self.was_reset() && self.take_output();
        let is_idle = self.unread.is_empty() && self.session.is_idle(demand);
        if self.session.conn.is_closing() {
            self.close(None);
        } else if self.session.conn.intent == Intent::CloseWhenIdle && is_idle {
            self.session.conn.close();
        } else if sent || demand == Demand::More && self.read(cx) {
            self.idle.reset();
        } else if self.has_timed_out(cx, demand) {
            self.session.fail(CloseReason::IdleTimeout);
        } else {
            return false;
        }
        true
    }

    /// Offers one read's worth of input, if there is any, or its end.
    fn read(&mut self, cx: &mut Context<'_>) -> bool {
        let len = self.unread.len().min(self.session.conn.server.settings.read_size);
        if len == 0 && !self.input_ends {
            return false;
        }
        if len == 0 {
            self.session.end_input();
        }
        self.session.offer(cx, &self.unread[..len]);
        self.unread.advance(len);
        true
    }

    /// Takes all that is queued, as a client that keeps up does. Says whether there was any.
    fn take_output(&mut self) -> bool {
        let had_some = !self.session.conn.output.is_empty();
        while !self.session.conn.output.is_empty() {
            let queue = &mut self.session.conn.output;
            if let Err(error) = queue.read_file() {
                self.session.fail(CloseReason::Io(error));
                self.session.conn.abort();
                break;
            }
            let mut front = [IoSlice::new(&[])];
            queue.gather(&mut front);
            self.output.extend_from_slice(&front[0]);
            let len = front[0].len();
            queue.consume(len);
        }
        had_some
    }

    fn has_timed_out(&mut self, cx: &mut Context<'_>, demand: Demand) -> bool {
        let is_changed = self.session.conn.idle_wait.replace(Wait::Idle).is_none();
        if is_changed || demand == Demand::Paused {
            self.idle.reset();
        }
        let timeout = self.session.conn.idle_timeout().filter(|_| demand != Demand::Paused);
        timeout.is_some_and(|timeout| self.idle.poll_idle(cx, timeout).is_ready())
    }

    fn close(&mut self, fault: Option<CloseReason>) {
        self.session.conn.close();
        self.session.collect_messages(None);
        let reason = self.session.reason(fault);
        if let Some(handler) = self.session.end() {
            let (handler, _) = self.closed.insert((handler, copy_of(&reason)));
            handler.on_close(&self.session.conn, reason);
        }
    }
}

/// An `io::Error` cannot be cloned, so a copy has only its kind and its text.
fn copy_of(reason: &CloseReason) -> CloseReason {
    use CloseReason::*;
    let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
    match reason {
        PeerClosed => PeerClosed,
        Closed => Closed,
        Shutdown => Shutdown,
        IdleTimeout => IdleTimeout,
        WriteTimeout => WriteTimeout,
        CloseTimeout => CloseTimeout,
        InputLimit => InputLimit,
        Io(error) => Io(copy(error)),
        Handler(error) => Handler(copy(error)),
        Panicked => Panicked,
    }
}

/// A handler that is still open is told of a shutdown, as when a runtime ends.
impl<H: Handler> Drop for Tester<H> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.runtime.clone().within(|| self.close(Some(CloseReason::Shutdown)));
        }
    }
}

impl<H: Handler> fmt::Debug for Tester<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tester").field("close_reason", &self.close_reason()).finish_non_exhaustive()
    }
}
