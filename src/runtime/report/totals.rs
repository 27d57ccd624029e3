//! Stalled time, added up by task, cause and stack, in bounded memory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Incident, StallCause, TaskInfo};
use crate::runtime::tuning::{FOLLOW_BURST, FOLLOW_PERIOD};
use crate::stacks::Stack;
use crate::sync::Mutex;

/// A label may hold a client's text. Past these limits it is left out, and its task's count goes to
/// the same place in the code without one.
const MOST_LABELLED: usize = 256;
const LONGEST_LABEL: usize = 256;
/// Past this many frames in all, a new stack keeps only its line.
const MOST_FRAMES: usize = 32_768;
/// Past this many rows, time on a new line counts only for its task.
const MOST_ROWS: usize = 4096;
/// The paths or peers that a row names.
const MOST_TARGETS: usize = 4;

#[derive(Default)]
pub(super) struct Totals(Mutex<Table>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Sum {
    pub(super) stalls: u64,
    pub(super) time: Duration,
}

/// The stalls of the tasks that share a place in the code and a label.
#[derive(Clone)]
pub(super) struct Account {
    /// With no peer.
    pub(super) task: Option<TaskInfo>,
    pub(super) all: Sum,
    /// The stalls that were not sampled, since the last run that stood for such.
    unsampled: Sum,
    /// A token bucket, as the time at which it is full again.
    follows_until: Option<Instant>,
}

/// The part of an account that had one cause and one stack.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) account: usize,
    pub(super) cause: StallCause,
    pub(super) stack: Arc<Stack>,
    pub(super) sum: Sum,
    /// The latest few.
    pub(super) targets: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub(super) accounts: Vec<Account>,
    pub(super) rows: Vec<Row>,
}

/// Where the time of a sample goes. There is no row for it if the table is full.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    account: usize,
    row: Option<usize>,
}

type Key = Option<(&'static Location<'static>, Option<&'static str>, Option<Cow<'static, str>>)>;

#[derive(Default)]
struct Table {
    data: Snapshot,
    accounts: BTreeMap<Key, usize>,
    rows: BTreeMap<(usize, StallCause, Arc<Stack>), usize>,
    frames: usize,
    /// By the id of its incident.
    ongoing: BTreeMap<usize, Ongoing>,
}

/// A stall that goes on. Its samples may be seconds apart, so a reader charges it up to the present.
struct Ongoing {
    incident: Arc<Incident>,
    entry: Entry,
    charged_until: Instant,
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.stalls += other.stalls;
        self.time += other.time;
    }
}

impl Totals {
    /// Counts a stall. True if its task has had few enough lately for this one to be followed.
    pub(super) fn count(&self, task: Option<&TaskInfo>, now: Instant) -> bool {
        let mut table = self.0.lock();
        let account = table.account(task);
        account.all.stalls += 1;
        let until = account.follows_until.map_or(now, |until| until.max(now)) + FOLLOW_PERIOD;
        let has_token = until <= now + FOLLOW_BURST * FOLLOW_PERIOD;
        if has_token {
            account.follows_until = Some(until);
        }
        has_token
    }

    /// For a stall that has been counted, and has ended with no sample.
    pub(super) fn add_unsampled(&self, task: Option<&TaskInfo>, time: Duration) {
        let mut table = self.0.lock();
        let account = table.account(task);
        account.all.time += time;
        account.unsampled += Sum { stalls: 1, time };
    }

    /// The caller must [spread](Self::spread) the result over the rows of a run that stands for them.
    pub(super) fn take_unsampled(&self, task: Option<&TaskInfo>) -> Sum {
        std::mem::take(&mut self.0.lock().account(task).unsampled)
    }

    /// The task as its account names it, which is within the limits on labels.
    pub(super) fn name_of(&self, task: Option<&TaskInfo>) -> Option<TaskInfo> {
        self.0.lock().account(task).task.clone()
    }

    pub(super) fn time_of(&self, task: Option<&TaskInfo>) -> Duration {
        self.0.lock().account(task).all.time
    }

    /// Finds or makes the row for a sample. Also says whether the task has not been on that line before.
    pub(super) fn entry(
        &self,
        task: Option<&TaskInfo>,
        cause: StallCause,
        stack: &Stack,
    ) -> (Entry, bool) {
        let kept = Arc::new(stack.for_profile());
        let mut table = self.0.lock();
        let account = table.index_of(task);
        let rows = table.data.rows.len();
        let row = (!stack.frames.is_empty()).then(|| table.row(account, cause, kept)).flatten();
        let is_same_line =
            |it: &Row| it.account == account && it.stack.culprit() == stack.culprit();
        let is_new = row == Some(rows) && !table.data.rows[..rows].iter().any(is_same_line);
        if let Some((row, target)) = row.zip(stack.target.as_ref()) {
            let targets = &mut table.data.rows[row].targets;
            targets.retain(|it| it != target);
            targets.truncate(MOST_TARGETS - 1);
            targets.insert(0, target.clone());
        }
        (Entry { account, row }, is_new)
    }

    /// Adds the time that a sample stands for, but for any that a reader has added. Returns the row's total.
    pub(super) fn charge(
        &self,
        incident: &Arc<Incident>,
        entry: Entry,
        stalls: u64,
        time: Range<Instant>,
    ) -> Duration {
        let mut table = self.0.lock();
        let first = || Ongoing { incident: incident.clone(), entry, charged_until: time.start };
        let ongoing = table.ongoing.entry(incident.id()).or_insert_with(first);
        ongoing.entry = entry;
        let time = ongoing.advance(time.end);
        table.data.add(entry, Sum { stalls, time })
    }

