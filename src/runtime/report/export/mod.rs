//! The profile, in the formats that other tools read.

mod page;
mod pprof;

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use super::stall::short_name;
use super::totals::{Snapshot, Sum};
use super::{Reporter, StallCause};
use crate::runtime::BulkheadStats;
use crate::stacks::{Frame, Stack};

static NO_STACK: Stack = Stack { frames: Vec::new(), call: None, target: None };

/// A runtime's stalled time so far, by bulkhead, cause and stack; and what is blocked now. From
/// [`Handle::profile`](crate::Handle::profile). Needs the feature `profile`.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = |name| folder.path().join(name);
/// let runtime = overspill::Runtime::new()?;
/// let profile = runtime.profile();
/// std::fs::write(path("stalls.html"), profile.to_html())?;
/// std::fs::write(path("stalls.pb.gz"), profile.to_pprof())?;
/// # std::io::Result::Ok(())
/// ```
pub struct Profile {
    totals: Snapshot,
    blocked: String,
    bulkheads: Vec<BulkheadStats>,
    taken_at: SystemTime,
}

/// The time at one stack.
struct Sample<'a> {
    bulkhead: String,
    cause: &'static str,
    stack: &'a Stack,
    /// What is drawn inside its innermost frame.
    leaf: String,
    sum: Sum,
}

impl Reporter {
    pub(crate) fn profile(&self, blocked: String, bulkheads: Vec<BulkheadStats>) -> Profile {
        Profile { totals: self.totals.snapshot(), blocked, bulkheads, taken_at: SystemTime::now() }
    }
}

impl Profile {
    /// One page that needs no other file: what is blocked, the worst lines, the bulkheads and a flame graph.
    pub fn to_html(&self) -> String {
        page::render(self, None)
    }

    /// The same, with links to the other formats under `path`.
    #[cfg(feature = "axum")]
    pub(crate) fn to_served_html(&self, path: &str) -> String {
        page::render(self, Some(path))
    }

    /// A gzipped profile for `go tool pprof`, with the labels `bulkhead` and `cause`.
    pub fn to_pprof(&self) -> Vec<u8> {
        pprof::encode(self)
    }

    /// A line for each stack: its bulkhead and its frames from the outermost, and then microseconds.
    pub fn to_folded(&self) -> String {
        self.fold(|stack| stack.frames.iter().collect())
    }

    /// `frames` chooses among those of a stack, innermost first.
    fn fold(&self, frames: fn(&Stack) -> Vec<&Frame>) -> String {
        let mut stacks = BTreeMap::<_, u128>::new();
        for sample in self.samples() {
            let frames = frames(sample.stack).into_iter().rev();
            let frames = frames.map(|frame| match frame.is_user_code() {
                true => frame.to_string(),
                false => frame.function().to_owned(),
            });
            let names = [sample.bulkhead].into_iter().chain(frames).chain([sample.leaf]);
            // A `;` would end the name, and a line that starts with `#` is a comment.
            let stack = Vec::from_iter(names.map(|name| name.replace(';', ":"))).join(";");
            let stack = if stack.starts_with('#') { format!("\\{stack}") } else { stack };
            *stacks.entry(stack).or_default() += sample.sum.time.as_micros();
        }
        stacks.retain(|_, time| *time > 0);
        stacks.iter().map(|(stack, time)| format!("{stack} {time}\n")).collect()
    }

    fn samples(&self) -> Vec<Sample<'_>> {
        let name = |account: usize| bulkhead_name(self.totals.accounts[account].task.as_ref());
        let mut samples = Vec::from_iter(self.totals.rows.iter().map(|row| {
            let cause = match row.cause {
                _ if row.stack.is_waiter() => "waiting for a lock",
                StallCause::Running => "computing",
                StallCause::Disk => "waiting for a disk",
                StallCause::Sleeping | StallCause::Unknown => "asleep",
            };
            let call = row.stack.call.map(|call| format!(" in {call}")).unwrap_or_default();
            let (stack, leaf) = (&*row.stack, format!("[{cause}{call}]"));
            Sample { bulkhead: name(row.account), cause, stack, leaf, sum: row.sum }
        }));
        for (account, sum) in self.totals.unplaced().into_iter().enumerate() {
            if !sum.time.is_zero() {
                let (cause, leaf) = ("not sampled", "[not sampled]".to_owned());
                samples.push(Sample {
                    bulkhead: name(account),
                    cause,
                    stack: &NO_STACK,
                    leaf,
                    sum,
                });
            }
        }
        samples
    }
}

/// A route or a label; or else the kind of task, and the line that spawned it.
fn bulkhead_name(task: Option<&super::TaskInfo>) -> String {
    match task {
        Some(task) if task.label().is_none() => task.to_string(),
        _ => short_name(task),
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("stacks", &self.totals.rows.len()).finish_non_exhaustive()
    }
}
