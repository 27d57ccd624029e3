//! The totals by task and by line.

use std::cmp::Reverse;
use std::time::Duration;

use super::TaskInfo;
use super::totals::{Snapshot, Sum};
use crate::stacks::{Frame, Holder};

/// A waiter is still one, if no more than this part of its time was its own.
const TRIFLE: u32 = 100;

/// The stalls of the tasks that share a place in the code and a label. From
/// [`Handle::culprits`](crate::Handle::culprits).
#[derive(Clone, Debug)]
pub struct Culprit {
    task: Option<TaskInfo>,
    sum: Sum,
    lines: Vec<CulpritLine>,
}

/// Those of a [`Culprit`]'s stalls that were on one line.
#[derive(Clone, Debug)]
pub struct CulpritLine {
    frame: Frame,
    pub(super) holder: Holder,
    sum: Sum,
    /// The paths and peers that its calls acted on lately.
    pub(super) targets: Vec<String>,
}

impl Culprit {
    /// With no peer. `None` for wakers that blocked.
    pub fn task(&self) -> Option<&TaskInfo> {
        self.task.as_ref()
    }

    /// Its stalls, and its runs that blocked after they were diverted as a habitual blocker's.
    pub fn stalls(&self) -> u64 {
        self.sum.stalls
    }

    /// The time in those. It rises while one hangs.
    pub fn duration(&self) -> Duration {
        self.sum.time
    }

    /// Where it blocked, as far as samples show: the longest first, and waiters last.
    pub fn lines(&self) -> &[CulpritLine] {
        &self.lines
    }

    /// The worst have the least. A wait for a file's lock comes between, since that may be another
    /// process's, and those who wait for the waiter must come after it.
    fn rank(&self) -> (Holder, Reverse<Duration>) {
        let time_of = |holder| -> Duration {
            self.lines.iter().filter(|line| line.holder == holder).map(|line| line.sum.time).sum()
        };
        let holders = [Holder::Own, Holder::OfFile, Holder::Thread];
        match holders.into_iter().find(|&holder| time_of(holder) > self.sum.time / TRIFLE) {
            Some(holder) => (holder, Reverse(time_of(holder))),
            None => (Holder::Own, Reverse(self.sum.time)),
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
        self.holder != Holder::Own
    }

    /// How many there were. A stall that was on several lines counts for each.
    pub fn stalls(&self) -> u64 {
        self.sum.stalls
    }

    /// The time in those. It rises while one hangs.
    pub fn duration(&self) -> Duration {
        self.sum.time
    }
}

/// The worst first.
pub(super) fn of(snapshot: &Snapshot) -> Vec<Culprit> {
    let mut culprits = Vec::from_iter(snapshot.accounts.iter().map(|account| Culprit {
        task: account.task.clone(),
        sum: account.all,
        lines: Vec::new(),
    }));
    for row in &snapshot.rows {
        let Some(frame) = row.stack.culprit() else { continue };
        let (lines, holder) = (&mut culprits[row.account].lines, row.stack.holder());
        // Each is one series of the metrics.
        let is_it = |line: &&mut CulpritLine| {
            line.frame.is_same_line(frame) && line.is_waiter() == row.stack.is_waiter()
        };
        let (sum, targets) = (row.sum, row.targets.clone());
        match lines.iter_mut().find(is_it) {
            Some(line) => {
                line.sum += sum;
                line.holder = line.holder.min(holder);
                line.targets.extend(targets);
            }
            None => lines.push(CulpritLine { frame: frame.clone(), holder, sum, targets }),
        }
    }
    culprits.retain(|culprit| culprit.sum != Sum::default());
    for culprit in &mut culprits {
        culprit.lines.sort_by_key(|line| (line.holder, Reverse(line.sum.time)));
    }
    culprits.sort_by_cached_key(Culprit::rank);
    culprits
}
