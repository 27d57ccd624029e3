//! The layer that puts each request in its route's bulkhead, once axum has routed it.

use std::any::TypeId;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{LazyLock, mpsc};
use std::task::{Context, Poll, ready};

use axum::extract::Request as AxumRequest;
use axum::response::Response as AxumResponse;
use axum::routing::future::RouteFuture;
use axum::routing::{MethodRouter, Route as AxumRoute, any_service};
use hyper::{Request, Version};
use tower_layer::{Layer, layer_fn};
use tower_service::Service;

use super::refusal;
use super::route::{self, Route, RouterId};
use crate::runtime::isolate::{self, Isolated};

/// Names each request for its method and its axum route, such as `GET /users/{id}`, and puts it in the
/// [bulkhead](crate::runtime#bulkheads) of that name. The name never has the path or the query, which
/// may hold secrets.
///
/// [`serve`](super::serve) adds it to a plain `Router`. If yours is wrapped in another service, add it
/// with a `Router::layer` call of its own. Around anything but a router's routes it can only
/// [label](crate::task::set_label) requests.
///
/// While a route blocks, what is inside this layer goes on in a task of its own. So a timeout around the
/// router reaches a request that waits or hangs, but task-local values set there do not reach it.
///
/// ```
/// use axum::{Router, routing::get};
///
/// let app: Router = Router::new()
///     .route("/users/{id}", get(async || "a user"))
///     .layer(overspill::http::RouteLabelLayer::new());
/// ```
#[derive(Clone, Debug)]
pub struct RouteLabelLayer {
    router: RouterId,
}

/// The service of [`RouteLabelLayer`].
#[derive(Clone, Debug)]
pub struct RouteLabel<S> {
    inner: S,
    router: RouterId,
}

/// Calls a route in its bulkhead.
#[derive(Clone)]
pub(super) struct Isolate {
    pub(super) inner: AxumRoute,
    pub(super) router: RouterId,
    /// axum gives no route for a fallback. This keeps each apart from the others.
    pub(super) unmatched: RouterId,
}

pub(super) enum IsolateFuture {
    Isolated {
        future: Isolated<RouteFuture<Infallible>, Route>,
        grpc: bool,
    },
    /// There is no bulkhead to be had.
    Plain(RouteFuture<Infallible>),
}

/// Calls the [`Isolate`] that is in the request's extensions.
#[derive(Clone)]
struct Trampoline;

impl RouteLabelLayer {
    /// The layer.
    pub fn new() -> Self {
        Self { router: RouterId::next() }
    }
}

impl Default for RouteLabelLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for RouteLabelLayer {
    type Service = RouteLabel<S>;

    fn layer(&self, inner: S) -> RouteLabel<S> {
        RouteLabel { inner, router: self.router }
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for RouteLabel<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    /// The future's type is the inner service's, so it cannot be wrapped. But axum's routes all have
    /// one type, so the call can go to another route, which wraps it inside.
    fn call(&mut self, mut request: Request<B>) -> S::Future {
        let Some(slot) = as_route(&mut self.inner) else {
            crate::task::set_label(route::name_of(&request));
            return self.inner.call(request);
        };
        if isolate::current_bulkhead().is_some_and(|it| it.name == route::name_of(&request)) {
            // `serve` has put the whole router's layers in it, which keeps them on one task.
            return self.inner.call(request);
        }
        let (inner, router) = (std::mem::replace(slot, Trampoline::route()), self.router);
        request.extensions_mut().insert(Isolate {
            inner: inner.clone(),
            router,
            unmatched: router,
        });
        let future = self.inner.call(request);
        *as_route(&mut self.inner).expect("its type has not changed") = inner;
        future
    }
}

/// `Any` would do this, if `S` were known to be `'static`.
#[expect(unsafe_code, reason = "a downcast without a lifetime bound")]
fn as_route<S>(service: &mut S) -> Option<&mut AxumRoute> {
    let is_route = typeid::of::<S>() == TypeId::of::<AxumRoute>();
    // SAFETY: the two types differ at most in their lifetimes, and `Route` has none.
    is_route.then(|| unsafe { &mut *std::ptr::from_mut(service).cast() })
}

impl Trampoline {
    fn route() -> AxumRoute {
        // axum lets nobody make a `Route`, but it hands one to each layer.
        static ROUTE: LazyLock<AxumRoute> = LazyLock::new(|| {
            let (sender, routes) = mpsc::channel();
            let keep = layer_fn(move |route: AxumRoute| (sender.send(route.clone()), route).1);
            let _: MethodRouter = any_service(Trampoline).layer(keep);
            routes.try_recv().expect("a service is layered at once")
        });
        ROUTE.clone()
    }
}

impl Service<AxumRequest> for Trampoline {
    type Response = AxumResponse;
    type Error = Infallible;
    type Future = IsolateFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: AxumRequest) -> IsolateFuture {
        request.extensions_mut().remove::<Isolate>().expect("`RouteLabel` put it in").call(request)
    }
}

impl Service<AxumRequest> for Isolate {
    type Response = AxumResponse;
    type Error = Infallible;
    type Future = IsolateFuture;

    /// An axum route is always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: AxumRequest) -> IsolateFuture {
        let route = Route::of(self.router, self.unmatched, &request);
        let (grpc, http1) = (route::is_grpc(&request), request.version() < Version::HTTP_2);
        // The route does nothing until its future is polled.
        let future = self.inner.call(request);
        match route {
            Some(route) => {
                IsolateFuture::Isolated { future: Isolated::new(route, future, http1), grpc }
            }
            None => IsolateFuture::Plain(future),
        }
    }
}

impl Future for IsolateFuture {
    type Output = Result<AxumResponse, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.get_mut() {
            Self::Plain(future) => Pin::new(future).poll(cx),
            Self::Isolated { future, grpc } => Poll::Ready(
                ready!(future.poll(cx))
                    .unwrap_or_else(|why| Ok(refusal::response(why, *grpc, Default::default()))),
            ),
        }
    }
}
