//! The one thread pool: an unbounded queue, and threads that come and go.
//!
//! Threads are woken in a chain. A submitter wakes one *searcher*, and a searcher that leaves
//! jobs behind in the queue wakes the next. So a burst costs its submitter one wake-up, and the
//! pool grows only as fast as new threads get a CPU and find the old ones still busy.
//!
//! No job is stranded, because `wanted` is true whenever waking a thread would achieve something. A
//! submitter writes the queue and then reads `wanted`; a thread writes `wanted` and then reads the
//! queue. The queue's lock orders the two, so one of them sees the other.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use slab::Slab;

use super::backoff::yield_briefly;
use super::queue::Queue;
use super::{OsThread, ThreadOptions};
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::sync::{Condvar, Mutex, MutexGuard, Padded, thread};
use crate::{unwind, wait};

/// Together, about as long as parking and being woken would take.
const SPIN_ROUNDS: usize = 4;
const SPIN_MICROS: u64 = 8;
/// Time for unblocked threads to exit, even when something else has used up a deadline.
pub(crate) const EXIT_GRACE: Duration = Duration::from_millis(20);
/// The pause between a join's looks at threads that are exiting doubles from the first to the second.
const JOIN_PAUSES: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(2));

pub(crate) type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct ThreadPoolOptions {
    pub(crate) name: String,
    pub(crate) threads: ThreadOptions,
    pub(crate) capacity: usize,
    pub(crate) keep_alive: Option<Duration>,
    /// Whether a thread that runs out of work looks again for a moment before it parks. That spares a
    /// submitter of tiny jobs its wake-ups, and is waste when jobs block.
    pub(crate) spins: bool,
}

pub(crate) struct ThreadPool<J = Job> {
    options: ThreadPoolOptions,
    run: Box<dyn Fn(J) + Send + Sync>,
    queue: Queue<J>,
    /// These three are written under the `state` lock, and read without it.
    capacity: AtomicUsize,
    /// No thread is searching, and there is room for one more to work.
    wanted: AtomicBool,
    /// More threads are at work than the capacity allows, since it shrank.
    over_capacity: AtomicBool,
    state: Padded<Mutex<State<J>>>,
    /// Signalled when a thread exits.
    exited: Condvar,
    on_refusal: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct State<J> {
    threads: Slab<Thread<J>>,
    /// Last in, first out, so that a trickle of work leaves the surplus threads to expire.
    idle: VecDeque<usize>,
    searchers: usize,
    /// A new thread is starting, and will search. It does not count as a searcher yet, since the
    /// user's `around_thread` hook may delay it, and an idle thread should be woken meanwhile.
    spawning: bool,
    /// The OS refused the pool its first thread, so a submitter is running the jobs.
    stranded: bool,
    closed: bool,
    /// Threads that have left the pool, and may still be in the user's hook or thread-locals.
    exiting: Vec<OsThread>,
}

struct Thread<J> {
    handle: OsThread,
    command: Option<Command<J>>,
}

/// What a thread is to do when it wakes.
enum Command<J> {
    /// Take jobs from the queue.
    Search,
    /// A new thread's first command: clear `spawning`, and then search.
    Start,
    Run(J),
}

impl ThreadPool {
    pub(crate) fn new(options: ThreadPoolOptions) -> Arc<Self> {
        Self::with(options, |job: Job| unwind::contain(job))
    }
}

impl<J: Send + 'static> ThreadPool<J> {
    /// `run` must not panic.
    pub(super) fn with(
        options: ThreadPoolOptions,
        run: impl Fn(J) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (threads, idle, searchers, spawning, stranded, closed, exiting) = Default::default();
        Arc::new(Self {
            capacity: AtomicUsize::new(options.capacity),
            options,
            run: Box::new(run),
            queue: Queue::new(),
            wanted: AtomicBool::new(true),
            over_capacity: AtomicBool::new(false),
            state: Padded(Mutex::new(State {
                threads,
                idle,
                searchers,
                spawning,
                stranded,
                closed,
                exiting,
            })),
            exited: Condvar::default(),
            on_refusal: OnceLock::new(),
        })
    }

