//! Prints a scenario's results, and saves them.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use crate::supervisor::Verdict;
use crate::table::{Bound, Spread, Table, Target, number};
use crate::{chart, process, smoke};

/// What became of each scenario.
#[derive(Default)]
pub struct Summary(Vec<(String, Duration, Verdict)>);

impl Summary {
    pub fn add(&mut self, name: &str, time: Duration, verdict: Verdict) {
        self.0.push((name.to_owned(), time, verdict));
    }

    /// Returns an error if a scenario failed. A missed target is not a failure.
    pub fn print(&self) -> io::Result<()> {
        let (mut total, mut ran, mut skipped, mut failed) = (0.0, 0, 0, Vec::new());
        println!("Summary\n");
        for (name, time, verdict) in &self.0 {
            println!("{name:<28}{:>6.1} s  {verdict}", time.as_secs_f64());
            total += time.as_secs_f64();
            match verdict {
                Verdict::Ran(_) => ran += 1,
                Verdict::Skipped(_) => skipped += 1,
                Verdict::Failed(_) => failed.push(name.as_str()),
            }
        }
        println!("\n{ran} ran, {skipped} skipped and {} failed, in {total:.0} s", failed.len());
        if failed.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(format!("{} failed", failed.join(", "))))
    }
}

pub fn publish(name: &str, table: &Table, save: bool) -> io::Result<()> {
    let rounds = table.rows[0].rounds.len();
    let tables = [results(table), by_round(table), targets(table)].concat();
    let text = format!("{}. Rounds: {rounds}.\n\n{tables}", table.title);
    // A smoke run's figures mean nothing.
    if !smoke::is_on() {
        println!("{text}");
    }
    let chart = format!("charts/{name}.svg");
    fs::create_dir_all(process::scratch("charts"))?;
    chart::draw(table, &process::scratch(&chart))
        .map_err(|error| io::Error::other(error.to_string()))?;
    if save {
        let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        replace_section(&project.join("benches/results.md"), name, &text)?;
        // Only the chart that the README shows is kept.
        if fs::read_to_string(project.join("README.md"))?.contains(&chart) {
            fs::copy(process::scratch(&chart), project.join("docs").join(&chart))?;
        }
    }
    Ok(())
}

/// How the table's targets fared, with a line for each one that was missed.
pub fn score(table: &Table) -> String {
    let judged =
        Vec::from_iter(table.targets.iter().filter_map(|it| Some((it, judge(table, it)?))));
    let all = judged.len();
    let missed = judged.into_iter().filter(|(_, (_, met))| !met).map(|(target, (measured, _))| {
        format!("\n    missed: {}, at {}", describe(table, target), number(measured.median))
    });
    let missed = Vec::from_iter(missed);
    match (missed.len(), all) {
        (_, 0) => "ran".to_owned(),
        (0, _) => format!("met {all} of {all} targets"),
        (count, _) => format!("met {} of {all} targets{}", all - count, missed.concat()),
    }
}

fn describe(table: &Table, target: &Target) -> String {
    let (sign, bound) = match target.bound {
        Bound::AtMost(bound) => ('≤', bound),
        Bound::AtLeast(bound) => ('≥', bound),
    };
    let peer = target.peer.map(|peer| format!(" × {peer}")).unwrap_or_default();
    format!("{}: {} {sign} {bound}{peer}", target.subject, table.metrics[target.metric])
}

/// What was measured, and whether that meets the target. `None` if a contestant did not run.
fn judge(table: &Table, target: &Target) -> Option<(Spread, bool)> {
    let measured = table.spread(target.subject, target.metric, target.peer)?;
    let met = match target.bound {
        Bound::AtMost(bound) => measured.median <= bound,
        Bound::AtLeast(bound) => measured.median >= bound,
    };
    Some((measured, met))
}

/// A scenario's section runs from its heading to the next. A new one goes at the end.
fn replace_section(page: &Path, name: &str, section: &str) -> io::Result<()> {
    let (text, heading) = (fs::read_to_string(page)?, format!("\n## {name}\n"));
    let (before, rest) = text.split_once(&heading).unwrap_or((&text, ""));
    let after = rest.find("\n## ").map_or("", |next| &rest[next..]);
    fs::write(page, format!("{before}{heading}\n{section}{after}"))
}

fn results(table: &Table) -> String {
    let mut head = vec![String::new()];
    head.extend(table.metrics.iter().map(ToString::to_string));
    head.insert(2, format!("× {}", table.baseline));
    let rows = table.rows.iter().map(|row| {
        let median = |metric| {
            table.spread(row.name, metric, None).map_or("-".into(), |it| number(it.median))
        };
        let mut cells = vec![row.name.to_owned()];
        cells.extend((0..table.metrics.len()).map(median));
        cells.insert(2, table.spread(row.name, 0, Some(table.baseline)).map_or("-".into(), spread));
        cells
    });
    markdown([head].into_iter().chain(rows).collect())
}

fn by_round(table: &Table) -> String {
    let one = |&metric: &usize| {
        let mut head = vec![format!("{}, in round", table.metrics[metric])];
        head.extend((1..=table.rows[0].rounds.len()).map(|round| round.to_string()));
        let rows = table.rows.iter().map(|row| {
            let figures = row.rounds.iter().map(|round| number(round[metric]));
            [row.name.to_owned()].into_iter().chain(figures).collect()
        });
        format!("\n{}", markdown([head].into_iter().chain(rows).collect()))
    };
    table.by_round.iter().map(one).collect()
}

fn targets(table: &Table) -> String {
    if table.targets.iter().all(|target| judge(table, target).is_none()) {
        return String::new();
    }
    let rows = table.targets.iter().filter_map(|target| {
        let (measured, met) = judge(table, target)?;
        let verdict = if met { "met" } else { "**missed**" };
        Some(vec![describe(table, target), spread(measured), verdict.to_owned()])
    });
    let head = ["Target", "Measured", ""].map(str::to_owned).to_vec();
    format!("\n{}", markdown([head].into_iter().chain(rows).collect()))
}

fn spread(Spread { low, median, high }: Spread) -> String {
    if low == high {
        number(median)
    } else {
        format!("{} ({}–{})", number(median), number(low), number(high))
    }
}

/// Padded, so that it reads well in a terminal too.
fn markdown(mut rows: Vec<Vec<String>>) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let rule = |(column, width): (usize, &usize)| {
        "-".repeat(width - 1) + if column == 0 { "-" } else { ":" }
    };
    rows.insert(1, widths.iter().enumerate().map(rule).collect());
    let mut text = String::new();
    for row in rows {
        let _ = write!(text, "| {:<1$} |", row[0], widths[0]);
        row.iter()
            .zip(&widths)
            .skip(1)
            .for_each(|(cell, width)| _ = write!(text, " {cell:>width$} |"));
        text.push('\n');
    }
    text
}
