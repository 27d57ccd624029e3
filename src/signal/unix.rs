//! Any Unix signal.
//!
//! Each listener has a pipe, to which the signal's handler writes a byte. So listeners and runtimes
//! share nothing, and nothing wakes until a signal comes.

use std::ffi::c_int;
use std::future::poll_fn;
use std::io::{self, Read};
use std::task::{Context, Poll};

use mio::unix::pipe::{self, Receiver, Sender};
use rustix::process::Signal as Number;
use signal_hook_registry::{FORBIDDEN, SigId};

use crate::error::context;
use crate::runtime::{Direction, Handle, Source};
use crate::sync::Process;

/// Starts to listen for a signal, on the current runtime. Every listener gets it, and each takes two
/// descriptors.
///
/// ```
/// use overspill::signal::unix::{SignalKind, signal};
///
/// # overspill::block_on(async {
/// let mut reloads = signal(SignalKind::hangup())?;
/// std::process::Command::new("sh").args(["-c", "kill -HUP $PPID"]).status()?;
/// assert_eq!(reloads.recv().await, Some(()));
/// # std::io::Result::Ok(()) }).unwrap();
/// ```
///
/// # Errors
/// Outside a runtime; if there is no such signal; or if it cannot be handled, as SIGKILL, SIGSTOP,
/// SIGILL, SIGFPE and SIGSEGV cannot.
pub fn signal(kind: SignalKind) -> io::Result<Signal> {
    let listen = || {
        if FORBIDDEN.contains(&kind.0) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it cannot be handled"));
        }
        let (sender, receiver) = pipe::new()?;
        let receiver = Source::new(receiver, &Handle::try_current()?)?;
        Ok(Signal { action: write_on(kind, sender)?, receiver })
    };
    listen().map_err(|error| context(format_args!("cannot listen for signal {}", kind.0), error))
}

#[expect(unsafe_code, reason = "a signal handler")]
fn write_on(kind: SignalKind, sender: Sender) -> io::Result<SigId> {
    let process = Process::current();
    let action = move || {
        // A forked child has the handler and the pipe too, and its signals are not its parent's.
        if !process.is_inherited() {
            // If the pipe is full, the listener has a signal to find already.
            let _ = rustix::io::write(&sender, &[0]);
        }
    };
    // SAFETY: the action is a load and a `write`, which are async-signal-safe. It cannot block or panic.
    unsafe { signal_hook_registry::register(kind.0, action) }
}

/// A listener for one kind of signal, made by [`signal`].
#[derive(Debug)]
#[must_use = "dropping it stops the listening"]
pub struct Signal {
    action: SigId,
    receiver: Source<Receiver>,
}

impl Signal {
    /// Waits for the signal. All that have come since the last call count as one, and cancelling loses
    /// none. `None` once the runtime has shut down.
    pub async fn recv(&mut self) -> Option<()> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Polls for the signal, as [`recv`](Self::recv) waits for it.
    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        let mut bytes = [0; 256];
        let capacity = bytes.len();
        let drain = |mut pipe: &Receiver| {
            let mut read = pipe.read(&mut bytes)?;
            while read == capacity {
                read = pipe.read(&mut bytes).unwrap_or(0);
            }
            Ok(read)
        };
        self.receiver
            .poll_transfer(cx, Direction::Read, capacity, drain)
            .map(|it| it.ok().map(drop))
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if !self.receiver.is_inherited() {
            // This waits for handlers that are running, so none writes to a pipe without a reader.
            signal_hook_registry::unregister(self.action);
        }
    }
}

/// Which signal to listen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SignalKind(c_int);

impl SignalKind {
    /// The signal with this number.
    pub const fn from_raw(number: c_int) -> Self {
        Self(number)
    }

    /// The signal's number.
    pub const fn as_raw_value(&self) -> c_int {
        self.0
    }

    /// SIGALRM: a timer has run out.
    pub const fn alarm() -> Self {
        Self(Number::ALARM.as_raw())
    }

    /// SIGCHLD: a child process has ended or stopped.
    pub const fn child() -> Self {
        Self(Number::CHILD.as_raw())
    }

    /// SIGHUP: the terminal has gone; by custom, a request to reload.
    pub const fn hangup() -> Self {
        Self(Number::HUP.as_raw())
    }

    /// SIGINT: Ctrl-C.
    pub const fn interrupt() -> Self {
        Self(Number::INT.as_raw())
    }

    /// SIGIO: a descriptor is ready.
    pub const fn io() -> Self {
        Self(Number::IO.as_raw())
    }

    /// SIGPIPE: a write had no reader.
    pub const fn pipe() -> Self {
        Self(Number::PIPE.as_raw())
    }

    /// SIGQUIT: Ctrl-\\.
    pub const fn quit() -> Self {
        Self(Number::QUIT.as_raw())
    }

    /// SIGTERM: a request to stop.
    pub const fn terminate() -> Self {
        Self(Number::TERM.as_raw())
    }

    /// SIGUSR1.
    pub const fn user_defined1() -> Self {
        Self(Number::USR1.as_raw())
    }

    /// SIGUSR2.
    pub const fn user_defined2() -> Self {
        Self(Number::USR2.as_raw())
    }

    /// SIGWINCH: the terminal has a new size.
    pub const fn window_change() -> Self {
        Self(Number::WINCH.as_raw())
    }
}

impl From<c_int> for SignalKind {
    fn from(number: c_int) -> Self {
        Self(number)
    }
}

impl From<SignalKind> for c_int {
    fn from(kind: SignalKind) -> Self {
        kind.0
    }
}