    /// Calls `retry` whenever the OS refuses a thread to the queue.
    pub(crate) fn on_refusal(&self, retry: impl Fn() + Send + Sync + 'static) {
        self.on_refusal.get_or_init(|| Box::new(retry));
    }

    /// Queues a job. An error means that the OS refused a thread: the job stays queued until a
    /// busy thread is free or [`notify`](Self::notify) succeeds.
    #[inline]
    pub(crate) fn submit(self: &Arc<Self>, job: J) -> io::Result<()> {
        self.queue.push(job);
        self.notify_if_wanted()
    }

    /// For a job that was promised a free thread, which later jobs must not take from it.
    pub(super) fn submit_ahead(self: &Arc<Self>, job: J) -> io::Result<()> {
        self.queue.push_front(job);
        self.notify_if_wanted()
    }

    #[inline]
    fn notify_if_wanted(self: &Arc<Self>) -> io::Result<()> {
        if self.wanted.load(Ordering::Relaxed) { self.notify() } else { Ok(()) }
    }

    /// Sends a thread to the queue, unless there is no need or no room.
    pub(crate) fn notify(self: &Arc<Self>) -> io::Result<()> {
        let mut state = self.state.lock();
        if !self.wants_searcher(&state) || self.queue.len() == 0 {
            return Ok(());
        }
        let spawns = state.idle.is_empty();
        let key = match self.idle_or_new(&mut state) {
            Ok(key) => key,
            Err(error) => {
                drop(state);
                self.on_refusal.get().into_iter().for_each(|retry| retry());
                return Err(error);
            }
        };
        state.spawning |= spawns;
        state.searchers += usize::from(!spawns);
        self.give(state, key, if spawns { Command::Start } else { Command::Search });
        Ok(())
    }

