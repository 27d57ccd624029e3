//! HTTP/1.1 and HTTP/2, through hyper. Needs the feature `http`.
//!
//! [`serve`] runs any tower service, such as an axum `Router` or tonic's `Routes`. [`Client`] makes
//! requests over the [client pool](crate::client). [`rt`] has the adapters for using hyper directly.
//!
//! ```
//! use axum::{Router, routing::get};
//! use overspill::{http, net::TcpListener};
//!
//! let app = Router::new().route("/", get(async || "hello"));
//! overspill::block_on(async {
//!     let listener = TcpListener::bind("127.0.0.1:0").await?;
//!     let url = format!("http://{}/", listener.local_addr()?);
//!     overspill::spawn(http::serve(listener, app).into_future()); // or await it, to serve for ever
//!
//!     let response = http::Client::builder().build()?.get(&url).await?;
//!     assert_eq!(response.into_body().bytes(1024).await?, "hello");
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```

mod body;
mod client;
#[cfg(any(feature = "files", feature = "metrics"))]
pub(crate) mod pages;
pub mod rt;
mod server;

pub use body::Body;
pub use client::{Client, ClientBuilder};
#[cfg(feature = "files")]
pub(crate) use server::{FileQueue, ForFiles, HadFragment};
pub use server::{Listener, Peer, RouteLabel, RouteLabelFuture, RouteLabelLayer, Serve, serve};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Converts hyper's error, adding its cause, which hyper's own text leaves out.
fn failed(error: hyper::Error) -> std::io::Error {
    let causes = std::iter::successors(Some::<&dyn std::error::Error>(&error), |it| it.source());
    let kind = causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .next()
        .map(std::io::Error::kind);
    std::io::Error::new(kind.unwrap_or(std::io::ErrorKind::Other), Failure(error))
}

#[derive(Debug)]
struct Failure(hyper::Error);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match std::error::Error::source(&self.0) {
            Some(cause) => write!(f, "{}: {cause}", self.0),
            None => self.0.fmt(f),
        }
    }
}

impl std::error::Error for Failure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}
