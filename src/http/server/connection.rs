//! A connection's life: the handshake, hyper under a watch, perhaps an upgrade, and the close.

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

use super::exchange::{Adapter, Streams};
use super::transport::{Activity, Transport};
use super::watch::{Protocol, Watch};
use super::{Peer, Settings};
use crate::http::rt::{Io, Timer};
use crate::http::{Body, BoxError};
use crate::net::door::Permit;
use crate::net::socket;
use crate::runtime::Direction;

const LONGEST_HEAD: usize = 64 * 1024;
const MOST_STREAMS: u32 = 200;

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
    /// hyper's connection types have no trait in common.
    struct Hyper<C> {
        #[pin]
        connection: C,
        wind_down: fn(Pin<&mut C>),
    }
}

pub(super) fn serve<S: App>(
    socket: Socket,
    permit: Permit<Settings>,
    service: S,
    streams: Streams,
) -> io::Result<impl Future<Output = ()> + Send> {
    if streams.peer.is_some() {
        socket.set_tcp_nodelay(true)?;
    }
    let activity = Activity::new(
        socket::register(socket, streams.peer, &streams.runtime)?,
        Arc::clone(&permit),
    );
    let watch = Watch::new(activity);
    Ok(async move {
        // In this order, the socket closes before the connection is counted out.
        let (_permit, mut watch) = (permit, watch);
        // Each stage is boxed, so that an upgraded connection keeps room for none of them.
        let Some(mut protocol) = Box::pin(open(&mut watch, service, streams)).await else { return };
        let served = poll_fn(|cx| watch.poll_serve(cx, protocol.as_mut())).await;
        drop(protocol);
        watch.restart();
        if served.is_ok() && poll_fn(|cx| watch.poll_upgraded(cx)).await.is_ok() {
            let _ = socket::shut_write(watch.activity.socket.get());
            poll_fn(|cx| watch.poll_linger(cx)).await;
        }
    })
}

async fn open<S: App>(
    watch: &mut Watch,
    service: S,
    streams: Streams,
) -> Option<Pin<Box<dyn Protocol>>> {
    let activity = watch.activity.clone();
    let owner = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let transport = Transport { activity: activity.clone(), owner };
    let peer = Peer {
        addr: streams.peer,
        #[cfg(feature = "tls")]
        tls: None,
    };
    #[cfg(feature = "tls")]
    if let Some(tls) = &activity.door.settings.tls {
        let stream = watch.within_limits(tls.accept(transport)).await?;
        let stream = stream.inspect_err(|error| activity.door.refuse(error)).ok()?;
        let info = stream.info();
        watch.http1 = info.alpn_protocol() != Some(b"h2");
        let peer = Peer { tls: Some(Arc::new(info)), ..peer };
        return Some(protocol(
            watch,
            stream,
            Adapter { service, peer, activity: activity.clone() },
            streams,
        ));
    }
    watch.http1 =
        !watch.within_limits(activity.socket.call(Direction::Read, begins_http2)).await?.ok()?;
    Some(protocol(watch, transport, Adapter { service, peer, activity }, streams))
}

fn protocol<S: App>(
    watch: &Watch,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    adapter: Adapter<S>,
    streams: Streams,
) -> Pin<Box<dyn Protocol>> {
    if watch.http1 {
        let mut options = http1::Builder::new();
        // The watch keeps the time, with no timer operation for each request.
        options.header_read_timeout(None).max_header_size(LONGEST_HEAD);
        options.half_close(watch.activity.door.settings.half_close);
        let connection = options.serve_connection(Io::new(stream), adapter).with_upgrades();
        return Box::pin(Hyper { connection, wind_down: |it| it.graceful_shutdown() });
    }
    let mut options = http2::Builder::new(streams);
    options.timer(Timer::new()).max_concurrent_streams(MOST_STREAMS);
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
