//! Keeps each phase of a connection within its timeout, and tells the client of the close in each layer
//! that has a way to.

mod phase;

use std::future::poll_fn;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use self::phase::{Http1, Http2, Phase, Requests, Tunnels};
use super::activity::Activity;
use super::peer::Peer;
use crate::accept::Stage;
use crate::runtime::{Hangup, budget};
use crate::socket;
use crate::socket::buffer::ReadBuffer;
use crate::socket::deadline::{Check, Deadline, Wait};
use crate::socket::linger::Linger;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a client which has run out of time gets to take the news.
const LONGEST_FAREWELL: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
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
    /// `None` on a plain connection, and once `close_notify` has been sent or must not be.
    #[cfg(feature = "tls")]
    pub(super) tls: Option<super::secured::Kept>,
    /// Through which the application may change the idle timeout.
    pub(super) peer: Option<Peer>,
    /// As of the last check.
    phase: Phase,
    client: Client,
    told_of_shutdown: bool,
}

/// The HTTP that a client speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Http1,
    Http2,
}

/// Whether an HTTP/1 client is still there, while its request is in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    Present,
    /// It has stopped sending, which may mean that it has gone.
    HungUp,
    /// And nothing has moved for the idle timeout since.
    Doubted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// hyper or the application is done with the connection.
    Finished,
    /// The client has sent no request in time.
    Expired,
    /// The connection must be dropped at once.
    Cut,
}

impl Supervisor {
    pub(super) fn new(activity: Arc<Activity>) -> Self {
        Self {
            activity,
            deadline: Deadline::default(),
            linger: Linger::default(),
            #[cfg(feature = "tls")]
            tls: None,
            peer: None,
            phase: Phase::Opening,
            client: Client::Present,
            told_of_shutdown: false,
        }
    }

    /// Ends the opening. Its header timeout runs on until the first request.
    pub(super) fn begin(&mut self, version: Version) {
        self.phase = match version {
            Version::Http1 => Phase::Http1(Http1::Head),
            Version::Http2 => Phase::Http2(Http2::Preface),
        };
    }

    /// Call once hyper has gone. A wait of the same kind would otherwise go on, under the old limit.
    pub(super) fn reset_deadline(&mut self) {
        self.deadline = Deadline::default();
    }