    /// Starts a job now, ahead of the queue, on an idle thread or a new one, unless the pool is at its
    /// capacity. The job is made, under the lock, only once it has a thread.
    pub(crate) fn start(self: &Arc<Self>, job: impl FnOnce() -> J) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.busy() >= self.capacity() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let key = self.idle_or_new(&mut state)?;
        self.give(state, key, Command::Run(job()));
        Ok(())
    }

    /// Whether [`start`](Self::start) would find the pool under its capacity.
    pub(crate) fn has_room(&self) -> bool {
        self.state.lock().busy() < self.capacity()
    }

    /// Starts idle threads.
    pub(super) fn prestart(self: &Arc<Self>, threads: usize) -> io::Result<()> {
        let mut state = self.state.lock();
        for _ in 0..threads {
            let key = self.spawn_thread(&mut state)?;
            state.idle.push_back(key);
        }
        Ok(())
    }

    /// The last resort when the OS refuses a pool its only thread: one caller does the work.
    pub(super) fn run_stranded(&self) {
        let mut state = self.state.lock();
        while state.threads.is_empty()
            && !state.stranded
            && let Some(job) = self.queue.pop()
        {
            state.stranded = true;
            drop(state);
            (self.run)(job);
            state = self.state.lock();
            state.stranded = false;
        }
    }

    /// For a job whose result another job of this pool will wait for, so that it must not be left in
    /// the queue. If the OS refuses a thread, the caller runs it.
    pub(super) fn start_or_run(self: &Arc<Self>, job: J) -> io::Result<()> {
        let mut job = Some(job);
        let started = self.start(|| job.take().expect("it is asked for once"));
        match (job, started) {
            (Some(job), Err(error)) if error.raw_os_error().is_some() => (self.run)(job),
            // The thread that it was promised is about to look for work.
            (Some(job), _) => return self.submit_ahead(job),
            (None, _) => {}
        }
        Ok(())
    }

    /// Drops the queued jobs, if there is no thread to do them.
    pub(crate) fn abandon_stranded(&self) {
        while self.threads() == 0
            && let Some(job) = self.queue.pop()
        {
            unwind::contain(|| drop(job));
        }
    }

    pub(super) fn resize(self: &Arc<Self>, capacity: usize) {
        let state = self.state.lock();
        self.capacity.store(capacity, Ordering::Relaxed);
        state.unpark_idle(state.threads.len().saturating_sub(capacity));
        self.unlock_and_notify(state);
    }

    pub(super) fn yield_briefly(&self, micros: u64) -> bool {
        yield_briefly(micros, || self.queue.passed())
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn idle(&self) -> usize {
        self.state.lock().idle.len()
    }

    pub(crate) fn threads(&self) -> usize {
        self.state.lock().threads.len()
    }

    /// Makes threads exit as soon as they find the queue empty.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.unpark_idle(usize::MAX);
    }

    /// Joins a closed pool's threads, other than the caller. Returns how many missed the deadline.
    pub(crate) fn join(&self, deadline: Option<Instant>) -> usize {
        let me = thread::current().id();
        let mut state = self.state.lock();
        let inside = state.threads.iter().any(|(_, thread)| thread.handle.thread().id() == me);
        let others = |state: &State<J>| state.threads.len() - usize::from(inside);
        // std has no join with a deadline.
        let (mut pause, longest) = JOIN_PAUSES;
        loop {
            // Each time, since a late job may have started another thread during the pause.
            state = self.exited.wait_until(state, deadline, |state| others(state) == 0);
            state.join_exited();
            let exiting = state.exiting.iter().filter(|it| it.thread().id() != me).count();
            if exiting == 0 || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return others(&state) + exiting;
            }
            drop(state);
            thread::sleep(pause);
            (state, pause) = (self.state.lock(), longest.min(2 * pause));
        }
    }

    fn idle_or_new(self: &Arc<Self>, state: &mut State<J>) -> io::Result<usize> {
        state.idle.pop_back().map_or_else(|| self.spawn_thread(state), Ok)
    }

    /// Starts a thread. It waits for the lock, and then finds its command.
    fn spawn_thread(self: &Arc<Self>, state: &mut State<J>) -> io::Result<usize> {
        let (pool, key) = (self.clone(), state.threads.vacant_key());
        let handle = self.options.threads.spawn(&self.options.name, move || pool.serve(key))?;
        Ok(state.threads.insert(Thread { handle, command: None }))
    }

    fn give(&self, mut state: MutexGuard<'_, State<J>>, key: usize, command: Command<J>) {
        let thread = &mut state.threads[key];
        thread.command = Some(command);
        let thread = thread.handle.thread().clone();
        self.unlock(state);
        thread.unpark();
    }

    fn wants_searcher(&self, state: &State<J>) -> bool {
        let available = !state.spawning || !state.idle.is_empty();
        state.searchers == 0 && available && state.busy() < self.capacity()
    }

    /// Unlocks the state after a change.
    fn unlock(&self, state: MutexGuard<'_, State<J>>) {
        self.wanted.store(self.wants_searcher(&state), Ordering::Relaxed);
        self.over_capacity.store(state.busy() > self.capacity(), Ordering::Relaxed);
    }

    /// Unlocks the state, and wakes a thread if a submitter saw the old `wanted`.
    fn unlock_and_notify(self: &Arc<Self>, state: MutexGuard<'_, State<J>>) {
        self.unlock(state);
        if self.wanted.load(Ordering::Relaxed) && self.queue.len() > 0 {
            let _ = self.notify();
        }
    }

    fn serve(self: Arc<Self>, key: usize) {
        while let Some(command) = self.await_command(key) {
            let mut searching = !matches!(command, Command::Run(_));
            if let Command::Run(job) = command {
                (self.run)(job);
            }
            while let Some(job) = self.next_job(&mut searching) {
                (self.run)(job);
            }
            self.queue.trim();
            let mut state = self.state.lock();
            state.searchers -= usize::from(searching);
            state.idle.push_back(key);
            self.unlock_and_notify(state);
        }
    }

    /// `searching` says whether this thread is the searcher.
    #[inline]
    fn next_job(self: &Arc<Self>, searching: &mut bool) -> Option<J> {
        let take =
            || if self.over_capacity.load(Ordering::Relaxed) { None } else { self.queue.pop() };
        let job = take().or_else(|| {
            let looks =
                if self.options.spins && self.become_searcher(searching) { SPIN_ROUNDS } else { 0 };
            // Between looks, jobs pile up while the queue's cache lines stay with the submitter.
            (0..looks).take_while(|_| self.yield_briefly(SPIN_MICROS)).find_map(|_| take())
        })?;
        if std::mem::take(searching) {
            let mut state = self.state.lock();
            state.searchers -= 1;
            self.unlock_and_notify(state);
        }
        Some(job)
    }

    /// While a thread spins as the searcher, submitters wake nobody.
    fn become_searcher(&self, searching: &mut bool) -> bool {
        if !*searching {
            let mut state = self.state.lock();
            *searching = state.searchers == 0;
            state.searchers += usize::from(*searching);
            self.unlock(state);
        }
        *searching
    }

    /// Parks until this thread has a command. `None` means that it has left the pool.
    fn await_command(&self, key: usize) -> Option<Command<J>> {
        let expiry = wait::deadline_in(self.options.keep_alive.unwrap_or(Duration::MAX));
        loop {
            let mut state = self.state.lock();
            if let Some(command) = state.threads[key].command.take() {
                if matches!(command, Command::Start) {
                    state.spawning = false;
                    state.searchers += 1;
                    self.unlock(state);
                }
                return Some(command);
            }
            let left = expiry.saturating_duration_since(Instant::now());
            if state.closed || left.is_zero() || state.threads.len() > self.capacity() {
                self.retire(state, key);
                return None;
            }
            drop(state);
            thread::park_timeout(left);
        }
    }

    fn retire(&self, mut state: MutexGuard<'_, State<J>>, key: usize) {
        let position = state.idle.iter().position(|&idle| idle == key);
        state.idle.remove(position.expect("a thread without a command is idle"));
        let handle = state.threads.remove(key).handle;
        if !state.closed {
            // Frees their stacks. A closed pool leaves that to its join.
            state.join_exited();
        }
        state.exiting.push(handle);
        self.unlock(state);
        self.exited.notify_all();
    }
}

