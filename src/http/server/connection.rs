//! A connection's life: the handshake, hyper under a supervisor, perhaps an upgrade, and the close.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response};
use rustix::net::RecvFlags;
use socket2::Socket;
use tower_service::Service;

use super::activity::{Activity, TrackedSocket};
use super::exchange::{Adapter, StreamExecutor};
use super::route::Routed;
use super::settings::{Peer, Settings};
use super::supervisor::{Protocol, Supervisor};
use crate::accept::Client;
use crate::http::rt::{Io, Timer};
use crate::http::{Body, BoxError};
use crate::runtime::Direction;
use crate::socket;

const LONGEST_HEAD: usize = 64 * 1024;
const MOST_STREAMS: u32 = 200;
/// The bytes of a request's body that may arrive ahead of its handler's reading.
const STREAM_WINDOW: u32 = 256 * 1024;

/// What [`serve`](super::serve) asks of a service, under one name.
pub(super) trait App:
    Service<
        Request<Body>,
        Response = Response<<Self as App>::Body>,
        Error: Into<BoxError>,
        Future: Send,
    > + Clone
    + Send
    + 'static
{
    type Body: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> App for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

pin_project_lite::pin_project! {
    /// One of hyper's connections with its `graceful_shutdown`, for which they have no common trait.
    struct Hyper<C> {
        #[pin]
        connection: C,
        wind_down: fn(Pin<&mut C>),
    }
}

pub(super) fn serve<S: App>(
    client: Client<Settings>,
    service: Routed<S>,
    executor: StreamExecutor,
) -> io::Result<impl Future<Output = ()> + Send> {
    let Client { socket, link, pass, permit, .. } = client;
    let activity =
        Activity::new(socket::register(socket, link, &executor.runtime)?, Arc::clone(&permit));
    let supervisor = Supervisor::new(activity);
    Ok(async move {
        // In this order, the socket closes before the pass and the permit are released.
        let (_permit, _pass, mut supervisor) = (permit, pass, supervisor);
        // Each phase is boxed, so that an upgraded connection keeps room for none of them.
        let Some(mut protocol) = Box::pin(open(&mut supervisor, service, executor)).await else {
            return;
        };
        let served = poll_fn(|cx| supervisor.poll_serve(cx, protocol.as_mut())).await;
        drop(protocol);
        supervisor.reset_deadline();
        if served.is_ok() && poll_fn(|cx| supervisor.poll_upgraded(cx)).await.is_ok() {
            poll_fn(|cx| supervisor.poll_linger(cx)).await;
        }
    })
}

/// Does the TLS handshake, if any, and finds out which HTTP the client speaks.
async fn open<S: App>(
    supervisor: &mut Supervisor,
    service: Routed<S>,
    executor: StreamExecutor,
) -> Option<Pin<Box<dyn Protocol>>> {
    let activity = supervisor.activity.clone();
    let owner = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let socket = TrackedSocket { activity: activity.clone(), owner };
    let peer = Peer {
        addr: executor.peer,
        #[cfg(feature = "tls")]
        tls: None,
    };
    #[cfg(feature = "tls")]
    if let Some(tls) = &activity.server.settings.tls {
        let stream = supervisor.within_limits(tls.accept(socket)).await?;
        let stream = stream.inspect_err(|error| activity.server.refuse(error)).ok()?;
        let info = stream.info();
        supervisor.http1 = info.alpn_protocol() != Some(b"h2");
        let peer = Peer { tls: Some(Arc::new(info)), ..peer };
        return Some(protocol(
            supervisor,
            stream,
            Adapter { service, peer, activity: activity.clone() },
            executor,
        ));
    }
    supervisor.http1 = !supervisor
        .within_limits(activity.socket.call(Direction::Read, begins_http2))
        .await?
        .ok()?;
    Some(protocol(supervisor, socket, Adapter { service, peer, activity }, executor))
}

fn protocol<S: App>(
    supervisor: &Supervisor,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    adapter: Adapter<S>,
    executor: StreamExecutor,
) -> Pin<Box<dyn Protocol>> {
    if supervisor.http1 {
        let mut options = http1::Builder::new();
        // The supervisor enforces this timeout, with no timer operation for each request.
        options.header_read_timeout(None).max_header_size(LONGEST_HEAD);
        options.half_close(supervisor.activity.server.settings.half_close);
        let connection = options.serve_connection(Io::new(stream), adapter).with_upgrades();
        return Box::pin(Hyper { connection, wind_down: |it| it.graceful_shutdown() });
    }
    let mut options = http2::Builder::new(executor);
    options.timer(Timer::new()).max_concurrent_streams(MOST_STREAMS);
    // Room for every stream, or the unread uploads of a dead route would hold up all the others.
    options.initial_connection_window_size(MOST_STREAMS * STREAM_WINDOW);
    options.initial_stream_window_size(STREAM_WINDOW);
    options.max_header_list_size(LONGEST_HEAD as u32);
    let connection = options.serve_connection(Io::new(stream), adapter);
    Box::pin(Hyper { connection, wind_down: |it| it.graceful_shutdown() })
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
