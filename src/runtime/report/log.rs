//! Writes to `tracing`, or else to standard error.

use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use super::digest::Summary;
use super::stall::how_to_get_lines;
use super::{Incident, Reporter, Stall};
use crate::stacks::{self, Frame};
use crate::sync::atomic::Ordering::Relaxed;

/// What a pipe that polls as writable takes without blocking.
const LONGEST_WRITE: usize = 4096;

impl Reporter {
    /// Logs a warning, without waiting for the log.
    pub(crate) fn warn(self: &Arc<Self>, message: String) {
        // Unlike `tracing::enabled!`, this does not call the subscriber.
        if LevelFilter::current() >= LevelFilter::WARN {
            self.tell(move |_| tracing::warn!(target: "overspill", "{message}"));
        }
    }

    /// Logs an error, with the stacks of the `blocked` runs. If nothing logs, it goes to standard error.
    pub(crate) fn alert(self: &Arc<Self>, message: String, blocked: Vec<Arc<Incident>>) {
        self.tell(move |reporter| {
            let page = reporter.describe_blocked(blocked);
            if tracing::event_enabled!(target: "overspill", Level::ERROR) {
                tracing::error!(target: "overspill", blocked = page, "{message}");
            } else {
                reporter.print(&format!("overspill: error: {message}, with {page}"));
            }
        });
    }

    /// Says what a shutdown is waiting for. It waits for no log, since the culprit may hold that.
    pub(crate) fn tell_of_long_exit(self: &Arc<Self>, blocked: Vec<Arc<Incident>>) {
        if self.to_stderr {
            let page = self.describe_blocked(blocked);
            print(&format!("overspill: the runtime is waiting to shut down, with {page}"));
        }
    }

    pub(super) fn log_stall(&self, stall: &Stall, span: Option<&Span>) {
        if !tracing::event_enabled!(target: "overspill::stall", Level::WARN) {
            return self.print_unless_hooked(&format!("overspill: {stall:#}\n"));
        }
        let (frame, addresses) = (stall.stack.culprit(), stall.stack.addresses());
        tracing::warn!(
            target: "overspill::stall",
            parent: span.map_or_else(|| Span::current().id(), Span::id),
            label = stall.task().and_then(|task| task.label()),
            cause = ?stall.cause,
            duration_ms = milliseconds(stall.duration),
            over = stall.over,
            function = frame.map(Frame::function),
            file = frame.and_then(Frame::file),
            line = frame.and_then(Frame::line),
            syscall = stall.syscall(),
            syscall_target = stall.syscall_target(),
            waiter = stall.is_waiter(),
            stack = stall.stack.on_one_line(),
            build_id = addresses.as_ref().and_then(|_| stacks::build_id()),
            addresses,
            note = stall.note,
            help = stall.advises.then(|| how_to_get_lines(&stall.stack)),
            "{stall}"
        );
    }

    pub(super) fn log_summary(&self, summary: &Summary) {
        if !tracing::event_enabled!(target: "overspill::stall", Level::WARN) {
            return self.print_unless_hooked(&format!("overspill: {summary}\n"));
        }
        tracing::warn!(
            target: "overspill::stall",
            place = summary.place,
            stalls = summary.more.stalls,
            stalled_ms = milliseconds(summary.more.time),
            "{summary}"
        );
    }

    fn print_unless_hooked(&self, text: &str) {
        if self.hook.is_none() {
            self.print(text);
        }
    }

    fn print(&self, text: &str) {
        if self.to_stderr && !print(text) {
            self.dropped.fetch_add(1, Relaxed);
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

/// False if standard error has no room. It neither waits, even for std's lock, nor panics, as `eprint!` may.
pub(crate) fn print(text: &str) -> bool {
    let stderr = std::io::stderr();
    let mut polled = [PollFd::new(&stderr, PollFlags::OUT)];
    text.as_bytes().chunks(LONGEST_WRITE).all(|chunk| {
        poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents() == PollFlags::OUT
            && rustix::io::write(&stderr, chunk) == Ok(chunk.len())
    })
}
