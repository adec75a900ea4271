//! Where each rank of a job or communicator runs, as algorithms and selection see it.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::Hierarchy;

/// Where one rank runs. Ranks with equal `node` and an equal other field share that resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// Any number that names the node.
    pub node: u32,
    /// The package's OS index.
    pub package: u32,
    /// The NUMA node's OS index.
    pub numa: u32,
    /// The last-level cache's logical index.
    pub cache: u32,
    /// The fabric device's position among its node's, if the rank has one.
    pub nic: Option<u32>,
}

/// A level of a machine's hierarchy, which some ranks share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Domain {
    /// A last-level cache.
    Cache,
    /// A NUMA node.
    Numa,
    /// A processor package, or socket.
    Package,
    /// A whole machine.
    Node,
}

impl Domain {
    /// The levels below the node, the smallest first.
    pub const WITHIN_NODE: [Self; 3] = [Self::Cache, Self::Numa, Self::Package];
}

impl Location {
    /// A name for its `domain`, which is the same for the ranks that share it.
    pub fn domain(self, domain: Domain) -> (u32, u32) {
        (self.node, [self.cache, self.numa, self.package, 0][domain as usize])
    }

    /// Its domains, the largest first.
    pub(crate) fn path(self) -> [u32; 4] {
        [self.node, self.package, self.numa, self.cache]
    }
}

/// The locations of a group of ranks. Nodes may be uneven and their ranks scattered.
///
/// Nodes are numbered from 0 in the order of their lowest ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    locations: Vec<Location>,
    members: Vec<Vec<usize>>,
    local_ranks: Vec<usize>,
    hierarchy: Hierarchy,
}

impl Layout {
    /// The layout in which rank `i` is at the `i`th location.
    pub fn new(locations: impl IntoIterator<Item = Location>) -> Self {
        let mut layout = Self::default();
        let mut numbers = HashMap::new();
        for (rank, location) in locations.into_iter().enumerate() {
            let node = *numbers.entry(location.node).or_insert_with(|| {
                layout.members.push(Vec::new());
                layout.members.len() - 1
            });
            layout.local_ranks.push(layout.members[node].len());
            layout.members[node].push(rank);
            layout.locations.push(Location { node: node as u32, ..location });
        }
        layout.hierarchy = Hierarchy::new(&layout.locations);
        layout
    }

    /// The layout that knows only each rank's node.
    pub fn of_nodes(nodes: impl IntoIterator<Item = u32>) -> Self {
        Self::new(nodes.into_iter().map(|node| Location { node, ..Location::default() }))
    }

    /// The layout of a new group, whose rank `i` is the `i`th of `ranks` here.
    pub fn subset(&self, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self::new(ranks.into_iter().map(|rank| self.locations[rank]))
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.locations.len()
    }

    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.members.len()
    }

    /// Where `rank` runs.
    pub fn location(&self, rank: usize) -> Location {
        self.locations[rank]
    }

    /// The node of `rank`.
    pub fn node_of(&self, rank: usize) -> usize {
        self.locations[rank].node as usize
    }

    /// The ranks on `node`, ascending.
    pub fn ranks_on(&self, node: usize) -> &[usize] {
        &self.members[node]
    }

    /// All ranks, so that those of each node, package, NUMA node and cache follow each other.
    pub fn tree_order(&self) -> &[usize] {
        self.hierarchy.order()
    }

    /// The tree of its domains.
    pub fn hierarchy(&self) -> &Hierarchy {
        &self.hierarchy
    }

    /// The most of `domain` that the ranks of one node use.
    pub fn most_per_node(&self, domain: Domain) -> usize {
        let on = |ranks: &Vec<usize>| {
            HashSet::<_>::from_iter(ranks.iter().map(|&rank| self.locations[rank].domain(domain))).len()
        };
        self.members.iter().map(on).max().unwrap_or(0)
    }

    /// The ranks that share `domain` with `rank`, ascending.
    pub fn sharing(&self, domain: Domain, rank: usize) -> impl Iterator<Item = usize> {
        let shares = move |&other: &usize| self.locations[other].domain(domain) == self.locations[rank].domain(domain);
        self.ranks_on(self.node_of(rank)).iter().copied().filter(shares)
    }

    /// The position of `rank` among its node's ranks.
    pub fn local_rank(&self, rank: usize) -> usize {
        self.local_ranks[rank]
    }
}