    /// For a run that readers must not charge further.
    pub(super) fn close(&self, incident: &Incident) {
        self.0.lock().ongoing.remove(&incident.id());
    }

    /// Adds to a row what its account has already.
    pub(super) fn spread(&self, entry: Entry, sum: Sum) {
        self.0.lock().data.add_to_row(entry, sum);
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let (Table { data, ongoing, .. }, now) = (&mut *self.0.lock(), Instant::now());
        for ongoing in ongoing.values_mut().filter(|it| !it.incident.is_over()) {
            data.add(ongoing.entry, Sum { stalls: 0, time: ongoing.advance(now) });
        }
        data.clone()
    }

    /// For tests: a whole stall at one stack.
    #[cfg(all(test, not(overspill_loom)))]
    pub(super) fn add(&self, stack: &Stack, time: Duration) {
        let (entry, _) = self.entry(None, StallCause::Sleeping, stack);
        self.0.lock().data.add(entry, Sum { stalls: 1, time });
    }
}

impl Ongoing {
    /// Returns the time up to `until` that has not been charged.
    fn advance(&mut self, until: Instant) -> Duration {
        let time = until.saturating_duration_since(self.charged_until);
        self.charged_until += time;
        time
    }
}

impl Table {
    fn account(&mut self, task: Option<&TaskInfo>) -> &mut Account {
        let index = self.index_of(task);
        &mut self.data.accounts[index]
    }

    fn index_of(&mut self, task: Option<&TaskInfo>) -> usize {
        let label =
            |task: &TaskInfo| task.label.clone().filter(|label| label.len() <= LONGEST_LABEL);
        let mut key = task.map(|task| (task.location, task.handler, label(task)));
        if self.accounts.len() >= MOST_LABELLED && !self.accounts.contains_key(&key) {
            key = key.map(|(location, handler, _)| (location, handler, None));
        }
        *self.accounts.entry(key).or_insert_with_key(|key| {
            let task =
                |(location, handler, label)| TaskInfo { location, handler, label, peer: None };
            let (task, none) = (key.clone().map(task), Sum::default());
            self.data.accounts.push(Account {
                task,
                all: none,
                unsampled: none,
                follows_until: None,
            });
            self.data.accounts.len() - 1
        })
    }

    fn row(&mut self, account: usize, cause: StallCause, stack: Arc<Stack>) -> Option<usize> {
        let mut key = (account, cause, stack);
        let has_room = self.frames + key.2.frames.len() <= MOST_FRAMES;
        if !has_room && !self.rows.contains_key(&key) {
            key.2 = Arc::new(key.2.shortened());
        }
        if let Some(&row) = self.rows.get(&key) {
            return Some(row);
        }
        let (row, stack) = (self.data.rows.len(), key.2.clone());
        if row == MOST_ROWS {
            return None;
        }
        self.frames += stack.frames.len();
        self.rows.insert(key, row);
        self.data.rows.push(Row {
            account,
            cause,
            stack,
            sum: Sum::default(),
            targets: Vec::new(),
        });
        Some(row)
    }
}

impl Snapshot {
    /// Returns the row's total. The account's stalls are counted as they are found.
    fn add(&mut self, entry: Entry, sum: Sum) -> Duration {
        self.accounts[entry.account].all.time += sum.time;
        self.add_to_row(entry, sum)
    }

    fn add_to_row(&mut self, entry: Entry, sum: Sum) -> Duration {
        let Some(row) = entry.row.map(|row| &mut self.rows[row]) else { return sum.time };
        row.sum += sum;
        row.sum.time
    }

    /// For each account, what none of its rows has.
    pub(super) fn unplaced(&self) -> Vec<Sum> {
        let mut rests = Vec::from_iter(self.accounts.iter().map(|account| account.all));
        for row in &self.rows {
            let rest = &mut rests[row.account];
            rest.stalls = rest.stalls.saturating_sub(row.sum.stalls);
            rest.time = rest.time.saturating_sub(row.sum.time);
        }
        rests
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_keeps_stalling_is_followed_only_now_and_then() {
        let (totals, start) = (Totals::default(), Instant::now());
        let times = (0..1000).map(|stall| start + stall * FOLLOW_PERIOD / 100);
        let followed = times.filter(|&now| totals.count(None, now)).count();
        assert_eq!(followed as u32, FOLLOW_BURST + 9);
        assert_eq!(totals.snapshot().accounts[0].all.stalls, 1000);
    }

    #[test]
    fn past_its_limits_the_table_keeps_lines_and_then_only_the_sum() {
        let totals = Totals::default();
        for line in 0..2 * MOST_ROWS as u32 {
            totals.add(&Stack::of_depth(100, line), Duration::from_secs(1));
        }
        let snapshot = totals.snapshot();
        let frames: usize = snapshot.rows.iter().map(|row| row.stack.frames.len()).sum();
        assert!(frames <= MOST_FRAMES + MOST_ROWS, "{frames}");
        assert_eq!(snapshot.rows[MOST_ROWS - 1].stack.culprit().unwrap().line(), Some(4095));
        assert_eq!(snapshot.unplaced()[0].time.as_secs(), MOST_ROWS as u64);
    }
}
