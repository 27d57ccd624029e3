//! The layer that puts each request in its route's bulkhead.

pub(crate) mod admittance;
pub(crate) mod call;
pub(crate) mod route;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::HttpBody;
use axum::http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use self::admittance::Admittance;
use self::call::Call;
use self::route::{Route, RouterId};
use crate::runtime::isolation;

/// Puts each request in a [bulkhead](crate::runtime#bulkheads) that is named for its method and its axum
/// route, such as `GET /users/{id}`. The name never has the path or the query, which may hold secrets.
///
/// `http::serve` adds it to a plain `Router`. Otherwise add it with `Router::layer`, after
/// any other layer, so that those are inside it. The request is polled where it is, with its task-locals.
///
/// It needs only the feature `axum`, and works around any tower service. Outside a router the route is not known yet, so there paths that
/// differ only in segments with digits share a bulkhead, and all are named like `GET (no route)`.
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
    /// `http::serve` has added it, so there is no other outside it.
    is_outermost: bool,
}

/// The service of [`RouteLabelLayer`]. A request that is refused gets the default body.
#[derive(Clone, Debug)]
pub struct RouteLabel<S> {
    inner: S,
    layer: RouteLabelLayer,
    /// axum gives no route for a fallback. This keeps each apart from the others.
    fallback: RouterId,
}

pin_project_lite::pin_project! {
    /// The future of [`RouteLabel`].
    pub struct RouteLabelFuture<S: Service<R>, R> {
        #[pin]
        call: Call<S, R>,
        // `None` if there is no bulkhead to be had, or it is in that one already.
        admittance: Option<Admittance>,
    }

    impl<S: Service<R>, R> PinnedDrop for RouteLabelFuture<S, R> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some(admittance) = this.admittance.as_mut().filter(|_| !this.call.has_ended()) {
                admittance.cancel(|| this.call.set(Call::Ended));
            }
        }
    }
}

impl RouteLabelLayer {
    /// The layer.
    pub fn new() -> Self {
        Self { router: RouterId::next(), is_outermost: false }
    }

    pub(crate) fn outermost(router: RouterId) -> Self {
        Self { router, is_outermost: true }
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
        // Elsewhere axum may apply a layer anew for each request, which must not make new bulkheads.
        let fallback = if self.is_outermost { RouterId::next() } else { self.router };
        RouteLabel { inner, layer: self.clone(), fallback }
    }
}

impl<S, B, C> Service<Request<B>> for RouteLabel<S>
where
    S: Service<Request<B>, Response = Response<C>> + Clone,
    C: HttpBody + Default,
{
    type Response = Response<C>;
    type Error = S::Error;
    type Future = RouteLabelFuture<S, Request<B>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut route = Route::of(self.layer.router, self.fallback, &request);
        route.take_if(|it| !self.layer.is_outermost && isolation::is_within(&it.bulkhead().name));
        let admittance = route.map(|route| Admittance::new(route, &request));
        // The one that is ready goes with the request.
        let clone = self.inner.clone();
        let call = Call::new(std::mem::replace(&mut self.inner, clone), request);
        RouteLabelFuture { call, admittance }
    }
}

impl<S, R, C> Future for RouteLabelFuture<S, R>
where
    S: Service<R, Response = Response<C>> + Clone,
    C: HttpBody + Default,
{
    type Output = Result<Response<C>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(admittance) = this.admittance else { return this.call.poll(cx) };
        let polled = admittance.poll(cx, |cx| this.call.as_mut().poll(cx));
        admittance.tell_connection();
        if admittance.is_queued() {
            this.call.as_mut().unreserve();
        }
        let mut response = match ready!(polled) {
            Ok(response) => response?,
            Err(refusal) => return Poll::Ready(Ok(refusal.response(C::default()))),
        };
        // A body that is made as it is sent can block like its handler. `serve` polls it in this bulkhead.
        if response.body().size_hint().exact().is_none() {
            response.extensions_mut().insert(admittance.route.clone());
        }
        Poll::Ready(Ok(response))
    }
}

impl<S: Service<R>, R> fmt::Debug for RouteLabelFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteLabelFuture").finish_non_exhaustive()
    }
}
