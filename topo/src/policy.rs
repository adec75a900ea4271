//! The user's wishes for placement: `--bind`, `--map` and `--cpus-per-rank`.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// How to place the ranks of one machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// What a rank may run on.
    pub bind: Bind,
    /// The order in which ranks are dealt over the machine.
    pub map: Map,
    /// The hardware threads that a rank gets. By default `SLURM_CPUS_PER_TASK` where that fits, else an equal share.
    pub cpus_per_rank: Option<usize>,
}

/// What a rank may run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bind {
    /// Its own share of the cores.
    #[default]
    Core,
    /// Every core under the last-level caches of its share.
    Cache,
    /// Every core of the NUMA nodes of its share.
    Numa,
    /// Every core of the packages of its share.
    Package,
    /// Whatever it inherited.
    None,
}

/// The order in which ranks are dealt over the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Map {
    /// Consecutive ranks are neighbours.
    #[default]
    Block,
    /// Consecutive ranks go to the packages in turn.
    Cyclic,
    /// Consecutive ranks go to the NUMA nodes in turn.
    Numa,
    /// Consecutive ranks go to the last-level caches in turn.
    Cache,
}

/// Each value's own name, then what other launchers call it.
type Spellings<T> = &'static [(T, &'static [&'static str])];

const BINDS: Spellings<Bind> = &[
    (Bind::Core, &["core", "cores", "auto"]),
    (Bind::Cache, &["cache", "l3", "l3cache"]),
    (Bind::Numa, &["numa", "numanode", "ldoms"]),
    (Bind::Package, &["package", "socket", "sockets"]),
    (Bind::None, &["none", "no", "off"]),
];

const MAPS: Spellings<Map> = &[
    (Map::Block, &["block", "core"]),
    (Map::Cyclic, &["cyclic", "package", "socket"]),
    (Map::Numa, &["numa", "numanode"]),
    (Map::Cache, &["cache", "l3", "l3cache"]),
];

fn parse<T: Copy>(spellings: Spellings<T>, verb: &'static str, text: &str) -> Result<T, Error> {
    let word = text.trim().replace(['-', '_', ' '], "").to_lowercase();
    spellings.iter().find(|(_, names)| names.contains(&word.as_str())).map(|(value, _)| *value).ok_or_else(|| {
        let choices: Vec<_> = spellings.iter().map(|(_, names)| names[0]).collect();
        Error::UnknownChoice { verb, given: text.to_owned(), choices: choices.join(", ") }
    })
}

fn name<T: PartialEq>(spellings: Spellings<T>, value: &T) -> &'static str {
    spellings.iter().find(|(named, _)| named == value).map_or("", |(_, names)| names[0])
}

impl FromStr for Bind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(BINDS, "bind", text)
    }
}

impl FromStr for Map {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(MAPS, "map", text)
    }
}

impl fmt::Display for Bind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name(BINDS, self))
    }
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name(MAPS, self))
    }
}
