//! A connection as its handler sees it: which callback is due, given the input so far. No IO.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::input::Input;
use super::{CloseReason, Conn, Handler};
use crate::accept::Stage;

/// Boxed inside the `Arc` so that a connection holds a thin pointer.
pub(super) type Factory<H> = Arc<Box<dyn Fn() -> H + Send + Sync>>;

pub(super) struct Session<H> {
    lifecycle: Lifecycle<H>,
    pub(super) conn: Conn,
    input: Input,
    /// The handler has seen all of `input`, and asked for more.
    needs_more: bool,
    /// `poll_ready` was pending when it was last asked.
    pub(super) paused: bool,
    end_of_input: EndOfInput,
    told_of_shutdown: bool,
    /// The first thing to go wrong, if anything has.
    fault: Option<Box<CloseReason>>,
}

enum Lifecycle<H> {
    /// The factory is user code, so it runs in the connection's task and not in the acceptor.
    New(Factory<H>),
    Open(H),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EndOfInput {
    NotYet,
    /// A read has found it.
    Seen,
    /// `on_eof` has been called.
    Told,
}

/// Whether a session wants input, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Demand {
    /// It wants input.
    More,
    /// `poll_ready` is pending.
    Paused,
    /// The output is above the high-water mark.
    Full,
    /// The input has ended, or the connection is closing.
    Done,
}

impl<H: Handler> Session<H> {
    pub(super) fn new(factory: Factory<H>, conn: Conn) -> Self {
        Self {
            lifecycle: Lifecycle::New(factory),
            conn,
            input: Input::default(),
            needs_more: false,
            paused: false,
            end_of_input: EndOfInput::NotYet,
            told_of_shutdown: false,
            fault: None,
        }
    }

