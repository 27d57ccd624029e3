//! One request's way from hyper to the service and back.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Request, Response, StatusCode, Version};

use super::activity::Activity;
use super::connection::App;
use super::peer::Peer;
use super::routed::Routed;
use crate::accept::Stage;
use crate::http::layer::admittance::{Admittance, noting_queue};
use crate::http::layer::call::Call;
use crate::http::layer::route::Route;
use crate::http::{Body, BoxError};
use crate::runtime::isolation::Isolation;
use crate::runtime::{Applicant, Bulkhead, Handle};

/// A tower service as hyper wants it.
pub(super) struct Adapter<S> {
    pub(super) service: Routed<S>,
    /// `None` unless the application asks for it.
    pub(super) peer: Option<Peer>,
    pub(super) activity: Arc<Activity>,
}

/// Spawns HTTP/2's streams as tasks of their server, so that a stall in one is charged to that server.
#[derive(Clone)]
pub(super) struct StreamExecutor {
    pub(super) runtime: Handle,
    pub(super) site: Arc<Bulkhead>,
    pub(super) peer: Option<SocketAddr>,
}

/// Counts a request as in flight for as long as it lives.
struct InFlight {
    activity: Arc<Activity>,
    http1: bool,
}

pin_project_lite::pin_project! {
    /// A request, from its head until its response begins.
    pub(super) struct Exchange<S: App> {
        #[pin]
        call: Call<S, Request<Body>>,
        admittance: Admittance,
        // Its real entrance may be that of a layer inside the service.
        is_unrouted: bool,
        in_flight: Option<InFlight>,
        // The response, while hyper gets a turn before it.
        deferred: Option<Box<Response<Outgoing<S::Body>>>>,
    }

    impl<S: App> PinnedDrop for Exchange<S> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if !this.call.has_ended() {
                this.admittance.cancel(|| this.call.set(Call::Ended));
            }
        }
    }
}

pin_project_lite::pin_project! {
    /// A response's body, which keeps its request in flight. A refusal has none.
    pub(super) struct Outgoing<B> {
        #[pin]
        body: Option<B>,
        // A body of unknown length is made as it is sent, and can block like its handler.
        streaming: Option<Box<(Route, Isolation)>>,
        in_flight: InFlight,
    }

    impl<B> PinnedDrop for Outgoing<B> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some((route, isolation)) = this.streaming.as_deref_mut() {
                isolation.cancel(route.bulkhead(), || this.body.set(None));
            }
        }
    }
}

impl StreamExecutor {
    #[inline]
    pub(super) fn spawn(&self, stream: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn_stream(&self.site, self.peer, stream);
    }
}

impl<S: App> hyper::service::Service<Request<Incoming>> for Adapter<S> {
    type Response = Response<Outgoing<S::Body>>;
    type Error = BoxError;
    type Future = Exchange<S>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Exchange<S> {
        let (settings, http1) =
            (&self.activity.server.settings, request.version() < Version::HTTP_2);
        self.activity.requested.set(true);
        self.activity.body_unread.set(false);
        let mut request = request.map(|incoming| Body::new(incoming, settings.body_timeout));
        if !request.body().is_end_stream() {
            // The body may still be arriving after the response has ended. It stays in flight until
            // then, or the connection would seem idle, or to be reading a next request's head.
            self.activity.in_flight.fetch_add(1, Relaxed);
            request.body_mut().report_to(self.activity.clone());
        }
        // hyper adds no extension but the one for upgrades.
        #[cfg(feature = "tls")]
        if !request.extensions().is_empty() {
            self.activity.may_upgrade.set(http1);
        }
        #[cfg(feature = "files")]
        if http1 && let Some(fragment) = self.activity.request_line.take_fragment() {
            request.extensions_mut().insert(fragment);
        }
        if let Some(peer) = &self.peer {
            settings.peer_extensions.iter().for_each(|add| add(peer, request.extensions_mut()));
        }
        let (service, route) = self.service.choose(&request);
        Exchange {
            is_unrouted: self.service.is_fallback(&route),
            admittance: Admittance::new(route, &request),
            call: Call::new(service, request),
            in_flight: Some(InFlight::new(&self.activity, http1)),
            deferred: None,
        }
    }
}

impl<S: App> Future for Exchange<S> {
    type Output = Result<Response<Outgoing<S::Body>>, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(in_flight) = this.in_flight else {
            return Poll::Ready(Ok(*this.deferred.take().expect("it is not polled after its end")));
        };
        let (polled, is_queued_in_layer) =
            noting_queue(|| this.admittance.poll(cx, |cx| this.call.as_mut().poll(cx)));
        let is_queued = this.admittance.is_queued() || *this.is_unrouted && is_queued_in_layer;
        let draining = in_flight.activity.server.stage() != Stage::Serving;
        let queued = polled.is_pending() && is_queued;
        if in_flight.http1 {
            in_flight.activity.queued.set(queued && !draining);
            in_flight.activity.unanswered.set(polled.is_pending());
        }
        // Nothing of a queued request is done, so at shutdown its client can safely try elsewhere.
        let outcome =
            if queued && draining { Err(this.admittance.refusal()) } else { ready!(polled) };

        let in_flight = this.in_flight.take().expect("it was there above");
        let close = draining && in_flight.http1;
        let body_dropped = in_flight.http1 && in_flight.activity.body_dropped.take();
        let mut response = match outcome {
            Ok(response) => {
                Outgoing::wrap(response.map_err(Into::into)?, this.admittance, in_flight)
            }
            Err(refusal) => refusal.response(Outgoing { body: None, streaming: None, in_flight }),
        };
        if close && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if body_dropped {
            // hyper closes unless the rest of the body has arrived. It must find that out before it
            // writes the head, for that to say `Connection: close`.
            *this.deferred = Some(Box::new(response));
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(response))
    }
}

impl<B: hyper::body::Body> Outgoing<B> {
    #[inline]
    fn wrap(mut response: Response<B>, call: &Admittance, in_flight: InFlight) -> Response<Self> {
        let mut streaming = None;
        if response.body().size_hint().exact().is_none() {
            // The layer leaves its route there.
            let route = response.extensions_mut().remove().unwrap_or_else(|| call.route.clone());
            streaming = Some(Box::new((route, Isolation::begun())));
        }
        response.map(|body| Self { body: Some(body), streaming, in_flight })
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
        let Some(body) = this.body.as_pin_mut() else { return Poll::Ready(None) };
        let Some((route, isolation)) = this.streaming.as_deref_mut() else {
            return body.poll_frame(cx);
        };
        let bulkhead = route.bulkhead();
        let socket_of = this.in_flight.http1.then_some(bulkhead.id);
        let applicant = Applicant { socket_of, ..Applicant::default() };
        let frame = isolation.poll(bulkhead, applicant, cx, |cx| body.poll_frame(cx));
        frame.map(|frame| frame.unwrap_or_else(|_| unreachable!("it has begun")))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(B::is_end_stream)
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

impl InFlight {
    #[inline]
    fn new(activity: &Arc<Activity>, http1: bool) -> Self {
        activity.in_flight.fetch_add(1, Relaxed);
        Self { activity: activity.clone(), http1 }
    }
}

impl Drop for InFlight {
    #[inline]
    fn drop(&mut self) {
        self.activity.in_flight.fetch_sub(1, Relaxed);
    }
}
