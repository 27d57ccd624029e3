//! Compiles the examples in the manual's pages that name other crates.

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../docs/from-tokio.md")]
struct FromTokio;

#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../../docs/files/http.md")]
struct FilesOverHttp;
