//! HTTP/1.1 and HTTP/2, through hyper. Needs the feature `http`; [`RouteLabelLayer`] needs only `axum`.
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

#[cfg(feature = "http")]
mod body;
#[cfg(feature = "http")]
mod client;
#[cfg(feature = "http")]
mod error;
mod layer;
pub(crate) mod pages;
#[cfg(feature = "http")]
pub mod rt;
#[cfg(feature = "http")]
mod server;

#[cfg(feature = "http")]
use self::error::{BoxError, failed};
pub use self::layer::{RouteLabel, RouteLabelFuture, RouteLabelLayer};
#[cfg(all(feature = "http", feature = "files"))]
pub(crate) use self::server::{FileQueue, ForFiles, HadFragment};
#[cfg(feature = "http")]
pub use self::{
    body::Body,
    client::{Client, ClientBuilder},
    server::{Listener, Peer, Serve, serve},
};
