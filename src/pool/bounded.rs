//! A thread pool behind a gate, which bounds its queue. Every way to submit gets a permit from the
//! gate, and then enqueues.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::gate::{Gate, Refusal};
use super::thread_pool::{ThreadPool, ThreadPoolOptions};
use crate::sync::Process;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::{unwind, wait};

/// How often a submitter yields to other threads before it parks.
const YIELDS: usize = 16;

pub(super) type PanicHandler = Arc<dyn Fn(Box<dyn Any + Send>) + Send + Sync>;

/// What a pool does with each job.
pub(super) struct Work<J> {
    pub(super) run: Box<dyn Fn(J) + Send + Sync>,
    pub(super) on_panic: Option<PanicHandler>,
    pub(super) panics: AtomicU64,
}

pub(super) struct Bounded<J> {
    pub(super) gate: Arc<Gate>,
    /// The gate of the pair's main pool, which knows whether a thread is running one of their jobs.
    home: Arc<Gate>,
    pub(super) threads: Arc<ThreadPool<J>>,
}

/// Room for one job, which must be used at once.
#[must_use]
pub(super) struct Permit<'a, J> {
    bounded: &'a Bounded<J>,
    position: Position,
}

/// Where in the queue a permit's job goes.
enum Position {
    Back,
    /// A thread is free for it, and later jobs must not take that thread.
    Front,
    /// Straight onto a thread: one of the pool's jobs submitted it, and may block on its result.
    Awaited,
}

impl<J> Work<J> {
    pub(super) fn new(
        run: impl Fn(J) + Send + Sync + 'static,
        on_panic: Option<PanicHandler>,
    ) -> Arc<Self> {
        Arc::new(Self { run: Box::new(run), on_panic, panics: AtomicU64::new(0) })
    }

    #[inline]
    fn perform(&self, job: J) {
        if let Err(payload) = unwind::catch(|| (self.run)(job)) {
            self.panics.fetch_add(1, Ordering::Relaxed);
            unwind::contain(|| {
                self.on_panic.iter().zip([payload]).for_each(|(report, it)| report(it))
            });
        }
    }
}

impl<J: Send + 'static> Bounded<J> {
    /// Jobs count as the work of `home`, the pool's main gate, and so never wait at either gate.
    pub(super) fn new(
        gate: Arc<Gate>,
        home: &Arc<Gate>,
        options: ThreadPoolOptions,
        work: &Arc<Work<J>>,
    ) -> Self {
        let (own, main, work) = (gate.clone(), home.clone(), work.clone());
        let run = move |job| {
            main.inside(|| work.perform(job));
            own.leave();
        };
        let threads = if Arc::ptr_eq(&gate, home) {
            ThreadPool::with(options, run)
        } else {
            // Those who wait for the pool to be idle do so at its main gate.
            let main = home.clone();
            ThreadPool::with(options, move |job| {
                run(job);
                main.notify();
            })
        };
        Self { gate, home: home.clone(), threads }
    }

    #[inline]
    pub(super) fn try_reserve(&self) -> Result<Permit<'_, J>, Refusal> {
        self.gate.try_enter().map(|()| Permit { bounded: self, position: Position::Back })
    }

    /// A permit only if a thread is free to start on it.
    pub(super) fn reserve_thread(&self) -> Result<Permit<'_, J>, Refusal> {
        self.gate
            .try_enter_below(self.threads.capacity())
            .map(|()| Permit { bounded: self, position: Position::Front })
    }

    /// `None` unless the caller is one of the pool's own jobs. Such a caller may block on the result,
    /// so the new job gets a thread at once or is refused: in the queue it could deadlock.
    pub(super) fn reserve_for_insider(&self) -> Option<Result<Permit<'_, J>, Refusal>> {
        self.home
            .is_inside()
            .then(|| Ok(Permit { position: Position::Awaited, ..self.reserve_thread()? }))
    }

    pub(super) async fn reserve(&self) -> Result<Permit<'_, J>, Refusal> {
        if self.home.is_inside() {
            return self.try_reserve();
        }
        self.gate.enter().await.map(|()| Permit { bounded: self, position: Position::Back })
    }

    #[inline]
    pub(super) fn reserve_blocking(
        &self,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> Result<Permit<'_, J>, Refusal> {
        self.try_reserve().or_else(|_| self.await_room(deadline()))
    }

    /// Short jobs make room sooner than a thread can park and be woken, if they get its CPU.
    fn await_room(&self, deadline: Option<Instant>) -> Result<Permit<'_, J>, Refusal> {
        let yields = if self.gate.allows_waiting() { YIELDS } else { 0 };
        let in_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
        let mut tries = (0..yields).take_while(|_| in_time() && self.threads.yield_briefly(0));
        if let Some(permit) = tries.find_map(|_| self.try_reserve().ok()) {
            return Ok(permit);
        }
        wait::block_until(deadline, self.reserve()).unwrap_or(Err(Refusal::Full))
    }
}

impl<J: Send + 'static> Permit<'_, J> {
    #[inline]
    pub(super) fn fill(self, job: J) {
        let pool = &self.bounded.threads;
        let submitted = match self.position {
            Position::Back => pool.submit(job),
            Position::Front => pool.submit_ahead(job),
            Position::Awaited => pool.start_or_run(job),
        };
        if submitted.is_err() {
            pool.run_stranded();
        }
    }
}

/// The two halves of a public pool. `main` has the queue. `extra` has a `Pool`'s temporary threads,
/// or an `IoPool`'s priority threads.
pub(super) struct Pair<J: Send + 'static> {
    pub(super) main: Bounded<J>,
    pub(super) extra: Bounded<J>,
    pub(super) work: Arc<Work<J>>,
    process: Process,
}

impl<J: Send + 'static> Pair<J> {
    /// `extra`'s gate must be the partner of `main`'s.
    pub(super) fn new(main: Bounded<J>, extra: Bounded<J>, work: Arc<Work<J>>) -> Self {
        Self { main, extra, work, process: Process::current() }
    }

    fn both(&self) -> [&Bounded<J>; 2] {
        [&self.main, &self.extra]
    }

    pub(super) fn unfinished(&self) -> usize {
        self.main.gate.unfinished()
    }

    /// False if the deadline came first.
    pub(super) fn wait_idle(&self, deadline: Option<Instant>) -> bool {
        self.process.is_inherited() || wait::block_until(deadline, self.main.gate.idle()).is_some()
    }

    /// Refuses new work. Threads exit when they have finished what was accepted.
    pub(super) fn close(&self) {
        for half in self.both() {
            half.gate.close();
            half.threads.close();
        }
    }

    pub(super) fn shutdown(&self, deadline: Option<Instant>) -> io::Result<()> {
        if self.process.is_inherited() {
            return Ok(());
        }
        self.close();
        self.main.gate.refuse_insider()?;
        if !self.wait_idle(deadline) {
            return Err(super::unfinished(self.unfinished()));
        }
        match self.join(deadline.map(|deadline| deadline.max(Instant::now() + super::EXIT_GRACE))) {
            0 => Ok(()),
            threads => Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("shutdown timed out with every task done, and {threads} thread(s) left"),
            )),
        }
    }

    /// Returns how many threads missed the deadline.
    pub(super) fn join(&self, deadline: Option<Instant>) -> usize {
        self.both().iter().map(|half| half.threads.join(deadline)).sum()
    }
}

impl<J: Send + 'static> Drop for Pair<J> {
    fn drop(&mut self) {
        if self.process.is_inherited() {
            // The handles in them are of threads that are not here.
            return std::mem::forget(self.both().map(|half| half.threads.clone()));
        }
        self.close();
    }
}
