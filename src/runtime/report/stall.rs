//! What a report says.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::stacks::{Frame, Stack};

/// What to do about a stack that [lacks lines](Stack::lacks_lines).
pub(super) fn how_to_get_lines(stack: &Stack) -> &'static str {
    match stack.is_nameless() {
        true => {
            "the program is stripped; for lines, run `addr2line -Cfipe FILE ADDRESSES` on this build's debug info"
        }
        false => "for files and lines, set `debug = \"line-tables-only\"` in your Cargo profile",
    }
}

/// Names a task in a report.
#[derive(Clone, Debug)]
pub struct TaskInfo {
    pub(crate) location: &'static Location<'static>,
    pub(crate) label: Option<Cow<'static, str>>,
    pub(crate) handler: Option<&'static str>,
    pub(crate) peer: Option<SocketAddr>,
}

impl TaskInfo {
    /// Where the task was spawned; for a connection, where its server was started.
    pub fn location(&self) -> &'static Location<'static> {
        self.location
    }

    /// What the task last passed to [`set_label`](crate::task::set_label).
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// For a connection, the name of its handler's type.
    pub fn handler(&self) -> Option<&'static str> {
        self.handler
    }

    /// For a TCP connection, its peer.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.handler.unwrap_or("task"))?;
        if let Some(label) = &self.label {
            // Escaped, since it may hold a client's text.
            write!(f, " {label:?}")?;
        }
        if let Some(peer) = self.peer {
            write!(f, " serving {peer}")?;
        }
        write!(f, " (from {})", self.location)
    }
}

/// What a stalled thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum StallCause {
    /// Asleep: in a blocking call, or waiting for a lock.
    Sleeping,
    /// Waiting for a disk.
    Disk,
    /// Computing, or waiting for a CPU.
    Running,
    /// The system does not say.
    Unknown,
}

/// A task held up its thread. Each stall is reported when it is found, and again if it ends.
///
/// It displays as one line. The alternate form, `{:#}`, is the whole report, with the stack.
///
/// ```
/// let runtime = overspill::Runtime::builder()
///     .on_stall(|stall| match stall.user_frame() {
///         Some(frame) => eprintln!("blocked in {frame}"),
///         None => eprintln!("{stall:#}"),
///     })
///     .build()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Stall {
    pub(super) task: Option<TaskInfo>,
    pub(super) cause: StallCause,
    pub(super) duration: Duration,
    pub(super) over: bool,
    pub(super) stack: Arc<Stack>,
    /// It is the one report that says how to get lines.
    pub(super) advises: bool,
    /// What else the stall may have caused.
    pub(super) note: Option<&'static str>,
}

impl Stall {
    /// The culprit. `None` if it was a waker that blocked.
    pub fn task(&self) -> Option<&TaskInfo> {
        self.task.as_ref()
    }

    /// What its thread was doing, where its [stack](Self::frames) was taken.
    pub fn cause(&self) -> StallCause {
        self.cause
    }

    /// The time since the watchdog first saw the run, which began up to 10 ms earlier.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// False in the first report of a stall, true in the second.
    pub fn is_over(&self) -> bool {
        self.over
    }

    /// The thread's stack, innermost first, with inlined calls: where the stall was found, or once it is
    /// over, where it spent most of its time.
    ///
    /// It is empty if none could be had, as without the feature `stacks`, and it may stop short.
    pub fn frames(&self) -> &[Frame] {
        &self.stack.frames
    }

    /// The innermost frame of your own code: the line that blocked.
    pub fn user_frame(&self) -> Option<&Frame> {
        self.stack.culprit().filter(|frame| frame.is_user_code())
    }

    /// The system call in which the thread slept, such as `fsync`.
    pub fn syscall(&self) -> Option<&str> {
        self.stack.call
    }

    /// What that call acts on: a path, or a peer's address. It may hold a client's text.
    pub fn syscall_target(&self) -> Option<&str> {
        self.stack.target.as_deref()
    }

    /// Whether the thread was waiting for a lock. The slow thing is then being done by its holder.
    pub fn is_waiter(&self) -> bool {
        self.stack.is_waiter()
    }

    fn write_line(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.task {
            Some(task) => write!(f, "{task}")?,
            None => f.write_str("a waker")?,
        }
        let doing = match self.cause {
            StallCause::Sleeping => "asleep",
            StallCause::Disk => "waiting for a disk",
            StallCause::Running => "computing or waiting for a CPU",
            StallCause::Unknown => "in one long run",
        };
        if self.over {
            write!(f, " was {doing} for {:.1?}", self.duration)?;
        } else {
            write!(f, " has stalled its thread, which is {doing}")?;
        }
        self.stack.activity().map_or(Ok(()), |activity| write!(f, ", {activity}"))?;
        self.stack.culprit().map_or(Ok(()), |frame| write!(f, ", at {}", frame.place()))
    }

    fn write_report(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, duration) = (short_name(self.task()), rounded(self.duration));
        match self.over {
            true => write!(f, "{name} blocked its thread for {duration}")?,
            false => write!(f, "{name} has blocked its thread for {duration}")?,
        }
        match (self.stack.activity(), self.cause) {
            (Some(activity), _) => write!(f, ", {activity}")?,
            (None, StallCause::Running) => f.write_str(", computing")?,
            (None, StallCause::Disk) => f.write_str(", waiting for a disk")?,
            (None, StallCause::Sleeping | StallCause::Unknown) => {}
        }
        write!(f, "{}", self.stack)?;
        self.task.iter().try_for_each(|task| write!(f, "\n  in {task}"))?;
        if let Some(note) = self.note.filter(|_| !self.over) {
            write!(f, "\n  ({note})")?;
        }
        if self.advises { write!(f, "\n  ({})", how_to_get_lines(&self.stack)) } else { Ok(()) }
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() { self.write_report(f) } else { self.write_line(f) }
    }
}

/// A route or a label, else the handler's type.
pub(super) fn short_name(task: Option<&TaskInfo>) -> String {
    match task {
        Some(TaskInfo { label: Some(label), .. }) => label.escape_debug().to_string(),
        Some(task) => task.handler.unwrap_or("a task").to_owned(),
        None => "a waker".to_owned(),
    }
}

pub(super) fn rounded(duration: Duration) -> String {
    match duration.as_millis() {
        0 => format!("{} µs", duration.as_micros()),
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.1} s", duration.as_secs_f64()),
    }
}
