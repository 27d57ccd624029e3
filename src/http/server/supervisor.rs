//! Keeps each phase of a connection within its timeout, and ends it at shutdown.

use std::future::poll_fn;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use super::activity::Activity;
use crate::accept::Stage;
use crate::socket;
use crate::socket::buffer::ReadBuffer;
use crate::socket::deadline::{Check, Deadline, Wait};
use crate::socket::linger::Linger;
use crate::time::{Sleep, sleep};

/// At shutdown, an idle HTTP/1 connection gets this long for a request that is already on its way.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(100);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The most input that one read discards while the connection closes.
const DISCARD_SIZE: usize = 4096;

/// hyper's side of a connection.
pub(super) trait Protocol: Future<Output = hyper::Result<()>> + Send {
    fn wind_down(self: Pin<&mut Self>);
}

pub(super) struct Supervisor {
    pub(super) activity: Arc<Activity>,
    deadline: Deadline,
    linger: Linger,
    pub(super) http1: bool,
    /// There has been no request yet, or in HTTP/1 bytes have come that have not yet made one.
    in_head: bool,
    /// Times [`SHUTDOWN_GRACE`].
    grace: Option<Box<Sleep>>,
    /// hyper has been told of the shutdown.
    winding_down: bool,
    /// A request was in flight at the last check, and hyper has not finished since.
    busy: bool,
}

/// The connection must be dropped at once, with nothing more sent.
pub(super) struct Cut;

impl Supervisor {
    pub(super) fn new(activity: Arc<Activity>) -> Self {
        let (deadline, linger, grace) = Default::default();
        Self {
            activity,
            deadline,
            linger,
            http1: true,
            in_head: true,
            grace,
            winding_down: false,
            busy: false,
        }
    }

    /// Call between phases. A wait of the same kind would otherwise go on, under the old limit.
    pub(super) fn reset_deadline(&mut self) {
        self.deadline = Deadline::default();
    }

    /// Runs a step that comes before hyper, such as the handshake. `None` at the header timeout, or at
    /// shutdown.
    pub(super) async fn within_limits<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        let mut step = pin!(step);
        poll_fn(|cx| match step.as_mut().poll(cx) {
            Poll::Pending if self.must_wind_down(cx) || self.check(cx).is_err() => {
                Poll::Ready(None)
            }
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
                self.busy = false;
                return Poll::Ready(Ok(()));
            }
            self.check(cx)?;
            if !self.must_wind_down(cx) {
                return Poll::Pending;
            }
            protocol.as_mut().wind_down();
        }
    }

    /// True once, when hyper should be told of a shutdown. HTTP/2 needs no grace period: its GOAWAY
    /// tells the client which requests were taken.
    #[inline]
    fn must_wind_down(&mut self, cx: &mut Context<'_>) -> bool {
        if self.winding_down || self.activity.server.stage() == Stage::Serving {
            return false;
        }
        let grace = self.grace.get_or_insert_with(|| Box::new(sleep(SHUTDOWN_GRACE)));
        self.winding_down = !self.http1 || Pin::new(grace).poll(cx).is_ready();
        self.winding_down
    }

    /// Works out what the connection is waiting for, and applies that wait's timeout.
    #[inline]
    fn check(&mut self, cx: &mut Context<'_>) -> Result<(), Cut> {
        let Self { activity, deadline, .. } = self;
        let (settings, requested) = (&activity.server.settings, activity.requested.take());
        let busy = activity.in_flight.load(Relaxed) > 0;
        self.busy = busy;
        // A head is complete, so the next one must get a timeout of its own.
        if requested && deadline.is_in(Wait::Head) {
            deadline.reset();
        }
        let (read, wrote, body_polled) =
            (activity.read.take(), activity.wrote.take(), activity.body_polled.take());
        self.in_head =
            !busy && !requested && (self.in_head || self.http1 && read > 0 && wrote == 0);
        // Answering HTTP/2 pings is not progress. An answer is no longer than its ping, so only writing
        // more than was read counts.
        let sent = if self.http1 { wrote > 0 } else { wrote > read };
        let (wait, limit, moved) = match settings.idle_timeout {
            _ if activity.write_blocked.get() => (Wait::Write, settings.write_timeout, wrote > 0),
            _ if activity.flow_blocked.load(Relaxed) > 0 => {
                (Wait::Write, settings.write_timeout, body_polled || sent)
            }
            _ if self.in_head => (Wait::Head, settings.header_timeout, false),
            Some(limit) => (Wait::Idle, limit, busy || requested || body_polled || sent),
            // Nothing wakes this task when a stream starts to wait for flow control, so keep checking.
            None if busy => (Wait::Idle, settings.write_timeout, true),
            None => (Wait::Nothing, Duration::MAX, false),
        };
        if moved {
            deadline.note_progress();
        }
        let expired =
            deadline.check(activity.socket.get(), wait, limit, cx.waker()) == Check::Expired;
        let abandoned = activity.queued.get() && activity.has_left(cx);
        if !expired && !abandoned && activity.server.stage() != Stage::Cut {
            return Ok(());
        }
        self.busy |= wait == Wait::Write;
        Err(Cut)
    }

    /// Waits until the application drops an upgraded connection, which counts as open until then.
    pub(super) fn poll_upgraded(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cut>> {
        if self.activity.released.get() {
            return Poll::Ready(Ok(()));
        }
        let Self { activity, deadline, .. } = self;
        let (read, wrote) = (activity.read.take(), activity.wrote.take());
        if wrote > 0 || read > 0 && !activity.write_blocked.get() {
            deadline.note_progress();
        }
        let limit = activity.server.settings.upgraded_idle_timeout;
        let (wait, limit) =
            limit.map_or((Wait::Nothing, Duration::MAX), |limit| (Wait::Idle, limit));
        let expired =
            deadline.check(activity.socket.get(), wait, limit, cx.waker()) == Check::Expired;
        if expired || activity.server.stage() == Stage::Cut {
            Poll::Ready(Err(Cut))
        } else {
            Poll::Pending
        }
    }

    /// Ends the output, and is ready when the socket can be closed without destroying a response.
    pub(super) fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { activity, deadline, linger, .. } = self;
        let buffer = &mut ReadBuffer::take(DISCARD_SIZE)[..DISCARD_SIZE];
        let read = |cx: &mut Context<'_>| socket::poll_read(&activity.socket, cx, buffer);
        let done = linger.poll(cx, &activity.socket, deadline, CLOSE_TIMEOUT, read).is_ready();
        if done || activity.server.stage() == Stage::Cut { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// A handler that is stuck, or an upgraded connection's owner, may still hold the socket open.
impl Drop for Supervisor {
    fn drop(&mut self) {
        if self.busy {
            // Reset, so that the client cannot mistake a truncated response for a complete one.
            let _ = self.activity.socket.get().set_linger(Some(Duration::ZERO));
        }
        if Arc::strong_count(&self.activity) > 1 {
            let _ = self.activity.socket.get().shutdown(Shutdown::Both);
        }
    }
}
