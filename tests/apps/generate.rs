//! Makes an app from a seed.
//!
//! On plain tokio, no app deadlocks or has an answer that depends on timing:
//! - A task takes a permit before the async mutex, and neither of them twice. The tasks that it spawns
//!   and awaits count as part of it. The std mutex is never held over an await.
//! - A timeout either cannot fire or must.
//!
//! And no app asks for isolation that cannot be had:
//! - A part that hangs holds nothing shared while it hangs, or while it waits for its own bulkhead.
//! - A request that has begun cannot be held back, so fewer than half the cap can hang after an await.
//! - Guarded tokio has no bulkhead for a spawned task, so a task that a request spawns never hangs.
//! - A task that hangs on guarded tokio strands the last one it woke, and those that have just yielded
//!   on its worker. So a job does neither before it hangs. A route does: the layer must cope.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

use crate::app::{App, Call, Kind, MOST_PARTS, Part, Step};
use crate::way::LOW_CAP;

const MOST_DEAD_PARTS: usize = 2;
/// Dead parts do not share a bulkhead, or the first would keep the second from its hang.
const DEAD_BULKHEADS: [&str; MOST_DEAD_PARTS] = ["first dead", "second dead"];
/// The victims of a dead part that is not the app's crowd. All of them together are fewer than 8.
pub const FEW_VICTIMS: usize = 3;
/// A crowd that hangs in its first poll. It may exceed the cap, since most of it can wait unbegun.
const CROWD_AT_ONCE: RangeInclusive<usize> = LOW_CAP / 2..=LOW_CAP + 32;
/// A crowd that may all have begun before the first of it hangs.
const CROWD_BEGUN: RangeInclusive<usize> = LOW_CAP / 2 - 20..=LOW_CAP / 2 - 2 * FEW_VICTIMS;
/// A crowd that hangs in `spawn_blocking`: more than tokio has threads for.
const CROWD_OF_CLOSURES: usize = 520;

pub fn app(seed: u64) -> App {
    let mut generator = Generator { rng: Rng::with_seed(seed) };
    let mut app = generator.app();
    generator.add_bulkheads(&mut app);
    app
}

/// What a step may do where it stands.
#[derive(Clone, Copy)]
struct Rules {
    /// How many more levels of steps may be nested.
    depth: u32,
    may_take_permit: bool,
    may_lock: bool,
    may_spawn: bool,
    may_yield: bool,
    in_dead_part: bool,
    /// A crowd's steps take microseconds, or a seed would take seconds.
    in_crowd: bool,
}

impl Rules {
    const HEALTHY: Self = Self {
        depth: 2,
        may_take_permit: true,
        may_lock: true,
        may_spawn: true,
        may_yield: true,
        in_dead_part: false,
        in_crowd: false,
    };

    fn nested(self) -> Self {
        Self { depth: self.depth - 1, ..self }
    }

    /// For the steps that run while a permit or the async mutex is held.
    fn holding(self) -> Self {
        let mut rules = Self { may_take_permit: false, ..self.nested() };
        if self.in_dead_part {
            rules.may_spawn = false;
            rules.may_yield = false;
        }
        rules
    }

    /// For steps that wake no other task.
    fn solitary(self) -> Self {
        Self { may_take_permit: false, may_lock: false, may_spawn: false, may_yield: false, ..self }
    }
}

struct Generator {
    rng: Rng,
}

impl Generator {
    fn app(&mut self) -> App {
        let has_pool = self.rng.bool();
        let dead_parts = if self.one_in(6) { 0 } else { self.rng.usize(1..=MOST_DEAD_PARTS) };
        let has_crowd = dead_parts > 0 && self.rng.bool();

        let mut parts = vec![self.healthy_part(Kind::Route)];
        for _ in 0..self.rng.usize(1..MOST_PARTS - MOST_DEAD_PARTS) {
            let kind = self.kind();
            parts.push(self.healthy_part(kind));
        }
        for index in 0..dead_parts {
            parts.push(self.dead_part(has_crowd && index == 0, has_pool));
        }
        self.rng.shuffle(&mut parts);

        // Now and then it is longer than a runtime might think it polite to wait.
        let work_at_exit = Duration::from_millis(if self.one_in(250) { 6_000 } else { 10 });
        App {
            parts,
            has_pool,
            has_task_local: !self.one_in(3),
            has_thread_hook: self.rng.bool(),
            has_low_cap: has_crowd,
            warms_up: self.rng.bool(),
            has_stacks: self.one_in(4),
            work_at_exit,
        }
    }

    /// Puts the last steps of some parts in a named bulkhead. The healthy parts share theirs.
    fn add_bulkheads(&mut self, app: &mut App) {
        let mut dead_names = DEAD_BULKHEADS.into_iter();
        for part in &mut app.parts {
            if self.one_in(3) {
                let name = if part.is_healthy() { "healthy" } else { dead_names.next().unwrap() };
                let inside = part.steps.split_off(self.rng.usize(..part.steps.len()));
                part.steps.push(Step::Bulkhead(name, inside));
            }
        }
    }

    fn kind(&mut self) -> Kind {
        if self.one_in(4) { Kind::Job } else { Kind::Route }
    }

