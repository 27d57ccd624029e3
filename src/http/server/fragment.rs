//! Noticing a `#` in an HTTP/1 request's target, which no client should send.
//!
//! hyper silently drops it and all that follows, so `DELETE /folder/#1` reaches a service as `DELETE /folder/`.
//! Only the bytes that are read between requests are looked at, so a pipelined request goes unseen.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// In the extensions of a request whose target had a `#`.
#[derive(Clone)]
pub(crate) struct HadFragment;

const BEFORE: u8 = 0;
const INSIDE: u8 = 1;
const PLAIN: u8 = 2;
const WITH_FRAGMENT: u8 = 3;

/// How far the next request's first line has been seen. Only the connection's task uses it.
#[derive(Default)]
pub(super) struct RequestLine(AtomicU8);

impl RequestLine {
    pub(super) fn see(&self, input: &[u8]) {
        let rest = match self.0.load(Relaxed) {
            // Empty lines may come first.
            BEFORE if !input.trim_ascii_start().is_empty() => input.trim_ascii_start(),
            INSIDE => input,
            _ => return,
        };
        let state = match memchr::memchr2(b'#', b'\n', rest).map(|at| rest[at]) {
            Some(b'#') => WITH_FRAGMENT,
            Some(_) => PLAIN,
            None => INSIDE,
        };
        self.0.store(state, Relaxed);
    }

    /// Call as each request begins.
    pub(super) fn take_fragment(&self) -> Option<HadFragment> {
        let state = self.0.load(Relaxed);
        self.0.store(BEFORE, Relaxed);
        (state == WITH_FRAGMENT).then_some(HadFragment)
    }
}
