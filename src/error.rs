//! Errors that several layers share.

use std::{error, fmt, io};

use crate::sync::Mutex;

/// Work or a message that was not accepted, given back with the reason.
///
/// Converts to an [`io::Error`]: `WouldBlock` when full, `BrokenPipe` when closed.
///
/// ```
/// let pool = overspill::pool::Pool::builder().build()?;
/// pool.shutdown(None)?;
/// let refused = pool.spawn(|| 7).unwrap_err();
/// assert!(refused.is_closed());
/// assert_eq!(refused.into_inner()(), 7);
/// # std::io::Result::Ok(())
/// ```
pub struct Refused<T> {
    closed: bool,
    // Never locked: it makes the error `Sync` whatever it carries.
    value: Mutex<T>,
}

impl<T> Refused<T> {
    pub(crate) fn full(value: T) -> Self {
        Self { closed: false, value: Mutex::new(value) }
    }

    pub(crate) fn closed(value: T) -> Self {
        Self { closed: true, value: Mutex::new(value) }
    }

    /// There is no room now; there may be later.
    pub fn is_full(&self) -> bool {
        !self.closed
    }

    /// Nothing will be accepted again.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Gives back what was refused.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.closed { "Refused::Closed(..)" } else { "Refused::Full(..)" })
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.closed {
            "refused: the receiver is closed"
        } else {
            "refused: the receiver is full; try again later, or wait for room"
        })
    }
}

impl<T> error::Error for Refused<T> {}

impl<T> From<Refused<T>> for io::Error {
    fn from(error: Refused<T>) -> Self {
        let kind = if error.closed { io::ErrorKind::BrokenPipe } else { io::ErrorKind::WouldBlock };
        io::Error::new(kind, error.to_string())
    }
}

/// Checks a builder's option, naming it in the error.
pub(crate) fn require(holds: bool, option: &str, rule: &str) -> io::Result<()> {
    if holds {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::InvalidInput, format!("`{option}` must be {rule}")))
}

/// Says what was being done when `error` happened, and keeps its kind.
pub(crate) fn context(doing: impl fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{doing}: {error}"))
}
