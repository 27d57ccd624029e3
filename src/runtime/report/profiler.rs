//! The work of the profiler's thread: naming samples, and adding up the time that each stands for.
//!
//! A sample gets the time since the look before it, and a run's last sample the rest of the run too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Span;

use super::digest::{Digest, NOTEWORTHY, Observed, place_of};
use super::totals::{Entry, Sum};
use super::{Incident, Reporter, Stall, StallCause};
use crate::stacks::{self, Sample, Stack};
use crate::sync::atomic::Ordering::Relaxed;

/// The events that may wait, as they do while symbols load, and how many of them may be copies of stacks.
const MOST_EVENTS: usize = 4096;
const MOST_STACKS: usize = 128;
/// How long after its discovery a stall's first report waits for a sample. A thread that computes
/// needs a CPU to take one; one that was seen asleep and has woken may soon sleep again.
const COMPUTING_PATIENCE: Duration = Duration::from_millis(250);
const SLEEPING_PATIENCE: Duration = Duration::from_millis(20);
/// The places of one run that the log may hear of.
const MOST_PLACES: usize = 16;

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
    /// By the address of its incident.
    runs: BTreeMap<usize, Run>,
    digest: Digest,
    has_advised_hook: bool,
}

/// A followed run.
struct Run {
    incident: Arc<Incident>,
    span: Option<Arc<Span>>,
    found_at: Instant,
    /// The time up to this is in the slices.
    seen_until: Instant,
    /// Those that have not been charged, and always the latest.
    slices: Vec<Slice>,
    /// The time that has been charged, with the longest slice of each place.
    places: Vec<Slice>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It awaits its first sample, or is not known to have blocked.
    New,
    Open,
    /// Its stack shows that it is no stall.
    Excused,
}

/// Time at one stack.
#[derive(Clone)]
struct Slice {
    stack: Arc<Stack>,
    cause: StallCause,
    place: Arc<str>,
    time: Duration,
    /// Set once it has been charged.
    entry: Option<Entry>,
    /// The time that it has had in all, and its entry from all runs.
    charged: Duration,
    total: Duration,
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
            let key = Arc::as_ptr(&incident).addr();
            match (event, self.runs.remove(&key)) {
                (Event::Began(span), _) => _ = self.runs.insert(key, Run::new(incident, span, at)),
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
        if run.state == State::New && run.incident.is_reported() && !run.awaits_sample(reporter) {
            self.open(reporter, run);
        }
        if run.state == State::Open {
            run.charge(reporter, Sum::default());
            let here = run.slices.last().map(|slice| &slice.place);
            if let Some(place) = run.places.iter().find(|it| Some(&it.place) == here) {
                self.observe(reporter, run, place, false);
            }
        }
    }

    fn end(&mut self, reporter: &Arc<Reporter>, mut run: Run, is_counted: bool) {
        let (incident, task) = (run.incident.clone(), run.incident.task.clone());
        let was_open = run.state == State::Open;
        if run.state == State::New && is_counted {
            self.open(reporter, &mut run);
        }
        if run.state == State::Open {
            let duration = run.seen_until - incident.since;
            let has_stack = run.slices.iter().any(|slice| !slice.stack.frames.is_empty());
            let mut is_new = false;
            if was_open || has_stack {
                let others = match incident.is_reported() {
                    true => Sum::default(),
                    false => reporter.totals.take_unsampled(task.as_ref()),
                };
                is_new = run.charge(reporter, others);
            } else {
                reporter.totals.add_unsampled(task.as_ref(), duration);
                run.places = std::mem::take(&mut run.slices);
            }
            for place in &run.places {
                self.observe(reporter, &run, place, true);
            }
            let worst = run.places.iter().max_by_key(|it| (!it.stack.frames.is_empty(), it.time));
            let worst = worst.expect("it has a slice");
            let stall = incident.stall(worst.stack.clone(), worst.cause, duration, true);
            if is_new && !incident.is_reported() {
                self.call_hook(reporter, Stall { over: false, ..stall.clone() });
            }
            if is_new || incident.is_reported() {
                self.call_hook(reporter, stall);
            }
        }
        reporter.totals.close(&incident);
        // Closing a span calls the subscriber.
        if let Some(span) = run.span {
            reporter.tell(move |_| drop(span));
        }
    }

