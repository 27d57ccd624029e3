//! Prints a scenario's results, and keeps them in the docs.

use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use crate::table::{Bound, Spread, Table, number};
use crate::{chart, process};

pub fn publish(name: &str, table: &Table, save: bool) -> io::Result<()> {
    let rounds = table.rows[0].rounds.len();
    let text =
        format!("{}. Rounds: {rounds}.\n\n{}{}", table.title, results(table), targets(table));
    println!("{text}");
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let charts = if save { docs.join("charts") } else { process::scratch("charts") };
    fs::create_dir_all(&charts)?;
    chart::draw(table, &charts.join(format!("{name}.svg")))
        .map_err(|error| io::Error::other(error.to_string()))?;
    if save {
        let section = format!("### {name}\n\n{text}\n![{name}](charts/{name}.svg)\n");
        replace_section(&docs.join("benchmarks.md"), name, &section)?;
    }
    Ok(())
}

/// The page's prose is written by hand. Each scenario owns what lies between its two markers.
fn replace_section(page: &Path, name: &str, section: &str) -> io::Result<()> {
    let (text, open, close) =
        (fs::read_to_string(page)?, format!("<!-- {name} -->\n"), "<!-- end -->");
    let parts =
        text.split_once(&open).and_then(|(before, rest)| Some((before, rest.split_once(close)?.1)));
    let (before, after) = parts.unwrap_or((&text, "\n\n"));
    fs::write(page, format!("{before}{open}{section}{close}{after}"))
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

fn targets(table: &Table) -> String {
    if table.targets.is_empty() {
        return String::new();
    }
    let rows = table.targets.iter().filter_map(|target| {
        let measured = table.spread(target.subject, target.metric, target.peer)?;
        let (sign, bound, met) = match target.bound {
            Bound::AtMost(bound) => ('≤', bound, measured.median <= bound),
            Bound::AtLeast(bound) => ('≥', bound, measured.median >= bound),
        };
        let peer = target.peer.map(|peer| format!(" × {peer}")).unwrap_or_default();
        let target =
            format!("{}: {} {sign} {bound}{peer}", target.subject, table.metrics[target.metric]);
        Some(vec![target, spread(measured), if met { "met" } else { "**missed**" }.to_owned()])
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
