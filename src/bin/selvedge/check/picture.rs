//! The report as one SVG file: the findings, and a heat map with a row and a column for each node.

use std::fmt::Write;

use svg::Document;
use svg::node::element::{Group, Path, Rectangle, Text};

use super::findings::{Findings, SLOW_RATIO};

const MARGIN: usize = 16;
const LINE_HEIGHT: usize = 16;
/// An upper bound on a monospace character's width.
const CHAR_WIDTH: usize = 8;
const LINE_CHARS: usize = 130;
/// Up to this many nodes, each cell is wide enough for its figure.
const MOST_WITH_FIGURES: usize = 24;

/// The least multiple of the usual time that each colour stands for.
const SHADES: [(f64, &str); 5] =
    [(0.0, "#dbe9f6"), (1.5, "#fde9b8"), (2.0, "#fdc47d"), (SLOW_RATIO, "#f58b54"), (10.0, "#e0504a")];
const UNMEASURED: &str = "#e4e4e4";

fn text(x: usize, y: usize, words: impl Into<String>) -> Text {
    Text::new(words).set("x", x).set("y", y)
}

fn rectangle(x: usize, y: usize, (width, height): (usize, usize), fill: &str) -> Rectangle {
    Rectangle::new().set("x", x).set("y", y).set("width", width).set("height", height).set("fill", fill)
}

fn wrapped(line: &str) -> Vec<String> {
    line.split(' ').fold(vec![String::new()], |mut lines, word| {
        match lines.last_mut().filter(|last| last.chars().count() + word.chars().count() < LINE_CHARS) {
            // A browser would squeeze the spaces that align columns.
            Some(last) => last.extend([word, if word.is_empty() { "\u{a0}" } else { " " }]),
            None => lines.push(format!("{word} ")),
        }
        lines
    })
}

pub fn draw(findings: &Findings, lines: &[String]) -> String {
    let (mut page, mut width, mut y) = (Group::new(), 2 * MARGIN + LINE_CHARS * CHAR_WIDTH, MARGIN);
    for line in lines.iter().flat_map(|line| wrapped(line)) {
        y += LINE_HEIGHT;
        page = page.add(text(MARGIN, y, line));
    }
    if findings.nodes.len() > 1 {
        let (map, size) = heat_map(findings);
        page = page.add(map.set("transform", format!("translate({MARGIN} {})", y + MARGIN)));
        (width, y) = (width.max(size.0 + 2 * MARGIN), y + MARGIN + size.1);
    }
    let document = Document::new()
        .set("width", width)
        .set("height", y + MARGIN)
        .set("font-family", "DejaVu Sans Mono, Menlo, Consolas, monospace")
        .set("font-size", 12);
    format!("{}\n", document.add(rectangle(0, 0, (width, y + MARGIN), "white")).add(page))
}

/// The drawing, with its width and height.
fn heat_map(findings: &Findings) -> (Group, (usize, usize)) {
    let key = "Above the diagonal: latency in µs. Below it: GB/s. The colour is the time, as a multiple of the usual:";
    let mut map = Group::new().add(text(0, LINE_HEIGHT, key));
    let named = SHADES.map(|(least, fill)| (if least > 0.0 { format!("over {least}") } else { "usual".into() }, fill));
    for (at, (name, fill)) in named.into_iter().chain([("not timed".into(), UNMEASURED)]).enumerate() {
        map = map.add(rectangle(100 * at, 24, (96, 20), fill)).add(text(100 * at + 6, 38, name));
    }

    let count = findings.nodes.len();
    let cell = if count <= MOST_WITH_FIGURES { (56, 24) } else { ((1200 / count).max(2), (1200 / count).max(2)) };
    let longest_host = findings.nodes.iter().map(|node| node.host.chars().count()).max().unwrap_or(0);
    let (left, top) = ((longest_host + 7) * CHAR_WIDTH, 72);
    map = map.add(rectangle(left, top, (count * cell.0, count * cell.1), UNMEASURED));
    for (number, node) in findings.nodes.iter().enumerate().step_by(40usize.div_ceil(cell.0)) {
        let label = text(0, top + number * cell.1 + cell.1 / 2 + 4, format!("{number} {}", node.host));
        map = map.add(label).add(text(left + number * cell.0 + 4, top - 6, number.to_string()));
    }

    // One path for each colour keeps the file small on hundreds of nodes.
    let (usual, mut paths, mut figures) = (findings.usual_link(), SHADES.map(|_| String::new()), Group::new());
    for (&[one, other], link) in &findings.links {
        for (row, column, ratio, figure) in [
            (one, other, link.latency_usec / usual.latency_usec, format!("{:.1}", link.latency_usec)),
            (other, one, link.bulk_usec / usual.bulk_usec, format!("{:.3}", link.gigabytes_per_second())),
        ] {
            let (x, y, (width, height)) = (left + column * cell.0, top + row * cell.1, cell);
            let shade = SHADES.iter().rposition(|&(least, _)| ratio > least).unwrap_or(0);
            let _ = write!(paths[shade], "M{x} {y}h{width}v{height}h-{width}z");
            if count <= MOST_WITH_FIGURES {
                figures = figures.add(text(x + 4, y + 16, figure));
            }
        }
    }
    for (outline, (_, fill)) in paths.into_iter().zip(SHADES) {
        map = map.add(Path::new().set("d", outline).set("fill", fill));
    }
    (map.add(figures), (left + count * cell.0, top + count * cell.1))
}
