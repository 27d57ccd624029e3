//! The file server, under the tools that use it as a cache.