    /// Runs a step that comes before hyper, such as the handshake. `None` at the header timeout, or at
    /// shutdown.
    pub(super) async fn within_limits<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        let mut step = pin!(step);
        poll_fn(|cx| match step.as_mut().poll(cx) {
            Poll::Pending if self.must_wind_down() || self.check(cx).is_err() => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    }

    #[inline]
    pub(super) fn poll_serve(
        &mut self,
        cx: &mut Context<'_>,
        mut protocol: Pin<&mut dyn Protocol>,
    ) -> Poll<End> {
        loop {
            // An error is a client's mistake, which hyper has answered, its departure, or a response
            // that failed. In HTTP/1 `close_notify` could make that one look complete.
            if let Poll::Ready(_served) = protocol.as_mut().poll(cx) {
                #[cfg(feature = "tls")]
                if _served.is_err() && !self.phase.is_http2() {
                    self.tls = None;
                }
                self.phase = Phase::Released;
                return Poll::Ready(End::Finished);
            }
            match self.check(cx) {
                Ok(()) if self.must_wind_down() => {}
                Ok(()) => return Poll::Pending,
                Err(end) => {
                    let Some(dismissed) = self.phase.dismissed() else { return Poll::Ready(end) };
                    self.phase = dismissed;
                    self.deadline.reset();
                }
            }
            protocol.as_mut().wind_down();
        }
    }

    /// True once, when hyper should be told of a shutdown. HTTP/2 needs no grace period: its GOAWAY
    /// tells the client which requests were taken.
    #[inline]
    fn must_wind_down(&mut self) -> bool {
        if self.told_of_shutdown || self.activity.server.stage() == Stage::Serving {
            return false;
        }
        self.told_of_shutdown = self.phase.is_http2() || !self.activity.server.is_lenient();
        self.told_of_shutdown
    }

    /// Works out what the connection is waiting for, and applies that wait's timeout.
    #[inline]
    fn check(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        let (wait, limit, moved) = self.observe(cx);
        let Self { activity, deadline, .. } = self;
        if moved {
            deadline.note_progress();
        }
        let mut expired =
            deadline.check(activity.socket.get(), wait, limit, cx.waker()) == Check::Expired;
        let in_flight = self.phase == Phase::Http1(Http1::InFlight);
        if expired && wait == Wait::Idle && in_flight && activity.unanswered.get() {
            // Until the response begins, there is a way to ask whether the client has gone.
            self.client = Client::Doubted;
            expired = false;
            deadline.reset();
        }
        let asks =
            activity.queued.get() || self.client == Client::Doubted && activity.unanswered.get();
        let is_cut = asks && activity.has_left(cx) || activity.server.stage() == Stage::Cut;
        if !expired && !is_cut {
            return Ok(());
        }
        if wait == Wait::Write {
            self.phase = Phase::Stuck;
        }
        Err(if is_cut || self.phase.must_reset() { End::Cut } else { End::Expired })
    }

    /// Brings the phase up to date. Gives the present wait, its limit, and whether there has been
    /// progress since the last call.
    #[inline]
    fn observe(&mut self, cx: &mut Context<'_>) -> (Wait, Duration, bool) {
        let idle_timeout = self.idle_timeout(self.activity.server.settings.idle_timeout);
        let Self { activity, deadline, .. } = self;
        let settings = &activity.server.settings;
        let (read, wrote) = (activity.read.take(), activity.wrote.take());
        let begun = activity.requested.take();
        let in_flight = activity.in_flight.load(Relaxed) > 0;
        let new_input = read > 0 && activity.read_last.get();
        self.phase = self.phase.after(Requests { in_flight, begun, new_input });
        // A head is complete, so the next one must get a timeout of its own.
        if begun && deadline.is_in(Wait::Head) {
            deadline.reset();
        }

        if activity.write_blocked.get() {
            return (Wait::Write, settings.write_timeout, wrote > 0);
        }
        if self.phase.awaits_head() {
            return (Wait::Head, settings.header_timeout, false);
        }
        if self.phase.is_http2() {
            // Answering pings is not progress. An answer is as long as its ping, so only a difference
            // counts; and input counts only where it may be a tunnel's.
            let carried = wrote > read || read > wrote && activity.tunnelled.get();
            return idle(self.http2_idle_timeout(idle_timeout), in_flight || begun || carried);
        }
        if in_flight && idle_timeout.is_some() && !deadline.is_waiting(Wait::Idle) {
            // hyper does not read while it responds, so it would never see a quiet stream's client go.
            if self.client == Client::Present && activity.socket.watch_hangup(cx) != Hangup::None {
                self.client = Client::HungUp;
            }
        }
        let active = in_flight && (self.client == Client::Present || read > 0);
        idle(idle_timeout, begun || wrote > 0 || active)
    }

    /// The connection's own idle timeout, or else `servers`. A change starts the time afresh.
    #[inline]
    fn idle_timeout(&mut self, servers: Option<Duration>) -> Option<Duration> {
        let Some(peer) = &self.peer else { return servers };
        if peer.take_change() && self.deadline.is_in(Wait::Idle) {
            self.deadline.reset();
        }
        peer.idle_timeout(servers)
    }

    /// The idle timeout in HTTP/2. It starts afresh when the first tunnel opens or the last one closes.
    fn http2_idle_timeout(&mut self, usual: Option<Duration>) -> Option<Duration> {
        let any_open = self.activity.tunnels.load(Relaxed) > 0;
        let now = if any_open { Tunnels::Open } else { Tunnels::None };
        if let Phase::Http2(Http2::Open(tunnels) | Http2::Dismissed(tunnels)) = &mut self.phase
            && *tunnels != now
        {
            *tunnels = now;
            self.deadline.reset();
        }
        match self.phase {
            Phase::Http2(Http2::Dismissed(_)) => Some(self.farewell()),
            Phase::Http2(Http2::Open(Tunnels::Open)) => {
                self.idle_timeout(self.activity.server.settings.upgraded_idle_timeout)
            }
            _ => usual,
        }
    }

    /// How long a client that has run out of time gets to answer a GOAWAY, and to take the close.
    fn farewell(&self) -> Duration {
        let settings = &self.activity.server.settings;
        let shortest = settings.header_timeout.min(settings.idle_timeout.unwrap_or(Duration::MAX));
        LONGEST_FAREWELL.min(shortest / 4)
    }

    /// Waits until the application drops an upgraded connection, which counts as open until then.
    pub(super) fn poll_upgraded(&mut self, cx: &mut Context<'_>) -> Poll<End> {
        if self.activity.released.get() {
            return Poll::Ready(End::Finished);
        }
        let limit = self.idle_timeout(self.activity.server.settings.upgraded_idle_timeout);
        let Self { activity, deadline, .. } = self;
        let (read, wrote) = (activity.read.take(), activity.wrote.take());
        let moved = wrote > 0 || read > 0 && !activity.write_blocked.get();
        let (wait, limit, moved) = idle(limit, moved);
        if moved {
            deadline.note_progress();
        }
        let expired =
            deadline.check(activity.socket.get(), wait, limit, cx.waker()) == Check::Expired;
        // It cannot linger: the application may be waiting on the socket, which has room for one waiter.
        if expired || activity.server.stage() == Stage::Cut {
            Poll::Ready(End::Cut)
        } else {
            Poll::Pending
        }
    }

    /// Ends the output, and is ready when the socket can be closed without destroying any of it.
    pub(super) fn poll_close(&mut self, cx: &mut Context<'_>, end: End) -> Poll<()> {
        let was_in_head = self.phase == Phase::Http1(Http1::Head);
        self.phase = Phase::Closing;
        // A client that has sent nothing might take a 408 for the answer to a request that crosses it.
        if was_in_head && end == End::Expired && self.activity.spoke.get() {
            self.send_last(cx, REQUEST_TIMEOUT);
        }
        let timeout = if end == End::Expired { self.farewell() } else { CLOSE_TIMEOUT };
        let notified = self.poll_notify(cx).is_ready();
        let Self { activity, deadline, linger, .. } = self;
        let done = if notified {
            let buffer = &mut ReadBuffer::take(DISCARD_SIZE)[..DISCARD_SIZE];
            let read = |cx: &mut Context<'_>| socket::poll_read(&activity.socket, cx, buffer);
            let is_serving = activity.server.stage() == Stage::Serving;
            linger.expect_input(activity.body_unread.get() && end == End::Finished && is_serving);
            linger.poll(cx, &activity.socket, deadline, timeout, read).is_ready()
        } else {
            deadline.check(activity.socket.get(), Wait::Close, timeout, cx.waker())
                == Check::Expired
        };
        if done || activity.server.stage() == Stage::Cut { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Sends a few bytes after hyper has gone, if there is room for them.
    fn send_last(&self, _cx: &mut Context<'_>, bytes: &[u8]) {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let _ = tls.with(|stream| futures_io::AsyncWrite::poll_write(stream, _cx, bytes));
            return;
        }
        let sent = socket::send(self.activity.socket.get(), bytes);
        self.activity.server.count_sent(sent.unwrap_or(0));
    }

    /// Sends what TLS still holds, and its `close_notify`.
    fn poll_notify(&mut self, _cx: &mut Context<'_>) -> Poll<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let closed = tls.with(|stream| futures_io::AsyncWrite::poll_close(stream, _cx));
            drop(std::task::ready!(closed));
            self.tls = None;
        }
        Poll::Ready(())
    }
}

#[inline]
fn idle(limit: Option<Duration>, moved: bool) -> (Wait, Duration, bool) {
    limit.map_or((Wait::Nothing, Duration::MAX, false), |limit| (Wait::Idle, limit, moved))
}

/// A handler that is stuck, or an upgraded connection's owner, may still hold the socket open.
impl Drop for Supervisor {
    fn drop(&mut self) {
        if self.phase.must_reset() {
            // Reset, so that the client cannot mistake a truncated response for a complete one.
            let _ = self.activity.socket.get().set_linger(Some(Duration::ZERO));
        } else if !self.activity.write_blocked.get() {
            let _ = budget::apart(|| self.poll_notify(&mut Context::from_waker(Waker::noop())));
        }
        #[cfg(feature = "tls")]
        drop(self.tls.take());
        if Arc::strong_count(&self.activity) > 1 {
            let _ = self.activity.socket.get().shutdown(Shutdown::Both);
        }
    }
}
