//! Which bulkhead a request belongs to.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};

use axum::extract::{MatchedPath, OriginalUri};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request, Version};
use axum::{Extension, Router};
use tower_service::Service;

use crate::runtime::{Bulkhead, NameSource, isolation};

const NO_ROUTE: &str = "(no route)";

thread_local! {
    /// The routes last used, the latest first.
    static RECENT: RefCell<[Option<Route>; 16]> = RefCell::default();
}

/// Tells one router's routes from another's of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RouterId(u64);

/// A reference to a route's bulkhead. Each thread or connection has one of its own to clone, so that
/// requests on different workers do not count references on the same cache line.
#[derive(Clone)]
pub(crate) struct Route(Arc<(RouterId, Arc<Bulkhead>)>);

impl RouterId {
    pub(crate) fn next() -> Self {
        // Zero is the labels' namespace.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl Route {
    pub(crate) fn new(router: RouterId, bulkhead: Arc<Bulkhead>) -> Self {
        Self(Arc::new((router, bulkhead)))
    }

    /// A request's route. `None` off a runtime's threads.
    pub(crate) fn of<B>(
        router: RouterId,
        fallback: RouterId,
        request: &Request<B>,
    ) -> Option<Self> {
        let route = match request.extensions().get::<MatchedPath>() {
            Some(matched) => Some(Cow::Borrowed(matched.as_str())),
            None if request.extensions().get::<OriginalUri>().is_some() => {
                nested_prefix(request).map(Cow::Owned)
            }
            None => return Self::unrouted(router, request),
        };
        let Some(route) = route else {
            return Self::named(fallback, request.method(), NO_ROUTE, NameSource::Fixed);
        };
        // tonic gives a whole service one route.
        let method = (route.ends_with("/{*rest}") && is_grpc(request))
            .then(|| Self::of_grpc(router, request))
            .flatten();
        method.or_else(|| Self::named(router, request.method(), &route, NameSource::Fixed))
    }

    /// For a request that no router has seen. Segments with digits are taken for parameters, and the rest
    /// of the path for its route. That stays out of the name, since it may hold a secret.
    fn unrouted<B>(router: RouterId, request: &Request<B>) -> Option<Self> {
        let by_path = if is_grpc(request) {
            Self::of_grpc(router, request)
        } else {
            let mut hasher = DefaultHasher::new();
            router.0.hash(&mut hasher);
            for segment in request.uri().path().split('/') {
                let is_parameter = segment.bytes().any(|byte| byte.is_ascii_digit());
                (!is_parameter).then_some(segment).hash(&mut hasher);
            }
            Self::named(RouterId(hasher.finish()), request.method(), NO_ROUTE, NameSource::Path)
        };
        by_path.or_else(|| Self::named(router, request.method(), NO_ROUTE, NameSource::Fixed))
    }

    /// A gRPC request's path names its method, though a client may make one up.
    pub(crate) fn of_grpc<B>(router: RouterId, request: &Request<B>) -> Option<Self> {
        Self::named(router, request.method(), request.uri().path(), NameSource::Path)
    }

    fn named(router: RouterId, method: &Method, path: &str, source: NameSource) -> Option<Self> {
        Self::recent(router, method, path).or_else(|| {
            let bulkhead = isolation::route((router.0, &name(method, path)), source);
            let route = bulkhead.map(|bulkhead| Self::new(router, bulkhead));
            // The oldest goes even if there was no room, since its being here may be why.
            RECENT.with_borrow_mut(|recent| {
                recent.rotate_right(1);
                recent[0].clone_from(&route);
            });
            route
        })
    }

    #[inline]
    pub(crate) fn recent(router: RouterId, method: &Method, path: &str) -> Option<Self> {
        let is_it = |Self(route): &Self| {
            let own_method = route.1.name.strip_suffix(path).and_then(|it| it.strip_suffix(' '));
            route.0 == router && own_method == Some(method_name(method))
        };
        RECENT.with_borrow_mut(|recent| {
            let found = recent.iter().position(|it| it.as_ref().is_some_and(is_it))?;
            if found > 0 {
                recent[..=found].rotate_right(1);
            }
            recent[0].clone()
        })
    }

    #[inline]
    pub(crate) fn router(&self) -> RouterId {
        self.0.0
    }

    #[inline]
    pub(crate) fn bulkhead(&self) -> &Arc<Bulkhead> {
        &self.0.1
    }
}

#[inline]
pub(crate) fn is_grpc<B>(request: &Request<B>) -> bool {
    let kind = || request.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes());
    request.version() == Version::HTTP_2
        && kind().is_some_and(|it| it.starts_with(b"application/grpc"))
}

/// axum shows a nested service's prefix only to a router inside the service, as the start of that one's routes. So this
/// asks a router whose only route is `/`.
fn nested_prefix<B>(request: &Request<B>) -> Option<String> {
    static PROBE: LazyLock<Router> = LazyLock::new(|| {
        let tell = axum::routing::get(async |path: MatchedPath| Extension(path));
        Router::new().route("/", tell).with_state(())
    });
    let mut probe = Request::new(axum::body::Body::empty());
    probe.extensions_mut().clone_from(request.extensions());
    let answer = pin!(PROBE.clone().call(probe)).poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(Ok(answer)) = answer else { return None };
    let prefix = answer.extensions().get::<MatchedPath>()?.as_str().strip_suffix('/')?;
    (!prefix.is_empty()).then(|| prefix.to_owned())
}

fn name(method: &Method, path: &str) -> String {
    [method_name(method), " ", path].concat()
}

/// A client may invent methods, and each would be a new bulkhead.
#[inline]
fn method_name(method: &Method) -> &str {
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
