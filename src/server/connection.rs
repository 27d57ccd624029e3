//! Moves bytes between a session and its socket, until the connection ends. Both drivers run this;
//! they differ only in how input arrives.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::net::RecvFlags;
use socket2::Socket;

use super::conn_handle::Intent;
use super::session::{Demand, Session};
use super::transport::Transport;
use super::{CloseReason, Handler};
use crate::accept::Stage;
use crate::runtime::Source;
use crate::socket;
use crate::socket::deadline::{Check, Deadline, Wait};
use crate::socket::linger::{self, Linger, Undelivered};
use crate::unwind;

/// Where a driver's input comes from.
pub(super) trait ReadInput {
    /// The next input, empty at its end.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>>;

    /// Whether the driver has read input that it has not handed over.
    fn holds_input(&self) -> bool {
        false
    }
}

pub(super) struct Connection<H, T> {
    session: Session<H>,
    transport: T,
    deadline: Deadline,
    linger: Linger,
    last_read: LastRead,
}

/// When there last was a read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastRead {
    WhileServing,
    /// Since the handler asked to close when idle.
    WhileClosing,
    Never,
}

/// `Ready(Ok)` is an orderly end.
type Outcome = Poll<Result<(), CloseReason>>;

impl<H: Handler, T: Transport> Connection<H, T> {
    pub(super) fn new(session: Session<H>, transport: T) -> Self {
        Self {
            session,
            transport,
            deadline: Deadline::default(),
            linger: Linger::default(),
            last_read: LastRead::Never,
        }
    }

    #[inline(always)]
    pub(super) fn is_new(&self) -> bool {
        self.session.is_new()
    }

    /// The most to read at a time.
    #[inline(always)]
    pub(super) fn read_size(&self) -> usize {
        self.session.conn.server.settings.read_size
    }

