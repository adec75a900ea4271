//! A machine as plain data: its cores, its memory and its fabric devices.

use std::collections::HashMap;
use std::env;

use crate::{CpuSet, Nic};

/// The part of a machine that a job may use. It has at least one core.
#[derive(Clone, Debug)]
pub struct Machine {
    pub(crate) cores: Vec<Core>,
    pub(crate) numa_nodes: Vec<NumaNode>,
    pub(crate) nics: Vec<Nic>,
    /// Relative latency from one NUMA node to another, where the firmware gives it.
    pub(crate) latencies: HashMap<(u32, u32), u64>,
    pub(crate) slurm_cpus_per_task: Option<usize>,
}

/// One core.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Core {
    /// Its usable hardware threads: at least one.
    pub cpus: CpuSet,
    /// Its package's OS index.
    pub package: u32,
    /// The OS index of the nearest ordinary memory that the job may use.
    pub numa: u32,
    /// Its last-level cache's logical index, or its package's where no cache is known.
    pub cache: u32,
    /// Its kind on a hybrid processor: 0 for the fastest, then efficiency cores, then low-power ones.
    pub tier: usize,
}

/// One NUMA node that the job may allocate from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NumaNode {
    /// Its OS index.
    pub id: u32,
    /// The CPUs that it is local to.
    pub cpus: CpuSet,
    /// Its size, if known.
    pub memory_bytes: Option<u64>,
    /// What it is, if not ordinary DRAM: `MCDRAM`, `HBM`, `NVM` and the like.
    pub kind: Option<String>,
}

impl Machine {
    /// The cores, neighbours together.
    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    /// The NUMA nodes, also those with no cores.
    pub fn numa_nodes(&self) -> &[NumaNode] {
        &self.numa_nodes
    }

    /// The fabric devices by name, also those that are down.
    pub fn nics(&self) -> &[Nic] {
        &self.nics
    }

    /// Every usable CPU.
    pub fn cpus(&self) -> CpuSet {
        cpus_of(&self.cores)
    }

    /// Takes `SLURM_CPUS_PER_TASK`, if set, as the default share of a rank. [`Self::discover`] does this itself.
    pub fn under_slurm(self) -> Self {
        let slurm_cpus_per_task = env::var("SLURM_CPUS_PER_TASK").ok().and_then(|cpus| cpus.trim().parse().ok());
        Self { slurm_cpus_per_task, ..self }
    }

    /// The machine cut down to `allowed`, unless that leaves nothing.
    pub(crate) fn within(&self, allowed: &CpuSet) -> Option<Self> {
        let cores: Vec<Core> = self
            .cores_of(allowed)
            .map(|core| Core { cpus: core.cpus.iter().filter(|&cpu| allowed.contains(cpu)).collect(), ..*core })
            .collect();
        (!cores.is_empty()).then(|| Self { cores, ..self.clone() })
    }

    /// The cores that have a thread in `cpus`.
    pub fn cores_of<'a>(&'a self, cpus: &'a CpuSet) -> impl Iterator<Item = &'a Core> {
        self.cores.iter().filter(|core| core.cpus.intersects(cpus))
    }
}

/// Every thread of `cores`.
pub(crate) fn cpus_of<'a>(cores: impl IntoIterator<Item = &'a Core>) -> CpuSet {
    cores.into_iter().flat_map(|core| core.cpus.iter()).collect()
}

/// A kind of resource that cores share.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Level {
    Package,
    Numa,
    Cache,
}

impl Level {
    /// A value that is equal for the cores that share this resource.
    pub(crate) fn of(self, core: &Core) -> (u32, u32) {
        match self {
            Self::Package => (core.package, 0),
            Self::Numa => (core.numa, 0),
            // Sub-NUMA clustering cuts one cache into a part for each node.
            Self::Cache => (core.numa, core.cache),
        }
    }
}

/// `items` gathered by `key`, in the order in which the keys first appear.
pub(crate) fn group_by<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut positions = HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(item);
    }
    groups
}
