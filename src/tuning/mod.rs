//! The tuning file: what `selvedge tune` found fastest in jobs of some shapes.
//!
//! The file's format is kept for good. These types serve the command, and may change in any release.

mod read;
mod write;

use std::fmt;
use std::sync::Arc;

use selvedge_coll::select::{Extent, Rules, Settings};
use selvedge_topo::{Domain, Layout};
pub use write::spell_size;

const FORMAT_VERSION: i64 = 1;

/// What a job must have in common with a measured one for the measurements to count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Its ranks and nodes.
    pub extent: Extent,
    /// The most caches, NUMA nodes and packages that the ranks of a node use. An entry without them fits any.
    pub domains: Option<[usize; 3]>,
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
            domains: Some(Domain::WITHIN_NODE.map(|domain| layout.most_per_node(domain))).filter(|&all| all != [1; 3]),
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
        if let Some([caches, numa, packages]) = self.domains {
            write!(f, ", in {caches} caches, {numa} NUMA nodes and {packages} packages")?;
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

    /// The same, or else the one that names no domains.
    pub(crate) fn entry_for(&self, job: &Shape) -> Option<&Entry> {
        self.entry(job).or_else(|| self.entry(&Shape { domains: None, ..job.clone() }))
    }

    /// Adds `entry`, in the place of any of its shape.
    pub fn put(&mut self, entry: Entry) {
        match self.entries.iter_mut().find(|old| old.shape == entry.shape) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
    }

    /// The rules for the communicators of `job`: those measured over the same transports, on such nodes, as
    /// oversubscribed. Of two for one extent, the first counts.
    pub(crate) fn rules_within(&self, job: &Shape) -> Arc<[(Extent, Rules)]> {
        let alike = |Entry { shape, .. }: &&Entry| {
            (shape.shm, shape.ranks_per_cpu) == (job.shm, job.ranks_per_cpu)
                && (shape.provider.is_none() || shape.provider == job.provider)
        };
        let with = |domains| self.entries.iter().filter(alike).filter(move |entry| entry.shape.domains == domains);
        let unnamed = with(None).filter(|_| job.domains.is_some());
        with(job.domains).chain(unnamed).map(|entry| (entry.shape.extent, entry.rules.clone())).collect()
    }

    /// A digest of what the file means, however it is spelt.
    pub(crate) fn digest(&self) -> u64 {
        let mut hasher = fnv::FnvHasher::default();
        std::hash::Hasher::write(&mut hasher, self.to_string().as_bytes());
        std::hash::Hasher::finish(&hasher)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_for_the_jobs_domains_comes_before_one_that_names_none() {
        let entry = |keys, algorithm| format!("[[job]]\nranks = 8\n{keys}\nalgorithms.barrier.any = \"{algorithm}\"\n");
        let text = format!(
            "format_version = 1\n{}{}",
            entry("", "dissemination"),
            entry("caches = 4\npackages = 2", "hierarchical")
        );
        let tuning = Tuning::parse(text.as_bytes()).unwrap();
        assert_eq!(Tuning::parse(tuning.to_string().as_bytes()).unwrap(), tuning);
        for (domains, expected) in [(None, 0), (Some([4, 1, 2]), 1), (Some([2, 1, 2]), 0)] {
            let (job, expected) = (Shape { domains, ..tuning.entries[0].shape.clone() }, &tuning.entries[expected]);
            assert_eq!(tuning.entry_for(&job), Some(expected));
            assert_eq!(tuning.rules_within(&job)[0].1, expected.rules);
        }
    }
}
