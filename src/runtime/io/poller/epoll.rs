//! Waiting for events on Linux. mio makes the epoll, but lets only one thread wait in it.

use std::io;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventFlags};

use crate::runtime::io::readiness::{self, READABLE, WRITABLE};

/// Two threads may wait at once. An event wakes only the one that began to wait last.
pub(crate) const IS_SHARED: bool = true;
/// A longer wait would need `epoll_pwait2`, which older kernels and some sandboxes refuse.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Poller(mio::Poll);

pub(crate) struct Events(Vec<epoll::Event>);

impl Poller {
    pub(crate) fn new(poll: mio::Poll) -> io::Result<Self> {
        Ok(Self(poll))
    }

    pub(crate) fn registry(&self) -> &mio::Registry {
        self.0.registry()
    }

    /// The timeout is rounded up to a millisecond.
    #[inline]
    pub(crate) fn wait(&self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.and_then(|timeout| timeout.min(LONGEST_WAIT).try_into().ok());
        events.0.clear();
        epoll::wait(self.registry(), spare_capacity(&mut events.0), timeout.as_ref())?;
        Ok(())
    }
}

impl Events {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// Each event's token, and its [`readiness`] bits.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, u8)> {
        self.0.iter().map(|event| (event.data.u64() as usize, bits(event.flags)))
    }
}

#[inline]
fn bits(flags: EventFlags) -> u8 {
    let has = |flag| flags.intersects(flag);
    if has(EventFlags::ERR | EventFlags::HUP | EventFlags::RDHUP | EventFlags::PRI) {
        let (failed, ended) =
            (EventFlags::ERR | EventFlags::HUP, EventFlags::HUP | EventFlags::RDHUP);
        return readiness::irregular(has(EventFlags::OUT), has(failed), has(ended));
    }
    (u8::from(has(EventFlags::IN)) * READABLE) | (u8::from(has(EventFlags::OUT)) * WRITABLE)
}
