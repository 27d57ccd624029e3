//! Stall reports, and the thread that delivers them.

pub(crate) mod culprits;

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use crate::pool::ThreadPool;
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// Reports that may wait for a slow hook or log. Later ones are dropped, and counted.
const MOST_QUEUED: usize = 1024;

pub(crate) type Hook = Arc<dyn Fn(&Stall) + Send + Sync>;

/// Names a task in a report.
#[derive(Clone, Debug)]
pub struct TaskInfo {
    pub(crate) location: &'static Location<'static>,
    pub(crate) label: Option<Cow<'static, str>>,
    pub(crate) handler: Option<&'static str>,
    pub(crate) peer: Option<SocketAddr>,
}

impl TaskInfo {
    /// Where the task was spawned; for a connection, where its server was started.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// What the task last passed to [`set_label`](crate::task::set_label).
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// For a connection, the name of its handler's type.
    pub fn handler(&self) -> Option<&'static str> {
        self.handler
    }

    /// For a TCP connection, its peer.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.handler.unwrap_or("task"))?;
        if let Some(label) = &self.label {
            // Escaped, since it may hold a client's text.
            write!(f, " {label:?}")?;
        }
        if let Some(peer) = self.peer {
            write!(f, " serving {peer}")?;
        }
        write!(f, " (from {})", self.location)
    }
}

/// What a stalled thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallCause {
    /// Asleep: in a blocking call, or waiting for a lock.
    Sleeping,
    /// Waiting for a disk.
    Disk,
    /// Computing, or waiting for a CPU.
    Running,
    /// The system does not say.
    Unknown,
}

/// A task held up its worker. Each stall is reported when it is found, and again if it ends.
#[derive(Clone, Debug)]
pub struct Stall {
    pub(crate) task: Option<TaskInfo>,
    pub(crate) cause: StallCause,
    pub(crate) duration: Duration,
    pub(crate) over: bool,
}

impl Stall {
    /// The culprit. `None` if it was a waker that blocked.
    pub fn task(&self) -> Option<&TaskInfo> {
        self.task.as_ref()
    }

    /// What its thread was doing when the stall was found.
    pub fn cause(&self) -> StallCause {
        self.cause
    }

    /// The time since the watchdog first saw the run, which began up to 10 ms earlier.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// False in the first report of a stall, true in the second.
    pub fn is_over(&self) -> bool {
        self.over
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.task {
            Some(task) => task.fmt(f)?,
            None => f.write_str("a waker")?,
        }
        let doing = match self.cause {
            StallCause::Sleeping => "asleep",
            StallCause::Disk => "waiting for a disk",
            StallCause::Running => "computing or waiting for a CPU",
            StallCause::Unknown => "in one long run",
        };
        if self.over {
            write!(f, " was {doing} for {:.1?}", self.duration)
        } else {
            write!(f, " has stalled its thread, which is {doing}")
        }
    }
}

pub(crate) struct Reporter {
    /// One thread, which exists only while there are reports and someone to hear them.
    pub(crate) pool: Arc<ThreadPool>,
    hook: Option<Hook>,
    queued: Arc<AtomicUsize>,
    dropped: AtomicU64,
}

impl Reporter {
    pub(crate) fn new(pool: Arc<ThreadPool>, hook: Option<Hook>) -> Self {
        Self { pool, hook, queued: Arc::new(AtomicUsize::new(0)), dropped: AtomicU64::new(0) }
    }

    pub(crate) fn send(&self, stall: Stall) {
        let hook = self.hook.clone();
        if hook.is_some() || is_logging() {
            self.queue(move || {
                if let Some(hook) = hook {
                    hook(&stall);
                }
                tracing::warn!(target: "overspill::stall", "{stall}");
            });
        }
    }

    pub(crate) fn warn(&self, message: String) {
        if is_logging() {
            self.queue(move || tracing::warn!(target: "overspill", "{message}"));
        }
    }

    /// Never waits for a listener, and calls none.
    fn queue(&self, deliver: impl FnOnce() + Send + 'static) {
        if self.queued.fetch_add(1, Ordering::Relaxed) >= MOST_QUEUED {
            self.queued.fetch_sub(1, Ordering::Relaxed);
            self.dropped.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let queued = self.queued.clone();
        // If the OS refuses a thread, this report goes out with the next.
        let _ = self.pool.submit(Box::new(move || {
            queued.fetch_sub(1, Ordering::Relaxed);
            deliver();
        }));
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }
}

/// Unlike `tracing::enabled!`, this does not call the subscriber.
fn is_logging() -> bool {
    LevelFilter::current() >= LevelFilter::WARN
}
