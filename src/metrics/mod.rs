//! Metrics in Prometheus's format.
//!
//! They come from the counters that each layer keeps anyway, which are read only at a scrape. The text
//! needs no feature. `axum` makes it a tower service, and `metrics` adds servers, clients and an HTTP server.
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
#[cfg(feature = "axum")]
mod service;
pub(crate) mod sources;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use self::page::Page;
use crate::pool;
use crate::runtime::Handle;
use crate::sync::Mutex;
#[cfg(feature = "metrics")]
use crate::{client, server::Server};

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
    #[cfg(feature = "axum")]
    service: service::Options,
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
            #[cfg(feature = "axum")]
            service: service::Options::default(),
            watched: Arc::default(),
        }
    }

    /// Adds a server's connections and bytes.
    #[cfg(feature = "metrics")]
    pub fn watch_server<A>(&self, name: &str, server: &Server<A>) {
        let stats = server.stats_reader();
        self.watch("server", name, move |page, name| sources::server(page, name, stats()));
    }

    /// Adds a pool of any kind, by way of its `stats` method.
    pub fn watch_pool(&self, name: &str, stats: impl Fn() -> pool::Stats + Send + Sync + 'static) {
        self.watch("pool", name, move |page, name| sources::pool(page, name, stats()));
    }

    /// Adds a client pool or an HTTP client, by way of its `stats` method.
    #[cfg(feature = "metrics")]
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

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.watched.lock().keys()).finish()
    }
}
