//! Compiles the examples in the manual's pages that name other crates.

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../docs/from-tokio.md")]
struct FromTokio;
