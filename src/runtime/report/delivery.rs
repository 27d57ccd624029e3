//! The work of the reporter's thread: resolving samples, and telling the hook, the log or stderr.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Level;

use super::stall::HOW_TO_GET_LINES;
use super::stderr::{self, Digest, NOTEWORTHY};
use super::{Event, Incident, Reporter, Stall, StallCause};
use crate::stacks::Frame;
use crate::sync::atomic::Ordering;
use crate::unwind;

/// How long after its discovery a stall's first report waits for a sample. A thread that computes
/// needs a CPU to take one; one that was seen asleep and has woken may soon sleep again.
const COMPUTING_PATIENCE: Duration = Duration::from_millis(250);
const SLEEPING_PATIENCE: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_micros(500);
/// Standard error hears of a stall at its end, or when it has lasted this long.
const HANGING: Duration = Duration::from_millis(100);
/// How often the digest looks at the counts, while reports come.
const DIGEST_LOOK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Delivery {
    digest: Digest,
    /// Stalls that standard error is to hear of if they go on, and when.
    held: Vec<(Arc<Incident>, Instant)>,
    next_digest: Option<Instant>,
    has_advised: bool,
}

impl Delivery {
    pub(super) fn run(&mut self, reporter: &Reporter) {
        while let Ok(event) = reporter.queue.1.try_recv() {
            // A hook or a subscriber may panic.
            unwind::contain(|| self.handle(reporter, event));
            self.do_timed_work(reporter);
        }
        self.do_timed_work(reporter);
        let times = self.held.iter().map(|&(_, at)| at).chain(self.next_digest);
        times.min().into_iter().for_each(|at| reporter.set_alarm(at));
    }

    fn handle(&mut self, reporter: &Reporter, event: Event) {
        if let Event::Ended(incident, duration) = &event
            && incident.host.needs_stack()
        {
            if incident.is_excused() {
                return;
            }
            reporter.culprits.add(incident.task.as_ref(), 0, *duration);
        }
        match event {
            Event::Began(incident, age) => {
                await_sample(reporter, &incident, age);
                if incident.host.needs_stack() {
                    if incident.is_excused() {
                        return;
                    }
                    reporter.confirmed.fetch_add(1, Ordering::Relaxed);
                    reporter.culprits.add(incident.task.as_ref(), 1, Duration::ZERO);
                }
                if is_heard(reporter) {
                    let is_new = add_line(reporter, &incident, Duration::ZERO);
                    self.tell_listeners(reporter, incident.stall(age, false), is_new);
                } else if !incident.is_over() {
                    if incident.since.elapsed() >= NOTEWORTHY {
                        add_line(reporter, &incident, Duration::ZERO);
                    }
                    let at = incident.since + HANGING;
                    self.held.push((incident, at));
                }
            }
            Event::Ended(incident, duration) if is_heard(reporter) => {
                let is_new = add_line(reporter, &incident, duration);
                self.tell_listeners(reporter, incident.stall(duration, true), is_new);
            }
            // Symbols take memory, which a program should not pay for a few brief stalls.
            Event::Ended(incident, duration) => {
                if reporter.culprits.duration(incident.task.as_ref()) >= NOTEWORTHY {
                    add_line(reporter, &incident, duration);
                    self.print(reporter, &incident.stall(duration, true));
                }
            }
            Event::Glance(incident) => _ = incident.investigate(reporter.sampler.as_ref(), None),
            Event::Counted(incident, duration) => {
                let stall = incident.stall(duration, true);
                let is_new = add_line(reporter, &incident, duration);
                if !is_heard(reporter) {
                    self.print(reporter, &stall);
                } else if is_new {
                    self.tell_listeners(reporter, Stall { over: false, ..stall.clone() }, true);
                    self.tell_listeners(reporter, stall, false);
                }
            }
            Event::Warning(message) => tracing::warn!(target: "overspill", "{message}"),
            Event::Alert(message, blocked) => {
                let page = reporter.describe_blocked(blocked);
                if tracing::event_enabled!(target: "overspill", Level::ERROR) {
                    tracing::error!(target: "overspill", blocked = page, "{message}");
                } else if reporter.to_stderr {
                    print(reporter, &format!("overspill: error: {message}, with {page}"));
                }
            }
        }
        if self.digest.has_printed() {
            let soon = Instant::now() + DIGEST_LOOK;
            self.next_digest = Some(self.next_digest.map_or(soon, |at| at.min(soon)));
        }
    }

