//! The profile as one page.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};
use quick_xml::escape::escape;

use super::{Profile, bulkhead_name};
use crate::runtime::report::culprits;
use crate::runtime::report::stall::rounded;
use crate::stacks::{self, Stack};

const MOST_LINES: usize = 50;
const MOST_TARGETS: usize = 4;

/// With a `path`, it links to the downloads under that.
pub(super) fn render(profile: &Profile, path: Option<&str>) -> String {
    let links = path.map(|path| {
        // Relative, since a proxy may serve it under another prefix.
        let last = path.rsplit('/').next().unwrap_or_default();
        let base = if last.is_empty() { ".".to_owned() } else { format!("./{}", escape(last)) };
        format!(r#"Download: <a href="{base}/profile.pb.gz">pprof</a>, <a href="{base}/folded">folded stacks</a>."#)
    });
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        build = stacks::build_id().unwrap_or("with no id"),
        links = links.unwrap_or_default(),
        blocked = escape(&profile.blocked),
        lines = lines(profile),
        bulkheads = bulkheads(profile),
        graph = flame_graph(profile),
    )
}

fn lines(profile: &Profile) -> String {
    let culprits = culprits::of(&profile.totals);
    let mut lines = Vec::from_iter(
        culprits.iter().flat_map(|culprit| culprit.lines().iter().map(move |line| (culprit, line))),
    );
    lines.sort_by_key(|(_, line)| (line.holder, Reverse(line.duration())));
    let rows = lines.into_iter().take(MOST_LINES).map(|(culprit, line)| {
        let targets =
            BTreeSet::from_iter(line.targets.iter().map(|it| it.escape_debug().to_string()));
        let role = if line.is_waiter() { " (waits for a lock)" } else { "" };
        [
            rounded(line.duration()),
            line.stalls().to_string(),
            line.frame().place() + role,
            line.frame().function().to_owned(),
            bulkhead_name(culprit.task()),
            Vec::from_iter(targets.into_iter().take(MOST_TARGETS)).join(", "),
        ]
    });
    let headings = ["Time", "Stalls", "Line", "Function", "Bulkhead", "Peers and files"];
    table(headings, rows, "No line has been sampled.")
}

fn bulkheads(profile: &Profile) -> String {
    let mut all = Vec::from_iter(&profile.bulkheads);
    all.sort_by_key(|it| Reverse((it.threads, it.waiting, it.refused)));
    let rows = all.into_iter().map(|it| {
        [
            it.threads.to_string(),
            it.waiting.to_string(),
            it.name.escape_debug().to_string(),
            it.location.to_string(),
            it.waited.to_string(),
            it.refused.to_string(),
        ]
    });
    let headings = ["Threads", "Queued", "Bulkhead", "From", "Have waited", "Refused"];
    table(headings, rows, "None has needed a thread.")
}

fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    let cells = |row: [String; N]| row.map(|cell| format!("<td>{}</td>", escape(cell))).concat();
    let rows: String = rows.map(|row| format!("<tr>{}</tr>\n", cells(row))).collect();
    if rows.is_empty() {
        return format!("<p>{if_empty}</p>");
    }
    let headings = headings.map(|heading| format!("<th>{heading}</th>")).concat();
    format!("<table>\n<tr>{headings}</tr>\n{rows}</table>")
}

fn flame_graph(profile: &Profile) -> String {
    let folded = profile.fold(Stack::landmarks);
    let mut options = Options::default();
    options.title = "Click a frame to zoom in".to_owned();
    options.count_name = "µs".to_owned();
    options.direction = Direction::Inverted;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.hash = true;
    let mut svg = Vec::new();
    if folded.is_empty() || flamegraph::from_lines(&mut options, folded.lines(), &mut svg).is_err()
    {
        return "<p>Nothing has stalled.</p>".to_owned();
    }
    // Without the XML prolog.
    let svg = String::from_utf8_lossy(&svg);
    svg[svg.find("<svg").unwrap_or(0)..].to_owned()
}
