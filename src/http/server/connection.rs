//! A connection's life: the handshake, hyper under a watch, perhaps an upgrade, and the close.

use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response};
use rustix::net::RecvFlags;
use socket2::Socket;
use tower_service::Service;

use super::exchange::{Adapter, Streams};
use super::transport::{Activity, Transport};
use super::{Peer, Settings};
use crate::http::rt::{Io, Timer};
use crate::http::{Body, BoxError};
use crate::net::acceptor::{Permit, Stage};
use crate::net::deadline::{Deadline, Look, Wait};
use crate::net::socket;
use crate::runtime::{Direction, Source};
use crate::time::{Sleep, sleep};

/// At shutdown, an idle HTTP/1 connection gets this long for a request that is already on its way.
const LAST_CALL: Duration = Duration::from_millis(100);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_HEAD: usize = 64 * 1024;
const MOST_STREAMS: u32 = 200;

/// hyper's side of a connection.
trait Protocol: Future<Output = hyper::Result<()>> + Send {
    fn wind_down(self: Pin<&mut Self>);
}

pin_project_lite::pin_project! {
    /// hyper's connection types have no trait in common.
    struct Hyper<C> {
        #[pin]
        connection: C,
        wind_down: fn(Pin<&mut C>),
    }
}

struct Watch {
    activity: Arc<Activity>,
    deadline: Deadline,
    http1: bool,
    /// There has been no request yet, or in HTTP/1 bytes have come that have not yet made one.
    in_head: bool,
    /// Set at shutdown, and polled until the protocol has been told.
    last_call: Option<Box<Sleep>>,
    told: bool,
}

/// The connection is to be dropped with no further word.
struct Cut;

pub(super) fn serve<S, B>(
    socket: Socket,
    permit: Permit<Settings>,
    service: S,
    streams: Streams,
) -> io::Result<impl Future<Output = ()> + Send>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    if streams.peer.is_some() {
        socket.set_tcp_nodelay(true)?;
    }
    let activity = Activity::new(Source::new(socket, &streams.runtime)?, Arc::clone(&permit));
    let (deadline, last_call) = Default::default();
    let watch = Watch { activity, deadline, http1: true, in_head: true, last_call, told: false };
    Ok(async move {
        // In this order, the socket closes before the connection is counted out.
        let (_permit, mut watch) = (permit, watch);
        // Each stage is boxed, so that an upgraded connection keeps room for none of them.
        let Some(mut protocol) = Box::pin(watch.open(service, streams)).await else { return };
        let served = poll_fn(|cx| watch.poll_serve(cx, protocol.as_mut())).await;
        drop(protocol);
        // The wait that follows has a limit of its own.
        watch.deadline = Deadline::default();
        if served.is_ok() && poll_fn(|cx| watch.poll_upgraded(cx)).await.is_ok() {
            let _ = socket::shut_write(watch.activity.socket.get());
            poll_fn(|cx| watch.poll_linger(cx)).await;
        }
    })
}

impl Watch {
    async fn open<S, B>(&mut self, service: S, streams: Streams) -> Option<Pin<Box<dyn Protocol>>>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let activity = self.activity.clone();
        let owner = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let transport = Transport { activity: activity.clone(), owner };
        let peer = Peer {
            addr: streams.peer,
            #[cfg(feature = "tls")]
            tls: None,
        };
        #[cfg(feature = "tls")]
        if let Some(tls) = &activity.door.settings.tls {
            let stream = self.within_limits(tls.accept(transport)).await?;
            let stream = stream.inspect_err(|error| activity.door.refuse(error)).ok()?;
            let info = stream.info();
            self.http1 = info.alpn_protocol() != Some(b"h2");
            let peer = Peer { tls: Some(Arc::new(info)), ..peer };
            return Some(self.protocol(
                stream,
                Adapter { service, peer, activity: activity.clone() },
                streams,
            ));
        }
        self.http1 =
            !self.within_limits(activity.socket.call(Direction::Read, begins_http2)).await?.ok()?;
        Some(self.protocol(transport, Adapter { service, peer, activity }, streams))
    }

    fn protocol<S, B>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        adapter: Adapter<S>,
        streams: Streams,
    ) -> Pin<Box<dyn Protocol>>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        if self.http1 {
            let mut options = http1::Builder::new();
            // The watch keeps the time, with no timer operation for each request.
            options.header_read_timeout(None).max_header_size(LONGEST_HEAD);
            options.half_close(self.activity.door.settings.half_close);
            let connection = options.serve_connection(Io::new(stream), adapter).with_upgrades();
            return Box::pin(Hyper { connection, wind_down: |it| it.graceful_shutdown() });
        }
        let mut options = http2::Builder::new(streams);
        options.timer(Timer::new()).max_concurrent_streams(MOST_STREAMS);
        options.max_header_list_size(LONGEST_HEAD as u32);
        let connection = options.serve_connection(Io::new(stream), adapter);
        Box::pin(Hyper { connection, wind_down: |it| it.graceful_shutdown() })
    }

    /// For what comes before the protocol. `None` if its time runs out.
    async fn within_limits<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        let mut step = pin!(step);
        poll_fn(|cx| match step.as_mut().poll(cx) {
            Poll::Pending if self.must_wind_down(cx) || self.look(cx).is_err() => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    }

    #[inline]
    fn poll_serve(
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
    fn poll_upgraded(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cut>> {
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
    fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<()> {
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

/// HTTP/2 without TLS opens with the method `PRI`, which HTTP/1 reserves for that.
fn begins_http2(socket: &Socket) -> io::Result<bool> {
    let mut first = [0; 3];
    match socket::recv(socket, &mut first, RecvFlags::PEEK)? {
        len @ 1..3 if b"PRI".starts_with(&first[..len]) => Err(io::ErrorKind::WouldBlock.into()),
        _ => Ok(&first == b"PRI"),
    }
}

impl<C: Future> Future for Hyper<C> {
    type Output = C::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<C::Output> {
        self.project().connection.poll(cx)
    }
}

impl<C: Future<Output = hyper::Result<()>> + Send> Protocol for Hyper<C> {
    fn wind_down(self: Pin<&mut Self>) {
        let this = self.project();
        (this.wind_down)(this.connection);
    }
}
