//! A runtime's thread pools.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::pool::{IoPool, ThreadOptions, ThreadPool, ThreadPoolOptions};
use crate::sync::Mutex;
use crate::sync::atomic::AtomicBool;

pub(crate) struct Threads {
    /// The threads that hold workers, and those that are away.
    pub(crate) spares: Arc<ThreadPool>,
    /// For `spawn_blocking`.
    pub(crate) blocking: Arc<ThreadPool>,
    /// For connections that have a thread each; their servers limit them.
    pub(crate) dedicated: Arc<ThreadPool>,
    /// Whether `blocking` is shared out by call site. It is not under a limit that the user has set,
    /// all of which one site must be able to use.
    pub(crate) shares_blocking: AtomicBool,
    io: Mutex<Io>,
}

/// The pool for files.
enum Io {
    Unstarted(ThreadOptions),
    Own(IoPool),
    Lent(IoPool),
}

/// Makes a pool whose threads exit after `keep_alive` without work.
pub(crate) fn pool(
    name: &str,
    capacity: usize,
    threads: &ThreadOptions,
    keep_alive: Duration,
) -> Arc<ThreadPool> {
    let (name, threads, keep_alive) = (name.to_owned(), threads.clone(), Some(keep_alive));
    ThreadPool::new(ThreadPoolOptions { name, threads, capacity, keep_alive, spins: false })
}

impl Threads {
    pub(crate) fn new(
        [spares, blocking]: [usize; 2],
        options: &ThreadOptions,
        keep_alive: Duration,
        io: Option<IoPool>,
        shares_blocking: bool,
    ) -> Self {
        Self {
            spares: pool("overspill-work", spares, options, keep_alive),
            blocking: pool("overspill-block", blocking, options, keep_alive),
            dedicated: pool("overspill-conn", usize::MAX, options, keep_alive),
            shares_blocking: AtomicBool::new(shares_blocking),
            io: Mutex::new(io.map_or_else(|| Io::Unstarted(options.clone()), Io::Lent)),
        }
    }

    /// The pool for files, which is started at the first call if `may_start`.
    pub(crate) fn io_pool(&self, may_start: impl FnOnce() -> bool) -> io::Result<IoPool> {
        let mut io = self.io.lock();
        match &*io {
            Io::Own(pool) | Io::Lent(pool) => Ok(pool.clone()),
            Io::Unstarted(options) if may_start() => {
                let mut builder = IoPool::builder();
                builder.options = options.clone();
                let pool = builder.build()?;
                *io = Io::Own(pool.clone());
                Ok(pool)
            }
            Io::Unstarted(_) => Err(io::Error::other("the runtime has shut down")),
        }
    }

    /// Stops the pool for files, unless it is the user's. Returns how many threads missed the deadline.
    pub(crate) fn stop_io_pool(&self, deadline: Instant) -> usize {
        let own = match &*self.io.lock() {
            Io::Own(pool) => Some(pool.clone()),
            _ => None,
        };
        own.map_or(0, |pool| pool.stop(deadline))
    }
}