impl<J> State<J> {
    fn busy(&self) -> usize {
        self.threads.len() - self.idle.len()
    }

    fn join_exited(&mut self) {
        self.exiting = self.exiting.drain(..).filter_map(OsThread::try_join).collect();
    }

    /// Makes the threads that have been idle longest look at whether they should exit.
    fn unpark_idle(&self, most: usize) {
        self.idle.iter().take(most).for_each(|&key| self.threads[key].handle.thread().unpark());
    }
}

#[cfg(all(test, target_os = "linux", not(any(overspill_portable, overspill_loom))))]
mod tests {
    use std::cell::OnceCell;

    use super::*;

    const WHILE: Duration = Duration::from_millis(50);

    #[test]
    fn a_join_waits_for_a_thread_that_starts_while_another_exits() {
        struct LateJob(Arc<ThreadPool>);
        impl Drop for LateJob {
            fn drop(&mut self) {
                thread::sleep(WHILE);
                self.0.submit(Box::new(|| thread::sleep(WHILE))).unwrap();
            }
        }
        thread_local!(static AT_EXIT: OnceCell<LateJob> = const { OnceCell::new() });
        let (name, threads) = ("late".to_owned(), ThreadOptions::new());
        let options =
            ThreadPoolOptions { name, threads, capacity: 1, keep_alive: None, spins: false };
        let pool = ThreadPool::new(options);
        let late = LateJob(pool.clone());
        pool.submit(Box::new(|| AT_EXIT.with(|it| _ = it.set(late)))).unwrap();
        pool.close();
        assert_eq!(pool.join(None), 0);
    }
}
