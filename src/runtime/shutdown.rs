//! How a runtime ends.

use std::time::{Duration, Instant};
use std::{error, fmt, io};

use super::report::TaskInfo;
use super::{Runtime, context};
use crate::pool::EXIT_GRACE;
use crate::sync::atomic::Ordering;
use crate::wait;

/// The most tasks that an error's message names.
const MOST_NAMED: usize = 5;

pub(super) fn run(runtime: &mut Runtime, timeout: Duration) -> Result<(), ShutdownError> {
    let shared = &*runtime.handle.shared;
    let deadline = wait::deadline_in(timeout);
    super::give_worker_away();

    // 1. Refuse new tasks, and have the workers drop the rest. A destructor may block or use a
    //    socket, so everything else still runs.
    shared.tasks.close();
    shared.tasks.wake(|_| true);
    let caller = context::current_task(shared);
    shared.tasks.wait(deadline, caller);
    // A connection's thread outlives its task by a turn, in which it may set a timer.
    shared.threads.dedicated.close();
    shared.threads.dedicated.join(Some(deadline));
    // Our tasks could use tokio, so it goes after them.
    #[cfg(feature = "tokio")]
    let in_tokio = runtime.tokio.take().map_or(0, |tokio| tokio.stop(shared, deadline));
    #[cfg(not(feature = "tokio"))]
    let in_tokio = 0;

    // 2. Fail the sockets and timers that are held elsewhere, and stop the workers.
    shared.stopped.store(true, Ordering::Release);
    for worker in &shared.workers {
        worker.close();
        worker.interrupt();
    }
    shared.close_clock();
    shared.unpark_watchdog();
    if let Some(watchdog) = runtime.watchdog.take() {
        watchdog.join();
    }

    shared.strict.iter().for_each(|strict| strict.stop());
    shared.reporter.flush();

    // 3. Let the pools finish what they accepted, and join their threads.
    let pools = [
        &shared.threads.spares,
        &shared.threads.blocking,
        &shared.threads.dedicated,
        &shared.reporter.pool,
    ];
    for pool in pools {
        pool.close();
        // Nothing will ask again for a thread that the OS refuses now.
        if pool.notify().is_err() {
            pool.abandon_stranded();
        }
    }
    let deadline = deadline.max(Instant::now() + EXIT_GRACE);
    let joined = pools.iter().map(|pool| pool.join(Some(deadline))).sum::<usize>();
    let threads = in_tokio + joined + shared.threads.stop_io_pool(deadline);
    let describe = |key| match shared.away.thread_of(key) {
        Some(thread) => shared.describe(key, &thread),
        None => shared.tasks.describe(key, None),
    };
    let left = shared.tasks.wait(Instant::now(), caller).into_iter().filter_map(describe);
    let tasks = Vec::from_iter(left.map(|(task, _)| task));
    if threads == 0 && tasks.is_empty() { Ok(()) } else { Err(ShutdownError { tasks, threads }) }
}

/// What was still running when a shutdown's deadline passed.
///
/// A thread cannot be killed. Each is left to finish, and then drops its task and exits.
#[derive(Debug)]
pub struct ShutdownError {
    tasks: Vec<TaskInfo>,
    threads: usize,
}

impl ShutdownError {
    /// The tasks that had not been dropped.
    pub fn tasks(&self) -> &[TaskInfo] {
        &self.tasks
    }

    /// How many threads had not exited, including those in `spawn_blocking` closures and in
    /// the destructors of thread-locals.
    pub fn threads(&self) -> usize {
        self.threads
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (threads, tasks) = (self.threads, self.tasks.len());
        write!(f, "shutdown timed out with {threads} thread(s) and {tasks} task(s) left")?;
        self.tasks.iter().take(MOST_NAMED).try_for_each(|task| write!(f, "; {task}"))
    }
}

impl error::Error for ShutdownError {}

impl From<ShutdownError> for io::Error {
    fn from(error: ShutdownError) -> Self {
        io::Error::new(io::ErrorKind::TimedOut, error)
    }
}
