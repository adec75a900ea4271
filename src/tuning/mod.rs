//! The tuning file: what `selvedge tune` found fastest in jobs of some shapes.
//!
//! The file's format is kept for good. These types serve the command, and may change in any release.

mod read;
mod write;

use std::fmt;
use std::sync::Arc;

use selvedge_coll::select::{Extent, Rules, Settings};
use selvedge_topo::Layout;
pub use write::spell_size;

const FORMAT_VERSION: i64 = 1;

/// What a job must have in common with a measured one for the measurements to count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Its ranks and nodes.
    pub extent: Extent,
    /// The most ranks that take turns on a CPU.
    pub ranks_per_cpu: usize,
    /// Whether a node's ranks talk through shared memory.
    pub shm: bool,
    /// In lower case. There is none if everything goes through shared memory.
    pub provider: Option<String>,
}

impl Shape {
    /// That of a job.
    pub fn new(layout: &Layout, settings: &Settings, provider: Option<&str>) -> Self {
        Self {
            extent: Extent::of(layout),
            ranks_per_cpu: settings.ranks_per_cpu,
            shm: settings.shm,
            provider: provider.map(str::to_ascii_lowercase),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Extent { ranks, nodes, ranks_per_node } = self.extent;
        match nodes {
            1 => write!(f, "{ranks} rank{} on one node", if ranks == 1 { "" } else { "s" })?,
            _ => write!(f, "{ranks} ranks on {nodes} nodes of up to {ranks_per_node}")?,
        }
        if self.ranks_per_cpu > 1 {
            write!(f, ", {} to a CPU", self.ranks_per_cpu)?;
        }
        let transports: Vec<_> =
            self.shm.then_some("shared memory").into_iter().chain(self.provider.as_deref()).collect();
        write!(f, ", over {}", transports.join(" and "))
    }
}

/// What was found for jobs of one shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Those jobs'.
    pub shape: Shape,
    /// The eager limit within a node, unless the default stands.
    pub shm_eager_limit: Option<usize>,
    /// The same, through libfabric.
    pub network_eager_limit: Option<usize>,
    /// The algorithms.
    pub rules: Rules,
}

/// All that a file says. It is displayed as that file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// No two have the same shape.
    pub entries: Vec<Entry>,
}

impl Tuning {
    /// The entry for jobs of `shape`.
    pub fn entry(&self, shape: &Shape) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.shape == *shape)
    }

    /// Adds `entry`, in the place of any of its shape.
    pub fn put(&mut self, entry: Entry) {
        match self.entries.iter_mut().find(|old| old.shape == entry.shape) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
    }

    /// The rules for the communicators of `job`: those measured over the same transports, on CPUs as crowded.
    pub(crate) fn rules_within(&self, job: &Shape) -> Arc<[(Extent, Rules)]> {
        let alike = |Entry { shape, .. }: &&Entry| {
            (shape.shm, shape.ranks_per_cpu) == (job.shm, job.ranks_per_cpu)
                && (shape.provider.is_none() || shape.provider == job.provider)
        };
        self.entries.iter().filter(alike).map(|entry| (entry.shape.extent, entry.rules.clone())).collect()
    }

    /// A digest of what the file means, however it is spelt.
    pub(crate) fn digest(&self) -> u64 {
        let mut hasher = fnv::FnvHasher::default();
        std::hash::Hasher::write(&mut hasher, self.to_string().as_bytes());
        std::hash::Hasher::finish(&hasher)
    }
}
