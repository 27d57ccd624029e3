//! A Prometheus endpoint. Needs the feature `metrics`.
//!
//! It reads the counters that each layer keeps anyway, and only when it is scraped.
//!
//! ```
//! use overspill::{Runtime, http, metrics::Metrics, net::TcpListener, pool::Pool};
//!
//! let (runtime, pool) = (Runtime::new()?, Pool::builder().build()?);
//! let metrics = Metrics::new(&runtime);
//! metrics.watch_pool("thumbnails", move || pool.stats());
//! assert!(metrics.render().contains(r#"overspill_pool_busy{pool="thumbnails"} 0"#));
//!
//! // On a port of its own; or in an axum app, `.route_service("/metrics", metrics)`.
//! let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
//! http::serve(listener, metrics).start(&runtime)?;
//! # std::io::Result::Ok(())
//! ```

mod page;
pub(crate) mod sources;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};

pub(crate) use self::page::Page;
use crate::http::pages::{Evidence, Hosts, header};
use crate::runtime::Handle;
use crate::server::Server;
use crate::sync::Mutex;
use crate::{client, pool};

/// A runtime's metrics, and those of what it has been told to watch. Clones share them.
///
/// It is a tower service, which answers every request with the page, unless that may come from
/// [another site](Self::allow_host). Watching a second thing of the same kind and name replaces the first.
///
/// ```
/// use overspill::{metrics::Metrics, server::Server};
///
/// # struct Echo;
/// # impl overspill::server::Handler for Echo {
/// #     fn on_data(&mut self, conn: &mut overspill::server::Conn, data: &[u8]) -> std::io::Result<usize> {
/// #         conn.send(data);
/// #         Ok(data.len())
/// #     }
/// # }
/// # let runtime = overspill::Runtime::new()?;
/// let server = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || Echo)?;
/// let metrics = Metrics::new(&runtime);
/// metrics.watch_server("echo", &server);
/// assert!(metrics.render().contains(r#"overspill_server_connections{server="echo"} 0"#));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Metrics {
    runtime: Handle,
    /// The path at which it serves the blocked threads.
    blocked_path: Option<Arc<str>>,
    hosts: Hosts,
    /// By kind and name.
    watched: Arc<Mutex<BTreeMap<(&'static str, String), Collector>>>,
}

/// Adds one watched thing's samples to the page, under its name.
type Collector = Arc<dyn Fn(&mut Page, &str) + Send + Sync>;

impl Metrics {
    /// With the runtime's workers, threads and stalls.
    pub fn new(runtime: &Handle) -> Self {
        Self {
            runtime: runtime.clone(),
            blocked_path: None,
            hosts: Hosts::default(),
            watched: Arc::default(),
        }
    }

    /// Answers requests for `path` with [`Handle::blocked_threads`] in place of the metrics.
    ///
    /// That page shows source lines, the paths of files and the addresses of peers.
    #[must_use]
    pub fn with_blocked_threads_at(self, path: &str) -> Self {
        Self { blocked_path: Some(path.into()), ..self }
    }

    /// Adds a name, without a port, by which people reach it; or `*` for any name.
    ///
    /// A web page can point its own site's name at any address. So a `Host` that is not an IP address,
    /// `localhost` or one of these gets 403, unless the request is Prometheus's or another scraper's.
    #[must_use]
    pub fn allow_host(self, name: impl Into<String>) -> Self {
        Self { hosts: self.hosts.with(name.into()), ..self }
    }

    /// Adds a server's connections and bytes.
    pub fn watch_server<A>(&self, name: &str, server: &Server<A>) {
        let stats = server.stats_reader();
        self.watch("server", name, move |page, name| sources::server(page, name, stats()));
    }

    /// Adds a pool of any kind, by way of its `stats` method.
    pub fn watch_pool(&self, name: &str, stats: impl Fn() -> pool::Stats + Send + Sync + 'static) {
        self.watch("pool", name, move |page, name| sources::pool(page, name, stats()));
    }

    /// Adds a client pool or an HTTP client, by way of its `stats` method.
    pub fn watch_client(
        &self,
        name: &str,
        stats: impl Fn() -> client::Stats + Send + Sync + 'static,
    ) {
        self.watch("client", name, move |page, name| sources::client(page, name, stats()));
    }

    /// The page, in Prometheus's text format.
    pub fn render(&self) -> String {
        let (mut page, watched) = (Page::default(), self.watched.lock().clone());
        sources::runtime(&mut page, &self.runtime);
        watched.iter().for_each(|((_, name), collector)| collector(&mut page, name));
        page.finish()
    }

    /// Calls `collector` at each scrape. The layers above this one add their own metrics through it.
    pub(crate) fn watch(
        &self,
        kind: &'static str,
        name: &str,
        collector: impl Fn(&mut Page, &str) + Send + Sync + 'static,
    ) {
        let replaced = self.watched.lock().insert((kind, name.to_owned()), Arc::new(collector));
        drop(replaced);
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
        let (status, page, kind) = match self.hosts.keep_pages_out(&head, evidence) {
            Err(why) => (StatusCode::FORBIDDEN, format!("{why}\n"), PLAIN),
            Ok(()) if self.blocked_path.as_deref() == Some(head.uri.path()) => {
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

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.watched.lock().keys()).finish()
    }
}