    fn healthy_part(&mut self, kind: Kind) -> Part {
        let mut steps = self.steps(1..=4, Rules::HEALTHY);
        // Work that blocks by habit is what gets moved, and so what may lose its context.
        if self.one_in(3) {
            steps.push(Step::Call(Call::Block(self.micros(3_000..=6_000))));
            steps.push(self.read_context(Rules::HEALTHY));
        }
        Part { kind, steps, victims: 0 }
    }

    fn dead_part(&mut self, is_crowd: bool, has_pool: bool) -> Part {
        let kind = self.kind();
        let rules = Rules { depth: 1, in_dead_part: true, in_crowd: is_crowd, ..Rules::HEALTHY };
        let mut steps = match kind {
            Kind::Route => self.steps(0..=2, rules),
            Kind::Job => self.steps(0..=2, rules.solitary()),
        };
        let may_spin = kind == Kind::Route && !is_crowd;
        steps.push(self.hang(may_spin));

        let never_awaits = |step: &Step| matches!(step, Step::Call(_) | Step::BlockInPlace(_));
        let awaits_pool = has_pool && kind == Kind::Route;
        let victims = if !is_crowd {
            self.rng.usize(1..=FEW_VICTIMS)
        } else if matches!(steps.last(), Some(Step::SpawnBlocking(_))) {
            CROWD_OF_CLOSURES
        } else if !awaits_pool && steps.iter().all(never_awaits) {
            self.rng.usize(CROWD_AT_ONCE)
        } else {
            self.rng.usize(CROWD_BEGUN)
        };
        steps.extend(self.steps(0..=2, rules));
        Part { kind, steps, victims }
    }

    fn hang(&mut self, may_spin: bool) -> Step {
        let call = if may_spin && self.one_in(8) { Call::Spin } else { Call::Hang };
        match self.rng.u32(0..8) {
            0 => Step::BlockInPlace(vec![call]),
            1 | 2 => Step::SpawnBlocking(vec![call]),
            3 => Step::LongTimeout(vec![Step::Call(call)]),
            _ => Step::Call(call),
        }
    }

    fn steps(&mut self, count: RangeInclusive<usize>, rules: Rules) -> Vec<Step> {
        (0..self.rng.usize(count)).map(|_| self.step(rules)).collect()
    }

    /// Draws until it gets a step that the rules allow.
    fn step(&mut self, rules: Rules) -> Step {
        let may_nest = rules.depth > 0;
        // A crowd that took turns to sleep under a lock would take too long.
        let may_sleep = !rules.in_crowd || may_nest;
        loop {
            return match self.rng.u32(0..14) {
                0 | 1 => Step::Call(self.call(rules)),
                2 | 3 => self.read_context(rules),
                4 if may_sleep => Step::Sleep(self.micros(100..=1_500)),
                5 if rules.may_yield => Step::Yield,
                6 => Step::BlockInPlace(self.calls(rules)),
                7 if rules.may_spawn => Step::SpawnBlocking(self.calls(rules)),
                8 if may_nest && rules.may_spawn => Step::Spawn(self.steps(1..=2, rules.nested())),
                9 if may_nest && rules.may_take_permit => {
                    Step::WithPermit(self.steps(1..=2, rules.holding()))
                }
                10 if may_nest && rules.may_lock => {
                    let inside = Rules { may_lock: false, ..rules.holding() };
                    Step::WithAsyncMutex(self.steps(1..=2, inside))
                }
                11 if may_nest => Step::LongTimeout(self.steps(1..=2, rules.nested())),
                12 if may_nest => {
                    // What it spawned would outlive it, and might be cut short at exit.
                    let inside = Rules { may_spawn: false, ..rules.nested() };
                    Step::ShortTimeout(self.steps(0..=2, inside))
                }
                13 if rules.may_yield && !rules.in_crowd => Step::ConsumeBudget,
                _ => continue,
            };
        }
    }

    fn read_context(&mut self, rules: Rules) -> Step {
        match self.rng.u32(0..4) {
            0 => Step::Call(Call::ReadThreadLocal),
            1 => Step::ReadTaskId,
            2 if rules.may_yield && !rules.in_crowd => Step::ConsumeBudget,
            _ => Step::Call(Call::ReadTaskLocal),
        }
    }

    fn calls(&mut self, rules: Rules) -> Vec<Call> {
        (0..self.rng.usize(1..=2)).map(|_| self.call(rules)).collect()
    }

    fn call(&mut self, rules: Rules) -> Call {
        let brief = self.micros(10..=60);
        match self.rng.u32(0..12) {
            0..=2 if !rules.in_crowd => Call::Block(self.micros(200..=4_000)),
            3 if !rules.in_crowd => Call::Compute(self.micros(500..=4_000)),
            0 => Call::Block(brief),
            1..=5 => Call::Compute(brief),
            6..=8 => Call::HoldMutex(brief),
            9 | 10 => Call::ReadTaskLocal,
            _ => Call::ReadThreadLocal,
        }
    }

    fn micros(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_micros(self.rng.u64(range))
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(0..times) == 0
    }
}
