//! One request's way from hyper to the service and back.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Request, Response, StatusCode, Version};
use tower_service::Service;

use super::activity::Activity;
use super::settings::Peer;
use crate::accept::Stage;
use crate::http::Body;
use crate::runtime::{Handle, Site};

/// A tower service as hyper wants it.
pub(super) struct Adapter<S> {
    pub(super) service: S,
    pub(super) peer: Peer,
    pub(super) activity: Arc<Activity>,
}

/// Spawns HTTP/2's streams as tasks of their server, so that a stall in one is charged to that server.
#[derive(Clone)]
pub(super) struct StreamExecutor {
    pub(super) runtime: Handle,
    pub(super) site: Arc<Site>,
    pub(super) peer: Option<SocketAddr>,
}

/// Counts a request as in flight for as long as it lives.
struct InFlight {
    activity: Arc<Activity>,
    flow_blocked: bool,
    http1: bool,
}

pin_project_lite::pin_project! {
    /// The service is called at the first poll, which in HTTP/2 is in the stream's own task. So a
    /// handler that blocks holds up no other stream.
    pub(super) struct Exchange<S: Service<Request<Body>>> {
        #[pin]
        progress: Progress<S, S::Future>,
        in_flight: Option<InFlight>,
    }
}

pin_project_lite::pin_project! {
    #[project = Projected]
    enum Progress<S, F> {
        Waiting { service: S, request: Option<Request<Body>> },
        Called { #[pin] response: F },
    }
}

pin_project_lite::pin_project! {
    /// A response's body, which keeps its request in flight.
    pub(super) struct Outgoing<B> {
        #[pin]
        body: B,
        in_flight: InFlight,
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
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
        let (settings, http1) =
            (&self.activity.server.settings, request.version() < Version::HTTP_2);
        self.activity.requested.set(true);
        let mut request = request.map(|incoming| Body::new(incoming, settings.body_timeout));
        if http1 && !request.body().is_end_stream() {
            // The body may still be arriving after the response has ended. It stays in flight until
            // then, or its bytes would start the header timeout of a next request.
            let receiving = InFlight::new(&self.activity, http1);
            request.body_mut().at_end(|| drop(receiving));
        }
        settings.peer_extensions.iter().for_each(|add| add(&self.peer, request.extensions_mut()));
        let progress = Progress::Waiting { service: self.service.clone(), request: Some(request) };
        Exchange { progress, in_flight: Some(InFlight::new(&self.activity, http1)) }
    }
}

impl<S: Service<Request<Body>, Response = Response<B>>, B> Future for Exchange<S> {
    type Output = Result<Response<Outgoing<B>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut response = loop {
            match this.progress.as_mut().project() {
                Projected::Waiting { service, request } => {
                    ready!(service.poll_ready(cx))?;
                    let response = service.call(request.take().expect("it is called once"));
                    this.progress.set(Progress::Called { response });
                }
                Projected::Called { response } => break ready!(response.poll(cx))?,
            }
        };
        let in_flight = this.in_flight.take().expect("it is not polled after its end");
        let draining = in_flight.activity.server.stage() != Stage::Serving;
        if draining && in_flight.http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response.map(|body| Outgoing { body, in_flight })))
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
        let this = self.project();
        let frame = this.body.poll_frame(cx);
        if !this.in_flight.http1 {
            this.in_flight.activity.body_polled.set(true);
            this.in_flight.set_flow_blocked(matches!(frame, Poll::Ready(Some(_))));
        }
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

impl InFlight {
    #[inline]
    fn new(activity: &Arc<Activity>, http1: bool) -> Self {
        activity.in_flight.fetch_add(1, Relaxed);
        Self { activity: activity.clone(), flow_blocked: false, http1 }
    }

    #[inline]
    fn set_flow_blocked(&mut self, flow_blocked: bool) {
        match (std::mem::replace(&mut self.flow_blocked, flow_blocked), flow_blocked) {
            (false, true) => _ = self.activity.flow_blocked.fetch_add(1, Relaxed),
            (true, false) => _ = self.activity.flow_blocked.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for InFlight {
    #[inline]
    fn drop(&mut self) {
        self.set_flow_blocked(false);
        self.activity.in_flight.fetch_sub(1, Relaxed);
    }
}
