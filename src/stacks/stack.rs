//! A resolved stack: which frame is to blame, and how it reads in a report.

use std::fmt;

use super::{Frame, Origin};

/// The user's frames that a report shows. `Stall::frames` has them all.
const MOST_SHOWN: usize = 12;
/// The addresses that it gives where there are no lines.
const MOST_ADDRESSES: usize = 32;

/// What a thread was doing at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stack {
    /// Innermost first, without those that start the thread and run the task.
    pub(crate) frames: Vec<Frame>,
    pub(crate) call: Option<&'static str>,
    /// The path or the address that the call acts on. It may hold a client's text.
    pub(crate) target: Option<String>,
}

impl Stack {
    /// Drops the root, in which C and std start a thread and a runtime runs a task.
    pub(crate) fn without_root(mut self) -> Self {
        let is_work = |frame: &Frame| {
            matches!(frame.origin, Origin::User | Origin::Dependency | Origin::Unknown)
        };
        if let Some(outermost) = self.frames.iter().rposition(is_work) {
            self.frames.truncate(outermost + 1);
        }
        self
    }

    /// The frame to blame: the user's innermost, or failing that a dependency's.
    pub(crate) fn culprit(&self) -> Option<&Frame> {
        self.culprit_index().map(|index| &self.frames[index])
    }

    fn culprit_index(&self) -> Option<usize> {
        let is_dependency = |frame: &Frame| frame.origin == Origin::Dependency;
        self.frames.iter().position(Frame::is_user_code).or_else(|| {
            // The call into the innermost crate, which is one place however many lines that has.
            // One that has a single frame is a helper, such as an allocator, that others call in passing.
            let mut crates =
                self.frames.iter().filter(|it| is_dependency(it)).map(|it| &it.library);
            let is_deep = |name: &&_| crates.clone().filter(|it| it == name).count() > 1;
            let innermost = crates.clone().find(is_deep);
            let innermost = innermost.or_else(|| crates.next())?;
            let entry = self.frames.iter().rposition(|it| it.library == *innermost)?;
            let caller = self.frames[entry + 1..].iter().position(is_dependency);
            Some(caller.map_or(entry, |caller| entry + 1 + caller))
        })
    }

    /// What the culprit called, innermost first.
    pub(super) fn callees(&self) -> &[Frame] {
        &self.frames[..self.culprit_index().unwrap_or(self.frames.len())]
    }

    /// Whether the frames would say more with debug info.
    pub(crate) fn lacks_lines(&self) -> bool {
        self.culprit().map_or_else(|| self.is_nameless(), |frame| frame.file.is_none())
    }

    /// Whether it is from a stripped program.
    pub(crate) fn is_nameless(&self) -> bool {
        self.frames.iter().any(Frame::is_nameless)
    }

    /// What `addr2line` needs to find the lines that it lacks, innermost first.
    pub(crate) fn addresses(&self) -> Option<String> {
        let addresses = self.frames.iter().filter_map(|frame| frame.address).take(MOST_ADDRESSES);
        let addresses = Vec::from_iter(addresses.map(|address| format!("{address:#x}")));
        (self.lacks_lines() && !addresses.is_empty()).then(|| addresses.join(" "))
    }

    /// What threads that are stuck in the same way have in common.
    pub(crate) fn outline(&self) -> Self {
        // Computing threads are each at their own point beneath the culprit.
        let from = if self.call.is_some() { 0 } else { self.callees().len() };
        // A diverted run has other frames of the runtime and of hyper above it.
        let outermost = self.frames.iter().rposition(Frame::is_user_code);
        let to = outermost.map_or(self.frames.len(), |it| it + 1);
        Self { frames: self.frames[from..to].into(), call: self.call, target: None }
    }

    /// As a profile keeps it: with no target, and with only the functions that a computation called.
    pub(crate) fn for_profile(&self) -> Self {
        let mut frames = self.frames.clone();
        let computing = if self.call.is_none() { self.callees().len() } else { 0 };
        for frame in frames[..computing].iter_mut().filter(|frame| !frame.is_nameless()) {
            (frame.line, frame.address) = (None, None);
        }
        Self { frames, call: self.call, target: None }
    }

    /// Without any frame but the culprit's and, for a waiter, the one that shows it to be that.
    pub(crate) fn shortened(&self) -> Self {
        let frames = self.lock_frame().into_iter().chain(self.culprit()).cloned().collect();
        Self { frames, call: self.call, target: None }
    }

    /// For a log, in which each event is one line.
    pub(crate) fn on_one_line(&self) -> String {
        Vec::from_iter(self.shown().map(Frame::to_string).chain(self.way_in())).join("; ")
    }

    /// The culprit, and its callers of the same kind.
    fn shown(&self) -> impl Iterator<Item = &Frame> {
        let callers = &self.frames[self.callees().len()..];
        callers.iter().filter(|frame| frame.origin == callers[0].origin).take(MOST_SHOWN)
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

    /// The frames that a report shows, innermost first. A stripped program's are all alike.
    #[cfg(feature = "profile")]
    pub(crate) fn landmarks(&self) -> Vec<&Frame> {
        match self.is_nameless() {
            true => self.frames.iter().collect(),
            false => self.entries().into_iter().rev().chain(self.shown()).collect(),
        }
    }

    /// The way from the culprit to the call: the frame through which it enters each library.
    fn entries(&self) -> Vec<&Frame> {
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
        entries.retain(|entry| !entry.is_nameless());
        entries
    }

    fn way_in(&self) -> Option<String> {
        let name = |entry: &Frame| match entry.origin == Origin::Foreign
            || entry.function.contains("::")
        {
            true => entry.function.to_string(),
            false => format!("{}::..::{}", entry.library, entry.function),
        };
        let names = Vec::from_iter(self.entries().into_iter().map(name));
        (!names.is_empty()).then(|| format!("through {}", names.join(", ")))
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
        if let Some(way) = self.way_in() {
            write!(f, "\n  {way}")?;
        }
        if let Some(addresses) = self.addresses() {
            let id = super::build_id().unwrap_or("none");
            write!(f, "\n  build id {id}, addresses {addresses}")?;
        }
        Ok(())
    }
}
