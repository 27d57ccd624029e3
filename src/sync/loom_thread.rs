//! std's threads, as far as the crate uses them, on loom's. Time never passes, so none expires.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Token;

loom::thread_local!(static PARK: OnceLock<Arc<Token>> = OnceLock::new());

pub(crate) struct Builder;

pub(crate) struct JoinHandle<T>(loom::thread::JoinHandle<T>, Thread);

/// With a token of its own, since loom's `unpark` also ends a wait for a lock.
#[derive(Clone)]
pub(crate) struct Thread(loom::thread::ThreadId, Arc<Token>);

impl Builder {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn name(self, _: String) -> Self {
        self
    }

    pub(crate) fn stack_size(self, _: usize) -> Self {
        self
    }

    pub(crate) fn spawn(self, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        let token = Arc::<Token>::default();
        let own = token.clone();
        let handle = loom::thread::Builder::new().stack_size(1 << 16).spawn(|| {
            PARK.with(|park| _ = park.set(own));
            body();
        })?;
        let thread = Thread(handle.thread().id(), token);
        Ok(JoinHandle(handle, thread))
    }
}

impl<T> JoinHandle<T> {
    pub(crate) fn thread(&self) -> &Thread {
        &self.1
    }

    pub(crate) fn join(self) -> std::thread::Result<T> {
        self.0.join()
    }
}

impl<T> std::fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.0.fmt(f)
    }
}

impl Thread {
    pub(crate) fn id(&self) -> loom::thread::ThreadId {
        self.0
    }

    pub(crate) fn unpark(&self) {
        self.1.give();
    }
}

pub(crate) fn current() -> Thread {
    Thread(loom::thread::current().id(), PARK.with(|park| park.get_or_init(Arc::default).clone()))
}

pub(crate) fn park_timeout(_: Duration) {
    current().1.take();
}

pub(crate) fn sleep(_: Duration) {}
