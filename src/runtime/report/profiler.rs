//! The work of the profiler's thread: keeping each followed run's timeline, and deciding who hears of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Span;

use super::digest::{Digest, NOTEWORTHY, Observed};
use super::timeline::{Slice, Timeline};
use super::totals::Sum;
use super::{Incident, Reporter, Stall, StallCause};
use crate::stacks::{self, Sample};
use crate::sync::atomic::Ordering::Relaxed;

/// The events that may wait, as they do while symbols load, and how many of them may be copies of stacks.
const MOST_EVENTS: usize = 4096;
const MOST_STACKS: usize = 128;
/// How long after its discovery a stall's first report waits for a sample. A thread that computes
/// needs a CPU to take one; one that was seen asleep and has woken may soon sleep again.
const COMPUTING_PATIENCE: Duration = Duration::from_millis(250);
const SLEEPING_PATIENCE: Duration = Duration::from_millis(20);

pub(super) enum Event {
    Began(Option<Arc<Span>>),
    /// With no sample, it is where it was.
    Seen(Option<Sample>),
    Ended {
        last_sample: Option<Sample>,
        is_counted: bool,
    },
}

#[derive(Default)]
pub(super) struct Inbox {
    events: Vec<(Arc<Incident>, Instant, Event)>,
    stacks: usize,
    /// A job is on its way to read it.
    pub(super) is_called: bool,
}

pub(super) struct Profiler {
    /// By the id of its incident.
    runs: BTreeMap<usize, Run>,
    digest: Digest,
    has_advised_hook: bool,
}

/// A followed run.
struct Run {
    incident: Arc<Incident>,
    span: Option<Arc<Span>>,
    found_at: Instant,
    timeline: Timeline,
    /// It is known to be a stall, and is charged as it goes on.
    is_open: bool,
}

impl Inbox {
    /// An end is never refused.
    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= MOST_EVENTS
    }

    pub(super) fn has_room_for_stack(&self) -> bool {
        self.stacks < MOST_STACKS
    }

    pub(super) fn push(&mut self, incident: &Arc<Incident>, event: Event) {
        self.stacks += usize::from(matches!(event, Event::Seen(Some(_))));
        self.events.push((incident.clone(), Instant::now(), event));
    }
}

impl Profiler {
    pub(super) fn new(has_stacks: bool) -> Self {
        Self { runs: BTreeMap::new(), digest: Digest::new(has_stacks), has_advised_hook: false }
    }

    pub(super) fn run(&mut self, reporter: &Arc<Reporter>) {
        let inbox = std::mem::take(&mut *reporter.inbox.lock());
        for (incident, at, event) in inbox.events {
            let key = incident.id();
            match (event, self.runs.remove(&key)) {
                (Event::Began(span), _) => {
                    let timeline = Timeline::new(incident.clone(), &reporter.totals);
                    let run = Run { incident, span, found_at: at, timeline, is_open: false };
                    self.runs.insert(key, run);
                }
                (Event::Seen(sample), Some(mut run)) => {
                    run.advance(reporter, sample, at);
                    self.go_on(reporter, &mut run);
                    self.runs.insert(key, run);
                }
                (Event::Ended { last_sample, is_counted }, Some(mut run)) => {
                    run.advance(reporter, last_sample, at);
                    self.end(reporter, run, is_counted);
                }
                // A look that was under way as the run ended.
                (_, None) => {}
            }
        }
        let now = Instant::now();
        let (summaries, next_summary) = self.digest.summaries(&reporter.totals, now);
        for summary in summaries {
            reporter.tell(move |reporter| reporter.log_summary(&summary));
        }
        let next_free = reporter.takes_samples().then(stacks::expire_symbols).flatten();
        if let Some(at) = next_free.into_iter().chain(next_summary).min() {
            reporter.schedule.set_alarm(at);
        }
    }

    fn go_on(&mut self, reporter: &Arc<Reporter>, run: &mut Run) {
        if !run.is_open && run.incident.is_reported() && !run.awaits_sample(reporter) {
            self.open(reporter, run);
        }
        if !run.is_open {
            return;
        }
        if run.timeline.is_excused {
            return reporter.totals.close(&run.incident);
        }
        run.timeline.charge(&reporter.totals, Sum::default());
        let here = &run.timeline.latest().place;
        if let Some(place) = run.timeline.places.iter().find(|it| it.place == *here) {
            self.observe(reporter, run, place, false);
        }
    }

