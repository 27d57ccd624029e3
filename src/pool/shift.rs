//! A gate in front of a crew. Every way to submit takes a place here, and then enqueues.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::crew::{Crew, CrewOptions};
use super::gate::{Gate, Refusal};
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::{unwind, wait};

/// How often a submitter gives way to other threads before it parks.
const YIELDS: usize = 16;

pub(super) type PanicHandler = Arc<dyn Fn(Box<dyn Any + Send>) + Send + Sync>;

/// What a pool does with each job.
pub(super) struct Work<J> {
    pub(super) run: Box<dyn Fn(J) + Send + Sync>,
    pub(super) on_panic: Option<PanicHandler>,
    pub(super) panics: AtomicU64,
}

pub(super) struct Shift<J> {
    pub(super) gate: Arc<Gate>,
    home: Arc<Gate>,
    pub(super) crew: Arc<Crew<J>>,
}

/// A place that has been taken, and must be used at once.
#[must_use]
pub(super) struct Place<'a, J> {
    shift: &'a Shift<J>,
    turn: Turn,
}

enum Turn {
    Last,
    /// A thread is free for it.
    Next,
    /// As `Next`, and one of the pool's own jobs may wait for it.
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

impl<J: Send + 'static> Shift<J> {
    /// Jobs count as the work of `home`, the pool's main gate, and so never wait at either gate.
    pub(super) fn new(
        gate: Arc<Gate>,
        home: &Arc<Gate>,
        options: CrewOptions,
        work: &Arc<Work<J>>,
    ) -> Self {
        let (own, main, work) = (gate.clone(), home.clone(), work.clone());
        let run = move |job| {
            main.inside(|| work.perform(job));
            own.leave();
        };
        Self { gate, home: home.clone(), crew: Crew::with(options, run) }
    }

    #[inline]
    pub(super) fn try_reserve(&self) -> Result<Place<'_, J>, Refusal> {
        self.gate.try_enter().map(|()| Place { shift: self, turn: Turn::Last })
    }

    /// A place only if a thread is free to start on it.
    pub(super) fn reserve_thread(&self) -> Result<Place<'_, J>, Refusal> {
        self.gate
            .try_enter_below(self.crew.capacity())
            .map(|()| Place { shift: self, turn: Turn::Next })
    }

    /// The answer for one of the pool's own jobs that asks for a result, if the caller is one. It
    /// may wait for that result, so the new job cannot be left in the queue behind it.
    pub(super) fn reserve_for_insider(&self) -> Option<Result<Place<'_, J>, Refusal>> {
        self.home.is_inside().then(|| Ok(Place { turn: Turn::Awaited, ..self.reserve_thread()? }))
    }

    pub(super) async fn reserve(&self) -> Result<Place<'_, J>, Refusal> {
        if self.home.is_inside() {
            return self.try_reserve();
        }
        self.gate.enter().await.map(|()| Place { shift: self, turn: Turn::Last })
    }

    #[inline]
    pub(super) fn reserve_blocking(
        &self,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> Result<Place<'_, J>, Refusal> {
        self.try_reserve().or_else(|_| self.await_room(deadline()))
    }

    /// Short jobs make room sooner than a thread can park and be woken, if they get its CPU.
    fn await_room(&self, deadline: Option<Instant>) -> Result<Place<'_, J>, Refusal> {
        let yields = if self.gate.allows_waiting() { YIELDS } else { 0 };
        let in_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
        let mut tries = (0..yields).take_while(|_| in_time() && self.crew.give_way(0));
        if let Some(place) = tries.find_map(|_| self.try_reserve().ok()) {
            return Ok(place);
        }
        wait::block_until(deadline, self.reserve()).unwrap_or(Err(Refusal::Full))
    }
}

impl<J: Send + 'static> Place<'_, J> {
    #[inline]
    pub(super) fn fill(self, job: J) {
        let crew = &self.shift.crew;
        let submitted = match self.turn {
            Turn::Last => crew.submit(job),
            Turn::Next => crew.submit_ahead(job),
            Turn::Awaited => crew.start_or_run(job),
        };
        if submitted.is_err() {
            crew.run_stranded();
        }
    }
}

/// A pool's two shifts: the one with the queue, and one that stands by for special jobs.
pub(super) struct Shifts<J: Send + 'static> {
    pub(super) main: Shift<J>,
    pub(super) extra: Shift<J>,
    pub(super) work: Arc<Work<J>>,
}

impl<J: Send + 'static> Shifts<J> {
    fn both(&self) -> [&Shift<J>; 2] {
        [&self.main, &self.extra]
    }

    pub(super) fn unfinished(&self) -> usize {
        Gate::taken_in([&self.main.gate, &self.extra.gate])
    }

    /// False if the deadline came first.
    pub(super) fn wait_idle(&self, deadline: Option<Instant>) -> bool {
        // Work on one shift can submit to the other, so both must be seen idle together.
        let idle = async {
            while self.unfinished() > 0 {
                self.main.gate.idle().await;
                self.extra.gate.idle().await;
            }
        };
        wait::block_until(deadline, idle).is_some()
    }

    /// Refuses new work. Threads exit when they have finished what was accepted.
    pub(super) fn close(&self) {
        for shift in self.both() {
            shift.gate.close();
            shift.crew.close();
        }
    }

    pub(super) fn shutdown(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.close();
        self.main.gate.refuse_insider()?;
        if !self.wait_idle(deadline) {
            return Err(super::unfinished(self.unfinished()));
        }
        self.join(deadline.map(|deadline| deadline.max(Instant::now() + super::EXIT_GRACE)));
        Ok(())
    }

    /// Returns how many threads missed the deadline.
    pub(super) fn join(&self, deadline: Option<Instant>) -> usize {
        self.both().iter().map(|shift| shift.crew.join(deadline)).sum()
    }
}

impl<J: Send + 'static> Drop for Shifts<J> {
    fn drop(&mut self) {
        self.close();
    }
}
