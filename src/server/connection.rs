//! Moves bytes between a session and its socket, until the connection ends. Both drivers run this;
//! they differ only in how input arrives.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::net::RecvFlags;
use socket2::Socket;

use super::conn::Intent;
use super::session::{Appetite, Session};
use super::wire::Wire;
use super::{CloseReason, Handler};
use crate::net::deadline::{Deadline, Look, Wait};
use crate::net::door::Stage;
use crate::net::socket;
use crate::runtime::Source;
use crate::unwind;

/// Where a driver's input comes from.
pub(super) trait Inlet {
    /// The next input, empty at its end.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>>;

    /// Whether the driver has read input that it has not handed over.
    fn holds_input(&self) -> bool {
        false
    }
}

pub(super) struct Connection<H, W> {
    session: Session<H>,
    wire: W,
    deadline: Deadline,
    /// Everything has been written, and the write side shut down.
    lingering: bool,
    /// There has been a read since the handler asked to close when idle.
    last_read_done: bool,
}

/// `Ready(Ok)` is an orderly end.
type Outcome = Poll<Result<(), CloseReason>>;

impl<H: Handler, W: Wire> Connection<H, W> {
    pub(super) fn new(session: Session<H>, wire: W) -> Self {
        Self {
            session,
            wire,
            deadline: Deadline::default(),
            lingering: false,
            last_read_done: false,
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
        inlet: &mut impl Inlet,
    ) -> Poll<()> {
        let outcome = unwind::catch(|| {
            self.drive(cx, socket, inlet).map(|result| self.end(socket.get(), result.err()))
        });
        self.session.conn.output.settle();
        outcome.unwrap_or_else(|_| {
            self.end(socket.get(), Some(CloseReason::Panicked));
            Poll::Ready(())
        })
    }

    /// Ends the connection, unless it has ended.
    pub(super) fn end(&mut self, socket: &Socket, fault: Option<CloseReason>) {
        if self.session.is_over() {
            return;
        }
        // First, since what a handle has had accepted is output too.
        self.session.conn.close();
        unwind::contain(|| self.session.collect_mail(None));
        if self.session.conn.intent == Intent::Abort || self.has_output() {
            // A reset, so that the peer cannot take what it got for the whole.
            let _ = socket.set_linger(Some(Duration::ZERO));
        }
        self.session.end(fault);
    }

    #[inline(always)]
    fn drive(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        inlet: &mut impl Inlet,
    ) -> Outcome {
        self.session.open();
        if self.session.conn.server.stage() == Stage::Draining {
            self.session.tell_of_shutdown();
        }
        let mut appetite = self.wire.resume(&mut self.session, cx);
        loop {
            self.session.collect_mail(Some(cx.waker()));
            if self.session.conn.server.stage() == Stage::Cut {
                return Poll::Ready(Err(CloseReason::Shutdown));
            }
            if self.session.conn.intent != Intent::Serve
                && let Some(outcome) = self.wind_down(cx, socket, inlet, appetite)
            {
                return outcome;
            }
            let unblocked = self.has_output()
                && self.flush(cx, socket).map_err(CloseReason::Io)?
                && self.waits_for_room(appetite);
            if appetite == Appetite::Hungry
                && let Poll::Ready(input) = inlet.poll_input(cx).map_err(CloseReason::Io)?
            {
                self.last_read_done = self.session.conn.intent != Intent::Serve;
                self.session.conn.server.count_received(input.len());
                // Talking does not excuse a peer from reading.
                if !self.deadline.is_in(Wait::Write) {
                    self.deadline.note_progress();
                }
                appetite = self.wire.receive(&mut self.session, cx, input);
            } else if unblocked || self.rest(cx, socket, appetite)? {
                appetite = self.session.offer_kept(cx, &[]);
            } else {
                return Poll::Pending;
            }
        }
    }

    /// Acts on a request to close. `None` means that the connection is not idle yet.
    #[cold]
    fn wind_down(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        inlet: &mut impl Inlet,
        appetite: Appetite,
    ) -> Option<Outcome> {
        if self.session.conn.intent == Intent::CloseWhenIdle {
            // A request that has already arrived is served, but a client cannot go on for ever.
            let arrived = || {
                let peek = RecvFlags::PEEK | RecvFlags::DONTWAIT;
                matches!(socket::recv(socket.get(), &mut [0], peek), Ok(1)) || inlet.holds_input()
            };
            let unfinished = appetite == Appetite::Hungry && self.wire.holds_input();
            if unfinished || !self.session.is_idle(appetite) || !self.last_read_done && arrived() {
                return None;
            }
            self.session.conn.close();
            self.session.collect_mail(Some(cx.waker()));
        }
        let aborts = self.session.conn.intent == Intent::Abort;
        Some(if aborts { Poll::Ready(Ok(())) } else { self.close(cx, socket, inlet) })
    }

    /// Whether output leaving may let the handler, or a handle's messages, go on.
    #[inline(always)]
    fn waits_for_room(&mut self, appetite: Appetite) -> bool {
        let conn = &mut self.session.conn;
        std::mem::take(&mut conn.awaits_flush)
            | (appetite != Appetite::Hungry)
            | conn.handle.is_some()
    }

    #[inline(always)]
    fn has_output(&self) -> bool {
        !self.session.conn.output.is_empty() || self.wire.holds_output()
    }

    /// Writes until the output is empty or the socket full. Says whether anything left.
    #[inline(always)]
    fn flush(&mut self, cx: &mut Context<'_>, socket: &Source<Socket>) -> io::Result<bool> {
        let mut progress = false;
        while self.has_output()
            && let Poll::Ready(sent) =
                self.wire.poll_send(cx, socket, &mut self.session.conn.output)?
        {
            self.session.conn.server.count_sent(sent);
            self.deadline.note_progress();
            progress = true;
        }
        Ok(progress)
    }

    /// Sets up the waits of an open connection. Says whether it must be driven again at once.
    #[inline(always)]
    fn rest(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        appetite: Appetite,
    ) -> Result<bool, CloseReason> {
        let wait = match self.session.conn.server.settings.idle_timeout {
            _ if self.has_output() => Wait::Write,
            Some(_) => Wait::Idle,
            None => Wait::Nothing,
        };
        if appetite == Appetite::Hungry && self.deadline.is_waiting(wait) {
            return Ok(false);
        }
        self.change_waits(cx, socket, appetite, wait)
    }

    #[inline(never)]
    fn change_waits(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        appetite: Appetite,
        wait: Wait,
    ) -> Result<bool, CloseReason> {
        if appetite != Appetite::Hungry && wait != Wait::Write {
            // No read or write is waiting, so nothing else would notice a reset.
            while socket.poll_failed(cx).is_ready() {
                let error = socket.get().take_error().unwrap_or_else(Some);
                error.map_or(Ok(()), |error| Err(CloseReason::Io(error)))?;
            }
        }
        let limits = &self.session.conn.server.settings;
        let limit =
            limits.idle_timeout.filter(|_| wait == Wait::Idle).unwrap_or(limits.write_timeout);
        // A handler's pause is not the peer's idleness, before this look or after it.
        let excused = appetite == Appetite::Paused && wait == Wait::Idle;
        let look = self.look(cx, socket, wait, limit, excused)?;
        match (look, wait) {
            (Look::Expired, Wait::Write) => return Err(CloseReason::WriteTimeout),
            (Look::Expired, _) => self.session.fail(CloseReason::IdleTimeout),
            _ if excused => self.deadline.note_progress(),
            _ => {}
        }
        Ok(self.session.conn.is_closing())
    }

    /// Closing a socket with unread input resets it, which can destroy output in flight. So input
    /// is read and dropped until the peer ends it, or has taken everything and fallen quiet.
    fn close(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        inlet: &mut impl Inlet,
    ) -> Outcome {
        self.flush(cx, socket).map_err(CloseReason::Io)?;
        if self.session.conn.output.is_empty() {
            self.wire.finish();
            // The peer has had every reply, and may be gone.
            if self.flush(cx, socket).is_err() {
                return Poll::Ready(Ok(()));
            }
        }
        let sent = !self.has_output();
        if sent && !self.session.input_has_ended() && !std::mem::replace(&mut self.lingering, true)
        {
            socket::shut_write(socket.get()).map_err(CloseReason::Io)?;
        }
        while !self.session.input_has_ended() {
            match inlet.poll_input(cx) {
                Poll::Pending => break,
                Poll::Ready(Ok([])) => self.session.end_input(),
                Poll::Ready(Ok(_)) => self.deadline.note_progress(),
                Poll::Ready(Err(_)) if sent => return Poll::Ready(Ok(())),
                Poll::Ready(Err(error)) => return Poll::Ready(Err(CloseReason::Io(error))),
            }
        }
        if sent && self.session.input_has_ended() {
            return Poll::Ready(Ok(()));
        }
        // A peer that half-closed is owed its replies for as long as it keeps reading them.
        let limits = &self.session.conn.server.settings;
        let (wait, limit, expiry) = if self.session.peer_closed_first() {
            (Wait::Write, limits.write_timeout, CloseReason::WriteTimeout)
        } else {
            (Wait::Close, limits.close_timeout, CloseReason::CloseTimeout)
        };
        match (self.look(cx, socket, wait, limit, false)?, sent && self.deadline.is_delivered()) {
            (Look::Quiet | Look::Expired, true) => Poll::Ready(Ok(())),
            (Look::Expired, false) => Poll::Ready(Err(expiry)),
            _ => Poll::Pending,
        }
    }

    /// Takes the deadline's look, if one is due.
    fn look(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        wait: Wait,
        limit: Duration,
        excused: bool,
    ) -> Result<Look, CloseReason> {
        if self.deadline.is_waiting(wait) {
            return Ok(Look::Busy);
        }
        if socket.is_orphaned() {
            return Err(CloseReason::Shutdown);
        }
        if excused {
            self.deadline.note_progress();
        }
        Ok(self.deadline.watch(socket.get(), wait, limit, cx.waker()))
    }
}
