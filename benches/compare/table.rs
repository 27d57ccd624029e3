//! Measurements from interleaved rounds, and the targets that they are held to.

use std::io;

use crate::supervisor::step;
use crate::{process, servers};

pub struct Table {
    pub title: String,
    /// The first is the one that is charted, and compared with `baseline`'s.
    pub metrics: Vec<&'static str>,
    pub baseline: &'static str,
    pub chart: Chart,
    /// The metrics whose every round is shown, since a median hides the bad ones.
    pub by_round: Vec<usize>,
    pub rows: Vec<Row>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Chart {
    /// Of the first metric.
    Bars,
    /// Bars of the first two metrics, which have one unit.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    Pairs,
    /// The first metric against the second.
    Plot,
}

pub struct Row {
    pub name: &'static str,
    /// A value per metric for each round. The time to an answer that never came is infinite.
    pub rounds: Vec<Vec<f64>>,
}

pub struct Target {
    pub subject: &'static str,
    pub metric: usize,
    /// With a peer, the bound is on the ratio to it.
    pub peer: Option<&'static str>,
    pub bound: Bound,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// A median, between its quartiles.
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (last, quarter) = (values.len().checked_sub(1)?, values.len() / 4);
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        (!median.is_nan()).then(|| Self {
            low: values[quarter],
            median,
            high: values[last - quarter],
        })
    }
}

impl Table {
    pub fn new(title: impl Into<String>, metrics: &[&'static str], baseline: &'static str) -> Self {
        let (title, metrics) = (title.into(), metrics.to_vec());
        Self {
            title,
            metrics,
            baseline,
            chart: Chart::Bars,
            by_round: Vec::new(),
            rows: Vec::new(),
            targets: Vec::new(),
        }
    }

    /// Measures every contestant once per round, in an order that rotates, and leaves out the peers
    /// whose program is not installed. `measure` starts its own server: identical processes can differ
    /// by a tenth for as long as they live.
    pub fn measure_afresh(
        &mut self,
        names: &[&'static str],
        rounds: u32,
        mut measure: impl FnMut(&'static str, u32) -> io::Result<Vec<f64>>,
    ) -> io::Result<()> {
        let taking_part = names.iter().filter(|name| servers::takes_part(name));
        self.rows = taking_part.map(|&name| Row { name, rounds: Vec::new() }).collect();
        if self.rows.is_empty() {
            return Err(process::unsupported("`--only` names none of its contestants"));
        }
        for round in 0..rounds {
            for turn in 0..self.rows.len() {
                let index = (turn + round as usize) % self.rows.len();
                let Row { name, rounds } = &mut self.rows[index];
                step(format_args!("{name}, round {}", round + 1))?;
                match measure(name, round) {
                    Err(error) if process::may_skip(&error) && round == 0 && turn > 0 => {
                        eprint!("(without {name}: {error}) ");
                    }
                    figures => rounds.push(figures?),
                }
            }
            self.rows.retain(|row| !row.rounds.is_empty());
            eprint!(".");
        }
        step("cleaning up")
    }

    /// The same, for contestants that come with something of their own.
    pub fn measure<C>(
        &mut self,
        contestants: &mut [(&'static str, C)],
        rounds: u32,
        mut measure: impl FnMut(&mut C, u32) -> io::Result<Vec<f64>>,
    ) -> io::Result<()> {
        let names = Vec::from_iter(contestants.iter().map(|it| it.0));
        self.measure_afresh(&names, rounds, |name, round| {
            measure(&mut contestants.iter_mut().find(|it| it.0 == name).unwrap().1, round)
        })
    }

    /// Holds each subject to `bound`: against each peer, or absolutely if there are none.
    pub fn target(
        &mut self,
        subjects: &[&'static str],
        metric: usize,
        bound: Bound,
        peers: &[&'static str],
    ) {
        let peers = peers.iter().copied().map(Some).chain(peers.is_empty().then_some(None));
        for peer in peers {
            self.targets.extend(subjects.iter().map(|&subject| Target {
                subject,
                metric,
                peer,
                bound,
            }));
        }
    }

    /// Ratios are taken within each round. `None` if either contestant did not run.
    pub fn spread(&self, subject: &str, metric: usize, peer: Option<&str>) -> Option<Spread> {
        let column = |name| {
            let row = self.rows.iter().find(|row| row.name == name)?;
            Some(row.rounds.iter().map(move |round| round[metric]))
        };
        // No answer stays no answer, and nothing is known of a ratio to one.
        let ratio = |pair: (f64, f64)| match pair {
            (f64::INFINITY, _) => f64::INFINITY,
            (_, f64::INFINITY) => f64::NAN,
            (ours, theirs) => ours / theirs,
        };
        Spread::of(match peer {
            None => column(subject)?.collect(),
            Some(peer) => column(subject)?.zip(column(peer)?).map(ratio).collect(),
        })
    }
}

/// Three significant digits or more, with thousands apart.
pub fn number(value: f64) -> String {
    match value.abs() {
        f64::INFINITY => "no answer".to_owned(),
        999.5.. => {
            let digits = format!("{value:.0}");
            let groups: Vec<_> =
                digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
            groups.join(",")
        }
        _ if value.fract() == 0.0 => format!("{value}"),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.4}"),
    }
}
