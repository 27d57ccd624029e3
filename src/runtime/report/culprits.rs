//! Who has blocked, how often and for how long.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::panic::Location;
use std::time::Duration;

use crate::runtime::TaskInfo;
use crate::sync::Mutex;

/// A label may hold a client's text. Past these limits it is left out, and its task's count goes to
/// the same place in the code without one.
const MOST_LABELLED: usize = 256;
const LONGEST_LABEL: usize = 256;

/// The stalls of the tasks that share a place in the code and a label. From
/// [`Handle::culprits`](crate::Handle::culprits).
#[derive(Clone, Debug)]
pub struct Culprit {
    task: Option<TaskInfo>,
    stalls: u64,
    duration: Duration,
}

type Key = Option<(&'static Location<'static>, Option<&'static str>, Option<Cow<'static, str>>)>;

#[derive(Default)]
pub(crate) struct Culprits(Mutex<BTreeMap<Key, (u64, Duration)>>);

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
}

impl Culprits {
    pub(crate) fn add(&self, task: Option<&TaskInfo>, stalls: u64, duration: Duration) {
        let label =
            |task: &TaskInfo| task.label.clone().filter(|label| label.len() <= LONGEST_LABEL);
        let mut key = task.map(|task| (task.location, task.handler, label(task)));
        let mut all = self.0.lock();
        if all.len() >= MOST_LABELLED && !all.contains_key(&key) {
            key.iter_mut().for_each(|key| key.2 = None);
        }
        let sums = all.entry(key).or_default();
        *sums = (sums.0 + stalls, sums.1 + duration);
    }

    pub(crate) fn list(&self) -> Vec<Culprit> {
        let task = |(location, handler, label)| TaskInfo { location, handler, label, peer: None };
        let culprit = |(key, &(stalls, duration)): (&Key, _)| Culprit {
            task: key.clone().map(task),
            stalls,
            duration,
        };
        self.0.lock().iter().map(culprit).collect()
    }
}
