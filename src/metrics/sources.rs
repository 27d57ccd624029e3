//! The lower layers' counters, as metrics.

use super::page::Page;
use crate::pool;
use crate::runtime::{CulpritLine, Handle};
#[cfg(feature = "metrics")]
use crate::{client, server};

pub(super) fn runtime(page: &mut Page, runtime: &Handle) {
    let stats = runtime.stats();
    page.with(&[])
        .add("workers", stats.workers, "Workers, of which the number never changes.")
        .add("tasks", stats.tasks, "Live tasks, connections included.")
        .add("temporary_threads", stats.temporary_threads, "Spill-over threads, busy or idle.")
        .add("max_temporary_threads", stats.max_temporary_threads, "The cap on spill-over threads.")
        .add("worker_panics_total", stats.worker_panics, "Panics in the runtime's own code.")
        .add("blocking_threads", stats.blocking_threads, "Threads of spawn_blocking, busy or idle.")
        .add("stalls_total", stats.stalls, "Times that a task held its worker up.")
        .add("rescues_total", stats.rescues, "Times that a worker moved to another thread.")
        .add(
            "rescues_refused_total",
            stats.rescues_refused,
            "Runs that got no temporary thread at the first try.",
        )
        .add("diverted_runs_total", stats.diverted_runs, "Runs that began on a temporary thread.")
        .add(
            "reports_dropped_total",
            stats.reports_dropped,
            "Stall reports that the hook or the log could not take.",
        );
    if let Some(tokio) = &stats.tokio {
        page.with(&[])
            .add("tokio_workers", tokio.workers, "tokio's workers, without the spares.")
            .add("tokio_tasks", tokio.tasks, "tokio's live tasks.")
            .add(
                "tokio_busy_seconds_total",
                tokio.busy.as_secs_f64(),
                "The time that its workers spent on tasks.",
            )
            .add("tokio_spares", tokio.spares, "Workers that may stall with no loss of capacity.")
            .add(
                "tokio_spares_available",
                tokio.spares_available,
                "Spares that stand in for no stalled worker.",
            );
    }
    for (index, worker) in runtime.worker_stats().iter().enumerate() {
        page.with(&[("worker", &index.to_string())])
            .add("worker_runs_total", worker.runs, "Runs of tasks.")
            .add("worker_queued", worker.queued, "Tasks that wait for their turn.");
    }
    for bulkhead in runtime.bulkheads() {
        page.with(&[("bulkhead", &bulkhead.name), ("location", &bulkhead.location.to_string())])
            .add("bulkhead_threads", bulkhead.threads, "Temporary threads that it holds.")
            .add("bulkhead_waiting", bulkhead.waiting, "Tasks and requests that wait for a thread.")
            .add("bulkhead_waited_total", bulkhead.waited, "Times that one had to wait.")
            .add(
                "bulkhead_refused_total",
                bulkhead.refused,
                "Requests refused for want of a thread.",
            );
    }
    for culprit in runtime.culprits() {
        let task = culprit.task();
        let location = task.map(|task| task.location().to_string()).unwrap_or_default();
        let (handler, label) = (task.and_then(|it| it.handler()), task.and_then(|it| it.label()));
        let labels = [
            ("location", &*location),
            ("handler", handler.unwrap_or("")),
            ("label", label.unwrap_or("")),
        ];
        culprit.lines().iter().for_each(|line| culprit_line(page, &labels, line));
        page.with(&labels)
            .add(
                "task_stalls_total",
                culprit.stalls(),
                "Stalls, and runs that blocked after being diverted.",
            )
            .add(
                "task_stalled_seconds_total",
                culprit.duration().as_secs_f64(),
                "The time in those, up to now.",
            );
    }
}

/// Waiters have series of their own, so that they never outrank the holder of their lock.
fn culprit_line(page: &mut Page, culprit: &[(&str, &str)], line: &CulpritLine) {
    let (frame, seconds) = (line.frame(), line.duration().as_secs_f64());
    let (place, function) = (frame.place(), frame.function());
    let mut samples = page.with(&[&[("line", &*place), ("function", function)], culprit].concat());
    if line.is_waiter() {
        samples
            .add("line_waiter_stalls_total", line.stalls(), "Stalls that were waits for a lock.")
            .add("line_waiter_seconds_total", seconds, "The time in those, up to now.");
    } else {
        samples
            .add(
                "line_stalls_total",
                line.stalls(),
                "Stalls on one line, without waits for a lock.",
            )
            .add("line_stalled_seconds_total", seconds, "The time in those, up to now.");
    }
}

#[cfg(feature = "metrics")]
pub(super) fn server(page: &mut Page, name: &str, stats: server::Stats) {
    page.with(&[("server", name)])
        .add("server_connections", stats.connections, "Open connections.")
        .add(
            "server_accepted_total",
            stats.accepted,
            "Connections accepted, the refused ones included.",
        )
        .add(
            "server_refused_total",
            stats.refused,
            "Connections refused at the limit, or after a failed handshake.",
        )
        .add("server_received_bytes_total", stats.received_bytes, "Bytes read from sockets.")
        .add("server_sent_bytes_total", stats.sent_bytes, "Bytes written to sockets.");
}

pub(crate) fn pool(page: &mut Page, name: &str, stats: pool::Stats) {
    page.with(&[("pool", name)])
        .add("pool_capacity", stats.capacity, "The most tasks that run at once.")
        .add("pool_busy", stats.busy, "Tasks that are running.")
        .add(
            "pool_idle_threads",
            stats.idle,
            "Threads that wait for work, priority threads included.",
        )
        .add("pool_queued", stats.queued, "Tasks that were accepted, and have not started.")
        .add("pool_waiting", stats.waiting, "Submitters that wait for room.")
        .add("pool_panics_total", stats.panics, "Panics in submitted tasks.");
}

#[cfg(feature = "metrics")]
pub(super) fn client(page: &mut Page, name: &str, stats: client::Stats) {
    page.with(&[("client", name)])
        .add("client_open", stats.open, "Connections that are lent, idle or being dialled.")
        .add("client_idle", stats.idle, "Idle connections.")
        .add("client_waiting", stats.waiting, "Callers that wait for a connection.")
        .add("client_reused_total", stats.reused, "Times that a used connection was handed on.")
        .add("client_dials_total", stats.dials, "Dials begun.")
        .add("client_failed_dials_total", stats.failed_dials, "Dials that failed or timed out.")
        .add("client_dead_total", stats.dead, "Used connections that were found dead.")
        .add("client_evicted_total", stats.evicted, "Idle connections closed by a limit.")
        .add("client_timeouts_total", stats.timeouts, "Callers that ran out of time.");
}
