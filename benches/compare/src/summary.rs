//! Reduces samples to one figure for each library and size, and prints selvedge's beside the fastest peer's.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};

use crate::samples::{Case, OURS, Series, name};

/// One library at one size.
#[derive(Clone, Copy)]
pub struct Figure {
    /// The lower quartile, which leaves out the spells when the machine is slow. Of far samples, the median.
    pub usec: f64,
    /// How far the upper quartile lies above the lower, as a part of that.
    spread: f64,
    rounds: usize,
}

impl Figure {
    fn of(times: &[f64], far: bool) -> Option<Self> {
        let mut times = times.to_vec();
        times.sort_by(f64::total_cmp);
        let rounds = times.len();
        let (lower, upper) = (*times.get(rounds / 4)?, times[rounds - 1 - rounds / 4]);
        let median = times[(rounds - 1) / 2].midpoint(times[rounds / 2]);
        Some(Self { usec: if far { median } else { lower }, spread: upper / lower - 1.0, rounds })
    }

    fn spell_spread(self) -> String {
        if self.rounds > 1 { format!("{:.0}%", self.spread * 100.0) } else { "-".into() }
    }
}

/// selvedge and the fastest peer at one size.
pub struct Cell<'a> {
    pub size: u64,
    ours: Figure,
    peer: (&'a str, Figure),
}

impl Cell<'_> {
    pub fn times_faster(&self) -> f64 {
        self.peer.1.usec / self.ours.usec
    }
}

pub struct Summary<'a> {
    pub series: &'a Series,
    /// By library and size.
    pub figures: BTreeMap<&'a str, BTreeMap<u64, Figure>>,
    /// For the sizes that both sides have samples of.
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Summary<'a> {
    pub fn of(series: &'a Series) -> Self {
        let (mut figures, mut cells) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
        for (&size, libraries) in &series.usec {
            let measured = || {
                libraries
                    .iter()
                    .filter_map(|(name, times)| Some((name.as_str(), Figure::of(times, series.setting.far)?)))
            };
            for (library, figure) in measured() {
                figures.entry(library).or_default().insert(size, figure);
            }
            let ours = measured().find(|&(library, _)| library == OURS);
            let peer = measured().filter(|&(library, _)| library != OURS).min_by(|a, b| a.1.usec.total_cmp(&b.1.usec));
            cells.extend(ours.zip(peer).map(|((_, ours), peer)| Cell { size, ours, peer }));
        }
        Self { series, figures, cells }
    }

    /// Of the cells' times faster. It is not a number if there are none.
    pub fn geometric_mean(&self) -> f64 {
        (self.cells.iter().map(|cell| cell.times_faster().ln()).sum::<f64>() / self.cells.len() as f64).exp()
    }
}

pub fn spell_size(case: Case, size: u64) -> String {
    match size {
        _ if case == Case::Reqs => format!("{size} requests"),
        _ if !case.moves_data() => "no data".into(),
        1.. if size.is_multiple_of(1 << 20) => format!("{} MiB", size >> 20),
        1.. if size.is_multiple_of(1 << 10) => format!("{} KiB", size >> 10),
        _ => format!("{size} B"),
    }
}

/// Three significant digits, or all that come before the point.
fn spell_usec(usec: f64) -> String {
    format!("{usec:.*}", (2.0 - usec.log10().floor()).clamp(0.0, 3.0) as usize)
}

fn section(summary: &Summary) -> String {
    let Series { case, setting, usec, stopped } = summary.series;
    let mut table = Table::new();
    let header = ["size", "selvedge, us", "spread", "peer, us", "spread", "fastest peer", "rounds", "times faster"];
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    for cell @ &Cell { size, ours, peer: (peer, theirs) } in &summary.cells {
        table.add_row([
            spell_size(*case, size),
            spell_usec(ours.usec),
            ours.spell_spread(),
            spell_usec(theirs.usec),
            theirs.spell_spread(),
            peer.into(),
            ours.rounds.min(theirs.rounds).to_string(),
            format!("{:.2}", cell.times_faster()),
        ]);
    }
    table.column_iter_mut().for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let mut lines = vec![format!("{} ({setting})\n\n{table}\n", name(case))];
    let lacking = usec.keys().filter(|&&size| summary.cells.iter().all(|cell| cell.size != size));
    lines.extend(lacking.map(|&size| format!("one side has no samples at {}", spell_size(*case, size))));
    lines.extend(stopped.iter().cloned());
    lines.extend(summary.cells.iter().min_by(|a, b| a.times_faster().total_cmp(&b.times_faster())).map(|worst| {
        let (mean, size) = (summary.geometric_mean(), spell_size(*case, worst.size));
        let peers = summary.figures.len() - 1;
        format!("geometric mean {mean:.2}; worst {:.2}, at {size}; peers timed: {peers}", worst.times_faster())
    }));
    lines.join("\n")
}

pub fn report(summaries: &[Summary]) -> String {
    summaries.iter().map(section).collect::<Vec<_>>().join("\n\n")
}

/// One table for each run of series that have the same sizes, with a row for each series. A loss is in bold.
pub fn brief(summaries: &[Summary]) -> String {
    let sizes = |it: &Summary| Vec::from_iter(it.cells.iter().map(|cell| spell_size(it.series.case, cell.size)));
    let ratio = |ratio: f64| if ratio < 0.995 { format!("**{ratio:.2}**") } else { format!("{ratio:.2}") };
    let table = |group: &[Summary]| {
        let mut table = Table::new();
        let columns = sizes(&group[0]).into_iter().flat_map(|size| [size, "peer".into(), "ratio".into()]);
        table.load_preset(presets::ASCII_MARKDOWN);
        table.set_header(["case".into()].into_iter().chain(columns).chain(["mean".into()]));
        for summary in group {
            let title = format!("{} ({})", name(&summary.series.case), summary.series.setting);
            let figures = summary.cells.iter().flat_map(|cell| {
                [spell_usec(cell.ours.usec), spell_usec(cell.peer.1.usec), ratio(cell.times_faster())]
            });
            table.add_row([title].into_iter().chain(figures).chain([ratio(summary.geometric_mean())]));
        }
        table.to_string()
    };
    summaries.chunk_by(|a, b| sizes(a) == sizes(b)).map(table).collect::<Vec<_>>().join("\n\n")
}
