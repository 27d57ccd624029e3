//! One request's way from hyper to the service and back.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use hyper::body::{Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Request, Response, StatusCode, Version};
use tower_service::Service;

use super::Peer;
use super::transport::Activity;
use crate::http::Body;
use crate::net::acceptor::Stage;
use crate::runtime::{Handle, Site};

/// A tower service as hyper wants it.
pub(super) struct Adapter<S> {
    pub(super) service: S,
    pub(super) peer: Peer,
    pub(super) activity: Arc<Activity>,
}

/// Spawns HTTP/2's streams as their server's own, so that reports and habits know whose they are.
#[derive(Clone)]
pub(super) struct Streams {
    pub(super) runtime: Handle,
    pub(super) site: Arc<Site>,
    pub(super) peer: Option<SocketAddr>,
}

/// Counts as a request under way for as long as it lives.
struct UnderWay {
    activity: Arc<Activity>,
    held_up: bool,
}

pin_project_lite::pin_project! {
    /// The service is called at the first poll, which in HTTP/2 is in the stream's own task. So a
    /// handler that blocks holds up no other stream.
    pub(super) struct Exchange<S: Service<Request<Body>>> {
        start: Option<(S, Request<Body>)>,
        #[pin]
        response: Option<S::Future>,
        under_way: Option<UnderWay>,
        http1: bool,
    }
}

pin_project_lite::pin_project! {
    pub(super) struct Outgoing<B> {
        #[pin]
        body: B,
        under_way: UnderWay,
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        self.runtime.spawn_connection(&self.site, self.peer, stream);
    }
}

impl<S, B> hyper::service::Service<Request<Incoming>> for Adapter<S>
where
    S: Service<Request<Body>, Response = Response<B>> + Clone,
{
    type Response = Response<Outgoing<B>>;
    type Error = S::Error;
    type Future = Exchange<S>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Exchange<S> {
        let (activity, settings) = (self.activity.clone(), &self.activity.door.settings);
        activity.requested.set(true);
        activity.under_way.fetch_add(1, Relaxed);
        let mut request = request.map(|incoming| Body::new(incoming, settings.body_timeout));
        request.extensions_mut().insert(self.peer.clone());
        if let (Some(add), Some(addr)) = (&settings.add_peer_addr, self.peer.addr) {
            add(addr, request.extensions_mut());
        }
        Exchange {
            http1: request.version() < Version::HTTP_2,
            start: Some((self.service.clone(), request)),
            response: None,
            under_way: Some(UnderWay { activity, held_up: false }),
        }
    }
}

impl<S: Service<Request<Body>, Response = Response<B>>, B> Future for Exchange<S> {
    type Output = Result<Response<Outgoing<B>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((service, _)) = this.start {
            ready!(service.poll_ready(cx))?;
            this.response
                .set(this.start.take().map(|(mut service, request)| service.call(request)));
        }
        let mut response =
            ready!(this.response.as_pin_mut().expect("it has been called").poll(cx))?;
        let under_way = this.under_way.take().expect("it is not polled after its end");
        let draining = under_way.activity.door.stage() != Stage::Serving;
        if draining && *this.http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response.map(|body| Outgoing { body, under_way })))
    }
}

impl<B: hyper::body::Body> hyper::body::Body for Outgoing<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = this.body.as_mut().poll_frame(cx);
        this.under_way.activity.fed.set(true);
        this.under_way
            .set_held_up(matches!(frame, Poll::Ready(Some(_))) && !this.body.is_end_stream());
        frame
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl UnderWay {
    #[inline]
    fn set_held_up(&mut self, held_up: bool) {
        match (std::mem::replace(&mut self.held_up, held_up), held_up) {
            (false, true) => _ = self.activity.held_up.fetch_add(1, Relaxed),
            (true, false) => _ = self.activity.held_up.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for UnderWay {
    #[inline]
    fn drop(&mut self) {
        self.set_held_up(false);
        self.activity.under_way.fetch_sub(1, Relaxed);
    }
}
