//! The ways to run an app, and the functions that the app calls on each.

use std::pin::Pin;
use std::time::Duration;

use crate::app::MOST_PARTS;

/// `max_temporary_threads`, in an app with low caps.
pub const LOW_CAP: usize = 256;

pub type Task = Pin<Box<dyn Future<Output = String> + Send>>;
pub type Closure = Box<dyn FnOnce() -> String + Send>;
type Handle = overspill::task::JoinHandle<String>;

/// A line that spawns is a bulkhead. Each part has its own, as it would in an app that was written out.
const SPAWN_SITES: [fn(Task) -> Handle; MOST_PARTS] = [
    |task| overspill::spawn(task),
    |task| overspill::spawn(task),
    |task| overspill::spawn(task),
    |task| overspill::spawn(task),
    |task| overspill::spawn(task),
    |task| overspill::spawn(task),
];
const SPAWN_BLOCKING_SITES: [fn(Closure) -> Handle; MOST_PARTS] = [
    |closure| overspill::task::spawn_blocking(closure),
    |closure| overspill::task::spawn_blocking(closure),
    |closure| overspill::task::spawn_blocking(closure),
    |closure| overspill::task::spawn_blocking(closure),
    |closure| overspill::task::spawn_blocking(closure),
    |closure| overspill::task::spawn_blocking(closure),
];

const RENAMED_SPAWN_SITES: [fn(Task) -> tokio::task::JoinHandle<String>; MOST_PARTS] = [
    |task| overspill_tokio::spawn(task),
    |task| overspill_tokio::spawn(task),
    |task| overspill_tokio::spawn(task),
    |task| overspill_tokio::spawn(task),
    |task| overspill_tokio::spawn(task),
    |task| overspill_tokio::spawn(task),
];
const RENAMED_SPAWN_BLOCKING_SITES: [fn(Closure) -> tokio::task::JoinHandle<String>; MOST_PARTS] = [
    |closure| overspill_tokio::task::spawn_blocking(closure),
    |closure| overspill_tokio::task::spawn_blocking(closure),
    |closure| overspill_tokio::task::spawn_blocking(closure),
    |closure| overspill_tokio::task::spawn_blocking(closure),
    |closure| overspill_tokio::task::spawn_blocking(closure),
    |closure| overspill_tokio::task::spawn_blocking(closure),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// The control, with nothing of ours in it.
    PlainTokio,
    /// With `RouteLabelLayer`, under `axum::serve`.
    GuardedTokio,
    /// The same, with the package `overspill-tokio` in tokio's place.
    Renamed,
    /// Our runtime, server and functions.
    Ours,
    /// Our runtime and server with `tokio(true)`, and tokio's functions.
    OursWithTokio,
}

/// Context that an app has on plain tokio, and not on every way.
#[derive(Clone, Copy, Debug)]
pub enum Context {
    TaskId,
    Budget,
    ThreadLocal,
}

impl Way {
    pub const ALL: [Self; 5] =
        [Self::PlainTokio, Self::GuardedTokio, Self::Renamed, Self::Ours, Self::OursWithTokio];

    pub fn has(self, context: Context) -> bool {
        match context {
            Context::TaskId | Context::Budget => {
                matches!(self, Self::PlainTokio | Self::GuardedTokio | Self::Renamed)
            }
            // `tokio(true)` takes no hook for tokio's own threads.
            Context::ThreadLocal => self != Self::OursWithTokio,
        }
    }

    /// Spawns at once, and returns the task's output or its error. The task goes on if that is dropped.
    pub fn spawn(self, part: usize, task: Task) -> Task {
        match self {
            Self::Ours => joined(SPAWN_SITES[part](task)),
            Self::Renamed => joined(RENAMED_SPAWN_SITES[part](task)),
            _ => joined(tokio::spawn(task)),
        }
    }

    pub fn spawn_blocking(self, part: usize, closure: Closure) -> Task {
        match self {
            Self::Ours => joined(SPAWN_BLOCKING_SITES[part](closure)),
            Self::Renamed => joined(RENAMED_SPAWN_BLOCKING_SITES[part](closure)),
            _ => joined(tokio::task::spawn_blocking(closure)),
        }
    }

    pub fn block_in_place(self, work: impl FnOnce()) {
        match self {
            Self::Ours => overspill::block_in_place(work),
            Self::Renamed => overspill_tokio::task::block_in_place(work),
            _ => tokio::task::block_in_place(work),
        }
    }

    pub async fn sleep(self, time: Duration) {
        match self {
            Self::Ours => overspill::time::sleep(time).await,
            _ => tokio::time::sleep(time).await,
        }
    }

    pub async fn yield_now(self) {
        match self {
            Self::Ours => overspill::task::yield_now().await,
            _ => tokio::task::yield_now().await,
        }
    }

    /// Runs `future` under a timeout, and says whether that fired.
    pub async fn times_out(self, limit: Duration, future: impl Future<Output = ()>) -> bool {
        match self {
            Self::Ours => overspill::time::timeout(limit, future).await.is_err(),
            _ => tokio::time::timeout(limit, future).await.is_err(),
        }
    }
}

fn joined<E: ToString>(handle: impl Future<Output = Result<String, E>> + Send + 'static) -> Task {
    Box::pin(async { handle.await.unwrap_or_else(|error| error.to_string()) })
}
