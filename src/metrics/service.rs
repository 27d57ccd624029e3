//! The metrics as a tower service.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::http::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use axum::http::request::Parts;
use axum::http::{Request, Response, StatusCode};

use super::Metrics;
use crate::http::pages::{Evidence, Hosts, header};

#[derive(Clone, Default)]
pub(super) struct Options {
    /// The path at which it serves the blocked threads.
    blocked_path: Option<Arc<str>>,
    hosts: Hosts,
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

    /// Adds a name, without a port, by which people reach it; or `*` for any name.
    ///
    /// A web page can point its own site's name at any address. So a `Host` that is not an IP address,
    /// `localhost` or one of these gets 403, unless the request is Prometheus's or another scraper's.
    #[must_use]
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.service.hosts = self.service.hosts.with(name.into());
        self
    }
}

impl<B> tower_service::Service<Request<B>> for Metrics {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Ready<Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        const PLAIN: &str = "text/plain; charset=utf-8";
        let (head, _) = request.into_parts();
        let evidence = Evidence { names_a_tool: is_scraper(&head), ..Evidence::default() };
        let (status, page, kind) = match self.service.hosts.keep_pages_out(&head, evidence) {
            Err(why) => (StatusCode::FORBIDDEN, format!("{why}\n"), PLAIN),
            Ok(()) if self.service.blocked_path.as_deref() == Some(head.uri.path()) => {
                (StatusCode::OK, self.runtime.blocked_threads(), PLAIN)
            }
            Ok(()) => (StatusCode::OK, self.render(), "text/plain; version=0.0.4; charset=utf-8"),
        };
        let mut response = Response::new(page);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        ready(Ok(response))
    }
}

/// Scrapers name the versions of the format that they take, or say that they are Prometheus.
fn is_scraper(head: &Parts) -> bool {
    header(head, ACCEPT).is_some_and(|formats| formats.contains("version="))
        || header(head, USER_AGENT).is_some_and(|agent| agent.starts_with("Prometheus/"))
        || head.headers.contains_key("x-prometheus-scrape-timeout-seconds")
}
