//! Draws latency, bandwidth and speed-up as SVG.

use std::collections::BTreeSet;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Result;
use crate::samples::{Case, OURS, name};
use crate::summary::{Summary, spell_size};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const FONT: &str = "sans-serif";
const WIDTH: u32 = 960;
const PANEL_COLUMNS: usize = 2;
const PANEL_HEIGHT: u32 = 320;
const LEGEND_COLUMNS: usize = 4;
const LINE_HEIGHT: i32 = 22;
const GRID: RGBColor = RGBColor(225, 225, 225);
const PEER_COLOURS: [(u8, u8, u8); 10] = [
    (31, 119, 180),
    (255, 127, 14),
    (44, 160, 44),
    (214, 39, 40),
    (148, 103, 189),
    (140, 86, 75),
    (227, 119, 194),
    (150, 150, 150),
    (188, 189, 34),
    (23, 190, 207),
];

/// Writes the three plots into `folder`.
pub fn draw(summaries: &[Summary], folder: &Path) -> Result<()> {
    let compared: Vec<&Summary> = summaries.iter().filter(|summary| !summary.cells.is_empty()).collect();
    let sized: Vec<&Summary> = compared.iter().copied().filter(|summary| summary.series.case.moves_data()).collect();
    curves(&sized, &folder.join("latency.svg"), "Latency: lower is better", "microseconds", |_, usec| usec)?;
    let title = "Bandwidth, as the size over the time: higher is better";
    curves(&sized, &folder.join("bandwidth.svg"), title, "GB/s", |bytes, usec| bytes / usec / 1e3)?;
    speed_up(&compared, &folder.join("speedup.svg"))
}

fn label<'a>(size: u32, across: HPos) -> TextStyle<'a> {
    TextStyle::from((FONT, size)).pos(Pos::new(across, VPos::Center))
}

/// A white page with a title and a legend, and the `height` that is left below them.
fn page<'a>(file: &'a Path, title: &str, legend: &[(String, RGBColor)], height: u32) -> Result<Area<'a>> {
    let top = 50 + LINE_HEIGHT * legend.len().div_ceil(LEGEND_COLUMNS) as i32;
    let page = SVGBackend::new(file, (WIDTH, top as u32 + height)).into_drawing_area();
    page.fill(&WHITE)?;
    page.draw_text(title, &label(24, HPos::Center), (WIDTH as i32 / 2, 22))?;
    let columns = legend.len().min(LEGEND_COLUMNS) as i32;
    for (at, (text, colour)) in (0..).zip(legend) {
        let (x, y) = (WIDTH as i32 / 2 + 40 - 100 * columns + 200 * (at % columns), 54 + LINE_HEIGHT * (at / columns));
        page.draw(&Rectangle::new([(x, y - 6), (x + 18, y + 6)], colour.filled()))?;
        page.draw_text(text, &label(17, HPos::Left), (x + 26, y))?;
    }
    Ok(page.split_vertically(top).1)
}

fn bounds(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)))
}

fn spell_tick(value: &f64) -> String {
    format!("{value:.*}", (-value.log10() - 1e-9).ceil().max(0.0) as usize)
}

/// One panel for each summary, with a curve for each library of `figure(bytes, usec)` over the size.
fn curves(summaries: &[&Summary], file: &Path, title: &str, unit: &str, figure: fn(f64, f64) -> f64) -> Result<()> {
    let libraries = summaries.iter().flat_map(|summary| summary.figures.keys().copied());
    let peers: BTreeSet<&str> = libraries.filter(|&library| library != OURS).collect();
    let colours = PEER_COLOURS.into_iter().cycle().map(|(red, green, blue)| RGBColor(red, green, blue));
    let legend = [(OURS, BLACK)].into_iter().chain(peers.into_iter().zip(colours));
    let legend: Vec<_> = legend.map(|(library, colour)| (library.to_owned(), colour)).collect();
    let rows = summaries.len().div_ceil(PANEL_COLUMNS).max(1);
    let page = page(file, title, &legend, PANEL_HEIGHT * rows as u32)?;
    for (summary, panel) in summaries.iter().zip(page.split_evenly((rows, summaries.len().clamp(1, PANEL_COLUMNS)))) {
        let points = |library: &str| -> Vec<(f64, f64)> {
            let figures = summary.figures.get(library).into_iter().flatten();
            figures.map(|(&size, own)| (size.max(1) as f64, own.usec)).map(|(x, usec)| (x, figure(x, usec))).collect()
        };
        let all = || summary.figures.keys().flat_map(|library| points(library));
        let ((left, right), (low, high)) = (bounds(all().map(|point| point.0)), bounds(all().map(|point| point.1)));
        let sizes = summary.series.usec.keys().map(|&size| size.max(1) as f64);
        let across = (left / 2.0..right * 2.0).log_scale().with_key_points(sizes.collect());
        let up = (0.99 * 10_f64.powf(low.log10().floor())..10_f64.powf(high.log10().floor() + 1.0)).log_scale();
        let mut chart = ChartBuilder::on(&panel)
            .caption(format!("{} ({})", name(&summary.series.case), summary.series.setting), (FONT, 18))
            .margin(12)
            .x_label_area_size(26)
            .y_label_area_size(66)
            .build_cartesian_2d(across, up)?;
        let spell = |size: &f64| spell_size(summary.series.case, size.round() as u64);
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT).bold_line_style(GRID).label_style((FONT, 15)).y_desc(unit);
        mesh.x_label_formatter(&spell).y_labels(8).y_label_formatter(&spell_tick).draw()?;
        // selvedge comes last, on top.
        for (library, colour) in legend.iter().rev() {
            let style = colour.filled().stroke_width(if library == OURS { 3 } else { 1 });
            chart.draw_series(LineSeries::new(points(library), style).point_size(2))?;
        }
    }
    Ok(page.present()?)
}

