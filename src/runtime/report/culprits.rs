//! Who has blocked, on which lines, how often and for how long.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::Location;
use std::time::Duration;

use super::TaskInfo;
use crate::stacks::{Frame, Stack};
use crate::sync::Mutex;

/// A label may hold a client's text. Past these limits it is left out, and its task's count goes to
/// the same place in the code without one.
const MOST_LABELLED: usize = 256;
const LONGEST_LABEL: usize = 256;
/// For all culprits together. Stalls on further lines count only for their culprit.
const MOST_LINES: usize = 1024;

/// The stalls of the tasks that share a place in the code and a label. From
/// [`Handle::culprits`](crate::Handle::culprits).
#[derive(Clone, Debug)]
pub struct Culprit {
    task: Option<TaskInfo>,
    stalls: u64,
    duration: Duration,
    lines: Vec<CulpritLine>,
    /// The index of the line on which it was last sampled.
    last_line: Option<usize>,
}

/// Those of a [`Culprit`]'s stalls that were on one line.
#[derive(Clone, Debug)]
pub struct CulpritLine {
    frame: Frame,
    waiter: bool,
    stalls: u64,
    duration: Duration,
}

type Key = Option<(&'static Location<'static>, Option<&'static str>, Option<Cow<'static, str>>)>;

#[derive(Default)]
pub(super) struct Culprits(Mutex<Table>);

#[derive(Default)]
struct Table {
    culprits: BTreeMap<Key, Culprit>,
    lines: usize,
}

impl Culprit {
    /// With no peer. `None` for wakers that blocked.
    pub fn task(&self) -> Option<&TaskInfo> {
        self.task.as_ref()
    }

    /// Its stalls, and its runs that blocked after they were diverted as a habitual blocker's.
    pub fn stalls(&self) -> u64 {
        self.stalls
    }

    /// The time in those that have ended.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// Where it blocked, as far as that is known: the longest first, and waiters last.
    ///
    /// Most diverted runs are not sampled, and count for the line of the last run that was.
    pub fn lines(&self) -> &[CulpritLine] {
        &self.lines
    }

    /// The time that was not spent waiting for another thread's lock.
    fn own_time(&self) -> Duration {
        let waited = self.lines.iter().filter(|line| line.waiter).map(|line| line.duration).sum();
        self.duration.saturating_sub(waited)
    }

    fn add_to_last_line(&mut self, stalls: u64, duration: Duration) {
        if let Some(line) = self.last_line.map(|index| &mut self.lines[index]) {
            line.stalls += stalls;
            line.duration += duration;
        }
    }
}

impl CulpritLine {
    /// The innermost frame of your code, or of a dependency's if the stack had none of yours.
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// Whether these stalls were waits for a lock.
    pub fn is_waiter(&self) -> bool {
        self.waiter
    }

    /// How many there were.
    pub fn stalls(&self) -> u64 {
        self.stalls
    }

    /// The time in those that have ended.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

impl Culprits {
    /// Counts for a task at once. [`add_line`](Self::add_line) follows when the stack is known.
    pub(super) fn add(&self, task: Option<&TaskInfo>, stalls: u64, duration: Duration) {
        let mut table = self.0.lock();
        let culprit = table.culprit(task);
        culprit.stalls += stalls;
        culprit.duration += duration;
    }

    /// True if the line is new for this culprit.
    pub(super) fn add_line(
        &self,
        task: Option<&TaskInfo>,
        stack: &Stack,
        stalls: u64,
        duration: Duration,
    ) -> bool {
        let Some(frame) = stack.culprit() else { return false };
        let waiter = stack.is_waiter();
        let mut table = self.0.lock();
        let has_room = table.lines < MOST_LINES;
        let culprit = table.culprit(task);
        let is_it = |line: &CulpritLine| line.frame == *frame && line.waiter == waiter;
        culprit.last_line = culprit.lines.iter().position(is_it);
        let is_new = culprit.last_line.is_none() && has_room;
        if is_new {
            culprit.last_line = Some(culprit.lines.len());
            let (frame, duration) = (frame.clone(), Duration::ZERO);
            culprit.lines.push(CulpritLine { frame, waiter, stalls: 0, duration });
        }
        culprit.add_to_last_line(stalls, duration);
        table.lines += usize::from(is_new);
        is_new
    }

    /// For a run that was not sampled.
    pub(super) fn add_to_last_line(&self, task: Option<&TaskInfo>, duration: Duration) {
        self.0.lock().culprit(task).add_to_last_line(1, duration);
    }

    pub(super) fn duration(&self, task: Option<&TaskInfo>) -> Duration {
        self.0.lock().culprit(task).duration
    }

    /// The worst first.
    pub(super) fn list(&self) -> Vec<Culprit> {
        let mut culprits = Vec::from_iter(self.0.lock().culprits.values().cloned());
        for culprit in &mut culprits {
            culprit.lines.sort_by_key(|line| (line.waiter, Reverse(line.duration)));
        }
        culprits.sort_by_cached_key(|culprit| Reverse(culprit.own_time()));
        culprits
    }
}

impl Table {
    fn culprit(&mut self, task: Option<&TaskInfo>) -> &mut Culprit {
        let label =
            |task: &TaskInfo| task.label.clone().filter(|label| label.len() <= LONGEST_LABEL);
        let mut key = task.map(|task| (task.location, task.handler, label(task)));
        if self.culprits.len() >= MOST_LABELLED && !self.culprits.contains_key(&key) {
            key.iter_mut().for_each(|key| key.2 = None);
        }
        self.culprits.entry(key).or_insert_with_key(|key| {
            let task =
                |(location, handler, label)| TaskInfo { location, handler, label, peer: None };
            let (stalls, duration, lines, last_line) = Default::default();
            Culprit { task: key.clone().map(task), stalls, duration, lines, last_line }
        })
    }
}
