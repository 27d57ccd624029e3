//! Keeps users' panics from unwinding through the crate.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

pub(crate) type Payload = Box<dyn Any + Send>;

/// Runs user code, which is never run again in the state that a panic left it in.
#[inline]
pub(crate) fn catch<T>(f: impl FnOnce() -> T) -> Result<T, Payload> {
    panic::catch_unwind(AssertUnwindSafe(f))
}

/// Runs user code whose panic has nobody to go to. The panic hook has already printed it.
#[inline]
pub(crate) fn contain(f: impl FnOnce()) {
    if let Err(payload) = catch(f) {
        // A payload's destructor can panic too.
        let _ = catch(|| drop(payload)).map_err(std::mem::forget);
    }
}

pub(crate) fn message(payload: &Payload) -> &str {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or(payload.downcast_ref::<String>().map(String::as_str)).unwrap_or("(not a string)")
}
