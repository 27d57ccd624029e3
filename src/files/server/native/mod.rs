//! Our own protocol. A connection takes its requests a step at a time, and answers them in order.

mod operations;
mod receiving;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use self::operations::{State, Transition};
use super::access::STRANGER;
use super::sending::Stop;
use super::stats::Count;
use super::{MIN_PROGRESS, Shared};
use crate::files::LOG;
use crate::files::store::Cursor;
use crate::files::wire::{self, Encoding, LONGEST_REQUEST, Operation, Request, Response, Status};
use crate::server::{Conn, Handler};
use crate::time::{Sleep, sleep};

pub(super) struct Connection {
    service: Arc<Shared>,
    state: State,
    /// The client is another user's, and the service has no token by which to admit it.
    is_stranger: bool,
    /// This and the next three describe the current request.
    encoding: Encoding,
    operation: Operation,
    name: String,
    answered: bool,
    /// Part of a header has come.
    in_header: bool,
    /// The stall timeout. It is set while part of a request has yet to arrive.
    deadline: Option<Sleep>,
    /// Bytes received since the stall timeout started.
    progress: usize,
    /// The rest of the last listing, and the timer that discards it.
    cursor: Option<(Box<Cursor>, Box<Sleep>)>,
}

impl Connection {
    pub(super) fn new(service: Arc<Shared>) -> Self {
        Self {
            service,
            state: State::Idle,
            is_stranger: true,
            encoding: Encoding::default(),
            operation: Operation::Unspecified,
            name: String::new(),
            answered: false,
            in_header: false,
            deadline: None,
            progress: 0,
            cursor: None,
        }
    }

    fn take_state(&mut self) -> State {
        mem::replace(&mut self.state, State::Close)
    }

    /// `None` until the header is whole.
    fn read_request(&mut self, data: &[u8]) -> Option<(usize, Transition)> {
        if !self.in_header {
            self.operation = Operation::Unspecified;
            self.answered = false;
            self.deadline = None;
        }
        let header = wire::header(data, LONGEST_REQUEST).transpose();
        self.in_header = header.is_none();
        self.encoding = Encoding::of(data.get(4..).unwrap_or_default());
        let header = header?;
        let (used, request) =
            match header.and_then(|it| Ok((4 + it.len(), wire::decode::<Request>(it)?))) {
                Ok(decoded) => decoded,
                Err(why) => {
                    return Some((
                        0,
                        Transition::last(Status::Invalid, format!("cannot read the header: {why}")),
                    ));
                }
            };
        if self.is_stranger {
            return Some((used, Transition::last(Status::Denied, STRANGER)));
        }
        let Some(may_write) = self.service.access.may_write(&request.token) else {
            let why =
                if request.token.is_empty() { "a token is needed" } else { "the token is wrong" };
            return Some((used, Transition::last(Status::Denied, why)));
        };
        let cursor = || self.cursor.take().map(|(cursor, _)| cursor);
        let transition = self.service.begin(&request, may_write, cursor);
        (self.operation, self.name) = (request.operation(), request.name);
        Some((used, transition))
    }

    fn advance(&mut self, conn: &mut Conn, Transition(response, state): Transition) {
        if let Some(response) = response {
            self.respond(conn, &response);
        }
        match state {
            State::Close => conn.close_mid_request(),
            State::Receive(_) | State::Discard(_) if self.progress < MIN_PROGRESS => {}
            _ => (self.deadline, self.progress) = (None, 0),
        }
        self.state = match state {
            State::KeepCursor(cursor) => {
                self.cursor = Some((cursor, Box::new(sleep(self.service.stall_timeout))));
                State::Idle
            }
            state => state,
        };
    }

    fn respond(&mut self, conn: &mut Conn, response: &Response) {
        let frame = self.encoding.frame(response);
        // Only a page of a listing is long enough to be refused here.
        let share = match self.service.buffers.take(frame.len()) {
            Ok(share) => share,
            Err(busy) => return self.respond(conn, &Response::failure(&busy)),
        };
        self.record(conn, response);
        conn.send_bytes(share.cover(frame));
        self.answered = true;
    }

