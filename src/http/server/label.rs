//! Naming a request's task for its route.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::MatchedPath;
use hyper::{Method, Request};
use tower_layer::Layer;
use tower_service::Service;

use crate::runtime::{Handle, Label};

thread_local! {
    /// The labels last used, the latest first, so that most requests allocate none.
    static RECENT: RefCell<[Option<Label>; 8]> = RefCell::default();
}

/// [Labels](crate::task::set_label) each request's task with its method and its axum route, such as
/// `GET /users/{id}`. Never the path or the query, which may hold secrets.
///
/// [`serve`](super::serve) adds it to a plain `Router`. If yours is wrapped in another service, add it
/// with `Router::layer`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RouteLabelLayer;

/// The service of [`RouteLabelLayer`].
#[derive(Clone, Debug)]
pub struct RouteLabel<S>(S);

impl RouteLabelLayer {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for RouteLabelLayer {
    type Service = RouteLabel<S>;

    fn layer(&self, inner: S) -> RouteLabel<S> {
        RouteLabel(inner)
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for RouteLabel<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> S::Future {
        // A client may invent methods, and each would be a new label in the metrics.
        let method = match *request.method() {
            Method::GET
            | Method::POST
            | Method::PUT
            | Method::DELETE
            | Method::HEAD
            | Method::PATCH
            | Method::OPTIONS => request.method().as_str(),
            _ => "OTHER",
        };
        let route =
            request.extensions().get::<MatchedPath>().map_or("(no route)", MatchedPath::as_str);
        RECENT.with_borrow_mut(|recent| {
            let is_it = |label: &Label| label.split_once(' ') == Some((method, route));
            let found = recent.iter().position(|label| label.as_ref().is_some_and(is_it));
            recent[..=found.unwrap_or(7)].rotate_right(1);
            recent[0].take_if(|_| found.is_none());
            let label = recent[0]
                .get_or_insert_with(|| Arc::new(Cow::Owned([method, " ", route].concat())));
            Handle::with_current(|runtime| runtime.set_label(label));
        });
        self.0.call(request)
    }
}
