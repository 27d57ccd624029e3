//! Keeps each stage of a connection within its timeout, and ends it at shutdown.

use std::future::poll_fn;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use super::transport::Activity;
use crate::net::deadline::{Deadline, Look, Wait};
use crate::net::door::Stage;
use crate::net::socket;
use crate::time::{Sleep, sleep};

/// At shutdown, an idle HTTP/1 connection gets this long for a request that is already on its way.
const LAST_CALL: Duration = Duration::from_millis(100);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// hyper's side of a connection.
pub(super) trait Protocol: Future<Output = hyper::Result<()>> + Send {
    fn wind_down(self: Pin<&mut Self>);
}

pub(super) struct Watch {
    pub(super) activity: Arc<Activity>,
    deadline: Deadline,
    pub(super) http1: bool,
    /// There has been no request yet, or in HTTP/1 bytes have come that have not yet made one.
    in_head: bool,
    /// Set at shutdown, and polled until the protocol has been told.
    last_call: Option<Box<Sleep>>,
    told: bool,
}

/// The connection is to be dropped with no further word.
pub(super) struct Cut;

impl Watch {
    pub(super) fn new(activity: Arc<Activity>) -> Self {
        let (deadline, last_call) = Default::default();
        Self { activity, deadline, http1: true, in_head: true, last_call, told: false }
    }

    /// For a stage whose wait is of the same kind as the last one's, with another limit.
    pub(super) fn restart(&mut self) {
        self.deadline = Deadline::default();
    }

    /// For what comes before the protocol. `None` if its time runs out.
    pub(super) async fn within_limits<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        let mut step = pin!(step);
        poll_fn(|cx| match step.as_mut().poll(cx) {
            Poll::Pending if self.must_wind_down(cx) || self.look(cx).is_err() => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    }

    #[inline]
    pub(super) fn poll_serve(
        &mut self,
        cx: &mut Context<'_>,
        mut protocol: Pin<&mut dyn Protocol>,
    ) -> Poll<Result<(), Cut>> {
        loop {
            // An error is a client's mistake, which hyper has answered, or its departure.
            if protocol.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Ok(()));
            }
            self.look(cx)?;
            if !self.must_wind_down(cx) {
                return Poll::Pending;
            }
            protocol.as_mut().wind_down();
        }
    }

    /// True once, at shutdown. HTTP/2 says goodbye with no race, and so needs no last call.
    #[inline]
    fn must_wind_down(&mut self, cx: &mut Context<'_>) -> bool {
        if self.told || self.activity.door.stage() == Stage::Serving {
            return false;
        }
        let last_call = self.last_call.get_or_insert_with(|| Box::new(sleep(LAST_CALL)));
        self.told = !self.http1 || Pin::new(last_call).poll(cx).is_ready();
        self.told
    }

    /// Keeps the one timer on whichever wait the connection is in.
    #[inline]
    fn look(&mut self, cx: &mut Context<'_>) -> Result<(), Cut> {
        let Self { activity, deadline, .. } = self;
        let (settings, requested) = (&activity.door.settings, activity.requested.take());
        let busy = activity.under_way.load(Relaxed) > 0;
        if requested && deadline.is_in(Wait::Head) {
            deadline.look(Wait::Nothing, Duration::MAX, cx.waker());
        }
        let (read, wrote, fed) = (activity.read.take(), activity.wrote.take(), activity.fed.take());
        self.in_head =
            !busy && !requested && (self.in_head || self.http1 && read > 0 && wrote == 0);
        // The answer to an HTTP/2 ping is no longer than the ping, and is no progress.
        let sent = if self.http1 { wrote > 0 } else { wrote > read };
        let (wait, limit, moved) = match settings.idle_timeout {
            _ if activity.write_blocked.get() => (Wait::Write, settings.write_timeout, wrote > 0),
            _ if activity.held_up.load(Relaxed) > 0 => {
                (Wait::Write, settings.write_timeout, fed || sent)
            }
            _ if self.in_head => (Wait::Head, settings.header_timeout, false),
            Some(limit) => (Wait::Idle, limit, busy || requested || fed || sent),
            // A stream's task does not say when it is held up, so the looks go on.
            None if busy => (Wait::Idle, settings.write_timeout, true),
            None => (Wait::Nothing, Duration::MAX, false),
        };
        if moved {
            deadline.note_progress();
        }
        let expired =
            deadline.watch(activity.socket.get(), wait, limit, cx.waker()) == Look::Expired;
        if !expired && activity.door.stage() != Stage::Cut {
            return Ok(());
        }
        if busy || wait == Wait::Write {
            // A reset, so that the client cannot take what it got for the whole.
            let _ = activity.socket.get().set_linger(Some(Duration::ZERO));
        }
        Err(Cut)
    }

    /// An upgraded connection keeps its place among the server's until the application drops it.
    pub(super) fn poll_upgraded(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cut>> {
        if self.activity.released.get() {
            return Poll::Ready(Ok(()));
        }
        let Self { activity, deadline, .. } = self;
        let (read, wrote) = (activity.read.take(), activity.wrote.take());
        if wrote > 0 || read > 0 && !activity.write_blocked.get() {
            deadline.note_progress();
        }
        let limit = activity.door.settings.upgraded_idle_timeout;
        let (wait, limit) =
            limit.map_or((Wait::Nothing, Duration::MAX), |limit| (Wait::Idle, limit));
        let expired =
            deadline.watch(activity.socket.get(), wait, limit, cx.waker()) == Look::Expired;
        if expired || activity.door.stage() == Stage::Cut {
            Poll::Ready(Err(Cut))
        } else {
            Poll::Pending
        }
    }

    /// Closing a socket with unread input resets it, which can destroy a response in flight. So input
    /// is dropped until the client ends it, or has taken everything and fallen quiet.
    pub(super) fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut dropped = [0; 4096];
        while let Poll::Ready(read) = socket::poll_read(&self.activity.socket, cx, &mut dropped) {
            if !matches!(read, Ok(1..)) {
                return Poll::Ready(());
            }
            self.deadline.note_progress();
        }
        match self.deadline.watch(
            self.activity.socket.get(),
            Wait::Close,
            CLOSE_TIMEOUT,
            cx.waker(),
        ) {
            Look::Quiet if self.deadline.is_delivered() => Poll::Ready(()),
            Look::Expired => Poll::Ready(()),
            _ if self.activity.door.stage() == Stage::Cut => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

/// A handler that is stuck, or an upgraded connection's owner, may still hold the socket open.
impl Drop for Watch {
    fn drop(&mut self) {
        if Arc::strong_count(&self.activity) > 1 {
            let _ = self.activity.socket.get().shutdown(Shutdown::Both);
        }
    }
}
