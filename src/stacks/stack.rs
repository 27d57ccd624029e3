//! A resolved stack: whose each frame is, and how it reads in a report.

use std::fmt;
use std::sync::Arc;

/// The user's frames that a report shows. `Stall::frames` has them all.
const MOST_SHOWN: usize = 12;

/// Parts of the names of functions that wait for a lock, which another thread holds.
const LOCK_WAITS: [&str; 12] = [
    // std
    "lock_contended",
    "read_contended",
    "write_contended",
    "sync::once::",
    // parking_lot and dashmap
    "lock_slow",
    "lock_shared_slow",
    "lock_exclusive_slow",
    "lock_upgradable_slow",
    // C
    "pthread_mutex_",
    "pthread_rwlock_",
    "lll_lock_wait",
    "sqliteDefaultBusyCallback",
];

/// Parts of the names of functions that wait for a message or an event.
const EVENT_WAITS: [&str; 7] = ["::park", "Parker", "Condvar", "cond_", "mpmc", "join", "sem_"];

/// Why a thread sleeps, as far as its stack shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Its code asked to.
    Deliberate,
    /// Any code may have to, such as for a page of memory.
    Incidental,
    /// It is up to the lock's holder how long that takes.
    ForLock,
}

/// One function call in the stack of a [`Stall`](crate::runtime::Stall).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub(super) function: Arc<str>,
    pub(super) file: Option<Arc<str>>,
    pub(super) line: Option<u32>,
    pub(super) origin: Origin,
    /// Its crate, or for C the file that it was loaded from.
    pub(super) library: Arc<str>,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(dead_code, reason = "without `capture` there are no frames")]
pub(super) enum Origin {
    User,
    /// A crate that the program depends on.
    Dependency,
    /// This crate, or tokio.
    Runtime,
    Std,
    /// Not Rust.
    Foreign,
}

/// What a thread was doing at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stack {
    /// Innermost first, without those that start the thread and run the task.
    pub(crate) frames: Vec<Frame>,
    pub(crate) call: Option<&'static str>,
    /// The path or the address that the call acts on. It may hold a client's text.
    pub(crate) target: Option<String>,
}

impl Frame {
    /// The function's name. With `debug = "line-tables-only"`, an inlined one lacks its module.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The source file, if there is debug info. Your own are relative to the workspace.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line in that file.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    /// Whether it is the program's own Rust, and not that of std or a dependency.
    pub fn is_user_code(&self) -> bool {
        self.origin == Origin::User
    }

    fn origin(&self) -> Origin {
        self.origin
    }

    /// `file:line`, or without debug info the function.
    pub(crate) fn place(&self) -> String {
        self.source().unwrap_or_else(|| self.function.to_string())
    }

    fn source(&self) -> Option<String> {
        let file = self.file()?;
        Some(self.line.map_or_else(|| file.into(), |line| format!("{file}:{line}")))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.source().map_or(Ok(()), |source| write!(f, " at {source}"))
    }
}

impl Stack {
    /// The frame to blame: the user's innermost, or failing that a dependency's.
    pub(crate) fn culprit(&self) -> Option<&Frame> {
        self.culprit_index().map(|index| &self.frames[index])
    }

    fn culprit_index(&self) -> Option<usize> {
        let innermost = |origin| self.frames.iter().position(|frame| frame.origin == origin);
        innermost(Origin::User).or_else(|| innermost(Origin::Dependency))
    }

    /// What the culprit called, innermost first.
    fn callees(&self) -> &[Frame] {
        &self.frames[..self.culprit_index().unwrap_or(self.frames.len())]
    }

    /// Whether the thread waits for a lock, so that the slow thing is being done by another.
    pub(crate) fn is_waiter(&self) -> bool {
        let waits = |frame: &Frame| LOCK_WAITS.iter().any(|name| frame.function.contains(name));
        match self.call {
            Some("flock" | "fcntl") => true,
            Some("futex" | "nanosleep" | "clock_nanosleep") => self.callees().iter().any(waits),
            _ => false,
        }
    }

    /// `is_interruptible` tells a wait for input or for room from one for a disk or a kernel lock.
    pub(crate) fn wait(&self, is_interruptible: bool) -> Wait {
        let awaits_event =
            |frame: &Frame| EVENT_WAITS.iter().any(|name| frame.function.contains(name));
        let is_on_disk = self.target.as_deref().is_some_and(|path| {
            path.starts_with('/') && !path.starts_with("/dev/") && !path.starts_with("/proc/")
        });
        match self.call {
            Some("futex") if self.is_waiter() || !self.callees().iter().any(awaits_event) => {
                Wait::ForLock
            }
            Some("futex" | "nanosleep" | "clock_nanosleep" | "wait4" | "waitid") => {
                Wait::Deliberate
            }
            Some(_) if is_interruptible || is_on_disk && !self.is_in_runtime() => Wait::Deliberate,
            _ => Wait::Incidental,
        }
    }

    /// Whether it is the runtime's own code that made the call.
    pub(crate) fn is_in_runtime(&self) -> bool {
        let mut frames = self.frames.iter().map(Frame::origin);
        frames.find(|origin| matches!(origin, Origin::User | Origin::Runtime))
            == Some(Origin::Runtime)
    }

    /// Whether the frames would say more with debug info.
    pub(crate) fn lacks_lines(&self) -> bool {
        self.culprit().is_some_and(|frame| frame.file.is_none())
    }

