//! Carries out steps. What they observe is the answer, a line for each observation.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Poll, ready};
use std::thread;
use std::time::Duration;

use crate::app::{Call, Step};
use crate::common::compute;
use crate::way::{Context, Way};
use crate::world::World;

const SHORT_TIMEOUT: Duration = Duration::from_millis(1);
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

tokio::task_local! {
    /// The number of the request or job.
    pub static NUMBER: u64;
}

thread_local! {
    pub static HOOK_HAS_RUN: Cell<bool> = const { Cell::new(false) };
}

/// What a request or a job had at its start, to compare with what its steps find.
#[derive(Clone, Copy)]
pub struct Start {
    pub number: u64,
    task_id: Option<tokio::task::Id>,
}

impl Start {
    pub fn here() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { number: NEXT.fetch_add(1, SeqCst), task_id: tokio::task::try_id() }
    }
}

/// Runs the steps of one request, job or task.
pub async fn answer(world: Arc<World>, part: usize, start: Start, steps: Vec<Step>) -> String {
    let mut run = Run::new(&world, part, start);
    world.ledger.count(run.steps(&steps)).await;
    run.answer
}

/// Plain tokio's answer, without the lines about context that `way` does not have.
pub fn expected_on(way: Way, on_tokio: &str) -> String {
    let mut lines = Vec::from_iter(on_tokio.split_inclusive('\n'));
    for context in [Context::TaskId, Context::Budget, Context::ThreadLocal] {
        if !way.has(context) {
            lines.retain(|line| !line.starts_with(&format!("{context:?}")));
        }
    }
    lines.concat()
}

/// Loops on `consume_budget`. It ends only if that never makes it yield, as then no timeout can end it.
fn busy_loop() -> impl Future<Output = ()> {
    poll_fn(|cx| {
        // tokio's budget is 128.
        for _ in 0..100_000 {
            ready!(pin!(tokio::task::coop::consume_budget()).poll(cx));
        }
        Poll::Ready(())
    })
}

struct Run<'a> {
    world: &'a Arc<World>,
    part: usize,
    start: Start,
    answer: String,
}

impl<'a> Run<'a> {
    fn new(world: &'a Arc<World>, part: usize, start: Start) -> Self {
        Self { world, part, start, answer: String::new() }
    }

    /// Boxed, because steps nest.
    fn steps<'b>(&'b mut self, steps: &'b [Step]) -> Pin<Box<dyn Future<Output = ()> + Send + 'b>> {
        Box::pin(async move {
            for step in steps {
                self.step(step).await;
            }
        })
    }

    async fn step(&mut self, step: &Step) {
        let (world, part, start) = (self.world, self.part, self.start);
        let way = world.way;
        match step {
            Step::Call(call) => self.call(call),
            Step::Sleep(time) => way.sleep(*time).await,
            Step::Yield => way.yield_now().await,
            Step::WithPermit(steps) => {
                let _permit = world.permits.acquire().await.unwrap();
                self.steps(steps).await;
            }
            Step::WithAsyncMutex(steps) => {
                let _locked = world.async_mutex.lock().await;
                self.steps(steps).await;
            }
            Step::BlockInPlace(calls) => way.block_in_place(|| self.calls(calls)),
            Step::SpawnBlocking(calls) => {
                let (world, calls) = (world.clone(), calls.clone());
                let closure = move || {
                    let mut run = Run::new(&world, part, start);
                    run.calls(&calls);
                    run.answer
                };
                self.answer += &way.spawn_blocking(part, Box::new(closure)).await;
            }
            Step::Spawn(steps) => {
                let (world, steps) = (world.clone(), steps.clone());
                let task = async move { answer(world, part, Start::here(), steps).await };
                self.answer += &way.spawn(part, Box::pin(task)).await;
            }
            &Step::Bulkhead(name, ref steps) => overspill::bulkhead(name, self.steps(steps)).await,
            Step::LongTimeout(steps) => {
                let fired = way.times_out(LONG_TIMEOUT, self.steps(steps)).await;
                self.note("LongTimeout fired", fired);
            }
            Step::ShortTimeout(steps) => {
                // How far the steps get depends on timing, so what they observe is left out.
                let endless = async {
                    Run::new(world, part, start).steps(steps).await;
                    pending().await
                };
                let fired = way.times_out(SHORT_TIMEOUT, endless).await;
                self.note("ShortTimeout fired", fired);
            }
            Step::ReadTaskId if way.has(Context::TaskId) => {
                let is_same = tokio::task::try_id().map(|id| Some(id) == start.task_id);
                self.note("TaskId is its own", is_same);
            }
            Step::ConsumeBudget if way.has(Context::Budget) => {
                let fired = way.times_out(SHORT_TIMEOUT, busy_loop()).await;
                self.note("Budget let a timeout fire", fired);
            }
            Step::ReadTaskId | Step::ConsumeBudget => {}
        }
    }

    fn calls(&mut self, calls: &[Call]) {
        for call in calls {
            self.call(call);
        }
    }

    fn call(&mut self, call: &Call) {
        let world = self.world;
        match call {
            Call::Block(time) => thread::sleep(*time),
            Call::Compute(time) => compute(*time),
            Call::Hang => world.outage.hang(self.part),
            Call::Spin => world.outage.spin(self.part),
            Call::HoldMutex(time) => {
                let _locked = world.mutex.lock().unwrap();
                compute(*time);
            }
            Call::ReadTaskLocal => {
                let is_same = NUMBER.try_with(|number| *number == self.start.number).ok();
                self.note("TaskLocal is its own", is_same);
            }
            Call::ReadThreadLocal if world.way.has(Context::ThreadLocal) => {
                self.note("ThreadLocal is set", HOOK_HAS_RUN.get());
            }
            Call::ReadThreadLocal => {}
        }
    }

    /// A line about a [`Context`] must begin with its name.
    fn note(&mut self, what: &str, value: impl std::fmt::Debug) {
        self.answer += &format!("{what}: {value:?}\n");
    }
}