/// For each summary, a bar for each size, up or down from 1.
fn speed_up(summaries: &[&Summary], file: &Path) -> Result<()> {
    const BAR_HEIGHT: i32 = 15;
    const LEAST_BARS: usize = 3;
    const LEFT: i32 = 250;
    const RIGHT: i32 = WIDTH as i32 - 30;
    let key = |case: Case, size| (!case.moves_data(), size, spell_size(case, size));
    let keys =
        summaries.iter().flat_map(|summary| summary.cells.iter().map(|cell| key(summary.series.case, cell.size)));
    let keys: Vec<_> = keys.collect::<BTreeSet<_>>().into_iter().collect();
    let shade = |at: usize| {
        let between =
            |light: f64, dark: f64| (light + (dark - light) * at as f64 / (keys.len().max(2) - 1) as f64) as u8;
        RGBColor(between(158.0, 8.0), between(202.0, 48.0), between(225.0, 107.0))
    };
    let legend: Vec<_> = keys.iter().enumerate().map(|(at, key)| (key.2.clone(), shade(at))).collect();
    let height_of = |summary: &&Summary| BAR_HEIGHT * (summary.cells.len().max(LEAST_BARS) as i32 + 1);
    let bottom: i32 = summaries.iter().map(height_of).sum();
    let page = page(file, "Times faster than the fastest MPI at each size", &legend, bottom as u32 + 36)?;

    let ratios = summaries.iter().flat_map(|summary| summary.cells.iter().map(|cell| cell.times_faster()));
    let (low, high) = bounds(ratios.chain([0.8, 1.5]).map(f64::log2));
    let margin = (high - low) / 12.0;
    let (low, high) = (low - margin, high + margin);
    let x_of = |ratio: f64| LEFT + ((ratio.log2() - low) / (high - low) * f64::from(RIGHT - LEFT)) as i32;
    let ticks = [0.01_f64, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0];
    for tick in ticks.into_iter().filter(|tick| (low..high).contains(&tick.log2())) {
        page.draw(&PathElement::new([(x_of(tick), 0), (x_of(tick), bottom)], if tick == 1.0 { BLACK } else { GRID }))?;
        page.draw_text(&format!("{tick}×"), &label(17, HPos::Center), (x_of(tick), bottom + 14))?;
    }
    let mut top = 0;
    for summary in summaries {
        let (case, middle) = (summary.series.case, top + height_of(summary) / 2);
        let heading = format!("{}: {:.2}×", name(&case), summary.geometric_mean());
        page.draw_text(&heading, &label(19, HPos::Right), (LEFT - 10, middle - 9))?;
        page.draw_text(&summary.series.setting.to_string(), &label(14, HPos::Right), (LEFT - 10, middle + 10))?;
        for (at, cell) in (0..).zip(&summary.cells) {
            let (ratio, y) = (cell.times_faster(), middle + BAR_HEIGHT * (2 * at - summary.cells.len() as i32) / 2);
            let colour = shade(keys.partition_point(|other| *other < key(case, cell.size)));
            let corners = [(x_of(ratio.min(1.0)), y + 1), (x_of(ratio.max(1.0)), y + BAR_HEIGHT - 1)];
            page.draw(&Rectangle::new(corners, colour.filled()))?;
            let (side, gap) = if ratio < 1.0 { (HPos::Right, -5) } else { (HPos::Left, 5) };
            page.draw_text(&format!("{ratio:.2}"), &label(14, side), (x_of(ratio) + gap, y + BAR_HEIGHT / 2 + 1))?;
        }
        top += height_of(summary);
    }
    Ok(page.present()?)
}
