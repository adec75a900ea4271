//! The times that were measured, and the file that keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fmt, fs};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::Result;

const FORMAT_VERSION: u32 = 1;
/// selvedge's name among the libraries.
pub const OURS: &str = "selvedge";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Case {
    Pingpong,
    Stream,
    Alltoall,
    #[value(alias = "alltoall-persistent")]
    AlltoallPersistent,
    Alltoallv,
    #[value(alias = "alltoallv-inplace")]
    AlltoallvInplace,
    #[value(alias = "reduce-scatter")]
    ReduceScatter,
    Allreduce,
    Barrier,
    Reqs,
    Sparse,
    Halo,
    Startup,
}

impl Case {
    /// Whether its sizes are bytes.
    pub fn moves_data(self) -> bool {
        !matches!(self, Self::Barrier | Self::Reqs | Self::Startup)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    Shm,
    Tcp,
}

/// A case or lane as the command line spells it.
pub fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// How a case was run.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub lane: Lane,
    pub ranks: usize,
    pub shared: bool,
    pub c_abi: bool,
    pub far: bool,
    #[serde(default)]
    pub vary: bool,
    #[serde(default)]
    pub pending: bool,
    #[serde(default)]
    pub read: bool,
    #[serde(default)]
    pub accelerated: bool,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {} ranks", name(&self.lane), self.ranks)?;
        let notes = [
            (self.shared, "shared buffers"),
            (self.c_abi, "C ABI"),
            (self.far, "cores far apart"),
            (self.vary, "changing counts"),
            (self.pending, "a receive pending"),
            (self.read, "result read"),
            (self.accelerated, "accelerated"),
        ];
        notes.iter().filter(|note| note.0).try_for_each(|note| write!(f, ", {}", note.1))
    }
}

/// One case in one setting.
#[derive(Serialize, Deserialize)]
pub struct Series {
    pub case: Case,
    pub setting: Setting,
    /// Each round's time, by size and library.
    pub usec: BTreeMap<u64, BTreeMap<String, Vec<f64>>>,
    /// The peers that stopped early, each with the reason.
    pub stopped: BTreeSet<String>,
}

impl Series {
    pub fn record(&mut self, size: u64, library: &str, usec: impl IntoIterator<Item = f64>) {
        let usable = usec.into_iter().filter(|usec| usec.is_normal() && *usec > 0.0);
        self.usec.entry(size).or_default().entry(library.into()).or_default().extend(usable);
    }
}

#[derive(Serialize, Deserialize)]
pub struct Samples {
    format_version: u32,
    pub series: Vec<Series>,
}

impl Default for Samples {
    fn default() -> Self {
        Self { format_version: FORMAT_VERSION, series: Vec::new() }
    }
}

impl Samples {
    pub fn read(file: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let read = || -> Result<Self> {
            let text = fs::read_to_string(file)?;
            let text = text.trim_start_matches('\u{feff}');
            match serde_json::from_str::<Versioned>(text)?.format_version {
                FORMAT_VERSION => Ok(serde_json::from_str(text)?),
                other => Err(format!("format_version is {other}, and this release reads {FORMAT_VERSION}").into()),
            }
        };
        read().map_err(|error| format!("cannot read {}: {error}", file.display()).into())
    }

    pub fn write(&self, file: &Path) -> Result<()> {
        let written = fs::write(file, serde_json::to_string(self)? + "\n");
        written.map_err(|error| format!("cannot write {}: {error}", file.display()).into())
    }

    /// Adds `new`, as further rounds of the same case and setting if there are some.
    pub fn add(&mut self, new: Series) {
        let Series { case, setting, usec, stopped } = new;
        let at = self.series.iter().position(|old| old.case == case && old.setting == setting).unwrap_or_else(|| {
            self.series.push(Series { case, setting, usec: BTreeMap::new(), stopped: BTreeSet::new() });
            self.series.len() - 1
        });
        self.series[at].stopped.extend(stopped);
        for (size, libraries) in usec {
            libraries.into_iter().for_each(|(library, times)| self.series[at].record(size, &library, times));
        }
    }
}
