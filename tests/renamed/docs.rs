//! Runs the examples in the pages for tokio's users.
