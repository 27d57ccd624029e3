//! A mix of requests that arrive at random, whether or not the server keeps up.

use std::io;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Group, HttpLoad};
use crate::load::Arrivals;

/// The first word of the line that orders this load.
pub(super) const ORDER: &str = "mix ";
/// The connections for all but `/`. Each request that waits holds one.
const CONNECTIONS: usize = 3_000;

pub struct Mix<'a> {
    /// Requested in turn, over and over. `/` is the cheap route.
    pub paths: &'a [String],
    pub requests: usize,
    pub rate: f64,
    /// The p99 that `/` is allowed.
    pub limit: Duration,
    pub seed: u32,
}

impl HttpLoad {
    /// The 200s per second, from the first request to the last answer. `None` if the p99 of `/` was over
    /// its limit, or more than one in a hundred of the other requests were refused.
    pub fn mix(&mut self, mix: Mix) -> io::Result<Option<f64>> {
        let order = json!([mix.paths, mix.requests, mix.rate, mix.limit, mix.seed]);
        Ok(self.0.ask(&format!("{ORDER}{order}"))?.first().copied())
    }
}

/// The child's side. It stops sending once the mix has failed, and always awaits every answer.
/// The first mix opens the `others`.
pub(super) fn obey(cheap: &mut Group, others: &mut Option<Group>, order: &str) -> io::Result<()> {
    let (paths, requests, rate, limit, seed): (Vec<&str>, usize, f64, Duration, u64) =
        serde_json::from_str(order)?;
    let others = match others {
        Some(others) => others,
        None => others.insert(Group::connect(cheap.port, crate::smoke::count(CONNECTIONS))?),
    };
    let paths = paths.into_iter().cycle().take(requests);
    let cheap_requests = paths.clone().filter(|&path| path == "/").count();
    let (most_late, most_refused) = (cheap_requests / 100, (requests - cheap_requests) / 100);

    let (mut paths, mut rng) = (paths.peekable(), fastrand::Rng::with_seed(seed));
    let (mut served, mut late, mut refused) = (0, 0, 0);
    let start = Instant::now();
    let mut due = start;
    // It spins, since a sleep would be too coarse to pace by.
    let has_failed = loop {
        let has_failed = late > most_late || refused > most_refused;
        match paths.peek() {
            Some(&path) if !has_failed => {
                let group = if path == "/" { &mut *cheap } else { &mut *others };
                if due <= Instant::now() && group.send(path, due)? {
                    paths.next();
                    due += Duration::from_secs_f64(Arrivals::Random.gap(&mut rng) / rate);
                }
            }
            _ if cheap.is_waiting() || others.is_waiting() => {}
            _ => break has_failed,
        }
        for answer in cheap.answers()? {
            served += u32::from(answer.ok);
            late += usize::from(!answer.ok || answer.due.elapsed() > limit);
        }
        for answer in others.answers()? {
            served += u32::from(answer.ok);
            refused += usize::from(!answer.ok);
        }
    };
    if has_failed {
        println!();
    } else {
        println!("{}", f64::from(served) / start.elapsed().as_secs_f64());
    }
    Ok(())
}
