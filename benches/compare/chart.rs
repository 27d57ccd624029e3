//! Draws a table's [`Chart`].

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::table::{Chart, Table, number};

const WIDTH: i32 = 760;
const ROW: i32 = 24;
const HEAD: i32 = 54;
const LEFT: i32 = 240;
const LONGEST_BAR: f64 = 440.0;
const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xd0);
const THEIRS: RGBColor = RGBColor(0xa8, 0xb0, 0xba);

pub fn draw(table: &Table, path: &Path) -> Result<(), Box<dyn Error>> {
    match table.chart {
        Chart::Bars => bars(table, 1, path),
        Chart::Pairs => bars(table, 2, path),
        Chart::Plot => plot(table, path),
    }
}

fn colour(name: &str) -> RGBColor {
    if name.contains("overspill") || name.contains("guarded") { OURS } else { THEIRS }
}

fn plot(table: &Table, path: &Path) -> Result<(), Box<dyn Error>> {
    let point = |name| {
        Some((name, (table.spread(name, 1, None)?.median, table.spread(name, 0, None)?.median)))
    };
    let mut points: Vec<_> = table.rows.iter().filter_map(|row| point(row.name)).collect();
    // plotters never finishes drawing an axis that is endless, or has no length.
    points.retain(|(_, at)| at.0.is_finite() && at.1.is_finite());
    let (right, top) =
        points.iter().fold((1.0, 1.0), |most, (_, at)| (at.0.max(most.0), at.1.max(most.1)));
    let area = SVGBackend::new(path, (WIDTH as u32, 440)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(&table.title, ("sans-serif", 18))
        .margin(10)
        .set_left_and_bottom_label_area_size(50)
        .build_cartesian_2d(0.0..right * 1.3, 0.0..top * 1.1)?;
    let mut axes = chart.configure_mesh();
    axes.max_light_lines(0).x_desc(table.metrics[1]).y_desc(table.metrics[0]).draw()?;
    chart.draw_series(points.iter().map(|&(name, at)| {
        EmptyElement::at(at)
            + Circle::new((0, 0), 5, colour(name).filled())
            + Text::new(name.trim_start_matches("overspill, "), (9, -6), ("sans-serif", 14))
    }))?;
    Ok(area.present()?)
}

/// Each contestant has a bar for each of the first `metrics`. All but its first are pale.
fn bars(table: &Table, metrics: usize, path: &Path) -> Result<(), Box<dyn Error>> {
    let bar = |(name, metric)| Some((name, table.spread(name, metric, None)?.median, metric));
    let cells = table.rows.iter().flat_map(|row| (0..metrics).map(|metric| (row.name, metric)));
    let bars: Vec<_> = cells.filter_map(bar).collect();
    let finite = || bars.iter().map(|bar| bar.1).filter(|value| value.is_finite());
    let (least, most) = (finite().fold(f64::MAX, f64::min), finite().fold(0.0, f64::max));
    // On a linear scale, one huge bar would hide the differences between all the others.
    let logarithmic = least > 0.0 && most > 100.0 * least;
    let scale = |value: f64| if logarithmic { (2.0 * value / least).ln() } else { value };
    let length = |value| (scale(value) / scale(most)).clamp(0.0, 1.0) * LONGEST_BAR;
    let key = match table.metrics[..metrics] {
        [solid, pale] => format!("Solid: {solid}. Pale: {pale}. Blue is ours."),
        _ => table.metrics[0].to_owned(),
    };
    let axis = key + if logarithmic { " (log scale)" } else { "" };

    let size = (WIDTH as u32, (HEAD + ROW * bars.len() as i32 + 8) as u32);
    let area = SVGBackend::new(path, size).into_drawing_area();
    let font =
        |size: i32, side| TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
    area.fill(&WHITE)?;
    area.draw_text(&table.title, &font(18, HPos::Left), (10, 16))?;
    area.draw_text(&axis, &font(16, HPos::Left), (LEFT, 40))?;
    for (top, (name, value, metric)) in (HEAD..).step_by(ROW as usize).zip(bars) {
        let (right, middle) = (LEFT + 1 + length(value) as i32, top + ROW / 2);
        let fill = colour(name).mix(if metric == 0 { 1.0 } else { 0.45 }).filled();
        area.draw(&Rectangle::new([(LEFT, top + 3), (right, top + ROW - 3)], fill))?;
        if metric == 0 {
            area.draw_text(name, &font(16, HPos::Right), (LEFT - 8, middle))?;
        }
        area.draw_text(&number(value), &font(16, HPos::Left), (right + 6, middle))?;
    }
    Ok(area.present()?)
}
