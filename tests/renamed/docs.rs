//! Runs the examples in the pages for tokio's users.

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../docs/getting-started.md")]
struct GettingStarted;

#[cfg(all(doctest, feature = "metrics", feature = "actix"))]
#[doc = include_str!("../../docs/tokio.md")]
struct GuardedTokio;

#[cfg(all(doctest, feature = "metrics"))]
#[doc = include_str!("../../docs/reports.md")]
struct Reports;

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../docs/strict.md")]
struct Strict;
