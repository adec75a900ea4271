//! Says how far the automatic choice is from the fastest algorithm, cell by cell.

use comfy_table::{CellAlignment, Table, presets};
use selvedge::tuning::{Shape, spell_size};
use serde_json::json;

use super::cell::Cell;

/// Of the JSON, which users may keep.
const FORMAT_VERSION: u32 = 1;
/// The automatic choice should take at most this many times the fastest algorithm's time.
const TOLERATED_LAG: f64 = 1.15;

pub fn text(shape: &Shape, cells: &[Cell]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header([
        "case",
        "size",
        "automatic",
        "usec",
        "fastest",
        "usec",
        "behind by",
    ]);
    let percent = |lag: f64| format!("{:.0}%", (lag - 1.0).max(0.0) * 100.0);
    for cell in cells {
        table.add_row([
            cell.case.name(),
            spell_size(cell.size),
            cell.automatic.into(),
            format!("{:.2}", cell.automatic_usec),
            cell.forced[cell.fastest()].0.clone(),
            format!("{:.2}", cell.automatic_usec / cell.lag()),
            percent(cell.lag()),
        ]);
    }
    let figures = table.column_iter_mut().filter(|column| [1, 3, 5, 6].contains(&column.index));
    figures.for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let worst = cells.iter().max_by(|a, b| a.lag().total_cmp(&b.lag()));
    let worst = worst.map(|cell| {
        format!("; at worst {} behind, in {} at {}", percent(cell.lag()), cell.case.name(), spell_size(cell.size))
    });
    format!(
        "{}\n\n{shape}; data checked\nThe automatic choice is within {} of the fastest in {} of {} cells{}",
        table.trim_fmt(),
        percent(TOLERATED_LAG),
        cells.iter().filter(|cell| cell.lag() <= TOLERATED_LAG).count(),
        cells.len(),
        worst.unwrap_or_default(),
    )
}

pub fn json(shape: &Shape, cells: &[Cell]) -> String {
    let cell = |cell: &Cell| {
        let forced = cell.forced.iter().map(|(name, time)| (name.clone(), json!(time * cell.automatic_usec)));
        json!({
            "case": cell.case.name(),
            "size": cell.size,
            "automatic": cell.automatic,
            "automatic_usec": cell.automatic_usec,
            "forced_usec": forced.collect::<serde_json::Map<_, _>>(),
        })
    };
    let cells: Vec<_> = cells.iter().map(cell).collect();
    format!("{:#}", json!({"format_version": FORMAT_VERSION, "job": shape.to_string(), "cells": cells}))
}
