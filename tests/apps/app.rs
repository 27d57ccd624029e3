//! An app as data. Its `Display` is what a failure prints.

use std::fmt;
use std::time::Duration;

pub const MOST_PARTS: usize = 6;

pub struct App {
    pub parts: Vec<Part>,
    /// Middleware in which every request holds one of 10 async permits for 2 ms, and returns it.
    pub has_pool: bool,
    /// Middleware, outside `RouteLabelLayer`, that sets a task-local. Jobs then set their own.
    pub has_task_local: bool,
    /// Whether a hook sets a thread-local as each thread starts.
    pub has_thread_hook: bool,
    /// Whether the cap on temporary threads is lowered, so that a small crowd exceeds a bulkhead's share.
    pub has_low_cap: bool,
    /// Whether reports have stacks, as by default. Most apps go without, since symbols are slow to load.
    pub has_stacks: bool,
    /// Whether the parts that hang also get traffic before the outage.
    pub warms_up: bool,
    /// How long a `spawn_blocking` closure still has to run when the runtime is dropped.
    pub work_at_exit: Duration,
}

pub struct Part {
    pub kind: Kind,
    pub steps: Vec<Step>,
    /// How many requests or jobs run into its hang during the outage. A healthy part has none.
    pub victims: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Route,
    Job,
}

/// What async code does.
#[derive(Clone, Debug)]
pub enum Step {
    /// Makes the call with no word to the runtime.
    Call(Call),
    Sleep(Duration),
    Yield,
    /// Holds one of a few async permits, which all parts share.
    WithPermit(Vec<Step>),
    /// Holds the tokio mutex that all parts share.
    WithAsyncMutex(Vec<Step>),
    BlockInPlace(Vec<Call>),
    SpawnBlocking(Vec<Call>),
    /// Spawns a task, and awaits it.
    Spawn(Vec<Step>),
    /// `overspill::bulkhead`, with this name.
    Bulkhead(&'static str, Vec<Step>),
    /// A timeout that is too long to fire.
    LongTimeout(Vec<Step>),
    /// A timeout that always fires, since an endless wait follows the steps inside it.
    ShortTimeout(Vec<Step>),
    /// Compares tokio's task id with the one that the task began with.
    ReadTaskId,
    /// Loops on `consume_budget` until a timeout fires.
    ConsumeBudget,
}

/// What synchronous code does.
#[derive(Clone, Debug)]
pub enum Call {
    Block(Duration),
    Compute(Duration),
    /// Sleeps for as long as the outage lasts.
    Hang,
    /// Computes for as long as the outage lasts.
    Spin,
    /// Holds the std mutex that all parts share, and computes.
    HoldMutex(Duration),
    ReadTaskLocal,
    /// Reads the thread-local that the thread hook sets.
    ReadThreadLocal,
}

impl Part {
    pub fn is_healthy(&self) -> bool {
        self.victims == 0
    }
}

impl App {
    /// Such as `Route 2`.
    pub fn name(&self, part: usize) -> String {
        format!("{:?} {part}", self.parts[part].kind)
    }
}

impl fmt::Display for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = [
            (self.has_pool, "a pool in middleware"),
            (self.has_task_local, "a task-local"),
            (self.has_thread_hook, "a thread hook"),
            (self.has_low_cap, "a low cap on threads"),
            (self.has_stacks, "stacks in reports"),
            (self.warms_up, "a warm-up"),
        ];
        write!(f, "  An app with")?;
        for (is_on, name) in options {
            if is_on {
                write!(f, " {name},")?;
            }
        }
        writeln!(f, " {:?} of work at exit:", self.work_at_exit)?;
        for (index, part) in self.parts.iter().enumerate() {
            match part.victims {
                0 => writeln!(f, "    {}, healthy", self.name(index))?,
                victims => writeln!(f, "    {}, in which {victims} hang", self.name(index))?,
            }
            for step in &part.steps {
                writeln!(f, "      {step:?}")?;
            }
        }
        Ok(())
    }
}