    #[inline(always)]
    pub(super) fn is_new(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::New(_))
    }

    pub(super) fn handler(&self) -> Option<&H> {
        if let Lifecycle::Open(handler) = &self.lifecycle { Some(handler) } else { None }
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Closed)
    }

    #[inline(always)]
    pub(super) fn open(&mut self) {
        if let Lifecycle::New(factory) = &self.lifecycle {
            self.lifecycle = Lifecycle::Open(factory());
            self.call(H::on_open);
        }
    }

    pub(super) fn tell_of_shutdown(&mut self) {
        if !std::mem::replace(&mut self.told_of_shutdown, true) {
            self.call(H::on_shutdown);
        }
    }

    pub(super) fn end_input(&mut self) {
        self.end_of_input = EndOfInput::Seen;
    }

    #[inline(always)]
    pub(super) fn input_has_ended(&self) -> bool {
        self.end_of_input != EndOfInput::NotYet
    }

    pub(super) fn peer_closed_first(&self) -> bool {
        self.end_of_input == EndOfInput::Told
    }

    /// Whether the handler is between requests.
    pub(super) fn is_idle(&self, demand: Demand) -> bool {
        let busy = self.handler().is_some_and(H::is_busy);
        self.input.is_empty() && (demand == Demand::Done || demand == Demand::More && !busy)
    }

    /// Offers the kept input and then `fresh`, which is copied only if the handler leaves some.
    #[inline(always)]
    pub(super) fn offer(&mut self, cx: &mut Context<'_>, mut fresh: &[u8]) -> Demand {
        let (Lifecycle::Open(handler), true) = (&mut self.lifecycle, self.input.is_empty()) else {
            return self.offer_kept(cx, fresh);
        };
        // No input is kept, so it does not matter whether the handler asked for more last time.
        let mut needs_more = false;
        self.paused = false;
        match feed(handler, &mut self.conn, cx, &mut fresh, &mut needs_more) {
            Ok(Demand::More) if fresh.is_empty() && !self.input_has_ended() => Demand::More,
            fed => {
                self.needs_more = needs_more;
                self.input.append(fresh);
                self.after_feeding(cx, fed)
            }
        }
    }

    /// The general case of `offer`, kept out of line: `fresh` joins the kept input first.
    #[inline(never)]
    pub(super) fn offer_kept(&mut self, cx: &mut Context<'_>, fresh: &[u8]) -> Demand {
        let Lifecycle::Open(handler) = &mut self.lifecycle else { return Demand::Done };
        self.needs_more &= fresh.is_empty();
        self.input.append(fresh);
        let mut rest = self.input.bytes();
        let fed = feed(handler, &mut self.conn, cx, &mut rest, &mut self.needs_more);
        self.input.consume(self.input.bytes().len() - rest.len());
        self.after_feeding(cx, fed)
    }

    #[inline(never)]
    fn after_feeding(&mut self, cx: &mut Context<'_>, fed: io::Result<Demand>) -> Demand {
        self.paused = matches!(fed, Ok(Demand::Paused));
        match (fed, self.end_of_input) {
            (Err(error), _) => self.fail(CloseReason::Handler(error)),
            (Ok(Demand::More), EndOfInput::NotYet) => {
                if self.input.bytes().len() <= self.conn.server.settings.max_input {
                    return Demand::More;
                }
                self.fail(CloseReason::InputLimit);
            }
            (Ok(Demand::More), EndOfInput::Seen) => {
                self.end_of_input = EndOfInput::Told;
                let unused = std::mem::take(&mut self.input);
                self.call(|handler, conn| handler.on_eof(conn, unused.bytes()));
                // `on_eof` may have started something for `poll_ready` to wait on.
                return self.offer_kept(cx, &[]);
            }
            (Ok(Demand::More | Demand::Done), _) => {}
            (Ok(waiting), _) => return waiting,
        }
        self.input = Input::default();
        Demand::Done
    }

    /// Queues the messages from the connection's handles, and notes a request to close from one.
    #[inline(always)]
    pub(super) fn collect_messages(&mut self, waker: Option<&Waker>) {
        let conn = &mut self.conn;
        if let Some(handle) = &conn.handle {
            let has_room = !conn.is_full();
            for message in handle.collect(&mut conn.intent, has_room, waker) {
                conn.output.share(message);
            }
        }
    }

    /// Closes, after sending what is queued.
    pub(super) fn fail(&mut self, reason: CloseReason) {
        self.fault.get_or_insert_with(|| Box::new(reason));
        self.conn.close();
    }

    /// Why it has ended: for the first thing that went wrong, if anything did.
    pub(super) fn reason(&mut self, fault: Option<CloseReason>) -> CloseReason {
        self.fault.take().map(|first| *first).or(fault).unwrap_or(match self.end_of_input {
            EndOfInput::Told => CloseReason::PeerClosed,
            _ if self.told_of_shutdown => CloseReason::Shutdown,
            _ => CloseReason::Closed,
        })
    }

    /// Takes the handler, if there is one, for its `on_close`.
    pub(super) fn end(&mut self) -> Option<H> {
        match std::mem::replace(&mut self.lifecycle, Lifecycle::Closed) {
            Lifecycle::Open(handler) => Some(handler),
            _ => None,
        }
    }

    fn call(&mut self, callback: impl FnOnce(&mut H, &mut Conn) -> io::Result<()>) {
        if let Lifecycle::Open(handler) = &mut self.lifecycle
            && !self.conn.is_closing()
            && let Err(error) = callback(handler, &mut self.conn)
        {
            self.fail(CloseReason::Handler(error));
        }
    }
}

/// Calls `on_data` for as long as it makes progress and is allowed to, advancing `data`.
#[inline(always)]
fn feed<H: Handler>(
    handler: &mut H,
    conn: &mut Conn,
    cx: &mut Context<'_>,
    data: &mut &[u8],
    needs_more: &mut bool,
) -> io::Result<Demand> {
    while !conn.is_closing() {
        let ready = handler.poll_ready(conn, cx)?;
        if conn.is_closing() {
            break;
        }
        if ready == Poll::Pending {
            // It may have declined the input because it was about to pause.
            *needs_more = false;
            return Ok(Demand::Paused);
        }
        if conn.is_full() {
            return Ok(Demand::Full);
        }
        if data.is_empty() || *needs_more {
            return Ok(Demand::More);
        }
        if conn.server.stage() == Stage::Cut {
            break;
        }
        let used = handler.on_data(conn, data)?;
        *data = data.get(used..).ok_or_else(|| used_too_much(used, data.len()))?;
        *needs_more = used == 0;
    }
    Ok(Demand::Done)
}

#[cold]
fn used_too_much(used: usize, offered: usize) -> io::Error {
    io::Error::other(format!("`on_data` claims to have used {used} bytes of {offered}"))
}
