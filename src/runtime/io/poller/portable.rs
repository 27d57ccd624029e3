//! Waiting for events wherever mio does.

use std::io;
use std::time::Duration;

use mio::event::Event;

use crate::runtime::io::readiness::{self, READABLE, WRITABLE};
use crate::sync::Mutex;

/// Only one thread may wait at a time.
pub(crate) const IS_SHARED: bool = false;

pub(crate) struct Poller(Mutex<mio::Poll>, mio::Registry);

pub(crate) struct Events(mio::Events);

impl Poller {
    pub(crate) fn new(poll: mio::Poll) -> io::Result<Self> {
        let registry = poll.registry().try_clone()?;
        Ok(Self(Mutex::new(poll), registry))
    }

    pub(crate) fn registry(&self) -> &mio::Registry {
        &self.1
    }

    pub(crate) fn wait(&self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        self.0.lock().poll(&mut events.0, timeout)
    }
}

impl Events {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self(mio::Events::with_capacity(capacity))
    }

    /// Each event's token, and its [`readiness`] bits.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, u8)> {
        self.0.iter().map(|event| (event.token().0, bits(event)))
    }
}

fn bits(event: &Event) -> u8 {
    let failed = event.is_error() || event.is_write_closed();
    if failed || event.is_priority() || event.is_read_closed() {
        return readiness::irregular(event.is_writable(), failed, event.is_read_closed());
    }
    (u8::from(event.is_readable()) * READABLE) | (u8::from(event.is_writable()) * WRITABLE)
}