    /// Does all that can be done now. `cx` must wake the same task every time.
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        reader: &mut impl ReadInput,
    ) -> Poll<()> {
        let outcome = unwind::catch(|| {
            self.drive(cx, socket, reader).map(|result| self.end(socket.get(), result.err()))
        });
        self.session.conn.output.release_or_trim();
        outcome.unwrap_or_else(|_| {
            self.end(socket.get(), Some(CloseReason::Panicked));
            Poll::Ready(())
        })
    }

    pub(super) fn is_paused(&self) -> bool {
        self.session.paused
    }

    /// Records why it is about to be ended. No handler is called.
    pub(super) fn fail(&mut self, reason: CloseReason) {
        self.session.fail(reason);
    }

    /// Calls `on_close`, once, and decides whether closing the socket will reset it.
    pub(super) fn end(&mut self, socket: &Socket, fault: Option<CloseReason>) {
        if self.session.is_over() {
            return;
        }
        // Collected first: messages that a `ConnHandle` has accepted count as unsent output.
        self.session.conn.close();
        unwind::contain(|| self.session.collect_messages(None));
        if self.session.conn.intent == Intent::Abort || self.has_output() {
            // Reset, so that the peer cannot mistake truncated output for complete output.
            let _ = socket.set_linger(Some(Duration::ZERO));
        } else if !matches!(fault, Some(CloseReason::Panicked)) {
            self.transport.finish_at_once(socket);
        }
        let reason = self.session.reason(fault);
        if let Some(mut handler) = self.session.end() {
            unwind::contain(|| handler.on_close(&self.session.conn, reason));
            unwind::contain(|| drop(handler));
        }
    }

    #[inline(always)]
    fn drive(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        reader: &mut impl ReadInput,
    ) -> Outcome {
        self.session.open();
        if self.session.conn.server.stage() == Stage::Draining && !self.awaits_first_request() {
            self.session.tell_of_shutdown();
        }
        let mut demand = self.transport.resume(&mut self.session, cx);
        loop {
            self.session.collect_messages(Some(cx.waker()));
            if self.session.conn.server.stage() == Stage::Cut {
                return Poll::Ready(Err(CloseReason::Shutdown));
            }
            if self.session.conn.intent != Intent::Serve
                && let Some(outcome) = self.wind_down(cx, socket, reader, demand)
            {
                return outcome;
            }
            let unblocked = self.has_output()
                && self.flush(cx, socket).map_err(CloseReason::Io)?
                && self.waits_for_room(demand);
            if demand == Demand::More
                && let Poll::Ready(input) = reader.poll_input(cx).map_err(CloseReason::Io)?
            {
                let closing = self.session.conn.intent != Intent::Serve;
                self.last_read =
                    if closing { LastRead::WhileClosing } else { LastRead::WhileServing };
                self.session.conn.server.count_received(input.len());
                // Input does not postpone the write timeout: a peer that only sends must time out.
                if !self.deadline.is_in(Wait::Write) {
                    self.deadline.note_progress();
                }
                demand = self.transport.receive(&mut self.session, cx, input);
            } else if unblocked || self.prepare_to_wait(cx, socket, demand)? {
                demand = self.session.offer_kept(cx, &[]);
            } else {
                return Poll::Pending;
            }
        }
    }

    /// Whether a shutdown should leave it alone for now: a client that has just connected is about to send.
    #[cold]
    fn awaits_first_request(&self) -> bool {
        self.last_read == LastRead::Never && self.session.conn.server.is_lenient()
    }

    /// Acts on a request to close. `None` means that the connection is not idle yet.
    #[cold]
    fn wind_down(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        reader: &mut impl ReadInput,
        demand: Demand,
    ) -> Option<Outcome> {
        if self.session.conn.intent == Intent::CloseWhenIdle {
            // A request that has already arrived is served. Only one more read is allowed for that,
            // or a busy client could keep the connection open for ever.
            let arrived = || {
                let peek = RecvFlags::PEEK | RecvFlags::DONTWAIT;
                matches!(socket::recv(socket.get(), &mut [0], peek), Ok(1)) || reader.holds_input()
            };
            let unfinished = demand == Demand::More && self.transport.holds_input();
            let may_read = self.last_read != LastRead::WhileClosing;
            if unfinished || !self.session.is_idle(demand) || may_read && arrived() {
                return None;
            }
            self.session.conn.close();
            self.session.collect_messages(Some(cx.waker()));
        }
        let aborts = self.session.conn.intent == Intent::Abort;
        Some(if aborts { Poll::Ready(Ok(())) } else { self.close(cx, socket, reader) })
    }

    /// Whether the handler, or messages from a `ConnHandle`, may be waiting for output to drain.
    #[inline(always)]
    fn waits_for_room(&mut self, demand: Demand) -> bool {
        let conn = &mut self.session.conn;
        std::mem::take(&mut conn.awaits_flush) | (demand != Demand::More) | conn.handle.is_some()
    }

    #[inline(always)]
    fn has_output(&self) -> bool {
        !self.session.conn.output.is_empty() || self.transport.holds_output()
    }

    /// Writes until the output is empty or the socket full. Says whether anything was written.
    #[inline(always)]
    fn flush(&mut self, cx: &mut Context<'_>, socket: &Source<Socket>) -> io::Result<bool> {
        let mut progress = false;
        while self.has_output()
            && let Poll::Ready(sent) =
                self.transport.poll_send(cx, socket, &mut self.session.conn.output)?
        {
            self.session.conn.server.count_sent(sent);
            self.deadline.note_progress();
            progress = true;
        }
        Ok(progress)
    }

    /// Makes sure that the right timeout is running, before the task sleeps. True if the connection has
    /// begun to close, and so must be driven again at once.
    #[inline(always)]
    fn prepare_to_wait(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        demand: Demand,
    ) -> Result<bool, CloseReason> {
        let wait = if self.has_output() { Some(Wait::Write) } else { self.session.conn.idle_wait };
        if demand == Demand::More && wait.is_some_and(|wait| self.deadline.is_waiting(wait)) {
            return Ok(false);
        }
        self.update_waits(cx, socket, demand)
    }

    /// The slow path of [`prepare_to_wait`](Self::prepare_to_wait).
    #[inline(never)]
    fn update_waits(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        demand: Demand,
    ) -> Result<bool, CloseReason> {
        let (wait, limit) = self.next_wait();
        if demand != Demand::More && wait != Wait::Write {
            // No read or write is waiting, so nothing else would notice a reset.
            while socket.poll_failed(cx).is_ready() {
                let error = socket.get().take_error().unwrap_or_else(Some);
                error.map_or(Ok(()), |error| Err(CloseReason::Io(error)))?;
            }
        }
        // The peer is not idle while the handler is paused. So a pause counts as progress, both for
        // this check and for the next.
        let paused = demand == Demand::Paused && wait == Wait::Idle;
        let check = self.check(cx, socket, wait, limit, paused)?;
        match (check, wait) {
            (Check::Expired, Wait::Write) => return Err(CloseReason::WriteTimeout),
            (Check::Expired, _) => self.session.fail(CloseReason::IdleTimeout),
            _ if paused => self.deadline.note_progress(),
            _ => {}
        }
        Ok(self.session.conn.is_closing())
    }

    /// What it is about to wait for, and how long that may take.
    fn next_wait(&mut self) -> (Wait, Duration) {
        if self.has_output() {
            return (Wait::Write, self.session.conn.server.settings.write_timeout);
        }
        let timeout = self.session.conn.idle_timeout();
        let (wait, limit) = timeout.map_or((Wait::Nothing, Duration::MAX), |it| (Wait::Idle, it));
        if self.session.conn.idle_wait.replace(wait).is_none() {
            self.deadline.reset();
        }
        (wait, limit)
    }

    /// Sends what is queued, and then [lingers](linger).
    fn close(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        reader: &mut impl ReadInput,
    ) -> Outcome {
        self.flush(cx, socket).map_err(CloseReason::Io)?;
        if self.session.conn.output.is_empty() {
            self.transport.finish();
            // The peer has had every reply, and may be gone.
            if self.flush(cx, socket).is_err() {
                return Poll::Ready(Ok(()));
            }
        }
        let settings = &self.session.conn.server.settings;
        let (close_timeout, write_timeout) = (settings.close_timeout, settings.write_timeout);
        let read = |cx: &mut Context<'_>| reader.poll_input(cx).map_ok(<[u8]>::len);
        if !self.has_output() {
            if self.session.input_has_ended() {
                return Poll::Ready(Ok(()));
            }
            let conn = &self.session.conn;
            let is_mid_request = conn.remote.extended().is_some_and(|it| it.is_mid_request);
            self.linger.expect_input(is_mid_request && conn.server.stage() == Stage::Serving);
            let lingered = self.linger.poll(cx, socket, &mut self.deadline, close_timeout, read);
            return lingered.map_err(|undelivered| match undelivered {
                Undelivered::TimedOut => CloseReason::CloseTimeout,
                Undelivered::Orphaned => CloseReason::Shutdown,
                Undelivered::Io(error) => CloseReason::Io(error),
            });
        }
        // A peer that is blocked in a write would never read the rest.
        if !self.session.input_has_ended()
            && linger::discard_input(cx, &mut self.deadline, read)
                .map_err(CloseReason::Io)?
                .is_ready()
        {
            self.session.end_input();
        }
        // A peer that half-closed is owed its replies for as long as it keeps reading them.
        let (wait, limit, expiry) = if self.session.peer_closed_first() {
            (Wait::Write, write_timeout, CloseReason::WriteTimeout)
        } else {
            (Wait::Close, close_timeout, CloseReason::CloseTimeout)
        };
        match self.check(cx, socket, wait, limit, false)? {
            Check::Expired => Poll::Ready(Err(expiry)),
            Check::Busy | Check::Quiet => Poll::Pending,
        }
    }

    /// Checks the deadline, if a check is due.
    fn check(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        wait: Wait,
        limit: Duration,
        paused: bool,
    ) -> Result<Check, CloseReason> {
        if self.deadline.is_waiting(wait) {
            return Ok(Check::Busy);
        }
        if socket.is_orphaned() {
            return Err(CloseReason::Shutdown);
        }
        if paused {
            self.deadline.note_progress();
        }
        Ok(self.deadline.check(socket.get(), wait, limit, cx.waker()))
    }
}
