//! What standard error is told when nobody else listens: each place once, and then a digest.
//!
//! The [`Digest`] has no clock and does no IO.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::stall::rounded;
use super::{Culprit, Stall, StallCause, TaskInfo};
use crate::stacks::Frame;

/// A shorter stall is brief.
pub(super) const NOTEWORTHY: Duration = Duration::from_millis(5);
/// The same, for a stall that a busy machine may explain.
const BEYOND_PREEMPTION: Duration = Duration::from_secs(1);
const DIGEST_PERIOD: Duration = Duration::from_secs(60);
/// Further places are not printed.
const MOST_PLACES: usize = 1024;
/// What a pipe that polls as writable takes without blocking.
const LONGEST_WRITE: usize = 4096;

#[derive(Default)]
pub(super) struct Digest {
    /// For each place that has been printed: the stalls told of so far, and when it may be next.
    places: BTreeMap<String, (u64, Instant)>,
    has_advised: bool,
}

impl Digest {
    /// How long a stall must last to be printed. `None` if its place has been.
    pub(super) fn threshold(&self, stall: &Stall) -> Option<Duration> {
        let may_be_preemption = match stall.cause {
            StallCause::Running => stall.frames().is_empty(),
            // The runtime holds its locks for moments, unless the holder loses its CPU.
            _ => stall.stack.is_in_runtime(),
        };
        let is_new = !self.places.contains_key(&place_of(stall)) && self.places.len() < MOST_PLACES;
        is_new.then_some(if may_be_preemption { BEYOND_PREEMPTION } else { NOTEWORTHY })
    }

    /// The whole report, if it is the first of its place that has lasted long enough.
    pub(super) fn report(&mut self, stall: &Stall, now: Instant) -> Option<String> {
        self.threshold(stall).filter(|&threshold| stall.duration >= threshold)?;
        self.places.insert(place_of(stall), (1, now + DIGEST_PERIOD));
        let advises = stall.stack.lacks_lines() && !std::mem::replace(&mut self.has_advised, true);
        Some(format!("overspill: {:#}\n", Stall { advises, ..stall.clone() }))
    }

    /// A line for each printed place that has stalled again and is due. Also says when the next is.
    pub(super) fn counts(
        &mut self,
        culprits: &[Culprit],
        now: Instant,
    ) -> (Vec<String>, Option<Instant>) {
        let mut totals = BTreeMap::<_, (u64, Duration)>::new();
        for culprit in culprits {
            let mut add = |place, stalls, duration| {
                let total = totals.entry(place).or_default();
                *total = (total.0 + stalls, total.1 + duration);
            };
            let (mut stalls, mut duration) = (culprit.stalls(), culprit.duration());
            for line in culprit.lines() {
                add(line_place(line.frame(), line.is_waiter()), line.stalls(), line.duration());
                add(function_place(line.frame()), line.stalls(), line.duration());
                stalls = stalls.saturating_sub(line.stalls());
                duration = duration.saturating_sub(line.duration());
            }
            add(task_place(culprit.task()), stalls, duration);
        }
        let (mut lines, mut next) = (Vec::new(), Vec::new());
        for (place, (stalls, duration)) in totals {
            match self.places.get_mut(&place).filter(|(told, _)| stalls > *told) {
                Some((_, due)) if now < *due => next.push(*due),
                Some((told, due)) => {
                    let (more, time) = (stalls - *told, rounded(duration));
                    let sums = format!("{stalls} in all, for {time}");
                    lines.push(format!("overspill: {more} more stall(s) {place}; {sums}\n"));
                    (*told, *due) = (stalls, now + DIGEST_PERIOD);
                }
                None => {}
            }
        }
        (lines, next.into_iter().min())
    }

    pub(super) fn has_printed(&self) -> bool {
        !self.places.is_empty()
    }
}

fn place_of(stall: &Stall) -> String {
    match stall.stack.culprit() {
        // A loop is found on any of its lines.
        Some(frame) if stall.cause == StallCause::Running => function_place(frame),
        Some(frame) => line_place(frame, stall.is_waiter()),
        None => task_place(stall.task()),
    }
}

fn line_place(frame: &Frame, waiter: bool) -> String {
    format!("{}at {}", if waiter { "as a waiter " } else { "" }, frame.place())
}

fn function_place(frame: &Frame) -> String {
    let file = frame.file().map(|file| format!(" of {file}")).unwrap_or_default();
    format!("in {}{file}", frame.function())
}

fn task_place(task: Option<&TaskInfo>) -> String {
    let anyone = |task: &TaskInfo| TaskInfo { peer: None, ..task.clone() };
    task.map_or_else(|| "in a waker".to_owned(), |task| format!("in {}", anyone(task)))
}

/// False if standard error has no room. It neither waits nor panics, as `eprint!` may.
pub(crate) fn print(text: &str) -> bool {
    let stderr = std::io::stderr();
    let mut polled = [PollFd::new(&stderr, PollFlags::OUT)];
    text.as_bytes().chunks(LONGEST_WRITE).all(|chunk| {
        poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents() == PollFlags::OUT
            && (&stderr).write_all(chunk).is_ok()
    })
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use std::panic::Location;

    use super::super::culprits::Culprits;
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn stall(cause: StallCause, duration: Duration) -> Stall {
        let (location, label) = (Location::caller(), Some("job".into()));
        let task = Some(TaskInfo { location, label, handler: None, peer: None });
        Stall {
            task,
            cause,
            duration,
            over: true,
            stack: Default::default(),
            advises: false,
            note: None,
        }
    }

    #[test]
    fn brief_stalls_and_preemption_make_no_noise() {
        let (mut digest, now) = (Digest::default(), Instant::now());
        assert_eq!(digest.report(&stall(StallCause::Sleeping, 4 * MS), now), None);
        assert_eq!(digest.report(&stall(StallCause::Running, 900 * MS), now), None);
    }

    #[test]
    fn a_place_is_reported_once_and_then_counted_each_minute() {
        let (mut digest, culprits, start) =
            (Digest::default(), Culprits::default(), Instant::now());
        let stall = stall(StallCause::Sleeping, 10 * MS);
        let reports = (0..5).filter_map(|_| {
            culprits.add(stall.task(), 1, stall.duration);
            digest.report(&stall, start)
        });
        assert_eq!(reports.count(), 1);
        let due = start + DIGEST_PERIOD;
        assert_eq!(digest.counts(&culprits.list(), due - MS), (vec![], Some(due)));
        let [line] = &digest.counts(&culprits.list(), due).0[..] else { panic!() };
        assert!(line.starts_with("overspill: 4 more stall(s) in task \"job\""), "{line}");
        assert!(line.ends_with("; 5 in all, for 50 ms\n"), "{line}");
        assert_eq!(digest.counts(&culprits.list(), due), (vec![], None));
        culprits.add(stall.task(), 1, stall.duration);
        assert_eq!(digest.counts(&culprits.list(), due), (vec![], Some(due + DIGEST_PERIOD)));
    }
}