    fn record(&self, conn: &Conn, response: &Response) {
        let add = |count: Count, amount| self.service.count(count, amount);
        let (status, prefix) = (response.status(), LogPrefix(conn, self));
        add(Count::Requests, 1);
        match (status, self.operation) {
            (Status::Ok, Operation::Upload) => {
                self.service.count_upload(response.size);
                tracing::info!(target: LOG, "{prefix}: {} bytes", response.size);
            }
            (Status::Ok, Operation::Delete) => {
                add(Count::Deletes, 1);
                tracing::info!(target: LOG, "{prefix}: done");
            }
            (Status::Ok, Operation::Move | Operation::MakeDirectory) => {
                tracing::info!(target: LOG, "{prefix}: done");
            }
            (Status::Ok, Operation::Download) => self.service.count_download(response.size),
            (Status::Ok, _) => {}
            (Status::Failed | Status::NoSpace | Status::Busy, _) => {
                add(Count::Failed, 1);
                tracing::warn!(target: LOG, "{prefix}: {}: {}", status.as_str_name(), response.message);
            }
            (Status::NotFound, _) => add(Count::Refused, 1),
            (_, operation) => {
                add(Count::Refused, 1);
                // A parse error may quote the header, which holds the token, so it is not logged.
                let quotes = status == Status::Invalid && operation == Operation::Unspecified;
                let why = if quotes { "a bad header" } else { &response.message };
                tracing::info!(target: LOG, "{prefix}: {}: {why}", status.as_str_name());
            }
        }
    }

    /// Tells the client why its connection is closing, unless a response has begun.
    fn give_up(&mut self, conn: &mut Conn, error: io::Error) -> Poll<io::Result<()>> {
        if self.answered {
            tracing::warn!(target: LOG, "{}: cut short: {error}", LogPrefix(conn, self));
        } else {
            let state = self.take_state();
            self.advance(
                conn,
                Transition(Some(Response::refusal(Status::Failed, error.to_string())), state),
            );
        }
        Poll::Ready(Err(error))
    }

    fn poll_deadline(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let timeout = self.service.stall_timeout;
        if Pin::new(self.deadline.get_or_insert_with(|| sleep(timeout))).poll(cx).is_pending() {
            return Poll::Ready(Ok(()));
        }
        let late = format!("the request stalled for {timeout:?}");
        self.give_up(conn, io::Error::new(io::ErrorKind::TimedOut, late))
    }
}

impl Handler for Connection {
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        self.is_stranger = self.service.access.is_for_own_user() && !conn.is_own_user();
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        let (used, transition) = match self.take_state() {
            State::Receive(body) => self.service.receive(body, data),
            State::Discard(left) if left > data.len() as u64 => {
                (data.len(), Transition(None, State::Discard(left - data.len() as u64)))
            }
            State::Discard(left) => (left as usize, Transition(None, State::Idle)),
            idle => {
                self.state = idle;
                let Some(read) = self.read_request(data) else { return Ok(0) };
                read
            }
        };
        self.progress += used;
        self.advance(conn, transition);
        Ok(used)
    }

    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            self.cursor.take_if(|(_, expiry)| Pin::new(expiry).poll(cx).is_ready());
            let transition = match &mut self.state {
                State::Idle | State::Close if !self.in_header => return Poll::Ready(Ok(())),
                State::AwaitDisk(job) => match ready!(job.as_mut().poll(cx)) {
                    Ok(transition) => transition,
                    Err(error) => return self.give_up(conn, error),
                },
                State::Send(sending) => {
                    match (ready!(sending.poll(conn, cx))?, self.take_state()) {
                        (Stop::NeedsDisk, State::Send(sending)) => self.service.load(sending),
                        _ => Transition(None, State::Idle),
                    }
                }
                _ => return self.poll_deadline(conn, cx),
            };
            self.advance(conn, transition);
        }
    }

    fn is_busy(&self) -> bool {
        !matches!(self.state, State::Idle)
    }
}

/// Who asked for what. The name is quoted, since it is a client's text.
struct LogPrefix<'a>(&'a Conn, &'a Connection);

impl fmt::Display for LogPrefix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.peer_addr() {
            Some(peer) => write!(f, "{peer}")?,
            None => write!(f, "client {}", self.0.id())?,
        }
        match self.1.operation {
            Operation::Unspecified => Ok(()),
            operation => write!(f, " {} {:?}", operation.as_str_name(), self.1.name),
        }
    }
}
