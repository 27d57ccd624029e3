//! One followed run's time, as its samples divide it.
//!
//! A sample gets the time since the look before it, and the last sample the rest of the run too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::digest::place_of;
use super::totals::{Entry, Sum, Totals};
use super::{Incident, StallCause, TaskInfo};
use crate::stacks::{Sample, Stack};

/// The places of one run that are kept for the log. The briefest makes room for a new one.
const MOST_PLACES: usize = 16;

pub(super) struct Timeline {
    incident: Arc<Incident>,
    /// Its task, as its account names it.
    account: Option<TaskInfo>,
    /// The time up to this has been given out.
    pub(super) until: Instant,
    /// Those that have not been charged, and always the latest.
    slices: Vec<Slice>,
    /// The time that has been charged, with the longest slice of each place.
    pub(super) places: Vec<Slice>,
    /// Its latest sample shows that it is no stall for now.
    pub(super) is_excused: bool,
    /// The time for which it has been that.
    pub(super) excused: Duration,
}

/// Time at one stack.
#[derive(Clone)]
pub(super) struct Slice {
    pub(super) stack: Arc<Stack>,
    pub(super) cause: StallCause,
    pub(super) place: Arc<str>,
    pub(super) time: Duration,
    /// Set once it has been charged.
    entry: Option<Entry>,
    charged: Duration,
    /// Its entry's time, from all runs.
    pub(super) total: Duration,
}

impl Timeline {
    pub(super) fn new(incident: Arc<Incident>, totals: &Totals) -> Self {
        let account = totals.name_of(incident.task.as_ref());
        Self {
            slices: vec![Slice::new(account.as_ref(), Stack::default(), incident.cause)],
            until: incident.since,
            incident,
            account,
            places: Vec::new(),
            is_excused: false,
            excused: Duration::ZERO,
        }
    }

    pub(super) fn latest(&self) -> &Slice {
        self.slices.last().expect("the latest is kept")
    }

    pub(super) fn has_stack(&self) -> bool {
        self.latest().has_stack()
    }

    pub(super) fn stalled(&self) -> Duration {
        (self.until - self.incident.since).saturating_sub(self.excused)
    }

    /// Gives the time up to `at` to a new sample, or else to the latest. It may load symbols.
    pub(super) fn advance(&mut self, sample: Option<Sample>, at: Instant) {
        let was_excused = self.is_excused;
        if let Some(sample) = sample {
            self.add_sample(sample);
        }
        let time = at.saturating_duration_since(self.until);
        self.until += time;
        match self.slices.last_mut().filter(|_| !was_excused && !self.is_excused) {
            Some(latest) => latest.time += time,
            None => self.excused += time,
        }
    }

    fn add_sample(&mut self, sample: Sample) {
        let is_first = !self.has_stack();
        let cause = match (sample.clock(), sample.call()) {
            (None, _) => StallCause::Running,
            (_, None | Some("fsync" | "fdatasync")) => StallCause::Disk,
            _ if is_first && self.incident.cause == StallCause::Disk => StallCause::Disk,
            _ => StallCause::Sleeping,
        };
        let stack = sample.resolve();
        self.is_excused = self.incident.host.excuses(&stack);
        // The first sample also stands for the time before it.
        let before = match self.slices.last_mut().filter(|_| is_first) {
            Some(unseen) => std::mem::take(&mut unseen.time),
            None => Duration::ZERO,
        };
        if self.is_excused {
            self.excused += before;
            return;
        }
        if is_first {
            self.slices.clear();
        }
        let slice = Slice::new(self.account.as_ref(), stack.without_root(), cause);
        self.slices.push(Slice { time: before, ..slice });
    }

    /// Adds the slices to the totals, and shares `others` out among them in proportion. True if one of
    /// them is on a line that is new for the task.
    pub(super) fn charge(&mut self, totals: &Totals, others: Sum) -> bool {
        let whole: Duration = self.slices.iter().map(|slice| slice.time).sum();
        let (mut has_new_line, mut until) = (false, self.until - whole);
        for slice in &mut self.slices {
            let entry = *slice.entry.get_or_insert_with(|| {
                let (entry, is_new) =
                    totals.entry(self.account.as_ref(), slice.cause, &slice.stack);
                has_new_line |= is_new;
                entry
            });
            // A run counts once for each place.
            let stalls = u64::from(self.places.iter().all(|it| it.place != slice.place));
            if others.stalls > 0 && !whole.is_zero() {
                let time = others.time.mul_f64(slice.time.div_duration_f64(whole));
                totals.spread(entry, Sum { stalls: stalls * others.stalls, time });
            }
            slice.total = totals.charge(&self.incident, entry, stalls, until..until + slice.time);
            until += slice.time;
            slice.charged += slice.time;
            add_place(&mut self.places, slice);
            slice.time = Duration::ZERO;
        }
        self.slices.drain(..self.slices.len() - 1);
        has_new_line
    }

    /// For a run that has ended with no sample, and has never been charged.
    pub(super) fn charge_unsampled(&mut self, totals: &Totals) {
        totals.add_unsampled(self.account.as_ref(), self.stalled());
        self.places.push(self.latest().clone());
    }
}

fn add_place(places: &mut Vec<Slice>, slice: &Slice) {
    if let Some(place) = places.iter_mut().find(|it| it.place == slice.place) {
        let longest = if slice.charged >= place.charged { slice } else { &*place };
        *place = Slice { time: place.time + slice.time, ..longest.clone() };
        return;
    }
    if places.len() == MOST_PLACES {
        places.sort_by_key(|place| std::cmp::Reverse(place.time));
        places.pop();
    }
    places.push(slice.clone());
}

impl Slice {
    fn new(task: Option<&TaskInfo>, stack: Stack, cause: StallCause) -> Self {
        let place = place_of(task, cause, &stack).into();
        let (stack, time) = (Arc::new(stack), Duration::ZERO);
        Self { stack, cause, place, time, entry: None, charged: time, total: time }
    }

    pub(super) fn has_stack(&self) -> bool {
        !self.stack.frames.is_empty()
    }
}
