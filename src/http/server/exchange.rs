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
use super::call::Call;
use super::connection::App;
use super::peer::Peer;
use super::refusal;
use super::route::{self, Route, Routed};
use crate::accept::Stage;
use crate::http::{Body, BoxError};
use crate::runtime::isolate::{self, Isolated, Overloaded, Trace};
use crate::runtime::{Bulkhead, BulkheadId, Handle};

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

/// A request, from its head until its response begins.
pub(super) struct Exchange<S: App> {
    call: Isolated<Call<S>, Route>,
    in_flight: Option<InFlight>,
    /// The response, while hyper gets a turn before it.
    deferred: Option<Box<Response<Outgoing<S::Body>>>>,
    grpc: bool,
}

pin_project_lite::pin_project! {
    /// A response's body, which keeps its request in flight. A refusal has none.
    pub(super) struct Outgoing<B> {
        #[pin]
        body: Option<B>,
        streaming: Streaming,
        in_flight: InFlight,
    }

    impl<B> PinnedDrop for Outgoing<B> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            isolate::within(this.streaming.bulkhead, || this.body.set(None));
        }
    }
}

/// A body that is made as it is sent can block like its handler. So the task that sends it joins the
/// request's bulkhead meanwhile.
struct Streaming {
    bulkhead: BulkheadId,
    /// It must join before the next frame. A body of known length is usually in memory, and has
    /// only one frame, so it is spared that until its second.
    due: bool,
    joined: bool,
}

impl StreamExecutor {
    #[inline]
    pub(super) fn spawn(&self, stream: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn_connection(&self.site, self.peer, stream);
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
        if let Some(peer) = &self.peer {
            settings.peer_extensions.iter().for_each(|add| add(peer, request.extensions_mut()));
        }
        let grpc = route::is_grpc(&request);
        let (service, route) = self.service.choose(&request, grpc);
        let call = Isolated::new(route, Call::new(service, request), http1);
        let in_flight = Some(InFlight::new(&self.activity, http1));
        Exchange { call, in_flight, deferred: None, grpc }
    }
}

impl<S: App> Future for Exchange<S> {
    type Output = Result<Response<Outgoing<S::Body>>, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(in_flight) = &this.in_flight else {
            return Poll::Ready(Ok(*this.deferred.take().expect("it is not polled after its end")));
        };
        let (polled, trace) = Trace::of(|| this.call.poll(cx));
        let draining = in_flight.activity.server.stage() != Stage::Serving;
        let queued = polled.is_pending() && trace.queued;
        if in_flight.http1 {
            in_flight.activity.queued.set(queued && !draining);
            in_flight.activity.unanswered.set(polled.is_pending());
        }
        // Nothing of a queued request is done, so at shutdown its client can safely try elsewhere.
        let outcome =
            if queued && draining { Err(Overloaded { crowded: false }) } else { ready!(polled) };

        let in_flight = this.in_flight.take().expect("it was there above");
        let close = draining && in_flight.http1;
        let body_dropped = in_flight.http1 && in_flight.activity.body_dropped.take();
        let mut response = match outcome {
            Ok(response) => response?.map(|body| Outgoing::new(Some(body), trace, in_flight)),
            Err(why) => refusal::response(why, this.grpc, Outgoing::new(None, trace, in_flight)),
        };
        if close && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if body_dropped {
            // hyper closes unless the rest of the body has arrived. It must find that out before it
            // writes the head, for that to say `Connection: close`.
            this.deferred = Some(Box::new(response));
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(response))
    }
}

impl<B: hyper::body::Body> Outgoing<B> {
    #[inline]
    fn new(body: Option<B>, trace: Trace, in_flight: InFlight) -> Self {
        let due = body.as_ref().is_some_and(|it| it.size_hint().exact().is_none());
        Self {
            body,
            streaming: Streaming { bulkhead: trace.ended_in, due, joined: false },
            in_flight,
        }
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
        let bulkhead = ready!(this.streaming.poll_join(cx));
        isolate::within(bulkhead, || body.poll_frame(cx))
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

impl Streaming {
    #[inline]
    fn poll_join(&mut self, cx: &mut Context<'_>) -> Poll<BulkheadId> {
        if self.due {
            self.joined = true;
            ready!(isolate::poll_join(self.bulkhead, cx));
        }
        self.due = !self.joined;
        Poll::Ready(self.bulkhead)
    }
}

impl Drop for Streaming {
    #[inline]
    fn drop(&mut self) {
        if self.joined {
            isolate::go_home();
        }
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
