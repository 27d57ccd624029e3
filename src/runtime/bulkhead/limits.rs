//! What a user can set for a bulkhead, and see of one.

use std::panic::Location;
use std::time::Duration;

/// The limits of a [bulkhead](crate::runtime#bulkheads), for
/// [`Builder::bulkhead`](crate::runtime::Builder::bulkhead).
///
/// ```
/// use overspill::runtime::BulkheadLimits;
/// use std::time::Duration;
///
/// let reports = BulkheadLimits::new().max_threads(8).max_wait(Duration::from_secs(2));
/// let runtime = overspill::Runtime::builder().bulkhead("GET /reports/{id}", reports).build()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BulkheadLimits {
    pub(crate) max_threads: Option<usize>,
    pub(crate) max_waiting: usize,
    pub(crate) max_wait: Duration,
}

impl BulkheadLimits {
    /// The defaults.
    pub fn new() -> Self {
        Self { max_threads: None, max_waiting: 10_000, max_wait: Duration::from_secs(30) }
    }

    /// The threads that its blocked or computing runs may hold before its new work waits.
    ///
    /// By default that depends on how many are free, up to 750; or it is one per core, for runs that
    /// compute. This is no limit on concurrency: work that has begun goes on, since it may hold what
    /// the rest needs. For an exact limit, use a semaphore.
    pub fn max_threads(mut self, threads: usize) -> Self {
        self.max_threads = Some(threads);
        self
    }

    /// The HTTP requests that may wait to begin. A further one gets 503. The default is 10,000.
    pub fn max_waiting(mut self, requests: usize) -> Self {
        self.max_waiting = requests;
        self
    }

    /// How long an HTTP request may wait to begin before it gets 503. The default is 30 s.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.max_wait = wait;
        self
    }
}

impl Default for BulkheadLimits {
    fn default() -> Self {
        Self::new()
    }
}

/// A snapshot of a [bulkhead](crate::runtime#bulkheads), from
/// [`Handle::bulkheads`](crate::Handle::bulkheads).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BulkheadStats {
    /// Its route, its label, or its server's handler. For a spawn site it is `task` or `spawn_blocking`.
    pub name: String,
    /// Where its server was started, or its first task spawned.
    pub location: &'static Location<'static>,
    /// The threads that it holds now.
    pub threads: usize,
    /// Its tasks and requests that wait for a thread now.
    pub waiting: usize,
    /// Times so far that one had to wait.
    pub waited: u64,
    /// Requests so far that found its queue full, or waited for too long.
    pub refused: u64,
}
