//! Moving bytes from one socket to another through a pipe, so that they are never copied.
//!
//! The pipe is the thread's, and is empty between calls. So a connection needs no descriptors of its own.

use std::cell::Cell;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use bytes::Bytes;
use socket2::Socket;

use crate::runtime::{Direction, Source, budget};
use crate::sync::Process;
use crate::sys;

/// The most that one call moves, and so the most that a receiver can refuse.
const PIPE_SIZE: usize = 256 * 1024;
/// Threads past this many copy instead. So many pipes take a quarter of the pages that Linux usually
/// allows to all of a user's.
const MOST_PIPES: usize = 64;

static PIPES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SPARE: Cell<Option<Pipe>> = const { Cell::new(None) };
}

struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    process: Process,
}

/// What was taken from a socket.
#[derive(Default)]
pub(super) struct Spliced {
    pub(super) sent: usize,
    /// What the other socket had no room for.
    pub(super) unsent: Bytes,
}

impl Pipe {
    /// `None` if the system cannot splice, or there is no room for another pipe.
    fn take() -> Option<Self> {
        // A forked child's copy is its parent's pipe too.
        SPARE.take().filter(|pipe| !pipe.process.is_inherited()).or_else(|| {
            if PIPES.load(Relaxed) >= MOST_PIPES {
                return None;
            }
            let (reader, writer) = sys::pipe_for_splicing(PIPE_SIZE)?;
            PIPES.fetch_add(1, Relaxed);
            Some(Self { reader, writer, process: Process::current() })
        })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.fetch_sub(1, Relaxed);
    }
}

/// Moves some of the input that has arrived. If that is nothing, the caller must read: a splice cannot tell
/// the end of input, or no input, from an urgent byte.
pub(super) fn relay(
    cx: &mut Context<'_>,
    from: &Source<Socket>,
    to: &Source<Socket>,
) -> io::Result<Spliced> {
    let Some(mut pipe) = Pipe::take() else { return Ok(Spliced::default()) };
    // A splice stops short when the pipe is full, which says nothing of the socket. With a length of 1,
    // no splice counts as short.
    let fill = |socket: &Socket| or_nothing(sys::splice(socket, &pipe.writer, PIPE_SIZE));
    let taken = match from.poll_transfer(cx, Direction::Read, 1, fill)? {
        Poll::Ready(taken) => taken,
        Poll::Pending => 0,
    };
    let mut sent = 0;
    if taken > 0 {
        // The write counts, but goes ahead even on a spent budget: the pipe must be emptied.
        let _ = budget::spend(cx);
        let drain = |socket: &Socket| sys::splice(&pipe.reader, socket, taken);
        sent = or_nothing(to.try_transfer(Direction::Write, drain))?;
    }
    let mut unsent = vec![0; taken - sent];
    pipe.reader.read_exact(&mut unsent)?;
    // After an error the pipe may not be empty, and is dropped instead.
    SPARE.set(Some(pipe));
    Ok(Spliced { sent, unsent: unsent.into() })
}

fn or_nothing(moved: io::Result<usize>) -> io::Result<usize> {
    match moved {
        Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => Ok(0),
        moved => moved,
    }
}
