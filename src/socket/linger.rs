//! The lingering close.
//!
//! Closing a socket with unread input resets it, which can destroy output that is still on its way.
//! So a server ends its output, and then discards input until the peer ends that, or has acknowledged
//! everything and fallen quiet. A peer that was refused in the middle of a request must be quiet for
//! longer: it may only have paused, and would meet a broken pipe before it reads the refusal.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::Socket;

use super::deadline::{Check, Deadline, Wait};
use crate::runtime::Source;

/// The quiet checks in a row that end the close, if input is expected. They take from 3.5 to 7 s.
const PATIENT_CHECKS: u8 = 7;

#[derive(Default)]
pub(crate) struct Linger {
    write_shut: bool,
    expects_input: bool,
    quiet_checks: u8,
}

/// Why the peer may not have got all of the output.
pub(crate) enum Undelivered {
    TimedOut,
    /// The runtime has shut down.
    Orphaned,
    Io(io::Error),
}

impl Linger {
    /// Says whether the peer may have more of a request to send.
    pub(crate) fn expect_input(&mut self, expects: bool) {
        self.expects_input = expects;
    }

    /// Ready when the socket should be closed. All output must have been written.
    ///
    /// `read` reads some input, and gives its length.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        socket: &Source<Socket>,
        deadline: &mut Deadline,
        timeout: Duration,
        mut read: impl FnMut(&mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<Result<(), Undelivered>> {
        if !std::mem::replace(&mut self.write_shut, true) {
            super::shut_write(socket.get()).map_err(Undelivered::Io)?;
        }
        // An error is an orderly end too: a peer that has what it wanted may reset.
        let read = |cx: &mut Context<'_>| {
            let len = std::task::ready!(read(cx));
            self.quiet_checks = 0;
            Poll::Ready(len)
        };
        if discard_input(cx, deadline, read).is_ready() {
            return Poll::Ready(Ok(()));
        }
        if !deadline.is_waiting(Wait::Close) && socket.is_orphaned() {
            return Poll::Ready(Err(Undelivered::Orphaned));
        }
        match deadline.check(socket.get(), Wait::Close, timeout, cx.waker()) {
            Check::Quiet if self.expects_input && self.quiet_checks + 1 < PATIENT_CHECKS => {
                self.quiet_checks += 1;
                Poll::Pending
            }
            Check::Quiet | Check::Expired if deadline.is_delivered() => Poll::Ready(Ok(())),
            Check::Expired => Poll::Ready(Err(Undelivered::TimedOut)),
            Check::Quiet | Check::Busy => Poll::Pending,
        }
    }
}

/// Reads and drops input, noting it as progress. Ready at the end of input.
pub(crate) fn discard_input(
    cx: &mut Context<'_>,
    deadline: &mut Deadline,
    mut read: impl FnMut(&mut Context<'_>) -> Poll<io::Result<usize>>,
) -> Poll<io::Result<()>> {
    while std::task::ready!(read(cx))? > 0 {
        deadline.note_progress();
    }
    Poll::Ready(Ok(()))
}
