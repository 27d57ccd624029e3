//! A connection as its handler sees it: which callback is due, given the input so far. No IO.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::input::Input;
use super::{CloseReason, Conn, Handler};
use crate::net::door::Stage;
use crate::unwind;

/// Boxed inside the `Arc` so that a connection holds a thin pointer.
pub(super) type Factory<H> = Arc<Box<dyn Fn() -> H + Send + Sync>>;

pub(super) struct Session<H> {
    life: Life<H>,
    pub(super) conn: Conn,
    input: Input,
    /// The handler has seen all of `input`, and asked for more.
    starved: bool,
    end_of_input: EndOfInput,
    told_of_shutdown: bool,
    /// The first thing to go wrong, if anything has.
    fault: Option<Box<CloseReason>>,
}

enum Life<H> {
    /// The factory is user code, so it runs in the connection's task and not in the acceptor.
    Unborn(Factory<H>),
    Open(H),
    Over,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EndOfInput {
    NotYet,
    Seen,
    Told,
}

/// What a session can take next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Appetite {
    Hungry,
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
            life: Life::Unborn(factory),
            conn,
            input: Input::default(),
            starved: false,
            end_of_input: EndOfInput::NotYet,
            told_of_shutdown: false,
            fault: None,
        }
    }

    #[inline(always)]
    pub(super) fn is_new(&self) -> bool {
        matches!(self.life, Life::Unborn(_))
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.life, Life::Over)
    }

    #[inline(always)]
    pub(super) fn open(&mut self) {
        if let Life::Unborn(factory) = &self.life {
            self.life = Life::Open(factory());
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
    pub(super) fn is_idle(&self, appetite: Appetite) -> bool {
        let busy = matches!(&self.life, Life::Open(handler) if handler.is_busy());
        self.input.is_empty()
            && (appetite == Appetite::Done || appetite == Appetite::Hungry && !busy)
    }

    /// Offers the kept input and then `fresh`, which is copied only if the handler leaves some.
    #[inline(always)]
    pub(super) fn offer(&mut self, cx: &mut Context<'_>, mut fresh: &[u8]) -> Appetite {
        let (Life::Open(handler), true) = (&mut self.life, self.input.is_empty()) else {
            return self.offer_kept(cx, fresh);
        };
        // With nothing kept, what the handler thought of earlier input is of no account.
        let mut starved = false;
        match feed(handler, &mut self.conn, cx, &mut fresh, &mut starved) {
            Ok(Appetite::Hungry) if fresh.is_empty() && !self.input_has_ended() => Appetite::Hungry,
            fed => {
                self.starved = starved;
                self.input.append(fresh);
                self.after_feeding(cx, fed)
            }
        }
    }

    /// The general case of `offer`, kept out of line: `fresh` joins the kept input first.
    #[inline(never)]
    pub(super) fn offer_kept(&mut self, cx: &mut Context<'_>, fresh: &[u8]) -> Appetite {
        let Life::Open(handler) = &mut self.life else { return Appetite::Done };
        self.starved &= fresh.is_empty();
        self.input.append(fresh);
        let mut rest = self.input.bytes();
        let fed = feed(handler, &mut self.conn, cx, &mut rest, &mut self.starved);
        self.input.consume(self.input.bytes().len() - rest.len());
        self.after_feeding(cx, fed)
    }

    #[inline(never)]
    fn after_feeding(&mut self, cx: &mut Context<'_>, fed: io::Result<Appetite>) -> Appetite {
        match (fed, self.end_of_input) {
            (Err(error), _) => self.fail(CloseReason::Handler(error)),
            (Ok(Appetite::Hungry), EndOfInput::NotYet) => {
                if self.input.bytes().len() <= self.conn.server.settings.max_input {
                    return Appetite::Hungry;
                }
                self.fail(CloseReason::InputLimit);
            }
            (Ok(Appetite::Hungry), EndOfInput::Seen) => {
                self.end_of_input = EndOfInput::Told;
                let unused = std::mem::take(&mut self.input);
                self.call(|handler, conn| handler.on_eof(conn, unused.bytes()));
                // `on_eof` may have started something for `poll_ready` to wait on.
                return self.offer_kept(cx, &[]);
            }
            (Ok(Appetite::Hungry | Appetite::Done), _) => {}
            (Ok(waiting), _) => return waiting,
        }
        self.input = Input::default();
        Appetite::Done
    }

    /// Moves messages and requests from the connection's handles, if it has any.
    #[inline(always)]
    pub(super) fn collect_mail(&mut self, waker: Option<&Waker>) {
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

    /// Calls `on_close`, if there is a handler.
    pub(super) fn end(&mut self, fault: Option<CloseReason>) {
        let reason =
            self.fault.take().map(|first| *first).or(fault).unwrap_or(match self.end_of_input {
                EndOfInput::Told => CloseReason::PeerClosed,
                _ if self.told_of_shutdown => CloseReason::Shutdown,
                _ => CloseReason::Closed,
            });
        if let Life::Open(mut handler) = std::mem::replace(&mut self.life, Life::Over) {
            unwind::contain(|| handler.on_close(&self.conn, reason));
            unwind::contain(|| drop(handler));
        }
    }

    fn call(&mut self, callback: impl FnOnce(&mut H, &mut Conn) -> io::Result<()>) {
        if let Life::Open(handler) = &mut self.life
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
    starved: &mut bool,
) -> io::Result<Appetite> {
    while !conn.is_closing() {
        let ready = handler.poll_ready(conn, cx)?;
        if conn.is_closing() {
            break;
        }
        if ready == Poll::Pending {
            // It may have declined the input because it was about to pause.
            *starved = false;
            return Ok(Appetite::Paused);
        }
        if conn.is_full() {
            return Ok(Appetite::Full);
        }
        if data.is_empty() || *starved {
            return Ok(Appetite::Hungry);
        }
        if conn.server.stage() == Stage::Cut {
            break;
        }
        let used = handler.on_data(conn, data)?;
        *data = data.get(used..).ok_or_else(|| overdrawn(used, data.len()))?;
        *starved = used == 0;
    }
    Ok(Appetite::Done)
}

#[cold]
fn overdrawn(used: usize, offered: usize) -> io::Error {
    io::Error::other(format!("`on_data` claims to have used {used} bytes of {offered}"))
}
