//! A server's service, and the route of each request to it.

use std::any::Any;
use std::sync::Arc;

use axum::Router;
use hyper::Request;

use crate::http::layer::RouteLabelLayer;
use crate::http::layer::route::{Route, RouterId, is_grpc};
use crate::runtime::Bulkhead;

/// A server's service, with the layer that isolates routes added if it is a `Router`.
///
/// Any layer costs a tenth of a small request. When a request's path is exactly a route that was seen
/// recently, its bulkhead is known without the layer, so it goes to a copy of the router that has none.
pub(super) struct Routed<S> {
    service: S,
    unlayered: Option<S>,
    /// For requests whose route is not known yet, or never will be.
    fallback: Route,
}

impl<S: Clone + 'static> Routed<S> {
    pub(super) fn new(mut service: S, fallback: Arc<Bulkhead>) -> Self {
        fn change(service: &mut dyn Any, how: impl FnOnce(Router) -> Router) -> Option<()> {
            service.downcast_mut().map(|router| *router = how(std::mem::take(router)))
        }
        let router = RouterId::next();
        // This makes each handler into a route now, so that both routers share its layers' state.
        let unlayered = change(&mut service, |it| it.with_state(())).map(|()| service.clone());
        change(&mut service, |it| it.layer(RouteLabelLayer::outermost(router)));
        Self { service, unlayered, fallback: Route::new(router, fallback) }
    }

    /// A copy for one connection.
    pub(super) fn fork(&self) -> Self {
        let fallback = Route::new(self.fallback.router(), self.fallback.bulkhead().clone());
        Self { service: self.service.clone(), unlayered: self.unlayered.clone(), fallback }
    }

    /// Whether `route` only stands in until a layer finds the request's own.
    #[inline]
    pub(super) fn is_fallback(&self, route: &Route) -> bool {
        Arc::ptr_eq(self.fallback.bulkhead(), route.bulkhead())
    }

    /// The service to call with `request`, and the bulkhead to call it in.
    #[inline]
    pub(super) fn choose<B>(&self, request: &Request<B>) -> (S, Route) {
        let router = self.fallback.router();
        let known = match &self.unlayered {
            Some(unlayered) => Route::recent(router, request.method(), request.uri().path())
                .map(|route| (unlayered, route)),
            None if is_grpc(request) => {
                Route::of_grpc(router, request).map(|route| (&self.service, route))
            }
            None => None,
        };
        let (service, route) = known.unwrap_or_else(|| (&self.service, self.fallback.clone()));
        (service.clone(), route)
    }
}
