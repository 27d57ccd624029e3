//! The threads that are blocked right now, grouped by stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::incident::Look;
use super::stall::{how_to_get_lines, rounded, short_name};
use super::{Incident, Reporter};
use crate::stacks::Stack;

/// How long computing threads get to sample themselves.
const PATIENCE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(2);
/// For each group.
const MOST_NAMES: usize = 3;

struct Group {
    threads: usize,
    names: Vec<String>,
    /// When the oldest was first seen, and its stack.
    oldest: (Instant, Stack),
}

impl Reporter {
    /// Samples each run afresh. The incidents must be new, and not followed.
    pub(crate) fn describe_blocked(self: &Arc<Self>, runs: Vec<Arc<Incident>>) -> String {
        let mut groups = Vec::from_iter(self.group(runs).into_values());
        groups.sort_by_key(|group| (group.oldest.1.holder(), Reverse(group.threads)));
        let total: usize = groups.iter().map(|group| group.threads).sum();
        let mut page = format!("{total} thread(s) blocked\n");
        for Group { threads, names, oldest: (since, stack) } in &groups {
            let (names, age) = (names.join(", "), rounded(since.elapsed()));
            let activity = stack.activity().map(|it| format!(", {it}")).unwrap_or_default();
            let _ = writeln!(page, "\n{threads} of {names}, the oldest for {age}{activity}{stack}");
        }
        if let Some(stack) = groups.iter().map(|it| &it.oldest.1).find(|it| it.lacks_lines()) {
            let _ = writeln!(page, "\n({})", how_to_get_lines(stack));
        }
        // It frees the symbols.
        self.call_profiler();
        page
    }

    fn group(&self, mut unsampled: Vec<Arc<Incident>>) -> BTreeMap<Stack, Group> {
        let (mut groups, deadline) = (BTreeMap::new(), Instant::now() + PATIENCE);
        loop {
            // Loading symbols may use up the time, and those that sampled themselves meanwhile still count.
            let is_last = self.sampler.is_none() || Instant::now() >= deadline;
            unsampled.retain(|run| {
                let stack = match run.look(self.sampler.as_ref(), None, true, |look| look) {
                    Look::Sampled(sample) => sample.resolve(),
                    Look::Unchanged if !is_last => return true,
                    Look::Unchanged if !run.host.excuses_unseen(run.cause) => Stack::default(),
                    Look::Unchanged | Look::PutOff => return false,
                };
                if !run.host.excuses(&stack) {
                    add(&mut groups, run, stack.without_root());
                }
                false
            });
            if unsampled.is_empty() {
                return groups;
            }
            std::thread::sleep(RETRY);
        }
    }
}

fn add(groups: &mut BTreeMap<Stack, Group>, run: &Incident, stack: Stack) {
    let first = || Group { threads: 0, names: Vec::new(), oldest: (run.since, stack.clone()) };
    let group = groups.entry(stack.outline()).or_insert_with(first);
    group.threads += 1;
    let name = short_name(run.task.as_ref());
    if group.names.len() <= MOST_NAMES && !group.names.contains(&name) {
        group.names.push(if group.names.len() < MOST_NAMES { name } else { "others".to_owned() });
    }
    if run.since < group.oldest.0 {
        group.oldest = (run.since, stack);
    }
}
