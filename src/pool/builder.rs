use std::any::Any;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::bounded::{Bounded, Pair, PanicHandler, Work};
use super::{FuncPool, Gate, Pool, ThreadOptions, ThreadPoolOptions};
use crate::error::{context, require};
use crate::sys;

/// Options for a [`Pool`] or a [`FuncPool`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    capacity: usize,
    queue_len: usize,
    keep_alive: Option<Duration>,
    prestart: usize,
    max_waiting: usize,
    max_temporary_threads: usize,
    on_panic: Option<PanicHandler>,
    thread_name: String,
    threads: ThreadOptions,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            capacity: sys::cpu_count(),
            queue_len: 1024,
            keep_alive: Some(Duration::from_secs(2)),
            prestart: 0,
            max_waiting: usize::MAX,
            max_temporary_threads: 512,
            on_panic: None,
            thread_name: "overspill-pool".to_owned(),
            threads: ThreadOptions::new(),
        }
    }

    /// The most tasks that run at once. Threads start as they are needed. The default is one per CPU.
    pub fn capacity(mut self, threads: usize) -> Self {
        self.capacity = threads;
        self
    }

    /// How many accepted tasks may wait for a thread. The default is 1,024.
    ///
    /// At 0, a task is accepted only when a thread is free for it, which is far slower for short tasks.
    pub fn queue_len(mut self, tasks: usize) -> Self {
        self.queue_len = tasks;
        self
    }

    /// How long a thread without work stays. The default is 2 s; `None` is for ever.
    pub fn keep_alive(mut self, idle: impl Into<Option<Duration>>) -> Self {
        self.keep_alive = idle.into();
        self
    }

    /// Threads to start ahead of any work. They expire like the others. The default is none.
    pub fn prestart(mut self, threads: usize) -> Self {
        self.prestart = threads;
        self
    }

    /// The most submitters that may wait for room; others are refused. By default there is no limit.
    pub fn max_waiting(mut self, submitters: usize) -> Self {
        self.max_waiting = submitters;
        self
    }

    /// The most threads that [`submit_or_spill`](Pool::submit_or_spill) adds. The default is 512.
    pub fn max_temporary_threads(mut self, cap: usize) -> Self {
        self.max_temporary_threads = cap;
        self
    }

    /// Receives the panics of submitted tasks. A spawned task's goes to its `JoinHandle` instead.
    pub fn on_panic(
        mut self,
        handler: impl Fn(Box<dyn Any + Send>) + Send + Sync + 'static,
    ) -> Self {
        self.on_panic = Some(Arc::new(handler));
        self
    }

    /// The threads' name. The default is `overspill-pool`.
    pub fn thread_name(mut self, name: impl Into<String>) -> Self {
        self.thread_name = name.into();
        self
    }

    /// The threads' stack size in bytes. The default is std's.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.threads.stack_size = Some(bytes);
        self
    }

    /// Wraps each thread's body, as [the runtime's](crate::runtime::Builder::around_thread) does.
    pub fn around_thread(
        mut self,
        hook: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Self {
        self.threads.hook = Some(Arc::new(hook));
        self
    }

    /// Makes a pool for closures.
    ///
    /// # Errors
    /// If an option is out of range, or a thread cannot be started ahead.
    pub fn build(self) -> io::Result<Pool> {
        self.build_func(|job: super::thread_pool::Job| job()).map(Pool)
    }

    /// Makes a pool that calls `function` with each argument that it is given.
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    pub fn build_func<T: Send + 'static>(
        self,
        function: impl Fn(T) + Send + Sync + 'static,
    ) -> io::Result<FuncPool<T>> {
        require(self.capacity > 0, "capacity", "at least 1")?;
        require(self.prestart <= self.capacity, "prestart", "at most `capacity`")?;
        require(!self.thread_name.contains('\0'), "thread_name", "free of NUL characters")?;
        let work = Work::new(function, self.on_panic);
        let temporary = Arc::new(Gate::new(self.max_temporary_threads, 0));
        let gate = Gate::new(self.capacity.saturating_add(self.queue_len), self.max_waiting);
        let gate = Arc::new(gate.with_partner(&temporary));
        let bounded = |own, capacity| {
            let (name, threads) = (self.thread_name.clone(), self.threads.clone());
            let options = ThreadPoolOptions {
                name,
                threads,
                capacity,
                keep_alive: self.keep_alive,
                spins: true,
            };
            Bounded::new(own, &gate, options, &work)
        };
        let main = bounded(gate.clone(), self.capacity);
        let extra = bounded(temporary, self.max_temporary_threads);
        let pair = Pair::new(main, extra, work);
        pair.main
            .threads
            .prestart(self.prestart)
            .map_err(|error| context("cannot `prestart`", error))?;
        Ok(FuncPool::new(pair, self.queue_len))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Builder");
        f.field("capacity", &self.capacity)
            .field("queue_len", &self.queue_len)
            .finish_non_exhaustive()
    }
}