    /// Decides whether the run is a stall, and tells the hook that it has been found.
    fn open(&mut self, reporter: &Arc<Reporter>, run: &mut Run) {
        let (incident, latest) = (run.incident.clone(), run.latest().clone());
        if incident.host.needs_stack() {
            if latest.stack.frames.is_empty() && incident.host.excuses_unseen(incident.cause) {
                run.state = State::Excused;
                return;
            }
            reporter.stalls.fetch_add(1, Relaxed);
            reporter.totals.count(incident.task.as_ref(), run.found_at);
        }
        run.state = State::Open;
        if incident.is_reported() {
            // First, so that whoever hears of a line finds it in the totals.
            if !latest.stack.frames.is_empty() {
                run.charge(reporter, Sum::default());
            }
            let age = run.found_at - incident.since;
            self.call_hook(reporter, incident.stall(latest.stack, latest.cause, age, false));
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
        let (id, total) = (Arc::as_ptr(&run.incident).addr(), place.total);
        let observed = Observed { stall, place: &place.place, run: id, total };
        if let Some(stall) = self.digest.observe(observed, run.seen_until) {
            let span = run.span.clone();
            reporter.tell(move |reporter| reporter.log_stall(&stall, span.as_deref()));
        }
    }
}

impl Run {
    fn new(incident: Arc<Incident>, span: Option<Arc<Span>>, found_at: Instant) -> Self {
        let unseen = Slice::new(&incident, Stack::default(), incident.cause);
        let (seen_until, state) = (incident.since, State::New);
        Self { incident, span, found_at, seen_until, slices: vec![unseen], places: vec![], state }
    }

    fn latest(&mut self) -> &mut Slice {
        self.slices.last_mut().expect("the latest is kept")
    }

    fn awaits_sample(&mut self, reporter: &Reporter) -> bool {
        let computes = self.incident.cause == StallCause::Running;
        let patience = if computes { COMPUTING_PATIENCE } else { SLEEPING_PATIENCE };
        reporter.takes_samples()
            && self.latest().stack.frames.is_empty()
            && self.seen_until < self.found_at + patience
    }

    /// Gives the time up to `at` to a new sample, or else to the latest.
    fn advance(&mut self, reporter: &Reporter, sample: Option<Sample>, at: Instant) {
        if let Some(sample) = sample.filter(|_| self.is_worth_symbols(reporter)) {
            self.add_sample(sample);
        }
        let at = at.max(self.seen_until);
        let time = at - std::mem::replace(&mut self.seen_until, at);
        self.latest().time += time;
    }

    /// Loading symbols takes time and memory, which a program should not pay for a few brief stalls.
    fn is_worth_symbols(&self, reporter: &Reporter) -> bool {
        let Incident { task, since, .. } = &*self.incident;
        let time = || reporter.totals.time_of(task.as_ref()) + since.elapsed();
        let is_brief = self.incident.is_over() && reporter.hook.is_none() && time() < NOTEWORTHY;
        self.state != State::Excused && !is_brief
    }

    fn add_sample(&mut self, sample: Sample) {
        let is_first = self.latest().stack.frames.is_empty();
        let cause = match (sample.clock(), sample.call()) {
            (None, _) => StallCause::Running,
            (_, None | Some("fsync" | "fdatasync")) => StallCause::Disk,
            _ if is_first && self.incident.cause == StallCause::Disk => StallCause::Disk,
            _ => StallCause::Sleeping,
        };
        let stack = sample.resolve();
        if self.incident.host.excuses(&stack) {
            if self.state == State::New {
                self.state = State::Excused;
            }
            return;
        }
        let mut slice = Slice::new(&self.incident, stack.without_root(), cause);
        // The first sample also gets the time before it.
        if is_first {
            slice.time = self.slices.pop().map_or(Duration::ZERO, |unseen| unseen.time);
        }
        self.slices.push(slice);
    }

    /// Adds the slices to the totals, and shares `others` out among them in proportion. True if one of
    /// them is on a line that is new for the task.
    fn charge(&mut self, reporter: &Reporter, others: Sum) -> bool {
        let (totals, task) = (&reporter.totals, self.incident.task.as_ref());
        let whole: Duration = self.slices.iter().map(|slice| slice.time).sum();
        let (mut has_new_line, mut until) = (false, self.seen_until - whole);
        for slice in &mut self.slices {
            let entry = *slice.entry.get_or_insert_with(|| {
                let (entry, is_new) = totals.entry(task, slice.cause, &slice.stack);
                has_new_line |= is_new;
                entry
            });
            let known = self.places.iter().position(|it| it.place == slice.place);
            let is_first = known.is_none() && self.places.len() < MOST_PLACES;
            if others.stalls > 0 && !whole.is_zero() {
                let time = others.time.mul_f64(slice.time.div_duration_f64(whole));
                totals
                    .spread(entry, Sum { stalls: if is_first { others.stalls } else { 0 }, time });
            }
            let time = until..until + slice.time;
            until = time.end;
            slice.total = totals.charge(&self.incident, entry, is_first.into(), time);
            slice.charged += slice.time;
            if let Some(place) = known.map(|index| &mut self.places[index]) {
                let longest = if slice.charged >= place.charged { &*slice } else { &*place };
                *place = Slice { time: place.time + slice.time, ..longest.clone() };
            } else if is_first {
                self.places.push(slice.clone());
            }
            slice.time = Duration::ZERO;
        }
        self.slices.drain(..self.slices.len() - 1);
        has_new_line
    }
}

impl Slice {
    fn new(incident: &Incident, stack: Stack, cause: StallCause) -> Self {
        let place = place_of(incident.task.as_ref(), cause, &stack).into();
        let (stack, time) = (Arc::new(stack), Duration::ZERO);
        Self { stack, cause, place, time, entry: None, charged: time, total: time }
    }
}
