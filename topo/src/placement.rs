//! Where each rank of one machine runs: its CPUs, its memory and its fabric device.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use crate::machine::{Level, cpus_of, group_by};
use crate::shares::shares;
use crate::{Bind, Binding, Core, CpuSet, Error, Location, Machine, Map, Nic, Policy};

/// The most ranks that one machine takes.
const MAX_RANKS: usize = 16_384;

/// Where one rank runs. Its `Display` form is one line, such as `cpus 0-3, numa 0, nic mlx5_0`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The CPUs that it may run on.
    pub cpus: CpuSet,
    /// The OS index of the NUMA node that most of its cores use.
    pub numa: u32,
    /// Whether some of its cores use other nodes. Its pages then go wherever they are first touched.
    pub spans_numa_nodes: bool,
    /// The OS index of the package of its first core on that node.
    pub package: u32,
    /// The logical index of that core's last-level cache.
    pub cache: u32,
    /// Its fabric device, if the machine has a live one.
    pub nic: Option<Nic>,
    nic_position: Option<u32>,
}

impl Placement {
    /// All that is known of a rank on `cpus` of an unknown machine.
    pub(crate) fn unknown(cpus: CpuSet) -> Self {
        Self { cpus, spans_numa_nodes: true, ..Self::default() }
    }

    /// The rank's entry in a [`Layout`](crate::Layout), given a number that names its node.
    pub fn location(&self, node: u32) -> Location {
        Location { node, package: self.package, numa: self.numa, cache: self.cache, nic: self.nic_position }
    }

    /// The request to the kernel that puts a process here.
    pub fn binding(&self) -> Binding {
        Binding::new(&self.cpus, (!self.spans_numa_nodes).then_some(self.numa))
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others = if self.spans_numa_nodes { " and others" } else { "" };
        let nic = self.nic.as_ref().map_or("none", |nic| &nic.name);
        write!(f, "cpus {}, numa {}{others}, nic {nic}", self.cpus, self.numa)
    }
}

impl Machine {
    /// The placement of each of `ranks` local ranks. Under [`Bind::None`] each has every CPU.
    ///
    /// Fails if `ranks` is 0 or absurd, or if the policy's own `cpus_per_rank` does not fit.
    pub fn place(&self, ranks: usize, policy: &Policy) -> Result<Vec<Placement>, Error> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Error::RankCount { ranks, limit: MAX_RANKS });
        }
        let shares = shares(&self.cores, ranks, policy.map, self.cpus_per_rank(ranks, policy)?);
        let cpus: Vec<CpuSet> =
            self.deal(shares, policy.map).into_iter().map(|share| self.widen(share, policy.bind)).collect();
        Ok(self.describe(cpus))
    }

    /// The placements of ranks that run on `cpus`.
    pub(crate) fn describe(&self, cpus: Vec<CpuSet>) -> Vec<Placement> {
        let nics = self.choose_nics(&cpus);
        let describe = |(cpus, nic): (CpuSet, Option<usize>)| {
            let nodes = group_by(self.cores_of(&cpus), |core| core.numa);
            let spans_numa_nodes = nodes.len() > 1;
            let home = nodes.iter().min_by_key(|cores| Reverse(cores.len())).map(|cores| cores[0]);
            let &Core { numa, package, cache, .. } = home.unwrap_or(&self.cores[0]);
            let (nic, nic_position) = nic.map(|nic| (self.nics[nic].clone(), nic as u32)).unzip();
            Placement { cpus, numa, spans_numa_nodes, package, cache, nic, nic_position }
        };
        cpus.into_iter().zip(nics).map(describe).collect()
    }

    fn cpus_per_rank(&self, ranks: usize, policy: &Policy) -> Result<Option<usize>, Error> {
        let available = self.cpus().len();
        let fits = |cpus: &usize| (1..=available / ranks).contains(cpus);
        match policy.cpus_per_rank {
            // One Slurm task may start many ranks, so Slurm's figure is no error where it does not fit.
            None => Ok(self.slurm_cpus_per_task.filter(fits)),
            Some(0) => Err(Error::NoCpusPerRank),
            Some(cpus) if fits(&cpus) => Ok(Some(cpus)),
            Some(cpus_per_rank) => Err(Error::TooFewCpus { ranks, cpus_per_rank, available }),
        }
    }

    /// `shares` in the order of their ranks: one from each of the domains of `map` in turn.
    fn deal(&self, shares: Vec<CpuSet>, map: Map) -> Vec<CpuSet> {
        let level = match map {
            Map::Block => return shares,
            Map::Cyclic => Level::Package,
            Map::Numa => Level::Numa,
            Map::Cache => Level::Cache,
        };
        let domains = group_by(shares, |share| self.cores_of(share).next().map(|core| level.of(core)));
        let mut turns: Vec<_> = domains.into_iter().flat_map(|shares| shares.into_iter().enumerate()).collect();
        turns.sort_by_key(|&(turn, _)| turn);
        turns.into_iter().map(|(_, share)| share).collect()
    }

    fn widen(&self, share: CpuSet, bind: Bind) -> CpuSet {
        let level = match bind {
            Bind::Core => return share,
            Bind::None => return self.cpus(),
            Bind::Cache => Level::Cache,
            Bind::Numa => Level::Numa,
            Bind::Package => Level::Package,
        };
        let domains: HashSet<_> = self.cores_of(&share).map(|core| level.of(core)).collect();
        cpus_of(self.cores.iter().filter(|core| domains.contains(&level.of(core))))
    }
}