    fn tell_listeners(&mut self, reporter: &Reporter, mut stall: Stall, is_new: bool) {
        stall.advises =
            stall.stack.lacks_lines() && !std::mem::replace(&mut self.has_advised, true);
        if let Some(hook) = &reporter.hook {
            hook(&stall);
        }
        let (task, frame) = (stall.task(), stall.stack.culprit());
        tracing::warn!(
            target: "overspill::stall",
            label = task.and_then(|task| task.label()),
            cause = ?stall.cause,
            duration_ms = stall.duration.as_micros() as f64 / 1e3,
            over = stall.over,
            function = frame.map(Frame::function),
            file = frame.and_then(Frame::file),
            line = frame.and_then(Frame::line),
            syscall = stall.syscall(),
            syscall_target = stall.syscall_target(),
            waiter = stall.is_waiter(),
            stack = is_new.then(|| stall.stack.on_one_line()),
            note = stall.note.filter(|_| is_new),
            help = stall.advises.then_some(HOW_TO_GET_LINES),
            "{stall}"
        );
    }

    fn print(&mut self, reporter: &Reporter, stall: &Stall) {
        if reporter.to_stderr
            && let Some(text) = self.digest.report(stall, Instant::now())
        {
            print(reporter, &text);
        }
    }

    fn do_timed_work(&mut self, reporter: &Reporter) {
        let now = Instant::now();
        self.held.retain(|(incident, _)| !incident.is_over());
        let due = Vec::from_iter(self.held.extract_if(.., |(_, at)| *at <= now));
        for (incident, _) in due {
            add_line(reporter, &incident, Duration::ZERO);
            let stall = incident.stall(now - incident.since, false);
            match self.digest.threshold(&stall).map(|threshold| incident.since + threshold) {
                Some(at) if at > now => self.held.push((incident, at)),
                _ => self.print(reporter, &stall),
            }
        }
        if self.next_digest.is_some_and(|at| at <= now) {
            let lines;
            (lines, self.next_digest) = self.digest.counts(&reporter.culprits(), now);
            lines.iter().for_each(|line| print(reporter, line));
        }
    }
}

fn await_sample(reporter: &Reporter, incident: &Incident, age: Duration) {
    let computes = incident.cause == StallCause::Running;
    let deadline =
        incident.since + age + if computes { COMPUTING_PATIENCE } else { SLEEPING_PATIENCE };
    while !incident.investigate(reporter.sampler.as_ref(), None)
        && Instant::now() < deadline
        // Or else a sample that cannot be had would hold up those that can.
        && (computes || reporter.queue.1.is_empty())
    {
        std::thread::sleep(RETRY);
    }
}

/// Counts the stall for its line once, however often this is called. True if the line is new.
fn add_line(reporter: &Reporter, incident: &Incident, duration: Duration) -> bool {
    let (task, stack) = (incident.task.as_ref(), incident.stack());
    reporter.culprits.add_line(task, &stack, incident.count_once(), duration)
}

fn is_heard(reporter: &Reporter) -> bool {
    reporter.hook.is_some() || tracing::event_enabled!(target: "overspill::stall", Level::WARN)
}

fn print(reporter: &Reporter, text: &str) {
    if !stderr::print(text) {
        reporter.dropped.fetch_add(1, Ordering::Relaxed);
    }
}
