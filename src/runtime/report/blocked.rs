//! The threads that are blocked right now, grouped by stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::stall::{HOW_TO_GET_LINES, rounded, short_name};
use super::{Incident, Reporter};
use crate::stacks::Stack;

/// How long computing threads get to sample themselves.
const PATIENCE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(2);
/// For each group.
const MOST_NAMES: usize = 3;

#[derive(Default)]
struct Group {
    /// The first has been blocked for longest.
    incidents: Vec<Arc<Incident>>,
    names: Vec<String>,
}

impl Reporter {
    /// Samples each run afresh. The incidents must be new, and not given to the reporter otherwise.
    pub(crate) fn describe_blocked(&self, mut runs: Vec<Arc<Incident>>) -> String {
        runs.sort_by_key(|run| run.since);
        let (mut unsampled, deadline) = (runs.clone(), Instant::now() + PATIENCE);
        while !unsampled.is_empty() && Instant::now() < deadline {
            unsampled.retain(|run| {
                let is_done = run.investigate(self.sampler.as_ref(), None);
                // At once, so that thousands of copies are not kept.
                run.stack();
                !is_done
            });
            std::thread::sleep(RETRY);
        }

        let mut groups = BTreeMap::<Stack, Group>::new();
        for run in runs.into_iter().filter(|run| !run.is_over() && !run.is_excused()) {
            let group = groups.entry(run.stack().outline()).or_default();
            let name = short_name(run.task.as_ref());
            if group.names.len() <= MOST_NAMES && !group.names.contains(&name) {
                group.names.push(name);
            }
            group.incidents.push(run);
        }
        let lacks_lines = groups.keys().any(Stack::lacks_lines);
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(stack, group)| (stack.is_waiter(), Reverse(group.incidents.len())));

        let total: usize = groups.iter().map(|(_, group)| group.incidents.len()).sum();
        let mut page = format!("{total} thread(s) blocked\n");
        for (_, Group { incidents, mut names }) in groups {
            names.iter_mut().skip(MOST_NAMES).for_each(|name| "others".clone_into(name));
            let (count, names, oldest) = (incidents.len(), names.join(", "), &incidents[0]);
            let (stack, age) = (oldest.stack(), rounded(oldest.since.elapsed()));
            let activity = stack.activity().map(|it| format!(", {it}")).unwrap_or_default();
            let _ = writeln!(page, "\n{count} of {names}, the oldest for {age}{activity}{stack}");
        }
        if lacks_lines {
            let _ = writeln!(page, "\n({HOW_TO_GET_LINES})");
        }
        page
    }
}
