//! The metrics as a tower service.

use std::convert::Infallible;
use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::OriginalUri;
use axum::http::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{Request, Response, StatusCode};

use super::Metrics;
use crate::http::pages::{Evidence, Hosts, header};
use crate::{Handle, join};

const PLAIN: &str = "text/plain; charset=utf-8";
/// The pages with stacks that may be in the making at once, each on a thread. Further requests get 503.
const MOST_PAGES: usize = 8;

/// A page that takes stacks.
type Slow = Box<dyn FnOnce(&Handle) -> Response<Body> + Send>;

#[derive(Clone, Default)]
pub(super) struct Options {
    /// The path at which it serves the blocked threads.
    blocked_path: Option<Arc<str>>,
    #[cfg(feature = "profile")]
    profile_path: Option<Arc<str>>,
    hosts: Hosts,
    /// How many pages with stacks are being made.
    making: Arc<AtomicUsize>,
}

impl Metrics {
    /// Answers requests for `path` with [`blocked_threads`](crate::Handle::blocked_threads) in place of the metrics.
    ///
    /// That page shows source lines, the paths of files and the addresses of peers.
    #[must_use]
    pub fn with_blocked_threads_at(mut self, path: &str) -> Self {
        self.service.blocked_path = Some(path.into());
        self
    }

    /// Answers requests for `path` with the [profile](crate::runtime::Profile) as a page, for
    /// `path/profile.pb.gz` with pprof, and for `path/folded` with folded stacks. Needs the feature `profile`,
    /// which `metrics` turns on.
    ///
    /// ```
    /// # let runtime = overspill::Runtime::new()?;
    /// let metrics = overspill::metrics::Metrics::new(&runtime).with_profile_at("/stalls");
    /// let app: axum::Router = axum::Router::new().nest_service("/stalls", metrics);
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// They show source lines, the paths of files and the addresses of peers.
    #[cfg(feature = "profile")]
    #[must_use]
    pub fn with_profile_at(mut self, path: &str) -> Self {
        self.service.profile_path = Some(path.trim_end_matches('/').into());
        self
    }

    /// Adds a name, without a port, by which people reach it; or `*` for any name.
    ///
    /// A web page can point its own site's name at any address. So a `Host` that is not an IP address,
    /// `localhost` or one of these gets 403, unless the request is Prometheus's or another scraper's.
    #[must_use]
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.service.hosts = self.service.hosts.with(name.into());
        self
    }

    fn slow_page(&self, path: &str) -> Option<Slow> {
        if self.service.blocked_path.as_deref() == Some(path) {
            return Some(Box::new(|runtime| ok(PLAIN, runtime.blocked_threads())));
        }
        #[cfg(feature = "profile")]
        if let Some(rest) =
            self.service.profile_path.as_deref().and_then(|it| path.strip_prefix(it))
        {
            const HTML: &str = "text/html; charset=utf-8";
            const BYTES: &str = "application/octet-stream";
            let path = path.to_owned();
            return Some(match rest {
                "" | "/" => Box::new(move |it| ok(HTML, it.profile().to_served_html(&path))),
                "/profile.pb.gz" => Box::new(|it| ok(BYTES, it.profile_of_time().to_pprof())),
                "/folded" => Box::new(|it| ok(PLAIN, it.profile_of_time().to_folded())),
                _ => return None,
            });
        }
        None
    }

    /// On a thread of its own, which is no task's, so that making it is never a stall itself.
    fn make(&self, page: Slow) -> impl Future<Output = Response<Body>> + use<> {
        let ((promise, made), runtime) = (join::promise(), self.runtime.clone());
        let making = self.service.making.clone();
        let has_room = making.fetch_add(1, Relaxed) < MOST_PAGES;
        let make = move || {
            promise.run(|| page(&runtime));
            making.fetch_sub(1, Relaxed);
        };
        if !has_room || self.runtime.start_thread(make).is_err() {
            self.service.making.fetch_sub(1, Relaxed);
        }
        let busy = "there is no thread to make this page; try again in a moment\n";
        async move { made.await.unwrap_or_else(|_| reply(StatusCode::SERVICE_UNAVAILABLE, PLAIN, busy)) }
    }
}

impl<B> tower_service::Service<Request<B>> for Metrics {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, _) = request.into_parts();
        let evidence = Evidence { names_a_tool: is_scraper(&head), ..Evidence::default() };
        if let Err(why) = self.service.hosts.keep_pages_out(&head, evidence) {
            return Box::pin(ready(Ok(reply(StatusCode::FORBIDDEN, PLAIN, format!("{why}\n")))));
        }
        // A router that nests this takes its prefix off.
        let whole = head.extensions.get::<OriginalUri>().map(|uri| uri.path());
        let page =
            whole.and_then(|it| self.slow_page(it)).or_else(|| self.slow_page(head.uri.path()));
        match page.map(|page| self.make(page)) {
            Some(made) => Box::pin(async { Ok(made.await) }),
            None => {
                Box::pin(ready(Ok(ok("text/plain; version=0.0.4; charset=utf-8", self.render()))))
            }
        }
    }
}

fn ok(kind: &'static str, body: impl Into<Body>) -> Response<Body> {
    reply(StatusCode::OK, kind, body)
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Scrapers name the versions of the format that they take, or say that they are Prometheus.
fn is_scraper(head: &Parts) -> bool {
    header(head, ACCEPT).is_some_and(|formats| formats.contains("version="))
        || header(head, USER_AGENT).is_some_and(|agent| agent.starts_with("Prometheus/"))
        || head.headers.contains_key("x-prometheus-scrape-timeout-seconds")
}
