//! How a runtime ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{error, fmt, io};

use super::report::TaskInfo;
use super::rescue::Rescue;
use super::{Runtime, context};
use crate::pool::{EXIT_GRACE, ThreadPool};
use crate::sync::atomic::Ordering;
use crate::wait;

/// The most tasks that an error's message names.
const MOST_NAMED: usize = 5;
/// With no timeout, how long each step waits for what is blocked, which may need a later step to end it.
const STEP: Duration = Duration::from_secs(1);
/// When a shutdown with no timeout first says what it is waiting for, and how often after that.
pub(super) const FIRST_NOTICE: Duration = Duration::from_secs(3);
pub(super) const NOTICE_PERIOD: Duration = Duration::from_secs(60);
/// How long such a shutdown waits for a hook or a log to take the last reports.
const LAST_REPORTS: Duration = Duration::from_secs(5);

/// The time that a shutdown has.
struct Patience<'a> {
    rescue: &'a Rescue,
    deadline: Option<Instant>,
    next_notice: Instant,
}

impl Patience<'_> {
    /// When to go on from a step whose waits are repeated at the end.
    fn end_of_step(&self) -> Instant {
        self.deadline.unwrap_or_else(|| wait::deadline_in(STEP))
    }

    /// `step` waits until the time that it is given, and says how many things are left. So does this.
    fn wait(&mut self, mut step: impl FnMut(Instant) -> usize) -> usize {
        if let Some(deadline) = self.deadline {
            return step(deadline);
        }
        while step(self.next_notice) > 0 {
            self.rescue.reporter.tell_of_long_exit(self.rescue.incidents());
            self.next_notice = Instant::now() + NOTICE_PERIOD;
        }
        0
    }

    /// Leaves unblocked threads time to exit, even if something else has used up the deadline.
    fn add_grace(&mut self) {
        self.deadline = self.deadline.map(|deadline| deadline.max(Instant::now() + EXIT_GRACE));
    }
}

pub(super) fn run(runtime: &mut Runtime, timeout: Option<Duration>) -> Result<(), ShutdownError> {
    let shared = &*runtime.handle.shared;
    let (rescue, threads) = (&shared.rescue, &shared.threads);
    let (deadline, next_notice) = (timeout.map(wait::deadline_in), wait::deadline_in(FIRST_NOTICE));
    let mut patience = Patience { rescue, deadline, next_notice };
    super::give_worker_away();

    // 1. Refuse new tasks, and have the workers drop the rest. A destructor may block or use a
    //    socket, so everything else still runs.
    shared.tasks.close();
    shared.tasks.wake(|_| true);
    let caller = context::current_task(shared);
    let until = patience.end_of_step();
    shared.tasks.wait(until, caller);
    // A connection's thread outlives its task by a turn, in which it may set a timer.
    threads.dedicated.close();
    threads.dedicated.join(Some(until));
    // Our tasks could use tokio, so it goes after them.
    #[cfg(feature = "tokio")]
    super::guard::retire(&runtime.handle);
    #[cfg(feature = "tokio")]
    let mut tokio = runtime.tokio.take().map(|tokio| {
        let mut stopping = tokio.stop(&runtime.handle, timeout.is_some());
        patience.add_grace();
        stopping.wait(patience.end_of_step());
        stopping
    });

    // 2. Fail the sockets and timers that are held elsewhere, and stop the workers.
    shared.stopped.store(true, Ordering::Release);
    for worker in &shared.workers {
        worker.close();
        worker.interrupt();
    }
    shared.close_clock();

    // 3. Let the pools finish what they accepted, and join their threads.
    let pools = [&threads.spares, &threads.blocking, &threads.dedicated];
    pools.into_iter().for_each(close);
    patience.add_grace();
    let mut left = 0;
    #[cfg(feature = "tokio")]
    if let Some(tokio) = &mut tokio {
        left += patience.wait(|until| tokio.wait(until));
    }
    for pool in pools {
        left += patience.wait(|until| pool.join(Some(until)));
    }
    left += patience.wait(|until| threads.stop_io_pool(until));

    // 4. Stop watching, and deliver the last reports.
    rescue.stop_watchdog();
    if let Some(watchdog) = runtime.watchdog.take() {
        watchdog.join();
    }
    if let Some(strict) = &shared.strict {
        strict.stop();
    }
    for pool in &rescue.reporter.pools {
        close(pool);
        patience.add_grace();
        left += pool.join(patience.deadline.or(Some(wait::deadline_in(LAST_REPORTS))));
    }

    let mut away = BTreeMap::from_iter(rescue.away_tasks());
    let describe = |key| away.remove(&key).or_else(|| shared.tasks.describe(key, None)?.task);
    let tasks = shared.tasks.wait(Instant::now(), caller).into_iter().filter_map(describe);
    let error = ShutdownError { tasks: tasks.collect(), threads: left };
    if error.threads == 0 && error.tasks.is_empty() { Ok(()) } else { Err(error) }
}

fn close(pool: &Arc<ThreadPool>) {
    pool.close();
    // Nothing will ask again for a thread that the OS refuses now.
    if pool.notify().is_err() {
        pool.abandon_stranded();
    }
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
