//! One client's connection: takes its requests a step at a time, and answers them in order.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use super::operations::{Step, Turn};
use super::sending::Need;
use super::{Count, LOG, Shared};
use crate::files::store::Cursor;
use crate::files::wire::{self, Encoding, LONGEST_REQUEST, Operation, Request, Response, Status};
use crate::server::{Conn, Handler};
use crate::time::{Sleep, sleep};

/// This much of a body buys its sender another stall timeout.
const STRIDE: usize = 64 * 1024;

pub(super) struct Connection {
    service: Arc<Shared>,
    step: Step,
    /// Of the request under way.
    encoding: Encoding,
    operation: Operation,
    name: String,
    answered: bool,
    /// Part of a header has come.
    in_header: bool,
    /// Set while the client owes bytes.
    deadline: Option<Sleep>,
    progress: usize,
    /// The rest of the last listing, until its time is up.
    cursor: Option<(Box<Cursor>, Box<Sleep>)>,
}

impl Connection {
    pub(super) fn new(service: Arc<Shared>) -> Self {
        let (encoding, operation, name, answered, in_header, deadline, progress, cursor) =
            Default::default();
        let step = Step::Listen;
        Self {
            service,
            step,
            encoding,
            operation,
            name,
            answered,
            in_header,
            deadline,
            progress,
            cursor,
        }
    }

    fn take_step(&mut self) -> Step {
        mem::replace(&mut self.step, Step::Close)
    }

    /// `None` until the header is whole.
    fn read_request(&mut self, data: &[u8]) -> Option<(usize, Turn)> {
        if !self.in_header {
            (self.operation, self.name, self.answered, self.deadline) = Default::default();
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
                        Turn::last(Status::Invalid, format!("cannot read the header: {why}")),
                    ));
                }
            };
        let Some(may_write) = self.service.may_write(&request.token) else {
            let why =
                if request.token.is_empty() { "a token is needed" } else { "the token is wrong" };
            return Some((used, Turn::last(Status::Denied, why)));
        };
        let cursor = || self.cursor.take().map(|(cursor, _)| cursor);
        let turn = self.service.begin(&request, may_write, cursor);
        (self.operation, self.name) = (request.operation(), request.name);
        Some((used, turn))
    }

    fn advance(&mut self, conn: &mut Conn, Turn(response, step): Turn) {
        if let Some(response) = response {
            self.record(conn, &response);
            conn.send_bytes(self.encoding.frame(&response));
            self.answered = true;
        }
        match step {
            Step::Close => conn.close(),
            Step::Receive(_) | Step::Discard(_) if self.progress < STRIDE => {}
            _ => (self.deadline, self.progress) = (None, 0),
        }
        self.step = match step {
            Step::Remember(cursor) => {
                self.cursor = Some((cursor, Box::new(sleep(self.service.options.stall_timeout))));
                Step::Listen
            }
            step => step,
        };
    }

    fn record(&self, conn: &Conn, response: &Response) {
        let add = |count: Count, amount| self.service.counters.add(count as usize, amount);
        let (status, subject) = (response.status(), Subject(conn, self));
        add(Count::Requests, 1);
        match (status, self.operation) {
            (Status::Ok, Operation::Upload) => {
                add(Count::Uploads, 1);
                add(Count::StoredBytes, response.size);
                tracing::info!(target: LOG, "{subject}: {} bytes", response.size);
            }
            (Status::Ok, Operation::Delete) => {
                add(Count::Deletes, 1);
                tracing::info!(target: LOG, "{subject}: done");
            }
            (Status::Ok, Operation::Download) => {
                add(Count::Downloads, 1);
                add(Count::SentBytes, response.size);
            }
            (Status::Ok, _) => {}
            (Status::Failed | Status::NoSpace | Status::Busy, _) => {
                add(Count::Failed, 1);
                tracing::warn!(target: LOG, "{subject}: {}: {}", status.as_str_name(), response.message);
            }
            (Status::NotFound, _) => add(Count::Refused, 1),
            (_, operation) => {
                add(Count::Refused, 1);
                // A parser's words may quote the header, and so the token.
                let quotes = status == Status::Invalid && operation == Operation::Unspecified;
                let why = if quotes { "a bad header" } else { &response.message };
                tracing::info!(target: LOG, "{subject}: {}: {why}", status.as_str_name());
            }
        }
    }

    /// Tells the client why its connection is closing, unless a response has begun.
    fn give_up(&mut self, conn: &mut Conn, error: io::Error) -> Poll<io::Result<()>> {
        if self.answered {
            tracing::warn!(target: LOG, "{}: cut short: {error}", Subject(conn, self));
        } else {
            let step = self.take_step();
            self.advance(
                conn,
                Turn(Some(Response::refusal(Status::Failed, error.to_string())), step),
            );
        }
        Poll::Ready(Err(error))
    }

    fn poll_deadline(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let timeout = self.service.options.stall_timeout;
        if Pin::new(self.deadline.get_or_insert_with(|| sleep(timeout))).poll(cx).is_pending() {
            return Poll::Ready(Ok(()));
        }
        let late = format!("the request stalled for {timeout:?}");
        self.give_up(conn, io::Error::new(io::ErrorKind::TimedOut, late))
    }
}

impl Handler for Connection {
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        let (used, turn) = match self.take_step() {
            Step::Receive(body) => self.service.receive(body, data),
            Step::Discard(left) if left > data.len() as u64 => {
                (data.len(), Turn(None, Step::Discard(left - data.len() as u64)))
            }
            Step::Discard(left) => (left as usize, Turn(None, Step::Listen)),
            listening => {
                self.step = listening;
                let Some(read) = self.read_request(data) else { return Ok(0) };
                read
            }
        };
        self.progress += used;
        self.advance(conn, turn);
        Ok(used)
    }

    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            self.cursor.take_if(|(_, expiry)| Pin::new(expiry).poll(cx).is_ready());
            let turn = match &mut self.step {
                Step::Listen | Step::Close if !self.in_header => return Poll::Ready(Ok(())),
                Step::Work(job) => match ready!(job.as_mut().poll(cx)) {
                    Ok(turn) => turn,
                    Err(error) => return self.give_up(conn, error),
                },
                Step::Send(sending) => match (ready!(sending.poll(conn, cx)), self.take_step()) {
                    (Need::Disk, Step::Send(sending)) => self.service.load(sending),
                    _ => Turn(None, Step::Listen),
                },
                _ => return self.poll_deadline(conn, cx),
            };
            self.advance(conn, turn);
        }
    }

    fn is_busy(&self) -> bool {
        !matches!(self.step, Step::Listen)
    }
}

/// Who asked for what. The name is quoted, since it is a client's text.
struct Subject<'a>(&'a Conn, &'a Connection);

impl fmt::Display for Subject<'_> {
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