    /// What threads that are stuck in the same way have in common.
    pub(crate) fn outline(&self) -> Self {
        // Computing threads are each at their own point beneath the culprit.
        let from = if self.call.is_some() { 0 } else { self.callees().len() };
        // A diverted run has other frames of the runtime and of hyper above it.
        let to = self
            .frames
            .iter()
            .rposition(Frame::is_user_code)
            .map_or(self.frames.len(), |it| it + 1);
        Self { frames: self.frames[from..to].into(), call: self.call, target: None }
    }

    /// For a log, in which each event is one line.
    pub(crate) fn on_one_line(&self) -> String {
        let entries = Some(self.entries().join(", ")).filter(|entries| !entries.is_empty());
        let frames = self.shown().map(Frame::to_string);
        Vec::from_iter(frames.chain(entries.map(|entries| format!("through {entries}")))).join("; ")
    }

    /// The culprit, and its callers of the same kind.
    fn shown(&self) -> impl Iterator<Item = &Frame> {
        let origin = self.culprit().map(Frame::origin);
        self.frames.iter().filter(move |frame| Some(frame.origin) == origin).take(MOST_SHOWN)
    }

    /// Such as "in fsync on /var/lib/shop/db". `None` outside a system call.
    pub(crate) fn activity(&self) -> Option<String> {
        let call = self.call?;
        let role = if self.is_waiter() { "as a waiter for a lock, " } else { "" };
        Some(match &self.target {
            Some(target) => format!("{role}in {call} on {}", target.escape_debug()),
            None => format!("{role}in {call}"),
        })
    }

    /// The way from the culprit to the call: the frame through which it enters each library.
    fn entries(&self) -> Vec<String> {
        let mut entries: Vec<&Frame> = Vec::new();
        for frame in self.callees().iter().rev() {
            // Between two other libraries, std is only glue.
            let is_glue = frame.origin == Origin::Std && !entries.is_empty();
            if !is_glue && entries.iter().all(|entry| entry.library != frame.library) {
                entries.push(frame);
            }
        }
        // The report's first line has the call.
        entries
            .retain(|entry| entry.function() != "syscall" && Some(entry.function()) != self.call);
        let name = |entry: &Frame| match entry.origin == Origin::Foreign
            || entry.function.contains("::")
        {
            true => entry.function.to_string(),
            false => format!("{}::..::{}", entry.library, entry.function),
        };
        entries.into_iter().map(name).collect()
    }
}

/// The lines under a report's first, each after a line break.
impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.shown().map(|frame| frame.function.len()).max().unwrap_or(0);
        for (index, frame) in self.shown().enumerate() {
            match frame.source() {
                Some(source) => write!(f, "\n  {:width$}  {source}", frame.function)?,
                None => write!(f, "\n  {}", frame.function)?,
            }
            if index == 0 && frame.is_user_code() {
                f.write_str("    <- your code")?;
            }
        }
        match self.entries().join(", ").as_str() {
            "" => Ok(()),
            entries => write!(f, "\n  through {entries}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Origin::*;
    use super::*;

    fn stack(call: &'static str, frames: &[(Origin, &str, &str)]) -> Stack {
        let frame = |&(origin, library, function): &(Origin, &str, &str)| Frame {
            function: function.into(),
            file: (origin == User).then(|| "src/orders.rs".into()),
            line: Some(72),
            origin,
            library: library.into(),
        };
        Stack { frames: frames.iter().map(frame).collect(), call: Some(call), target: None }
    }

    #[test]
    fn a_report_shows_the_users_frames_and_the_way_into_each_library() {
        let frames = [
            (Foreign, "libc", "fsync"),
            (Foreign, "sqlite", "sqlite3VdbeExec"),
            (Foreign, "sqlite", "sqlite3_step"),
            (Std, "core", "core::result::Result::and_then"),
            (Dependency, "rusqlite", "rusqlite::Statement::step"),
            (Dependency, "rusqlite", "rusqlite::Statement::execute"),
            (User, "shop", "shop::save"),
            (Dependency, "axum", "axum::call"),
            (User, "shop", "shop::checkout"),
        ];
        let expected = "
  shop::save      src/orders.rs:72    <- your code
  shop::checkout  src/orders.rs:72
  through rusqlite::Statement::execute, sqlite3_step";
        assert_eq!(stack("fsync", &frames).to_string(), expected);
    }

    #[test]
    fn the_thread_that_fills_a_once_is_no_waiter() {
        let (once, user) =
            ((Std, "std", "std::sys::sync::once::futex::Once::call"), (User, "", ""));
        assert!(stack("futex", &[once, user]).is_waiter());
        assert!(
            !stack("futex", &[(Std, "std", "std::thread::park"), user, once, user]).is_waiter()
        );
    }

    #[test]
    fn a_wait_that_any_code_may_have_is_not_deliberate() {
        let (user, own) = ((User, "", ""), (Runtime, "", ""));
        let on = |path: &str, stack| Stack { target: Some(path.into()), ..stack };
        assert_eq!(stack("mmap", &[user]).wait(false), Wait::Incidental);
        assert_eq!(stack("sendto", &[own, user]).wait(false), Wait::Incidental);
        assert_eq!(stack("futex", &[(Foreign, "", "malloc"), user]).wait(true), Wait::ForLock);
        assert_eq!(on("/a", stack("preadv2", &[own, user])).wait(false), Wait::Incidental);
        assert_eq!(on("/a", stack("fsync", &[user])).wait(false), Wait::Deliberate);
        assert_eq!(stack("recvfrom", &[user]).wait(true), Wait::Deliberate);
    }

    #[test]
    fn a_path_cannot_forge_a_line() {
        let stack = Stack { target: Some("/a\nb".into()), ..stack("read", &[]) };
        assert_eq!(stack.activity().unwrap(), r"in read on /a\nb");
    }
}