    fn end(&mut self, reporter: &Arc<Reporter>, mut run: Run, is_counted: bool) {
        if !run.is_open && is_counted {
            self.open(reporter, &mut run);
        }
        if run.is_open {
            self.close(reporter, &mut run);
        }
        // Closing a span calls the subscriber.
        if let Some(span) = run.span {
            reporter.queue(move |_| drop(span));
        }
    }

    /// Decides whether the run is a stall, and tells the hook that it has been found.
    fn open(&mut self, reporter: &Arc<Reporter>, run: &mut Run) {
        let Run { incident, timeline, found_at, .. } = run;
        if incident.host.needs_stack() {
            let is_unseen = !timeline.has_stack() && incident.host.excuses_unseen(incident.cause);
            // After announced work, one sample does not show that the next wait is long.
            let has_resumed = !timeline.excused.is_zero() && timeline.latest().time.is_zero();
            if timeline.is_excused || is_unseen || has_resumed {
                return;
            }
            reporter.stalls.fetch_add(1, Relaxed);
            reporter.totals.count(incident.task.as_ref(), *found_at);
        }
        run.is_open = true;
        if incident.is_reported() {
            // First, so that whoever hears of a line finds it in the totals.
            if timeline.has_stack() {
                timeline.charge(&reporter.totals, Sum::default());
            }
            let (latest, age) = (timeline.latest(), *found_at - incident.since);
            self.call_hook(
                reporter,
                incident.stall(latest.stack.clone(), latest.cause, age, false),
            );
        }
    }

    /// For a stall that has ended.
    fn close(&mut self, reporter: &Arc<Reporter>, run: &mut Run) {
        let (incident, totals) = (run.incident.clone(), &reporter.totals);
        let (is_reported, mut is_new) = (incident.is_reported(), false);
        if !run.timeline.has_stack() && run.timeline.places.is_empty() {
            run.timeline.charge_unsampled(totals);
        } else if is_reported {
            run.timeline.charge(totals, Sum::default());
        } else {
            is_new = run.timeline.charge(totals, totals.take_unsampled(incident.task.as_ref()));
        }
        totals.close(&incident);
        for place in &run.timeline.places {
            self.observe(reporter, run, place, true);
        }
        self.digest.end_run(incident.id());

        let worst = run.timeline.places.iter().max_by_key(|it| (it.has_stack(), it.time));
        let worst = worst.expect("it has been charged");
        let stall = incident.stall(worst.stack.clone(), worst.cause, run.timeline.stalled(), true);
        if is_new {
            self.call_hook(reporter, Stall { over: false, ..stall.clone() });
        }
        if is_new || is_reported {
            self.call_hook(reporter, stall);
        }
    }

    fn call_hook(&mut self, reporter: &Arc<Reporter>, mut stall: Stall) {
        if let Some(hook) = reporter.hook.clone() {
            stall.advises =
                stall.stack.lacks_lines() && !std::mem::replace(&mut self.has_advised_hook, true);
            reporter.tell(move |_| hook(&stall));
        }
    }

    fn observe(&mut self, reporter: &Arc<Reporter>, run: &Run, place: &Slice, over: bool) {
        let stall = run.incident.stall(place.stack.clone(), place.cause, place.time, over);
        let (id, total) = (run.incident.id(), place.total);
        let observed = Observed { stall, place: &place.place, run: id, total };
        if let Some(stall) = self.digest.observe(observed, run.timeline.until) {
            let span = run.span.clone();
            reporter.tell(move |reporter| reporter.log_stall(&stall, span.as_deref()));
        }
    }
}

impl Run {
    fn advance(&mut self, reporter: &Reporter, sample: Option<Sample>, at: Instant) {
        self.timeline.advance(sample.filter(|_| !self.is_trifle(reporter)), at);
    }

    fn awaits_sample(&self, reporter: &Reporter) -> bool {
        let computes = self.incident.cause == StallCause::Running;
        let patience = if computes { COMPUTING_PATIENCE } else { SLEEPING_PATIENCE };
        reporter.takes_samples()
            && !self.timeline.has_stack()
            && self.timeline.until < self.found_at + patience
    }

    /// Loading symbols takes time and memory, which a program should not pay for a few brief stalls.
    fn is_trifle(&self, reporter: &Reporter) -> bool {
        let Incident { task, since, .. } = &*self.incident;
        reporter.hook.is_none()
            && self.incident.is_over()
            && reporter.totals.time_of(task.as_ref()) + since.elapsed() < NOTEWORTHY
    }
}
