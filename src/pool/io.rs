//! The pool for blocking IO.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::{fmt, io};

use super::bounded::{Bounded, Pair, Permit, Work};
use super::closures::joinable;
use super::func::enqueue;
use super::thread_pool::Job;
use super::{Gate, Refusal, ThreadOptions, ThreadPoolOptions};
use crate::error::{Refused, context, require};
use crate::join::JoinHandle;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sys;

/// A fixed set of threads for blocking IO, so that a slow disk starves nothing else.
///
/// [`fs`](crate::fs) runs on the runtime's. Clones share the pool.
///
/// ```
/// let pool = overspill::pool::IoPool::builder().threads(4).priority_threads(1).build()?;
/// let exists = overspill::block_on(pool.urgent().run(|| std::fs::exists("Cargo.toml")))?;
/// # assert!(exists);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct IoPool {
    inner: Arc<Inner>,
    urgent: bool,
}

struct Inner {
    pair: Pair<Job>,
    cores: Vec<Option<usize>>,
}

/// Options for an [`IoPool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct IoPoolBuilder {
    threads: usize,
    priority_threads: usize,
    queue_len: usize,
    pin: bool,
    pub(crate) options: ThreadOptions,
}

impl IoPool {
    /// Options for a pool.
    pub fn builder() -> IoPoolBuilder {
        let cpus = sys::cpu_count();
        IoPoolBuilder {
            threads: (2 * cpus).clamp(4, 64),
            priority_threads: 1,
            queue_len: 4096,
            pin: false,
            options: ThreadOptions::new(),
        }
    }

    /// The same pool, for short jobs that must not wait behind bulk work.
    ///
    /// They go to a free thread of either kind, or else queue for the priority threads alone.
    pub fn urgent(&self) -> Self {
        Self { inner: self.inner.clone(), urgent: self.inner.pair.extra.threads.capacity() > 0 }
    }

    /// Awaits room, and then the result. Once queued, the job runs even if this future is dropped.
    ///
    /// # Errors
    /// The job's own; or that it panicked, or that the pool has been shut down.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.spawn_async(job).await?.await?
    }

    /// Blocks until there is room, and queues `job`. See [`Pool::spawn`](super::Pool::spawn).
    pub fn spawn<F, T>(&self, job: F) -> Result<JoinHandle<T>, Refused<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        enqueue(
            self.without_queueing().unwrap_or_else(|| self.bounded().reserve_blocking(|| None)),
            job,
            joinable,
        )
    }

    /// Queues `job` if there is room now.
    pub fn try_spawn<F, T>(&self, job: F) -> Result<JoinHandle<T>, Refused<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        enqueue(
            self.without_queueing().unwrap_or_else(|| self.bounded().try_reserve()),
            job,
            joinable,
        )
    }

    /// Awaits room, on any executor, and queues `job`.
    pub async fn spawn_async<F, T>(&self, job: F) -> Result<JoinHandle<T>, Refused<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        match self.without_queueing() {
            Some(permit) => enqueue(permit, job, joinable),
            None => enqueue(self.bounded().reserve().await, job, joinable),
        }
    }

    /// The CPU that each thread is pinned to, priority threads last. `None` if it is not pinned.
    pub fn cores(&self) -> &[Option<usize>] {
        &self.inner.cores
    }

    controls!(inner.pair);

    /// Closes the pool, and returns how many threads had not exited by the deadline.
    pub(crate) fn stop(&self, deadline: std::time::Instant) -> usize {
        self.inner.pair.close();
        self.inner.pair.join(Some(deadline))
    }

    fn bounded(&self) -> &Bounded<Job> {
        if self.urgent { &self.inner.pair.extra } else { &self.inner.pair.main }
    }

    /// The answer for a job that need not, or must not, join the queue.
    fn without_queueing(&self) -> Option<Result<Permit<'_, Job>, Refusal>> {
        let Pair { main, extra, .. } = &self.inner.pair;
        let free = self.urgent.then(|| extra.reserve_thread().or_else(|_| main.reserve_thread()));
        free.filter(Result::is_ok).or_else(|| self.bounded().reserve_for_insider())
    }
}

