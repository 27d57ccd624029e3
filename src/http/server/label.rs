//! Naming a request's task for its route.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use axum::Router;
use axum::extract::MatchedPath;
use hyper::{Method, Request};
use tower_layer::Layer;
use tower_service::Service;

use crate::runtime::{Handle, Label};

thread_local! {
    /// The labels last used, the latest first, each with the number of the router that it is from.
    static RECENT: RefCell<[Option<(u64, Label)>; 16]> = RefCell::default();
}

/// [Labels](crate::task::set_label) each request's task with its method and its axum route, such as
/// `GET /users/{id}`. Never the path or the query, which may hold secrets.
///
/// [`serve`](super::serve) adds it to a plain `Router`. If yours is wrapped in another service, add it
/// with `Router::layer`.
///
/// ```
/// use axum::{Router, routing::get};
/// use overspill::http::RouteLabelLayer;
///
/// # overspill::block_on(async {
/// let app = Router::new()
///     .route("/users/{id}", get(async || "a stall here is reported as GET /users/{id}"))
///     .layer(RouteLabelLayer::new());
/// # let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let url = format!("http://{}/users/7", listener.local_addr()?);
/// # overspill::spawn(overspill::http::serve(listener, app).into_future());
/// # assert_eq!(overspill::http::Client::builder().build()?.get(&url).await?.status(), 200);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct RouteLabelLayer {
    router: u64,
}

/// The service of [`RouteLabelLayer`].
#[derive(Clone, Debug)]
pub struct RouteLabel<S> {
    inner: S,
    router: u64,
}

/// A server's service, with the layer added if it is a `Router`.
///
/// Any layer costs a tenth of a small request. When a request's path is exactly a route that was seen
/// recently, its label is known without the layer, so it goes to a copy of the router that has none.
#[derive(Clone)]
pub(super) struct Labelled<S> {
    service: S,
    unlayered: Option<(S, u64)>,
}

impl RouteLabelLayer {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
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

    fn call(&mut self, request: Request<B>) -> S::Future {
        let route =
            request.extensions().get::<MatchedPath>().map_or("(no route)", MatchedPath::as_str);
        if !reuse_label(self.router, request.method(), route) {
            let label = Arc::new(Cow::Owned([name(request.method()), " ", route].concat()));
            RECENT.with_borrow_mut(|[.., oldest]| *oldest = Some((self.router, label)));
            reuse_label(self.router, request.method(), route);
        }
        self.inner.call(request)
    }
}

impl<S: Clone + 'static> Labelled<S> {
    pub(super) fn new(mut service: S) -> Self {
        static ROUTERS: AtomicU64 = AtomicU64::new(1);
        fn change(service: &mut dyn Any, how: impl FnOnce(Router) -> Router) -> Option<()> {
            service.downcast_mut().map(|router| *router = how(std::mem::take(router)))
        }
        // This makes each handler into a route now, so that both routers share its layers' state.
        let unlayered = change(&mut service, |router| router.with_state(()))
            .map(|()| (service.clone(), ROUTERS.fetch_add(1, Relaxed)));
        if let Some((_, router)) = unlayered {
            change(&mut service, |it| it.layer(RouteLabelLayer { router }));
        }
        Self { service, unlayered }
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for Labelled<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    /// A `Router` is always ready, so the unlayered copy need not be asked.
    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> S::Future {
        match &mut self.unlayered {
            Some((service, router))
                if reuse_label(*router, request.method(), request.uri().path()) =>
            {
                service.call(request)
            }
            _ => self.service.call(request),
        }
    }
}

/// Gives the running task this label, if it is among the recent ones.
fn reuse_label(router: u64, method: &Method, route: &str) -> bool {
    let is_it = |(from, label): &(u64, Label)| {
        *from == router
            && label.strip_suffix(route).and_then(|it| it.strip_suffix(' ')) == Some(name(method))
    };
    RECENT
        .with_borrow_mut(|recent| {
            let found = recent.iter().position(|it| it.as_ref().is_some_and(is_it))?;
            recent[..=found].rotate_right(1);
            let (_, label) = recent[0].as_ref()?;
            Handle::with_current(|runtime| runtime.set_label(label))
        })
        .is_some()
}

/// A client may invent methods, and each would be a new label in the metrics.
fn name(method: &Method) -> &str {
    match *method {
        Method::GET
        | Method::POST
        | Method::PUT
        | Method::DELETE
        | Method::HEAD
        | Method::PATCH
        | Method::OPTIONS => method.as_str(),
        _ => "OTHER",
    }
}
