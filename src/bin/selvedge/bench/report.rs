//! Prints results as a table, as CSV or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use selvedge::Job;
use serde_json::json;

use super::case::Case;
use super::measure::slowest;

/// Of the JSON, which users may keep.
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

pub struct Row {
    pub name: String,
    pub size: usize,
    /// Each rank's.
    pub usec: Vec<f64>,
    /// The part of an exchange that a computation hid.
    pub hidden: Option<f64>,
}

impl Row {
    pub fn new(case: Case, size: usize, usec: Vec<f64>) -> Self {
        Self { name: case.name(), size, usec, hidden: None }
    }

    pub fn of_startup(ranks: usize, time: Duration) -> Self {
        Self::new(Case::Startup, 0, vec![time.as_secs_f64() * 1e6; ranks])
    }
}

pub struct Report {
    format: Format,
    per_rank: bool,
    nodes: Option<usize>,
    provider: Option<String>,
    rows: Vec<Row>,
}

impl Report {
    pub fn new(format: Format, per_rank: bool) -> Self {
        Self { format, per_rank, nodes: None, provider: None, rows: Vec::new() }
    }

    pub fn describe(&mut self, job: &Job) {
        (self.nodes, self.provider) = (Some(job.node_count()), job.provider().map(Into::into));
    }

    fn header(&self) -> &'static [&'static str] {
        &["case", "ranks", "size", "usec", "rank", "rank_usec"][..if self.per_rank { 6 } else { 4 }]
    }

    /// One line, or one for each rank.
    fn lines(&self, Row { name, size, usec, .. }: &Row) -> Vec<Vec<String>> {
        let line = vec![name.clone(), usec.len().to_string(), size.to_string(), format!("{:.3}", slowest(usec))];
        let with_rank =
            |(rank, usec): (usize, &f64)| [line.clone(), vec![rank.to_string(), format!("{usec:.3}")]].concat();
        if self.per_rank { usec.iter().enumerate().map(with_rank).collect() } else { vec![line] }
    }

    /// CSV goes out row by row, so that an interrupted run keeps what it has measured.
    pub fn add(&mut self, row: Row) -> io::Result<()> {
        if self.format == Format::Csv {
            let header = self.rows.is_empty().then(|| self.header().join(","));
            for line in header.into_iter().chain(self.lines(&row).iter().map(|line| line.join(","))) {
                writeln!(io::stdout(), "{line}")?;
            }
        }
        self.rows.push(row);
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        match self.format {
            Format::Csv => Ok(()),
            Format::Table => writeln!(io::stdout(), "{}", self.table()),
            Format::Json => writeln!(io::stdout(), "{:#}", self.json()),
        }
    }

    fn table(&self) -> String {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(self.header());
        table.add_rows(self.rows.iter().flat_map(|row| self.lines(row)));
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        let transport =
            self.provider.as_ref().map_or("shared memory".into(), |provider| format!("provider {provider}"));
        let setting = |nodes| {
            format!(
                "\n {nodes} node(s), {transport}; the slowest rank's time, rewriting the send buffer included; data checked"
            )
        };
        let hidden = self.rows.iter().filter_map(|Row { name, size, hidden, .. }| {
            Some(format!("\n {name} hides {:.0}% of the exchange of {size} bytes", (*hidden)? * 100.0))
        });
        let hidden: String = hidden.collect();
        table.trim_fmt() + &if hidden.is_empty() { self.nodes.map(setting).unwrap_or_default() } else { hidden }
    }

    fn json(&self) -> serde_json::Value {
        let result = |Row { name, size, usec, hidden }: &Row| {
            let mut result = json!({"case": name, "ranks": usec.len(), "size": size, "usec": slowest(usec)});
            if self.per_rank {
                result["per_rank_usec"] = json!(usec);
            }
            if let Some(hidden) = hidden {
                result["hidden"] = json!(hidden);
            }
            result
        };
        let results: Vec<_> = self.rows.iter().map(result).collect();
        json!({"format_version": FORMAT_VERSION, "nodes": self.nodes, "provider": self.provider, "results": results})
    }
}