impl IoPoolBuilder {
    /// Threads for any job. The default is two per CPU, from 4 to 64.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Further threads, which take only [urgent](IoPool::urgent) jobs. The default is 1. With none,
    /// urgent jobs queue like the rest.
    pub fn priority_threads(mut self, threads: usize) -> Self {
        self.priority_threads = threads;
        self
    }

    /// How many jobs of each kind may wait for a thread. Memory follows use, not this bound.
    /// The default is 4,096.
    pub fn queue_len(mut self, jobs: usize) -> Self {
        self.queue_len = jobs;
        self
    }

    /// Pins each thread to one of the CPUs that the process may use, in turn. Off by default: a
    /// pinned thread waits for its CPU even when another is free.
    pub fn pin(mut self, on: bool) -> Self {
        self.pin = on;
        self
    }

    /// The threads' stack size in bytes. The default is std's.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.options.stack_size = Some(bytes);
        self
    }

    /// Wraps each thread's body, as [the runtime's](crate::runtime::Builder::around_thread) does.
    pub fn around_thread(
        mut self,
        hook: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Self {
        self.options.hook = Some(Arc::new(hook));
        self
    }

    /// Starts all the threads.
    ///
    /// # Errors
    /// If an option is out of range, or the OS refuses a thread.
    pub fn build(self) -> io::Result<IoPool> {
        require(self.threads > 0, "threads", "at least 1")?;
        let work = Work::new(|job: Job| job(), None);
        let (report, reports) = mpsc::channel();
        let gate = |threads: usize| Gate::new(threads.saturating_add(self.queue_len), usize::MAX);
        let priority = Arc::new(gate(self.priority_threads));
        let home = Arc::new(gate(self.threads).with_partner(&priority));
        let bounded = |name: &str, gate, capacity, first| {
            let threads = if self.pin {
                pinning(&self.options, first, report.clone())
            } else {
                self.options.clone()
            };
            let options = ThreadPoolOptions {
                name: name.to_owned(),
                threads,
                capacity,
                keep_alive: None,
                spins: false,
            };
            Bounded::new(gate, &home, options, &work)
        };
        let main = bounded("overspill-io", home.clone(), self.threads, 0);
        let extra = bounded("overspill-prio", priority, self.priority_threads, self.threads);
        let pair = Pair::new(main, extra, work);
        let started = pair
            .main
            .threads
            .prestart(self.threads)
            .and_then(|()| pair.extra.threads.prestart(self.priority_threads));
        started.map_err(|error| context("cannot start the IO threads", error))?;

        let mut cores = vec![None; self.threads + self.priority_threads];
        let pinned = if self.pin { cores.len() } else { 0 };
        reports.iter().take(pinned).for_each(|(index, core)| cores[index] = core);
        Ok(IoPool { inner: Arc::new(Inner { pair, cores }), urgent: false })
    }
}

/// Makes each new thread pin itself and report where, numbering them from `first`.
fn pinning(
    options: &ThreadOptions,
    first: usize,
    report: Sender<(usize, Option<usize>)>,
) -> ThreadOptions {
    let (next, inner) = (AtomicUsize::new(first), options.hook.clone());
    let hook = move |body: &mut dyn FnMut()| {
        let index = next.fetch_add(1, Ordering::Relaxed);
        // A new thread has the process's CPUs, so this list honours taskset and cpusets.
        let allowed = crate::sys::affinity::allowed_cpus();
        let core = index.checked_rem(allowed.len()).map(|turn| allowed[turn]);
        let pinned = core.filter(|&core| super::thread::pin(core));
        let _ = report.send((index, pinned));
        match &inner {
            Some(hook) => hook(body),
            None => body(),
        }
    };
    ThreadOptions { hook: Some(Arc::new(hook)), ..options.clone() }
}

impl fmt::Debug for IoPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
