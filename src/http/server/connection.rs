//! A connection's life: the handshake, hyper under a supervisor, perhaps an upgrade, and the close.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response};
use rustix::net::RecvFlags;
use socket2::Socket;
use tower_service::Service;

use super::activity::{Activity, TrackedSocket};
use super::exchange::{Adapter, StreamExecutor};
use super::peer::{Endpoints, Peer};
use super::routed::Routed;
use super::send_file::FileQueue;
use super::settings::Settings;
use super::streams::{self, Http2};
use super::supervisor::{End, Protocol, Supervisor, Version};
use crate::accept::{Client, Pass, Permit};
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

/// In this order, the socket closes before the pass and the permit are released.
struct Connection {
    supervisor: Supervisor,
    pass: Option<Box<Pass>>,
    _permit: Permit<Settings>,
}

pub(super) fn serve<S: App>(
    client: Client<Settings>,
    service: Routed<S>,
    executor: StreamExecutor,
) -> io::Result<impl Future<Output = ()> + Send> {
    let Client { socket, link, pass, permit, .. } = client;
    let activity =
        Activity::new(socket::register(socket, link, &executor.runtime)?, Arc::clone(&permit));
    let mut connection =
        Connection { supervisor: Supervisor::new(activity), pass, _permit: permit };
    // Boxed, or the task would keep room for them after hyper has taken them.
    let parts = Box::new((service, executor));
    Ok(async move {
        // Borrowed whole, or the block would capture only the fields that it uses.
        let connection = &mut connection;
        let Connection { supervisor, pass, .. } = connection;
        let destination = pass.as_ref().and_then(|pass| pass.destination.as_ref());
        // Each phase is boxed, so that an upgraded connection keeps room for none of them.
        let opening = Box::pin(open(supervisor, destination, parts));
        let Some(mut protocol) = opening.await else { return };
        let mut end = poll_fn(|cx| supervisor.poll_serve(cx, protocol.as_mut())).await;
        drop(protocol);
        supervisor.reset_deadline();
        if end == End::Finished {
            end = poll_fn(|cx| supervisor.poll_upgraded(cx)).await;
        }
        if end != End::Cut {
            poll_fn(|cx| supervisor.poll_close(cx, end)).await;
        }
    })
}

/// Does the TLS handshake, if any, and finds out which HTTP the client speaks.
async fn open<S: App>(
    supervisor: &mut Supervisor,
    destination: Option<&SocketAddr>,
    parts: Box<(Routed<S>, StreamExecutor)>,
) -> Option<Pin<Box<dyn Protocol>>> {
    let activity = supervisor.activity.clone();
    let owner = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let mut socket =
        TrackedSocket { activity: activity.clone(), owner: owner.clone(), files: None };
    let is_wanted = !activity.server.settings.peer_extensions.is_empty();
    let own_addr = || activity.socket.get().local_addr().ok()?.as_socket();
    let endpoints = is_wanted.then(|| Endpoints {
        addr: parts.1.peer,
        local_addr: destination.copied().or_else(own_addr),
        files: None,
        #[cfg(feature = "files")]
        is_own_user: activity.server.settings.for_files.as_ref().is_some_and(|options| {
            let socket = std::os::fd::AsFd::as_fd(activity.socket.get());
            options.asks_for_user && crate::accept::is_own_user(socket)
        }),
        #[cfg(feature = "tls")]
        tls: None,
    });
    #[cfg(feature = "tls")]
    if let Some(tls) = &activity.server.settings.tls {
        let stream = supervisor.within_limits(tls.accept(socket)).await?;
        let stream = stream.inspect_err(|error| activity.server.refuse(error)).ok()?;
        let info = stream.info();
        let version =
            if info.alpn_protocol() == Some(b"h2") { Version::Http2 } else { Version::Http1 };
        let endpoints = endpoints.map(|it| Endpoints { tls: Some(Box::new(info)), ..it });
        let (stream, kept) = super::secured::Lent::new(stream);
        supervisor.tls = Some(kept);
        let (service, executor) = *parts;
        return Some(protocol(supervisor, version, stream, service, endpoints, executor, owner));
    }
    let first_bytes = activity.socket.call(Direction::Read, peek_version);
    let version = supervisor.within_limits(first_bytes).await?.ok()?;
    let (service, executor) = *parts;
    activity.spoke.set(true);
    if activity.server.settings.for_files.is_some() && version == Version::Http1 {
        socket.files = Some(FileQueue::default());
    }
    let endpoints = endpoints.map(|it| Endpoints { files: socket.files.clone(), ..it });
    Some(protocol(supervisor, version, socket, service, endpoints, executor, owner))
}

fn protocol<S: App>(
    supervisor: &mut Supervisor,
    version: Version,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: Routed<S>,
    endpoints: Option<Endpoints>,
    executor: StreamExecutor,
    owner: Waker,
) -> Pin<Box<dyn Protocol>> {
    supervisor.begin(version);
    supervisor.peer = endpoints.map(|endpoints| Peer::new(endpoints, owner.clone()));
    let (peer, activity) = (supervisor.peer.clone(), supervisor.activity.clone());
    let adapter = Adapter { service, peer, activity };
    if version == Version::Http1 {
        let mut options = http1::Builder::new();
        // The supervisor enforces this timeout, with no timer operation for each request.
        options.header_read_timeout(None).max_header_size(LONGEST_HEAD);
        // A file's stand-in must reach the socket as it is, and not as a copy.
        options.writev(true);
        options.half_close(supervisor.activity.server.settings.half_close);
        let connection = options.serve_connection(Io::new(stream), adapter).with_upgrades();
        return Box::pin(Hyper { connection, wind_down: |it| it.graceful_shutdown() });
    }
    let executor = streams::Executor::new(executor, supervisor.activity.clone(), owner);
    let mut options = http2::Builder::new(executor);
    options.timer(Timer::new()).max_concurrent_streams(MOST_STREAMS);
    // Room for every stream, or the unread uploads of a dead route would hold up all the others.
    options.initial_connection_window_size(MOST_STREAMS * STREAM_WINDOW);
    options.initial_stream_window_size(STREAM_WINDOW);
    options.max_header_list_size(LONGEST_HEAD as u32);
    let connection = options.serve_connection(Io::new(stream), Http2(adapter));
    Box::pin(Hyper { connection, wind_down: |it| it.graceful_shutdown() })
}

/// HTTP/2 without TLS opens with the method `PRI`, which HTTP/1 reserves for that.
fn peek_version(socket: &Socket) -> io::Result<Version> {
    let mut first = [0; 3];
    match socket::recv(socket, &mut first, RecvFlags::PEEK)? {
        len @ 1..3 if b"PRI".starts_with(&first[..len]) => Err(io::ErrorKind::WouldBlock.into()),
        _ if &first == b"PRI" => Ok(Version::Http2),
        _ => Ok(Version::Http1),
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
