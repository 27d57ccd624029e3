//! Clients that keep a server saturated, and newcomers that connect meanwhile.
//!
//! Unlike a probe, this sleeps while it waits, since a server with two workers needs the load's core too.

use std::io;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Group, HttpLoad};
use crate::smoke;

/// The first word of the line that orders this load.
pub(super) const ORDER: &str = "saturate ";
/// Seconds of load before any is measured.
const WARM_UP: f64 = 0.5;
/// How long the last answers are awaited. One that has not come by then counts as infinitely slow.
const PATIENCE: Duration = Duration::from_secs(5);
/// The longest sleep, so that newcomers are started and timed promptly.
const NAP: Duration = Duration::from_millis(1);

/// Every connection sends again as soon as it is answered.
pub struct Saturate<'a> {
    /// Requested in turn.
    pub paths: &'a [&'a str],
    pub seconds: f64,
    /// How many newcomers connect in that time. Each requests `/` once, and closes.
    pub newcomers: usize,
}

/// Times are in milliseconds.
pub struct Saturated {
    pub per_second: f64,
    pub p99: f64,
    /// From before the connect to the end of the answer.
    pub newcomers_median: f64,
    pub newcomers_p99: f64,
}

impl HttpLoad {
    pub fn saturate(&mut self, load: Saturate) -> io::Result<Saturated> {
        let times = [WARM_UP, load.seconds].map(smoke::seconds);
        let order = json!([load.paths, times, smoke::count(load.newcomers)]);
        let answer = self.0.ask(&format!("{ORDER}{order}"))?;
        Ok(Saturated {
            per_second: answer[0],
            p99: answer[1],
            newcomers_median: answer[2],
            newcomers_p99: answer[3],
        })
    }
}

/// The child's side.
pub(super) fn obey(clients: &mut Group, order: &str) -> io::Result<()> {
    let (paths, [warm_up, seconds], newcomers): (Vec<&str>, [f64; 2], usize) =
        serde_json::from_str(order)?;
    let start = Instant::now() + Duration::from_secs_f64(warm_up);
    let window = start..start + Duration::from_secs_f64(seconds);
    let mut newcomers = Newcomers::new(clients.port, newcomers, start, seconds)?;
    let mut paths = paths.into_iter().cycle();
    // The rate is of the answers that come in the window, and the latency of the requests sent in it.
    let (mut served, mut latencies) = (0, Vec::new());

    loop {
        let now = Instant::now();
        if now < window.end {
            while !clients.free.is_empty() {
                clients.send(paths.next().expect("there is a path"), now)?;
            }
        } else if now > window.end + PATIENCE || (!clients.is_waiting() && newcomers.are_done()) {
            break;
        }
        for answer in clients.answers_within(NAP)? {
            if !answer.ok {
                return Err(io::Error::other("a request to a healthy app was refused"));
            }
            if window.contains(&Instant::now()) {
                served += 1;
            }
            if window.contains(&answer.due) {
                latencies.push(answer.due.elapsed().as_secs_f64() * 1e3);
            }
        }
        newcomers.advance()?;
    }

    let unanswered = clients.connections.len() - clients.free.len();
    latencies.resize(latencies.len() + unanswered, f64::INFINITY);
    newcomers.latencies.resize(newcomers.total, f64::INFINITY);
    println!(
        "{} {} {} {}",
        f64::from(served) / seconds,
        percentile(&mut latencies, 99),
        percentile(&mut newcomers.latencies, 50),
        percentile(&mut newcomers.latencies, 99),
    );
    Ok(())
}

/// Connections that are opened at even intervals, whether or not the earlier ones have been answered.
struct Newcomers {
    group: Group,
    total: usize,
    sent: usize,
    start: Instant,
    seconds: f64,
    latencies: Vec<f64>,
}

impl Newcomers {
    fn new(port: u16, total: usize, start: Instant, seconds: f64) -> io::Result<Self> {
        let group = Group::unopened(port, total)?;
        Ok(Self { group, total, sent: 0, start, seconds, latencies: Vec::new() })
    }

    fn are_done(&self) -> bool {
        self.latencies.len() == self.total
    }

    fn advance(&mut self) -> io::Result<()> {
        if self.sent < self.total {
            let offset = self.seconds * self.sent as f64 / self.total as f64;
            let now = Instant::now();
            if now >= self.start + Duration::from_secs_f64(offset) {
                // A free slot has no socket, so this dials.
                self.group.send("/", now)?;
                self.sent += 1;
            }
        }
        if !self.group.is_waiting() {
            return Ok(());
        }
        for answer in self.group.answers()? {
            let latency = answer.due.elapsed().as_secs_f64() * 1e3;
            self.latencies.push(if answer.ok { latency } else { f64::INFINITY });
            self.group.close_free();
        }
        Ok(())
    }
}

fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}
